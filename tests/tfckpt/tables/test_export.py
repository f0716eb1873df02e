"""What `Table.export` writes, read back by other programs' readers."""

import csv

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfckpt

VALUES = (np.random.default_rng(0).normal(size=(5, 3)) * [1e-20, 1, 1e20]).astype("f")
WORDS = ["=1+1", 'a,"b"', "é", "-x", "plain"]


@pytest.fixture
def table():
    """By "mod" over 2 partitions."""
    stored = {"t": VALUES[[0, 2, 4, 1, 3]]}
    return tfckpt.load_table(stored, "t", strategy="mod:2", vocabulary=WORDS)


def test_npy_with_its_keys(table, tmp_path):
    done = table.export(tmp_path / "t.npy")
    assert_array_equal(np.load(done.path), VALUES, strict=True)
    assert (tmp_path / "t.keys.txt").read_text("utf-8").splitlines() == WORDS
    hashed = tfckpt.load_table({"h-keys": np.array([9, -4, 7, 1, 0]), "h-values": VALUES}, "h")
    done = hashed.export(tmp_path / "h.npy", [7, -4])
    assert np.load(done.keys_path).tolist() == [7, -4]
    assert_array_equal(np.load(done.path), VALUES[[2, 1]])
    assert tfckpt.load_table({"t": VALUES}, "t").export(tmp_path / "ids.npy").keys_path is None


@pytest.mark.parametrize(("name", "gap"), [("t.csv", ","), ("T.TSV", "\t")])
def test_a_spreadsheet_gets_exact_numbers_and_no_formulas(table, tmp_path, name, gap):
    done = table.export(tmp_path / name)
    with open(done.path, newline="", encoding="utf-8") as file:
        header, *lines = csv.reader(file, delimiter=gap)
    assert header == ["key", "0", "1", "2"]
    assert [line[0] for line in lines] == ["'=1+1", 'a,"b"', "é", "'-x", "plain"]
    assert_array_equal(np.array([line[1:] for line in lines], "f"), VALUES)
    assert "before 2 of its cells" in done.notes[0]


def test_word2vec(table, tmp_path):
    table.export(tmp_path / "vectors", ["plain", "=1+1"], format="word2vec")
    header, *lines = (line.split(" ") for line in (tmp_path / "vectors").read_text().splitlines())
    assert (header, [line[0] for line in lines]) == (["2", "3"], ["plain", "=1+1"])
    assert_array_equal(np.array([line[1:] for line in lines], "f"), VALUES[[4, 0]])


def test_parquet(table, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    found = parquet.read_table(table.export(tmp_path / "t.parquet").path).to_pydict()
    assert found == {"key": WORDS, "vector": VALUES.tolist()}
    ids = tfckpt.load_table({"h-keys": np.array([b"\xff"]), "h-values": np.array([4])}, "h")
    found = parquet.read_table(ids.export(tmp_path / "h.parquet").path).to_pydict()
    assert found == {"key": [b"\xff"], "value": [4]}


@pytest.mark.parametrize("dtype", ["f2", "f8", "i8", "u1", bool, ml_dtypes.bfloat16])
def test_other_dtypes_read_back_exactly(tmp_path, dtype):
    values = (np.random.default_rng(0).random((40, 2, 2)) * 200).astype(dtype)
    table = tfckpt.load_table({"t": values}, "t")
    assert_array_equal(np.load(table.export(tmp_path / "t.npy").path), values.astype(float))
    text = np.loadtxt(table.export(tmp_path / "t.csv").path, delimiter=",", skiprows=1)
    assert_array_equal(text[:, 1:].astype(dtype), values.reshape(40, 4))


def test_a_failed_export_leaves_nothing(tmp_path):
    table = tfckpt.load_table({"t": VALUES}, "t", vocabulary=["a", "new york"])
    with pytest.raises(tfckpt.UnsupportedError, match="'new york' has white space"):
        table.export(tmp_path / "t.txt")
    with pytest.raises(KeyError, match="'b'"):
        table.export(tmp_path / "t.csv", ["b"])
    with pytest.raises(tfckpt.InvalidArgumentError, match="End the name in"):
        table.export(tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_an_export_replaces_only_by_force_and_never_its_source(table, tmp_path):
    (tmp_path / "t.keys.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="t.keys.txt"):
        table.export(tmp_path / "t.npy")
    assert table.export(tmp_path / "t.npy", force=True).rows == 5
    path = tfckpt.save(tmp_path / "m.npz", {"t": VALUES})
    with tfckpt.load_table(path, "t") as stored, pytest.raises(tfckpt.InvalidArgumentError):
        stored.export(path, format="csv", force=True)
    assert_array_equal(np.load(path)["t"], VALUES)
