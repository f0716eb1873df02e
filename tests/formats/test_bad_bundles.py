"""Build, damage, check: the error names file, tensor and cause, and the rest still reads."""

import os
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.checkpoints import assert_same, flip, tf_save
from tfckpt_formats import dtypes
from tfckpt_formats.encoding import wire
from tfckpt_formats.table.table import TableWriter
from tfckpt_formats.v2.entries import encode_place, encode_type

DATA = ".data-00000-of-00001"
VALUES = {"first": np.arange(100.0), "second": np.arange(50)}


@pytest.fixture
def prefix(tmp_path):
    return tfckpt.save(tmp_path / "model", VALUES)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: flip(path, 1000), "checksum"),
        (lambda path: os.truncate(path, 1100), "truncated"),
    ],
)
@pytest.mark.parametrize("mmap", [False, True])
def test_a_damaged_tensor_leaves_the_others_usable(prefix, damage, cause, mmap):
    damage(prefix + DATA)
    reader = tfckpt.load_checkpoint(prefix)
    with pytest.raises(tfckpt.DataLossError, match=f"model{DATA}.*'second'.*{cause}"):
        tfckpt.load(reader, mmap=mmap)
    assert np.array_equal(reader.get_tensor("first"), VALUES["first"])


def test_a_missing_data_file_still_lists(prefix):
    os.remove(prefix + DATA)
    assert tfckpt.list_variables(prefix) == [("first", [100]), ("second", [50])]
    with pytest.raises(FileNotFoundError, match=f"model{DATA}.*'first'.*missing"):
        tfckpt.load(prefix)


@pytest.mark.parametrize("suffix", [".index", DATA])
def test_an_lfs_pointer_is_named(prefix, suffix):
    Path(prefix + suffix).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    with pytest.raises(tfckpt.DataLossError, match=f"model{suffix}.*Git LFS"):
        tfckpt.load(prefix)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_hole_spoils_only_the_windows_that_touch_it(tf, tmp_path, version):
    path = tf_save(tf, tmp_path / "m", [("w", "6 0,2", [1, 2]), ("w", "6 4,2", [5, 6])], version)
    tensor = tfckpt.load_checkpoint(path)["w"]
    assert tensor[4:].tolist() == [5, 6]
    assert tensor[[5, 0]].tolist() == [6, 1]
    with pytest.raises(tfckpt.DataLossError, match=r"'w'.*hole at \[2:4\]"):
        tensor[...]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_overlap_is_refused(tf, tmp_path, version):
    pieces = [("w", "4 0,3", [1, 2, 3]), ("w", "4 2,2", [9, 4]), ("b", "", 7)]
    reader = tfckpt.load_checkpoint(tf_save(tf, tmp_path / "m", pieces, version))
    with pytest.raises(tfckpt.DataLossError, match=r"'w'.*\[0:3\] and \[2:4\] overlap"):
        reader["w"][:1]
    assert reader.get_tensor("b") == 7


def forge(prefix, entries, header=b"\x08\x01"):
    with open(prefix + ".index", "wb") as file:
        table = TableWriter(file.write)
        table.add_all([(b"", header), *sorted(entries.items())])
        table.finish()


@pytest.mark.parametrize(
    ("dtype", "shape", "place"),
    [
        (dtypes.float32, (1 << 40,), (0, 0, 4 << 40, 1)),
        (dtypes.float32, (1 << 40,), (0, 0, 400, 1)),
        (dtypes.float32, (1 << 62, 0), (0, 0, 0, 1)),
        (dtypes.string, (1 << 40,), (0, 0, 400, 1)),
        (dtypes.string, (1,), (0, 0, 1 << 50, 1)),
        (dtypes.float32, (1,), (7, 0, 4, 1)),
        (dtypes.float32, (1,), (0, -4, 4, 1)),
        (dtypes.from_enum(77), (1,), (0, 0, 4, 1)),
    ],
)
def test_a_claim_that_the_file_cannot_hold_is_refused(prefix, dtype, shape, place):
    forge(prefix, {b"w": encode_type(dtype, shape) + encode_place(*place)})
    with pytest.raises(tfckpt.CheckpointError, match="'w'"):
        tfckpt.load_variable(prefix, "w")


def test_entries_may_not_claim_the_same_bytes_without_end(tmp_path):
    prefix = tfckpt.save(tmp_path / "model", {"w": np.zeros(1 << 20, np.uint8)})
    entry = encode_type(dtypes.uint8, (1 << 20,)) + encode_place(0, 0, 1 << 20, 1)
    forge(prefix, {b"w%d" % n: entry for n in range(1000)})
    with pytest.raises(tfckpt.LimitError):
        tfckpt.load(prefix, verify=False)


@pytest.mark.parametrize("version", [wire.number_field(2, 2), wire.bytes_field(3, b"\x05\x01")])
def test_a_header_that_rules_us_out_is_obeyed(prefix, version):
    forge(prefix, {}, b"\x08\x01" + wire.bytes_field(3, version))
    with pytest.raises(tfckpt.UnsupportedError, match="version"):
        tfckpt.load_checkpoint(prefix)


def test_small_tensors_in_bulk_are_checked_too(tf, tmp_path):
    values = {f"w{n}": np.full(() if n % 2 else (3,), n, np.float32) for n in range(400)}
    prefix = tf_save(tf, tmp_path / "model", values)
    loaded = tfckpt.load(prefix)
    assert_same(loaded, values)
    assert all(type(value) is np.ndarray and value.flags.writeable for value in loaded.values())
    flip(prefix + DATA, 16 * 100)
    with pytest.raises(tfckpt.DataLossError, match="'w200'"):
        tfckpt.load(prefix)
