"""`load_table`: indexing, in every format and layout."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfckpt
from support.checkpoints import flip

VALUES = np.random.default_rng(0).random((3000, 6), "f")
IDS = np.random.default_rng(1).integers(0, 3000, (20, 10))


@pytest.fixture
def table():
    return tfckpt.load_table({"t": VALUES}, "t")


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("cut", [1, 7, (4, 1)])
@pytest.mark.parametrize("format", ["v2", "v1", "safetensors", "npz", "hdf5"])
def test_rows_in_any_format(tmp_path, format, cut, mmap):
    done = tfckpt.convert(
        {"before": np.ones(3, "i1"), "t": VALUES},
        tmp_path / "m",
        format=format,
        partitions={"t": cut},
        max_shard_size=30_000 if format == "v2" else None,
        sync=False,
    )
    with tfckpt.load_table(done.path, "t", mmap=mmap) as table:
        for ids in (2999, IDS, IDS[0].tolist(), np.arange(3000)[::-1], np.zeros(0, int)):
            assert_array_equal(table[ids], VALUES[ids], strict=True)
        kept = table[IDS]
    assert_array_equal(kept, VALUES[IDS])


@pytest.mark.parametrize("mmap", [False, True])
def test_a_closed_table_refuses(tmp_path, mmap):
    table = tfckpt.load_table(tfckpt.save(tmp_path / "m", {"t": VALUES}), "t", mmap=mmap)
    table[IDS]
    table.close()
    with pytest.raises(tfckpt.CheckpointError, match="closed"):
        table[IDS]


def test_a_table_leaves_its_reader_open(tmp_path):
    with tfckpt.load_checkpoint(tfckpt.save(tmp_path / "m", {"t": VALUES})) as reader:
        tfckpt.load_table(reader, "t").close()
        assert_array_equal(reader["t"][IDS], VALUES[IDS])


def test_a_table_is_a_sized_container(table):
    assert (len(table), table.shape, table.dtype.name) == (3000, (3000, 6), "float32")
    present = [key in table for key in (0, np.int8(5), 3000, -1, 2**70, 1.0, None, [1])]
    assert present == [True, True] + [False] * 6
    assert list(table) == table.keys().tolist() == list(range(3000))
    assert_array_equal([row for _, row in table.items()], VALUES)
    assert_array_equal(table[10:20:3], VALUES[10:20:3])
    assert table[[]].shape == (0, 6)
    assert repr(table) == "<Table 't': float32 [3000, 6], by id>"


@pytest.mark.parametrize("unknown", [3000, -1, 2**63 + 1, 2**70])
def test_an_unknown_id_is_named(table, unknown):
    with pytest.raises(KeyError, match=str(unknown)):
        table[unknown]


@pytest.mark.parametrize("index", [1.5, (1, 2), [True, False], [1, "a"], [[1], [2, 3]], None])
def test_other_indices_are_refused(table, index):
    with pytest.raises(TypeError, match="Give integers or text"):
        table[index]


def test_rows_of_other_kinds():
    tensors = {"bias": np.arange(3.0), "text": np.array([b"a", b"b\0"], object), "step": 1}
    assert tfckpt.load_table(tensors, "bias")[2] == 2
    assert tfckpt.load_table(tensors, "text")[1] == b"b\0"
    with pytest.raises(tfckpt.InvalidArgumentError, match="has no rows"):
        tfckpt.load_table(tensors, "step")


@pytest.mark.parametrize("mmap", [False, True])
def test_only_a_damaged_slice_is_refused(tmp_path, mmap):
    path = tfckpt.save(tmp_path / "m", {"t": VALUES}, partitions={"t": 3})
    flip(f"{path}.data-00000-of-00001", 100)
    with tfckpt.load_table(path, "t", mmap=mmap) as table:
        assert_array_equal(table[[2000, 1000]], VALUES[[2000, 1000]])
        for _ in range(2):
            with pytest.raises(tfckpt.DataLossError, match="checksum"):
                table[[2000, 999]]
    with tfckpt.load_table(path, "t", verify=False) as table:
        assert_array_equal(table[999], VALUES[999])


@pytest.mark.parametrize("mmap", [False, True])
def test_threads_share_a_table(tmp_path, mmap):
    path = tfckpt.save(tmp_path / "m", {"t": VALUES}, partitions={"t": 50}, max_shard_size=9000)
    with tfckpt.load_table(path, "t", mmap=mmap) as table, ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(table.__getitem__, IDS)), VALUES[IDS])


def test_a_table_says_how_to_send_it_to_another_process(tmp_path):
    table = tfckpt.load_table(tfckpt.save(tmp_path / "m", {"t": VALUES}), "t")
    with pytest.raises(tfckpt.UnsupportedError, match="load_table"):
        pickle.dumps(table)
