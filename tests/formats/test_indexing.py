"""Any index into any arrangement of slices gives what NumPy gives."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tfckpt
from support.checkpoints import assert_same, content, flip, tf_save
from tfckpt_formats.storage import File
from tfckpt_formats.storage.local import _LocalFile

CUBE = np.arange(7 * 9 * 5, dtype=np.float32).reshape(7, 9, 5)
WORDS = np.array([b"%d\0" % n for n in range(CUBE.size)], object).reshape(CUBE.shape)


@pytest.fixture(scope="module", params=["v1", "v2"])
def cubes(request, tmp_path_factory):
    values = {
        "whole": CUBE,
        "rows": CUBE,
        "middle": CUBE,
        "last": CUBE.astype(np.int16),
        "words": WORDS,
    }
    partitions = {"rows": 3, "middle": (4, 1), "last": (2, 2), "words": (2, 1)}
    path = tmp_path_factory.mktemp("cubes") / "model"
    return tfckpt.save(path, values, format=request.param, partitions=partitions), values


ROW_IDS = st.tuples(st.lists(st.integers(-7, 6), max_size=9), st.slices(9), st.integers(-5, 4))


@settings(max_examples=150)
@given(
    arrays.basic_indices(CUBE.shape, allow_newaxis=True) | ROW_IDS,
    st.sampled_from([16, 100, 4096]),
    st.sampled_from([0, 64]),
)
def test_an_index_means_what_it_does_in_numpy(cubes, index, step_bytes, gap_bytes):
    path, values = cubes
    with pytest.MonkeyPatch.context() as patch, tfckpt.load_checkpoint(path) as reader:
        patch.setattr(File, "step_bytes", step_bytes)  # So that small tensors take every branch.
        patch.setattr(File, "gap_bytes", gap_bytes)
        for name, value in values.items():
            for _ in ("checksummed", "trusted"):
                assert type(reader[name][index]) is type(value[index])
                assert content(reader[name][index]) == content(value[index])


@pytest.mark.parametrize(
    "index", [7, -8, [0, 7], (0, 0, 0, 0), 1.5, "a", (..., ...), [True, False]]
)
def test_a_bad_index_is_an_index_error_with_the_name(cubes, index):
    with pytest.raises(IndexError, match="'rows'") as caught:
        tfckpt.load_checkpoint(cubes[0])["rows"][index]
    assert isinstance(caught.value, tfckpt.CheckpointError)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, read_into = [], _LocalFile.read_into
    monkeypatch.setattr(
        _LocalFile, "read_into", lambda *call: sizes.append(len(call[1])) or read_into(*call)
    )
    return sizes


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_only_the_first_window_streams_its_slice(tf, tmp_path, version, bytes_read):
    value = np.random.default_rng(0).random((6000, 1000), np.float32)
    halves = [("w", f"6000 1000 {at},3000:-", value[at : at + 3000]) for at in (0, 3000)]
    path = tf_save(tf, tmp_path / "model", halves, version)
    checked, unchecked = (tfckpt.load_checkpoint(path, verify=on)["w"] for on in (True, False))
    assert sum(bytes_read) < 10_000
    for tensor, least, most in (
        (checked, 12e6, 12.01e6),
        (checked, 4e4, 4e4),
        (unchecked, 4e4, 5e4),
    ):
        bytes_read.clear()
        assert np.array_equal(tensor[100:110], value[100:110])
        assert least <= sum(bytes_read) <= most
    assert np.array_equal(tfckpt.load(path)["w"], value)
    assert np.array_equal(checked[::-700, 5:], value[::-700, 5:])


@pytest.mark.parametrize(("version", "suffix"), [("v1", ""), ("v2", ".data-00000-of-00001")])
def test_damage_outside_a_window_is_still_found(tmp_path, version, suffix):
    path = tfckpt.save(tmp_path / "model", {"w": np.ones((3000, 1000), np.float32)}, format=version)
    flip(path + suffix, 11_000_000)
    with pytest.raises(tfckpt.DataLossError, match="'w'.*checksum"):
        tfckpt.load_checkpoint(path)["w"][:2]
    assert tfckpt.load_checkpoint(path, verify=False)["w"][:2].all()


@pytest.mark.parametrize(("values", "format"), [(WORDS, "v2"), (CUBE.astype(np.int64), "v1")])
def test_a_slice_is_decoded_once_for_all_its_windows(tmp_path, monkeypatch, values, format):
    path = tfckpt.save(tmp_path / "m", {"w": values}, format=format)
    stored, decoded = tfckpt.load_checkpoint(path)["w"], []
    kind = type(stored.slices[0])
    decode = kind.decode
    monkeypatch.setattr(kind, "decode", lambda part: decoded.append(part) or decode(part))
    assert [row.tolist() for row in map(stored.__getitem__, range(7))] == values.tolist()
    assert len(decoded) == 1
    stored[0]  # It was let go with its last row.
    assert len(decoded) == 2


def test_small_tensors_are_read_without_what_lies_between_them(tf, tmp_path, bytes_read):
    biases = {f"layer{n}/bias": np.full(4, n, np.float32) for n in range(100)}
    kernels = {f"layer{n}/kernel": np.ones(10_000, np.float32) for n in range(100)}
    path = tf_save(tf, tmp_path / "model", dict(sorted((biases | kernels).items())))
    loaded = tfckpt.load(path, include="*/bias")
    assert_same(loaded, biases)
    assert all(value.flags.writeable for value in loaded.values())
    assert sum(bytes_read) < 40_000
