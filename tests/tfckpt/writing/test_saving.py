import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from support.checkpoints import assert_same, boxes, files_in, tf_load, tf_save

MATRIX = np.arange(60, dtype=np.float32).reshape(10, 6)
VALUES = {
    "transposed": MATRIX.T,
    "large": np.arange(200_000.0),
    "negative": np.array([-1, 2**40]),
    "half": np.array([0.5, -np.inf], np.float16),
    "flag": np.array(True),
    "empty": np.zeros((3, 0), np.int32),
    "words": np.array([b"a\0", b""], object),
    **{f"many/{n}": np.full(3, n, np.int32) for n in range(9000)},
}


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_save_writes_tensorflows_bytes(tf, tmp_path, version):
    (tmp_path / "theirs").mkdir()
    tf_save(tf, tmp_path / "theirs/m", VALUES, version)
    tfckpt.save(tmp_path / "ours/m", VALUES, format=version)
    (tmp_path / "ours/checkpoint").unlink()
    assert files_in(tmp_path / "ours") == files_in(tmp_path / "theirs")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_tensorflow_restores_partitions_and_shards(tf, tmp_path, version):
    values = {"a": MATRIX, "b": MATRIX, "c": MATRIX, "half": MATRIX.astype(np.float16)}
    path = tfckpt.save(
        tmp_path / "m", values, format=version, partitions={"a": 3, "b": (2, 1)}, max_shard_size=100
    )
    assert_same(tf_load(tf, path), values)
    assert tf.train.latest_checkpoint(tmp_path) == path
    assert [shape for _, shape in boxes(path, "a")] == [(4, 6), (3, 6), (3, 6)]
    if version == "v2":
        sizes = sorted(file.stat().st_size for file in tmp_path.glob("m.data*"))
        assert sizes[-2:] == [96, 120]  # TensorFlow could not join float16 again.


def test_values_of_every_kind(tf, torch, tmp_path):
    class OnlyDLPack:
        __dlpack__, __dlpack_device__ = MATRIX.__dlpack__, MATRIX.__dlpack_device__

    given = {
        "torch": torch.tensor(MATRIX, requires_grad=True).T,
        "bfloat16": torch.tensor([1.5], dtype=torch.bfloat16),
        "tensorflow": tf.constant(MATRIX),
        "dlpack": OnlyDLPack(),
        "swapped": MATRIX.astype(">f4"),
        "text": ["größe", "a\0"],
        "bytes": b"end\0",
        "number": 3,
    }
    expected = dict.fromkeys(given, MATRIX) | {
        "torch": MATRIX.T,
        "bfloat16": np.array([1.5], ml_dtypes.bfloat16),
        "text": np.array(["größe".encode(), b"a\0"], object),
        "bytes": np.array(b"end\0", object),
        "number": np.array(3),
    }
    assert_same(tf_load(tf, tfckpt.save(tmp_path / "m", given)), expected)


@pytest.mark.parametrize(
    "values",
    [
        {"": 1},
        {3: 1},
        {"w": None},
        {"w": [[1], [1, 2]]},
        {"w": np.datetime64(1, "s")},
        {"w": {"a": 1}},
    ],
)
def test_what_cannot_be_stored_leaves_nothing(tmp_path, values):
    with pytest.raises(tfckpt.CheckpointError):
        tfckpt.save(tmp_path / "new/m", values)
    assert not list(tmp_path.iterdir())


def test_stored_tensors_keep_their_partitions_in_place(samples, tmp_path):
    shutil.copytree(samples / "v2", tmp_path / "run")
    reader = tfckpt.load_checkpoint(tmp_path / "run")
    before = reader.get_tensor("embedding")
    path = tfckpt.save(reader.path, {"table": reader["embedding"]})
    assert len(boxes(path, "table")) == 4
    assert_same(tfckpt.load(path), {"table": before})
    assert [file.name for file in tmp_path.glob("run/*300.data*")] == [
        "model.ckpt-300.data-00000-of-00001"
    ]


def test_v1_replaces_a_bundle_that_would_hide_it(tf, tmp_path):
    tfckpt.save(tmp_path / "m", {"w": 1})
    tfckpt.save(tmp_path / "m", {"w": 2}, format="v1")
    assert tf.train.load_variable(str(tmp_path / "m"), "w") == 2
    assert sorted(files_in(tmp_path)) == ["checkpoint", "m"]


