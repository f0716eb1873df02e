"""Work and memory follow a file's size, however it is laid out and however it is read."""

import importlib
import itertools

import h5py
import numpy as np
import pytest

import tfckpt
from tfckpt_formats import limits
from tfckpt_formats.interchange.hdf5.decode import Decoder
from tfckpt_formats.storage.zip import _Deflated
from tfckpt_formats.v2.encoded_slice import EncodedSlice

WIDE = np.arange(2500 * 512, dtype="f").reshape(-1, 512) % 4099  # More than one window.
EDITS = {
    "copy": lambda reader: reader,
    "columns": lambda reader: tfckpt.partition(reader, {"w": (8, 1)}),
    "rows": lambda reader: tfckpt.partition(reader, {"w": 7}),
    "cast": lambda reader: tfckpt.cast(reader, "float64"),
    "resize": lambda reader: tfckpt.resize(reader, {"w": 2501}),
}


@pytest.fixture
def spy(monkeypatch):
    """Gives a list that gets something of each result of a method."""

    def watch(kind, method, measure):
        seen, original = [], getattr(kind, method)

        def watched(*arguments):
            result = original(*arguments)
            seen.append(measure(result))
            return result

        monkeypatch.setattr(kind, method, watched)
        return seen

    return watch


@pytest.fixture(scope="module")
def compressed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compressed")
    np.savez_compressed(folder / "C.npz", w=WIDE)
    np.savez_compressed(folder / "Fortran.npz", w=np.asfortranarray(WIDE))
    for name, chunks in [("bands.h5", (100, 512)), ("columns.h5", (2500, 3))]:
        with h5py.File(folder / name, "w") as file:
            file.create_dataset("w", data=WIDE, chunks=chunks, compression="lzf")
    return folder


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", ["C.npz", "Fortran.npz", "bands.h5", "columns.h5"])
def test_a_compressed_source_is_inflated_once(compressed, name, edit, spy, tmp_path):
    inflated = spy(_Deflated, "_inflate", lambda result: len(result[0]))
    decoded = spy(Decoder, "window", lambda value: value.nbytes)
    edited = EDITS[edit](tfckpt.load_checkpoint(compressed / name))
    copy = tfckpt.load(tfckpt.save(tmp_path / "m", edited, sync=False))["w"]
    assert (copy[: len(WIDE)] == WIDE).all()
    assert WIDE.nbytes <= sum(inflated + decoded) < 1.1 * WIDE.nbytes


@pytest.mark.parametrize("options", [{}, {"compression": "gzip"}])
def test_one_hdf5_read_touches_few_chunks(options, spy, tmp_path):
    value = np.arange(3000 * 5, dtype=">i4").reshape(-1, 5)
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("w", data=value, chunks=(1, 2), **options)
    rows = spy(Decoder, "window", len)
    reader = tfckpt.load_checkpoint(tmp_path / "m.h5")
    for index in [np.s_[:], np.s_[300:2000, 1:4], np.s_[[2999, 0]]]:
        np.testing.assert_equal(reader["w"][index], value[index])
    assert max(rows) * 3 <= 1024


