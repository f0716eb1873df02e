"""Object-based keys get an object graph, and TensorFlow restores them."""

import shutil
import warnings

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, files_in

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
pytestmark = pytest.mark.filterwarnings("error::tfckpt.CheckpointWarning")


def doubled(path):
    weights = tfckpt.load(path)
    return {key: w * 2 if w.dtype.kind == "f" else w for key, w in weights.items()}


def assert_restores(tf, path, expected, **objects):
    """By what TensorFlow saves again."""
    checkpoint = tf.train.Checkpoint(**objects)
    checkpoint.read(path).assert_consumed()
    reader = tf.train.load_checkpoint(checkpoint.write(f"{path}-again"))
    for key, value in expected.items():
        np.testing.assert_array_equal(reader.get_tensor(key), value, key)


@pytest.mark.parametrize("kind", ["keras2 legacy", "keras2", "keras3"])
def test_keras_models_and_optimizers(tf, tf_keras, keras, tmp_path, kind):
    def trained(seed):
        library = keras if kind == "keras3" else tf_keras
        library.utils.set_random_seed(seed)
        layers = library.layers
        model = library.Sequential(
            [library.Input((2,)), layers.Dense(3), layers.BatchNormalization(), layers.Dense(1)]
        )
        optimizer = (library.optimizers.legacy if "legacy" in kind else library.optimizers).Adam()
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(np.eye(2), training=True) ** 3)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {"model": model, "optimizer": optimizer}

    old, new = trained(0), trained(1)
    weights = doubled(tf.train.Checkpoint(**old).write(tmp_path / "old"))
    with warnings.catch_warnings(record=True, action="always") as caught:
        path = tfckpt.save(tmp_path / "new", weights)
    assert ["built optimizer" in str(each.message) for each in caught] == [True] * (
        kind == "keras3"
    )
    assert_restores(tf, path, weights, **new)
    for before, after in zip(old["model"].get_weights(), new["model"].get_weights(), strict=True):
        np.testing.assert_array_equal(after, before * 2)
    assert any(".OPTIMIZER_SLOT" in key for key in weights) == ("legacy" in kind)

    alone = doubled(tf.train.Checkpoint(model=old["model"]).write(tmp_path / "alone"))
    assert_restores(tf, tfckpt.save(tmp_path / "model", alone), alone, model=trained(2)["model"])


@pytest.mark.parametrize("format", ["v1", "v2"])
def test_a_module_with_tables_lists_and_odd_names(tf, tf_keras, tmp_path, format):
    def module(fill):
        made = tf.Module()
        made.rows = [tf.Variable([fill + n]) for n in range(12)]
        made.odd = {name: tf.Variable(fill + len(name)) for name in ("a.b", "a/b", ".S", "é..S/")}
        made.tied = made.rows[3]
        made.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
        made.table.insert([f"word{fill}"], [fill])
        made.dense = tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, -1.0, -1, -2)
        made.dense.insert(np.array([int(fill)]), [fill])
        optimizer = tf_keras.optimizers.legacy.SGD()
        optimizer.add_slot(made.odd["a/b"], "my.slot/x").assign(fill)
        return {"m": made, "opt.imizer": optimizer}

    weights = doubled(tf.train.Checkpoint(**module(3.0)).write(tmp_path / "old"))
    fresh = module(5.0)
    assert_restores(tf, tfckpt.save(tmp_path / "new", weights, format=format), weights, **fresh)
    assert fresh["m"].table.lookup(tf.constant(["word3.0", "word5.0"])).numpy().tolist() == [6, -1]
    assert fresh["opt.imizer"].get_slot(fresh["m"].odd["a/b"], "my.slot/x").numpy() == 6


def test_an_iterator_that_lost_its_graph(tf, tmp_path):
    used, fresh = (iter(tf.data.Dataset.range(9)) for _ in range(2))
    next(used)
    source = tf.train.Checkpoint(it=used).write(tmp_path / "old")
    bare = tfckpt.convert(source, tmp_path / "bare", exclude=GRAPH)
    assert GRAPH not in dict(tf.train.list_variables(bare.path))
    assert "no object graph" in bare.notes[0]
    mended = tfckpt.convert(bare.path, tmp_path / "new")
    assert "built from the keys" in mended.notes[0]
    tf.train.Checkpoint(it=fresh).read(mended.path).assert_consumed()
    assert next(fresh) == 1


def by_writer(path, values):
    with tfckpt.CheckpointWriter(path) as writer:
        for name, value in values.items():
            writer.add(name, value)


def by_dask(path, values):
    array = pytest.importorskip("dask.array")
    tfckpt.distributed.save(path, {k: array.from_array(v, 1) for k, v in values.items()})


def by_rename(path, values):
    plain = {key.removesuffix(VALUE): value for key, value in values.items()}
    tfckpt.convert(plain, path, rename={"$": VALUE})


def by_salvage(path, values):
    tfckpt.salvage(tfckpt.save(f"{path}.npz", values), path)


@pytest.mark.parametrize("write", [by_writer, by_dask, by_rename, by_salvage])
def test_every_way_to_write(tf, tmp_path, write):
    values = {f"a/0{VALUE}": np.array([1.0, 2.0], "f4")}
    write(tmp_path / "new", values)
    assert_restores(tf, str(tmp_path / "new"), values, a=[tf.Variable([0.0, 0.0])])


def test_keys_that_an_old_graph_lacks(tf, tmp_path):
    old = tf.train.Checkpoint(a=tf.Variable(1.0), b=tf.Variable(2.0)).write(tmp_path / "old")
    values = tfckpt.load(old, include=["*", GRAPH])
    values[f"c{VALUE}"] = values.pop(f"b{VALUE}")
    path = tfckpt.save(tmp_path / "new", values)
    del values[GRAPH]
    assert_restores(tf, path, values, a=tf.Variable(0.0), c=tf.Variable(0.0))


def test_plain_keys_among_them_are_named(tmp_path):
    with pytest.warns(tfckpt.CheckpointWarning, match="will not restore 'step'"):
        tfckpt.save(tmp_path / "new", {f"w{VALUE}": 1.0, "step": 2})


def test_a_saved_model_keeps_its_own_graph(samples, tmp_path):
    folder = shutil.copytree(samples / "saved_model", tmp_path / "model")
    tfckpt.save(folder, doubled(folder))
    old, new = (tfckpt.load(each, include=GRAPH) for each in (samples / "saved_model", folder))
    assert old == new
    before = files_in(folder / "variables")
    with pytest.raises(tfckpt.CheckpointWarning, match="will not load these"):
        tfckpt.save(folder, {f"other{VALUE}": 1.0})
    assert files_in(folder / "variables") == before
