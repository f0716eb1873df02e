"""Tensors that are computed ahead of the writer come out as if they had not been."""

import numpy as np
import pytest

import tfckpt
from tfckpt.writing import read_ahead

# Large enough to be computed ahead, and not in the order in which writers sort them.
VALUES = {name: np.arange(1 << 17, dtype=np.float64) + n for n, name in enumerate("edcbaf")}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model.ckpt", {}),
        ("model.ckpt", {"max_shard_size": "1MB"}),
        ("model.ckpt", {"format": "v1"}),
        ("model.safetensors", {"max_shard_size": "1MB"}),
        ("model.h5", {}),
        ("model.npz", {}),
    ],
)
def test_each_tensor_is_computed_once_and_right(tmp_path, monkeypatch, name, options):
    started, all_chunks = [], read_ahead._all_chunks
    monkeypatch.setattr(read_ahead, "_MOST_BYTES", 1 << 20)
    monkeypatch.setattr(read_ahead, "_all_chunks", lambda t: started.append(t) or all_chunks(t))
    path = tfckpt.save(tmp_path / name, tfckpt.cast(VALUES, "float32"), sync=False, **options)
    expected = {name: value.astype(np.float32) for name, value in VALUES.items()}
    np.testing.assert_equal(tfckpt.load(path), expected)
    assert 2 <= len(started) == len(set(started))


def test_a_failure_on_another_thread_names_flags_and_leaves_nothing(tmp_path, cli):
    source = tfckpt.save(tmp_path / "source.npz", VALUES)
    result = cli("convert", source, tmp_path / "out.safetensors", "--cast", "float16")
    assert result.exit_code == 2 and "--allow-overflow" in result.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["source.npz"]