def test_a_state_file_is_made_once_and_never_in_a_saved_model(samples, tmp_path):
    tfckpt.save(tmp_path / "m-1", {"w": 1})
    tfckpt.save(tmp_path / "stripped", {"w": 2})
    assert (
        tmp_path / "checkpoint"
    ).read_text() == 'model_checkpoint_path: "m-1"\nall_model_checkpoint_paths: "m-1"\n'
    model = shutil.copytree(samples / "saved_model", tmp_path / "model")
    tfckpt.save(model / "variables/variables", tfckpt.load_checkpoint(model))
    assert not list(model.rglob("checkpoint"))


def test_keep_last_hands_over_to_a_checkpoint_manager_and_back(tf, tmp_path):
    def manager():
        return tf.train.CheckpointManager(tf.train.Checkpoint(w=tf.Variable(1)), tmp_path, 3)

    manager().save(checkpoint_number=1)
    tfckpt.save(tmp_path / "unlisted", {"w": 0})
    for step in (2, 3, 4):
        tfckpt.save(tmp_path / f"ckpt-{step}", {"w": step}, keep_last=3)
    assert [Path(path).name for path in manager().checkpoints] == ["ckpt-2", "ckpt-3", "ckpt-4"]
    manager().save(checkpoint_number=5)
    assert sorted(path.stem for path in tmp_path.glob("*.index")) == [
        "ckpt-3",
        "ckpt-4",
        "ckpt-5",
        "unlisted",
    ]


def test_keep_last_deletes_nothing_outside_its_folder(tmp_path):
    other = tfckpt.save(tmp_path / "other/m", {"w": 1})
    (tmp_path / "run").mkdir()
    (tmp_path / "run/checkpoint").write_text('all_model_checkpoint_paths: "../other/m"')
    tfckpt.save(tmp_path / "run/new", {"w": 2}, keep_last=1)
    assert tfckpt.load_variable(other, "w") == 1


@pytest.mark.parametrize("options", [{}, {"format": "v1"}, {"max_shard_size": 50}])
def test_the_writer_streams_slices_in_any_order(tf, tmp_path, options):
    with tfckpt.CheckpointWriter(tmp_path / "m", **options) as writer:
        buffer = MATRIX[4:].copy()
        writer.add_slice("w", (10, 6), (4, 0), buffer)
        buffer[:] = -1
        writer.add("words", [b"a"])
        writer.add_slice("w", [10, 6], [0, 2], MATRIX[:4, 2:])
        writer.add_slice("w", [10, 6], [0, 0], MATRIX[:4, :2])
        assert tfckpt.latest_checkpoint(tmp_path) is None
    assert_same(tf_load(tf, tmp_path / "m"), {"w": MATRIX, "words": np.array([b"a"], object)})


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda w: w.add_slice("w", [4], [1], [1, 2]), "overlap"),
        (lambda w: w.add_slice("w", [4], [3], [1, 2]), "does not lie within"),
        (lambda w: w.add_slice("w", [5], [2], [1, 2]), r"not int64 \[5\]"),
        (lambda w: w.add_slice("w", [4], [2], [1.0, 2.0]), "not float64"),
        (lambda w: w.add("w", 1), "added already"),
        (lambda w: None, r"hole at \[2:4\]"),
    ],
)
def test_the_writer_refuses_and_leaves_nothing(tmp_path, add, cause):
    with (
        pytest.raises(tfckpt.InvalidArgumentError, match=f"'w'.*{cause}"),
        tfckpt.CheckpointWriter(tmp_path / "m") as writer,
    ):
        writer.add_slice("w", [4], [0], [1, 2])
        add(writer)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["m.npz", "m.safetensors", "m"])
def test_replaced_files_keep_their_permissions(tmp_path, name):
    tfckpt.save(tmp_path / name, {"w": MATRIX})
    for file in tmp_path.iterdir():
        file.chmod(0o600)
    modes = {file: file.stat().st_mode for file in tmp_path.iterdir()}
    tfckpt.save(tmp_path / name, {"w": -MATRIX})
    assert {file: file.stat().st_mode for file in tmp_path.iterdir()} == modes


def test_a_file_that_a_bundle_would_hide_is_refused(tmp_path):
    path = tfckpt.save(tmp_path / "m", {"w": MATRIX})
    with pytest.raises(tfckpt.InvalidArgumentError, match="has this prefix"):
        tfckpt.save(path, {"w": -MATRIX}, format="npz")
