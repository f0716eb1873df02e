"""Putting a checkpoint together from others: `merge` with `prefer`, and `rename` by a function."""

import numpy as np
import pytest

import tfckpt
from support.checkpoints import tf_save


def test_a_backbone_from_one_checkpoint_and_a_head_from_another(tf, tmp_path):
    def objects(**values):
        return tf.train.Checkpoint(**{name: tf.Variable(each) for name, each in values.items()})

    base = objects(body=[1.0], head=[2.0]).write(str(tmp_path / "base"))
    head = objects(head=[3.0, 4.0], scale=5.0).write(str(tmp_path / "head"))
    with pytest.raises(tfckpt.InvalidArgumentError, match="collide.*prefer='first'"):
        tfckpt.merge([base, head])
    for sources, prefer in [([base, head], "last"), ([head, base], "first")]:
        done = tfckpt.convert(tfckpt.merge(sources, prefer=prefer), tmp_path / prefer)
        (new := objects(body=[0.0], head=[0.0, 0.0], scale=0.0)).read(done.path).assert_consumed()
        assert [*new.body.numpy(), *new.head.numpy(), new.scale.numpy()] == [1, 3, 4, 5]
        assert "Several inputs hold 'head/" in done.notes[0]


def test_the_preferred_workers_slices_are_still_united(tf, tmp_path):
    halves = [
        tf_save(tf, tmp_path / str(n), [("w", f"4 {2 * n},2", np.full(2, n + 1.0))]) for n in (0, 1)
    ]
    merged = tfckpt.merge([{"w": np.zeros(4)}, *halves], prefer="last")
    assert merged["w"][:].tolist() == [1, 1, 2, 2]


def test_an_unknown_preference_is_refused():
    with pytest.raises(tfckpt.InvalidArgumentError, match="'first' or 'last'"):
        tfckpt.merge([{"w": 1}], prefer="newest")


def test_renaming_by_a_function_moves_the_objects(tf, tmp_path):
    source = tf.train.Checkpoint(layer_1=tf.Variable(7)).write(str(tmp_path / "a"))
    path = tfckpt.convert(source, tmp_path / "b", rename=lambda key: key.replace("_1", "_0")).path
    (new := tf.train.Checkpoint(layer_0=tf.Variable(0))).read(path).assert_consumed()
    assert int(new.layer_0) == 7


def test_a_function_must_give_distinct_names():
    with pytest.raises(TypeError, match="gave None for 'b'"):
        tfckpt.rename({"a": 1, "b": 2}, {"a": "c"}.get)
    with pytest.raises(tfckpt.InvalidArgumentError, match="keep them apart"):
        tfckpt.rename({"a": 1, "A": 2}, str.lower)
