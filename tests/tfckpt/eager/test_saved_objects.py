"""TF2 SavedModels that only their object graph explains: Keras 3's, and those with no signature."""

import json
import shutil

import numpy as np
import pytest

import tfckpt
from support.graphs import assert_close
from support.op_table import floats

WORDS, X = np.array([["b"], ["?"], ["a"]], object), floats(3, 4)


@pytest.fixture(scope="module")
def keras3(tf, keras, tmp_path_factory):
    """A model with a shared layer, a table from a file and a seed generator, saved in each way."""
    folder = tmp_path_factory.mktemp("keras3")
    (folder / "words.txt").write_text("a\nb\n")
    layers = keras.layers
    words, x = keras.Input((1,), dtype="string", name="words"), keras.Input((4,), name="x")
    ids = layers.StringLookup(vocabulary=str(folder / "words.txt"))(words)
    shared = layers.Dense(4, bias_initializer="random_normal")
    hidden = shared(layers.Flatten()(layers.Embedding(3, 4)(ids))) + shared(x)
    hidden = layers.BatchNormalization(moving_mean_initializer="random_normal")(hidden)
    net = keras.Model([words, x], layers.Dense(2)(layers.Dropout(0.5)(hidden)))
    tf.saved_model.save(net, folder / "saved")
    net.export(str(folder / "exported"), verbose=False)
    loaded = tf.saved_model.load(folder / "saved")
    tf.saved_model.save(loaded, folder / "again", signatures=loaded.signatures)
    holder = tf.Module()
    holder.net = net
    tf.saved_model.save(holder, folder / "held")
    (folder / "words.txt").unlink()
    return folder, np.asarray(net([tf.constant(WORDS), tf.constant(X)]))


def call(model):
    signature = model.signatures.get("serving_default") or model.signatures["net.__call__"]
    assert signature.problems() == []
    inputs = {n: WORDS if s.dtype.name == "string" else X for n, s in signature.inputs.items()}
    return list(signature(**inputs).values())


@pytest.mark.parametrize("name", ["saved", "exported", "again", "held"])
def test_keras_3_models_run(keras3, name):
    folder, expected = keras3
    assert_close(call(tfckpt.load_model(folder / name)), [expected])


def test_a_keras_3_model_is_changed_and_saved_again(tf, keras3, tmp_path):
    folder, expected = keras3
    model = tfckpt.load_model(folder / "saved")
    assert len(model.trainable_variables) == 7
    [bias] = [variable for variable in model.variables.values() if variable.shape == (2,)]
    bias.assign_add([1.0, 2.0])
    serve = tf.saved_model.load(model.save(tmp_path)).signatures["serving_default"]
    [theirs] = serve(inputs=tf.constant(WORDS), inputs_1=tf.constant(X)).values()
    results = [*call(model), *call(tfckpt.load_model(tmp_path)), theirs]
    assert_close(results, [expected + np.float32([1, 2])] * 3)


def test_the_keys_do_not_depend_on_the_checkpoints_object_graph(keras3):
    folder, expected = keras3
    arrays = {key: v.numpy() for key, v in tfckpt.load_model(folder / "saved").variables.items()}
    model = tfckpt.load_model(folder / "saved", checkpoint=arrays)
    assert_close(call(model), [expected])
    assert len(model.trainable_variables) == 7


def test_a_seed_generator_goes_on_from_its_saved_state(tf, keras, tmp_path):
    x = keras.Input((4,))
    always = keras.Model(x, keras.layers.Dropout(0.5)(x))
    archive = keras.export.ExportArchive()
    archive.track(always)
    archive.add_endpoint("serve", lambda x: always(x, training=True), [tf.TensorSpec([None, 4])])
    archive.write_out(str(tmp_path), verbose=False)
    theirs = tf.saved_model.load(tmp_path)
    ours = tfckpt.load_model(tmp_path).signatures["serving_default"]
    for _ in range(2):
        expected = theirs.signatures["serving_default"](tf.constant(X))
        assert_close(ours(X).values(), expected.values())


@pytest.mark.parametrize(
    ("loss", "problem"),
    [("assets", "words.txt"), ("variable", "_embeddings"), ("shape", "do not belong together")],
)
def test_signatures_names_what_would_stop_a_call(cli, keras3, tmp_path, loss, problem):
    folder = shutil.copytree(keras3[0] / "saved", tmp_path / "model")
    arrays = {key: v.numpy() for key, v in tfckpt.load_model(folder).variables.items()}
    [key] = [key for key in arrays if "_embeddings" in key]
    if loss == "assets":
        shutil.rmtree(folder / "assets")
    elif loss == "variable":
        del arrays[key]
    else:
        arrays[key] = arrays[key][:1]
    words = ["signatures", folder, "--checkpoint", tfckpt.save(tmp_path / "w.npz", arrays)]
    result = cli(*words, "--json")
    found = json.loads(result.stdout)["signatures"]["serving_default"]
    assert (result.exit_code, found["supported"]) == (1, False)
    assert problem in found["problems"][0]
    assert "cannot be called" in cli(*words).stdout


