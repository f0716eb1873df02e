import zipfile

import numpy as np
import pytest

import tfckpt
from support.interchange import assert_holds, assert_same, flip, sample, strings
from tfckpt_formats.errors import LimitError, UnsupportedError

SAVERS = pytest.mark.parametrize("savez", [np.savez, np.savez_compressed])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.npz"


def test_numpy_finds_plain_names_and_nothing_else(path):
    values = {"w": sample("float32").T, "w/Adam": np.int8(3), "é:0": np.empty((0, 2), bool)}
    with np.load(tfckpt.save(path, values), allow_pickle=False) as theirs:
        assert theirs.files == list(values)
        for name, value in values.items():
            assert_same(theirs[name], value)


def test_numpy_reads_every_member_of_an_object_checkpoint(path, samples):
    tfckpt.convert(samples / "object", path)
    with np.load(path, allow_pickle=False) as theirs:
        arrays = dict(theirs)
    assert arrays.pop("__tfckpt__").tobytes().startswith(b'{"version":1')
    assert_holds(samples / "object", arrays)


def test_strings_are_held_only_if_numpy_gives_them_back(path):
    with np.load(tfckpt.save(path, {"s": strings(b"a\0b", b"", b"\xff")})) as theirs:
        assert theirs["s"].tolist() == [b"a\0b", b"", b"\xff"]
    with pytest.raises(UnsupportedError, match=r"'s'.*ends in NUL"):
        tfckpt.save(path, {"s": strings(b"a\0")})
    with pytest.raises(UnsupportedError, match=r"'s'.*padding"):
        tfckpt.save(path, {"s": strings(b"x" * 100_000, *[b""] * 1000)})


@SAVERS
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stored", ["<f4", ">f8", ">c8", ">i2"])
def test_every_layout_of_numpy_reads(savez, verify, order, stored, path, tmp_path, monkeypatch):
    monkeypatch.setattr("tfckpt_formats.storage.zip._CHEAP_BYTES", 5_000)
    value = sample(np.dtype(stored).name, (3000, 9, 3))
    savez(path, w=value.astype(stored, order=order))
    reader = tfckpt.load_checkpoint(path, verify=verify)
    for index in [np.s_[2900:], np.s_[5, 3], np.s_[1500::9, 2:7, 1], np.s_[[2999, 0]], np.s_[:]]:
        assert_same(reader["w"][index], value[index])
    assert_holds(tfckpt.save(tmp_path / "copy", reader, sync=False), {"w": value})


@SAVERS
def test_text_and_bytes_become_strings(savez, path):
    text = np.array([["a", "é"], ["", "重み"]], ">U2", order="F")
    savez(path, text=text, raw=np.bytes_(b"abc"), none=np.empty(0, "U3"))
    wanted = strings([b"a", "é".encode()], [b"", "重み".encode()])
    assert_holds(path, {"text": wanted, "raw": np.array(b"abc", object), "none": strings()})


def test_pickles_and_foreign_dtypes_are_refused_alone(path):
    np.savez(path, w=np.eye(2), config=np.array({"a": 1}), when=np.datetime64("2020-01-01"))
    with pytest.raises(UnsupportedError, match=r"'config'.*pickle"):
        tfckpt.load(path)
    with pytest.raises(UnsupportedError, match=r"'when'.*datetime64"):
        tfckpt.load(path, exclude="config")
    assert list(tfckpt.load(path, exclude=["config", "when"])) == ["w"]


def test_a_flipped_bit_fails_every_way_of_reading(path, tmp_path):
    value = sample("float32", (1000, 1000))
    np.savez(path, w=value, sound=np.eye(2))
    flip(path, value[900].tobytes())
    reader = tfckpt.load_checkpoint(path)
    for read in (reader["w"].read, lambda: reader["w"][:2], lambda: list(reader["w"].chunks())):
        with pytest.raises(tfckpt.DataLossError, match=r"'w'.*checksum"):
            read()
    assert_same(reader.get_tensor("sound"), np.eye(2))
    assert_same(tfckpt.load_checkpoint(path, verify=False)["w"][:2], value[:2])


def test_a_bomb_is_refused(path):
    np.savez_compressed(path, bomb=np.zeros(70 << 20, np.uint8))
    with pytest.raises(LimitError, match=r"m\.npz.*bomb.*limit"):
        tfckpt.load_checkpoint(path)


def test_a_header_that_claims_too_much_allocates_nothing(path):
    header = {"descr": "<f8", "fortran_order": False, "shape": (2**40,)}
    with zipfile.ZipFile(path, "w") as archive, archive.open("w.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(tfckpt.DataLossError, match=r"'w'.*truncated"):
        tfckpt.load(path)


def test_a_stale_manifest_misleads_nothing(path):
    tfckpt.save(path, {"w": np.eye(4), "v": np.eye(4)}, partitions={"*": 2})
    with np.load(path) as theirs:
        arrays = dict(theirs) | {"w": np.ones(3)}
    np.savez_compressed(path, **arrays)
    assert_holds(path, {"w": np.ones(3), "v": np.eye(4)})
    assert [len(tensor.slices) for tensor in tfckpt.load_checkpoint(path).values()] == [1, 2]
