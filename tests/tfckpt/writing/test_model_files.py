"""A `.meta`, a SavedModel's other files and registered savers, after an edit."""

import shutil
import sys

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, files_in, tf_load


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_a_meta_goes_along(tf, samples, tmp_path, format):
    mean = tfckpt.average(samples / "v2", last=2)
    done = tfckpt.convert(mean, tmp_path / "mean", format=format, partitions={"embedding": 3})
    assert done.notes == []
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph(f"{done.path}.meta").restore(session, done.path)
        (bias,) = (v for v in tf.compat.v1.global_variables() if v.name == "hidden/bias:0")
        np.testing.assert_array_equal(session.run(bias), mean["hidden/bias"])


@pytest.mark.parametrize(
    ("name", "edits"), [("a.npz", {}), ("a", {"strip_optimizer": True}), ("a", {"cast": "float64"})]
)
def test_a_meta_that_would_not_fit_is_named(samples, tmp_path, name, edits):
    (note,) = tfckpt.convert(samples / "v2", tmp_path / name, **edits).notes
    assert "model.ckpt-300.meta" in note
    assert not list(tmp_path.glob("*.meta"))


def test_a_meta_is_replaced_only_with_its_checkpoint(samples, tmp_path):
    (meta := tmp_path / "a.meta").write_bytes(b"mine")
    assert "a.meta exists" in tfckpt.convert(samples / "v2", tmp_path / "a").notes[0]
    assert meta.read_bytes() == b"mine"
    assert tfckpt.convert(samples / "v2", tmp_path / "a", force=True).notes == []
    assert meta.read_bytes() == (samples / "v2/model.ckpt-300.meta").read_bytes()


def test_a_merge_in_place_keeps_its_own_meta(tmp_path):
    for name in "ab":
        tfckpt.save(tmp_path / name, {name: 1.0})
        (tmp_path / f"{name}.meta").write_text(name)
    both = tfckpt.merge([tmp_path / "b", tmp_path / "a"])
    (note,) = tfckpt.convert(both, tmp_path / "a", force=True).notes
    assert ("b.meta" in note, (tmp_path / "a.meta").read_text()) == (True, "a")


def test_a_saved_models_graph_and_assets_are_named(samples, tmp_path):
    folder = shutil.copytree(samples / "saved_model", tmp_path / "model")
    (folder / "assets").mkdir(exist_ok=True)
    (folder / "assets/words.txt").write_text("a\n")
    with pytest.warns(tfckpt.CheckpointWarning, match="graph of the SavedModel .*'assets'"):
        tfckpt.save(tmp_path / "weights", folder)
    assert tfckpt.convert(folder, folder, force=True).notes == []


def in_place(source, target, value):
    tfckpt.save(shutil.copytree(source, target), {f"w{VALUE}": value})


def as_a_model(source, target, value):
    model = tfckpt.load_model(source)
    model.variables[f"w{VALUE}"].assign(value)
    model.save(target)


@pytest.mark.parametrize("change", [in_place, as_a_model])
def test_the_fingerprint_is_tensorflows(tf, tmp_path, change, monkeypatch):
    module = tf.Module()
    module.w = tf.Variable([1.0, 2.0])
    module.f = tf.function(lambda: module.w * 1, input_signature=[])
    tf.saved_model.save(module, tmp_path / "old")
    change(tmp_path / "old", tmp_path / "same", module.w.numpy())
    assert files_in(tmp_path / "same") == files_in(tmp_path / "old")

    module.w.assign([5.0, 6.0])
    tf.saved_model.save(module, tmp_path / "theirs")
    change(tmp_path / "old", tmp_path / "ours", module.w.numpy())
    monkeypatch.setitem(sys.modules, "farmhash", None)
    change(tmp_path / "old", tmp_path / "bare", module.w.numpy())
    old, theirs, ours, bare = (
        tf.saved_model.experimental.read_fingerprint(str(tmp_path / name))
        for name in ("old", "theirs", "ours", "bare")
    )
    assert ours.checkpoint_hash == theirs.checkpoint_hash != old.checkpoint_hash
    assert bare.checkpoint_hash != old.checkpoint_hash
    assert ours.saved_model_checksum == old.saved_model_checksum
    assert tf.saved_model.load(tmp_path / "ours").f().numpy().tolist() == [5, 6]


@pytest.fixture(scope="module")
def pair(tf):
    """A class whose registered saver stores NAME/left and NAME/right."""
    from tensorflow.python.saved_model import registration

    class Pair(tf.Module):
        values = None

    def keys(objects):
        return [f"{name}/{side}" for name in objects for side in ("left", "right")]

    def save(trackables, file_prefix):
        names = keys(trackables)
        values = list(np.arange(len(names), dtype="f4"))
        tf.raw_ops.SaveV2(
            prefix=file_prefix, tensor_names=names, shape_and_slices=[""] * 2, tensors=values
        )
        return file_prefix

    def restore(trackables, merged_prefix):
        reader = tf.train.load_checkpoint(str(tf.strings.join([merged_prefix]).numpy(), "utf-8"))
        for name, each in trackables.items():
            each.values = [float(reader.get_tensor(key)) for key in keys([name])]

    registration.register_checkpoint_saver(
        name="pair", predicate=lambda x: isinstance(x, Pair), save_fn=save, restore_fn=restore
    )
    return Pair


def test_registered_savers(tf, pair, tmp_path):
    source = tf.train.Checkpoint(s=pair(), v=tf.Variable(1.0)).write(tmp_path / "source")

    def edited(**edits):
        return tfckpt.convert(source, tmp_path / "edited", force=True, **edits)

    moved, fresh = edited(rename={"^s/": "in/t/"}), pair()
    inner = tf.train.Checkpoint(t=fresh)
    tf.train.Checkpoint(**{"in": inner}, v=tf.Variable(0.0)).read(moved.path).assert_consumed()
    assert (fresh.values, moved.notes) == ([0, 1], [])

    cut, fresh = edited(exclude="s/*"), pair()
    tf.train.Checkpoint(s=fresh, v=tf.Variable(0.0)).read(cut.path).expect_partial()
    assert (fresh.values, cut.notes) == (None, [])

    for edits in ({"exclude": "s/left"}, {"rename": {"left": "west"}}):
        (note,) = edited(**edits).notes
        assert "registered saver may still look for 's/left'" in note


@pytest.mark.parametrize("format", ["v1", "v2"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_partitioned_empty_tensor(tf, tmp_path, format, axis):
    values = {"w": np.ones((4, 2), "f"), "empty": np.ones((4, 0), "f")}
    path = tfckpt.save(tmp_path / "c", values, format=format, partitions={"*": (2, axis)})
    assert {name: each.shape for name, each in tf_load(tf, path).items()} == {
        "w": (4, 2),
        "empty": (4, 0),
    }