def test_signatures_that_tensorflow_cannot_call_either(tf, tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.int64, [])
        table = tf.raw_ops.HashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
        outputs = {
            "'unsaved'": v1.Variable(1.0, name="unsaved", collections=[]) + 1,
            "'extra'": x + v1.placeholder(tf.int64, [], "extra"),
            "lookup tables": tf.raw_ops.LookupTableFindV2(
                table_handle=table, keys=x, default_value=x
            ),
        }
        builder = v1.saved_model.Builder(str(tmp_path / "model"))
        define = v1.saved_model.predict_signature_def
        signatures = {name: define({"x": x}, {"y": y}) for name, y in outputs.items()}
        session.run(v1.Variable(1.0).initializer)
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    for name, signature in tfckpt.load_model(tmp_path / "model").signatures.items():
        [problem] = signature.problems()
        assert name in problem
        with pytest.raises(tfckpt.CheckpointError):
            signature(1)


@pytest.fixture(scope="module")
def hub(tf, tmp_path_factory):
    """A model without signatures, and what TensorFlow loads from it."""
    folder = tmp_path_factory.mktemp("hub")
    (folder / "note.txt").write_text("hello")
    rows = tf.TensorSpec([None, 4])

    class Module(tf.Module):
        def __init__(self):
            self.w, self.count = tf.Variable(floats(4, 2)), tf.Variable(5)
            self.scale = tf.constant(floats(200))
            self.note = tf.saved_model.Asset(str(folder / "note.txt"))
            self.fixed = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(["a"], [7]), 0
            )
            self.grown = tf.lookup.experimental.MutableHashTable(tf.string, tf.int32, 0)
            self.grown.insert(["b"], [9])
            self.part = tf.Module()
            self.part.double = tf.function(lambda x: 2 * x @ self.w, input_signature=[rows])

        @tf.function
        def __call__(self, x, training=False):
            return x @ self.w * (0.0 if training else self.scale[0])

        @tf.function(input_signature=[{"words": tf.TensorSpec([None, 1], tf.string), "x": rows}])
        def describe(self, features):
            ids = self.fixed[features["words"]], self.grown[features["words"]]
            return {"note": tf.io.read_file(self.note), "ids": ids, "x": -features["x"]}

        @tf.function(input_signature=[tf.RaggedTensorSpec([None, None])])
        def total(self, rows):
            return tf.reduce_sum(rows.flat_values), self.count.read_value()

        @tf.function(input_signature=[])
        def reset(self):
            self.count.assign(0)

    module = Module()
    module.__call__.get_concrete_function(rows, True)
    module.__call__.get_concrete_function(rows)
    module.__call__.get_concrete_function(tf.TensorSpec([2, None, 4]))
    tf.saved_model.save(module, folder / "model", signatures={})
    (folder / "note.txt").unlink()
    return folder / "model", tf.saved_model.load(folder / "model")


def test_each_trace_of_each_function_is_a_signature(hub):
    path, theirs = hub
    ours = tfckpt.load_model(path).signatures
    calls = ["__call__", "__call__[2]", "__call__[training=True]"]
    assert sorted(ours) == [*calls, "describe", "part.double", "reset", "total"]
    assert not any(signature.problems() for signature in ours.values())
    results = [ours[name](x=x) for name, x in zip(calls, (X, [X, X], X), strict=True)]
    assert_close(
        [result["output_0"] for result in (*results, ours["part.double"](X))],
        [theirs(X), theirs(np.stack([X, X])), theirs(X, True), theirs.part.double(X)],
    )


def test_functions_take_structures_and_use_tables_and_assets(tf, hub):
    path, theirs = hub
    described = tfckpt.load_model(path).signatures["describe"](words=WORDS, x=X)
    assert list(described) == ["ids/0", "ids/1", "note", "x"]
    expected = tf.nest.flatten(theirs.describe({"words": tf.constant(WORDS), "x": X}))
    assert_close(described.values(), [each.numpy() for each in expected])


def test_a_function_without_results_has_its_effect(hub):
    ours = tfckpt.load_model(hub[0]).signatures
    ragged = {"rows/0": [1.0, 2.0, 3.0], "rows/1": [0, 1, 3]}
    assert [each.numpy() for each in ours["total"](**ragged).values()] == [6, 5]
    assert ours["reset"]() == {}
    assert ours["total"](**ragged)["output_1"].numpy() == 0


def test_run_calls_the_model_by_default(cli, hub):
    result = json.loads(cli("run", hub[0], "-i", f"x={X.tolist()}", "--json").stdout)
    assert_close([np.float32(result["outputs"]["output_0"]["values"])], [hub[1](X)])


def test_a_lost_asset_stops_only_the_function_that_reads_it(hub, tmp_path):
    shutil.rmtree(shutil.copytree(hub[0], tmp_path / "model") / "assets")
    signatures = tfckpt.load_model(tmp_path / "model").signatures
    assert [name for name, each in signatures.items() if each.problems()] == ["describe"]