def test_absent_chunks_count_towards_the_limit(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        file.create_dataset("w", (60_000_000,), "u1", chunks=(1,))
    with pytest.raises(tfckpt.LimitError, match="'w'"):
        tfckpt.load_checkpoint(tmp_path / "m.h5")


def test_chunked_and_filled_strings_read_as_in_h5py(tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        kind = h5py.string_dtype()
        words = file.create_dataset("w", (900, 3), kind, chunks=(7, 2), compression="gzip")
        words[:] = np.arange(2700).astype(str).astype(object).reshape(-1, 3)
        file.create_dataset("filled", (5,), kind, fillvalue="x")
        wanted = {name: file[name][:] for name in file}
    np.testing.assert_equal(tfckpt.load(tmp_path / "m.h5"), wanted)
    window = tfckpt.load_checkpoint(tmp_path / "m.h5")["w"][330:700, 1:]
    np.testing.assert_equal(window, wanted["w"][330:700, 1:])


@pytest.mark.parametrize(("datasets", "count"), [(1, 4_000_000), (8, 1000)])
def test_one_hdf5_string_cannot_stand_for_gigabytes(datasets, count, tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as file:
        for n in range(datasets):
            file.create_dataset(f"w{n}", (count,), h5py.string_dtype(), fillvalue="x" * 20_000)
    with pytest.raises(tfckpt.LimitError, match=r"m\.h5.*'w\d'.*TFCKPT_MAX_EXPANSION"):
        tfckpt.convert(tmp_path / "m.h5", tmp_path / "out/m")


@pytest.mark.parametrize("count", [3, 1_000_000])
def test_a_repeated_string_in_a_graph_counts_each_time(count, tmp_path):
    tensor = f'dtype: DT_STRING tensor_shape {{ dim {{ size: {count} }} }} string_val: "{"x" * 99}"'
    value = f'attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}'
    (tmp_path / "g.pbtxt").write_text(f'node {{ name: "w" op: "Const" {value} }}')
    if count == 3:
        assert tfckpt.load(tmp_path / "g.pbtxt")["w"].tolist() == [b"x" * 99] * 3
    else:
        with pytest.raises(tfckpt.LimitError, match="'w'"):
            tfckpt.load(tmp_path / "g.pbtxt")


@pytest.mark.parametrize(("names", "room", "decodings"), [("abcde", 1 << 20, 5), ("ab", 0, 2)])
def test_string_tensors_are_decoded_once_by_turns(
    names, room, decodings, spy, tmp_path, monkeypatch
):
    monkeypatch.setattr("tfckpt_formats.core.slices._MOST_HELD_BYTES", room)
    values = {name: np.array([f"{name}{n}".encode() for n in range(100)], object) for name in names}
    reader = tfckpt.load_checkpoint(tfckpt.save(tmp_path / "m", values, sync=False))
    decoded = spy(EncodedSlice, "decode", len)
    for at, name in itertools.product(range(0, 100, 10), names):
        assert reader[name][at : at + 10].tolist() == values[name][at : at + 10].tolist()
    assert len(decoded) == decodings


@pytest.mark.parametrize("format", ["v2", "v1"])
def test_a_name_is_written_as_long_as_it_can_be_read(format, tmp_path):
    longest = "é" * (limits.MAX_KEY_BYTES // 2 - 2)
    path = tfckpt.save(tmp_path / "m", {longest: 1.0}, format=format, sync=False)
    with pytest.raises(tfckpt.UnsupportedError, match="limit of 65,536") as refusal:
        tfckpt.save(path, {longest + "abcde": 1.0}, format=format)
    assert len(str(refusal.value)) < 1000
    assert list(tfckpt.load(path)) == [longest]


@pytest.mark.parametrize("name", ["m", "m.safetensors"])
def test_no_more_slices_are_written_than_can_be_read(name, tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.import_module("tfckpt.writing.save"), "MAX_SLICES", 2)
    with pytest.raises(tfckpt.LimitError, match="slices of 'w'"):
        tfckpt.save(tmp_path / name, {"w": np.ones(3)}, partitions={"w": 3})
    with tfckpt.CheckpointWriter(tmp_path / name, sync=False) as writer:
        writer.add_slice("w", (3,), (0,), np.ones(2))
        monkeypatch.setattr(importlib.import_module("tfckpt.writing.save"), "MAX_SLICES", 1)
        with pytest.raises(tfckpt.LimitError, match="slices of 'w'"):
            writer.add_slice("w", (3,), (2,), np.ones(1))
        monkeypatch.undo()
        writer.add_slice("w", (3,), (2,), np.ones(1))


def test_show_refuses_to_spell_out_endless_empty_rows(cli, tmp_path):
    values = {"w": np.empty((2**40, 0), "f"), "few": np.empty((2, 0), "f")}
    path = tfckpt.save(tmp_path / "m", values, sync=False)
    assert "empty rows" in cli("show", path, "w", "--json").stderr
    assert cli("show", path, "few", "--json").exit_code == 0
