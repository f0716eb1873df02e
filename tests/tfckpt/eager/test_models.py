"""Models of each family that TensorFlow writes, run against TensorFlow."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfckpt
from support.graphs import assert_close, both_runs, control_flow, loaded
from support.op_table import floats, i32
from tfckpt import eager

X = floats(5, 4)


@pytest.fixture
def v1(tf):
    """TF1's API, inside a graph and a session."""
    with tf.Graph().as_default(), tf.compat.v1.Session():
        tf.compat.v1.set_random_seed(1)
        yield tf.compat.v1


@pytest.fixture(scope="module")
def data(samples):
    return dict(np.load(samples / "data.npz"))


def evaluate(v1, fetches, feeds=None):
    return v1.get_default_session().run(fetches, feeds)


def export(v1, folder, inputs, outputs, **options):
    """Initialize everything, and write a TF1 SavedModel."""
    evaluate(v1, [v1.global_variables_initializer(), v1.tables_initializer()])
    builder = v1.saved_model.Builder(str(folder))
    builder.add_meta_graph_and_variables(
        v1.get_default_session(),
        ["serve"],
        {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)},
        assets_collection=v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        strip_default_attrs=True,
        **options,
    )
    return builder


def serve(folder, **inputs):
    return tfckpt.load_model(folder).signatures["serving_default"](**inputs)


def test_the_real_models_give_tensorflows_outputs(corpus):
    command = [sys.executable, corpus / "check.py", "run", corpus / "real"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    "path",
    ["saved_model", "saved_model/saved_model.pb", "saved_model/variables/variables.index"],
)
def test_any_path_of_a_saved_model(samples, data, path):
    assert_close([serve(samples / path, ids=data["ids"])["logits"]], [data["keras_logits"]])


@pytest.mark.parametrize("name", ["", "checkpoint", "model.ckpt-300", "model.ckpt-300.meta"])
def test_any_path_of_a_training_folder(samples, data, name):
    model = tfckpt.load_model(samples / "v2" / name)
    assert_close(model.run(["logits:0"], {"ids:0": data["ids"]}), [data["logits"]])


def test_variables_from_a_v1_checkpoint_without_optimizer_state(samples, data):
    model = tfckpt.load_model(samples / "v2", checkpoint=samples / "v1")
    assert_close(model.run("logits", {"ids": data["ids"].tolist()}), [data["logits"]])


def test_a_versioned_export_in_an_archive(samples, data, tmp_path):
    shutil.copytree(samples / "saved_model", tmp_path / "export/10")
    (tmp_path / "export/9").mkdir()
    archive = shutil.make_archive(tmp_path / "module", "gztar", samples / "saved_model")
    for path in (tmp_path / "export", archive):
        assert_close([serve(path, ids=data["ids"])["logits"]], [data["keras_logits"]])


def test_activations_inside_functions_can_be_fetched_and_fed(samples, data):
    model = tfckpt.load_model(samples / "saved_model")
    [relu] = model.run(["hidden/Relu"], {"ids": data["ids"]}, signature="serving_default")
    assert relu.shape == (256, 32)
    [logits] = model.run(
        ["logits"], {"hidden/Relu": relu, "ids": data["ids"] * 0}, signature="serving_default"
    )
    assert_close([logits], [data["keras_logits"]])


def test_threads_share_a_model(samples, data):
    call = tfckpt.load_model(samples / "saved_model").signatures["serving_default"]
    sizes = [1, 2, 3, 50] * 25
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda size: call(data["ids"][:size])["logits"], sizes)
    assert_close(results, [data["keras_logits"][:size] for size in sizes])


def test_a_model_runs_under_every_hook_of_execute(samples, data):
    call = tfckpt.load_model(samples / "saved_model").signatures["serving_default"]
    results = [call(data["ids"])["logits"], eager.function(call)(data["ids"])["logits"]]
    with eager.AsyncExecutor():
        results.append(call(data["ids"])["logits"])
    with eager.device(log := eager.LoggingDevice()):
        results.append(call(data["ids"])["logits"])
    assert_close(results, [data["keras_logits"]] * 4)
    parallel = eager.ParallelDevice(["CPU:0", "CPU:1"])
    halves = parallel.unpack(call(parallel.pack(np.split(data["ids"], 2)))["logits"])
    assert_close(halves, np.split(data["keras_logits"], 2))
    assert "MatMul" in str(log.records)


def nested_loops(tf, x, count):
    def outer(i, total):
        def inner(j, value):
            return j + 1, tf.cond(j % 2 > 0, lambda: value * 0.5 + x, lambda: tf.ones_like(value))

        return i + 1, total + tf.while_loop(lambda j, _: j < i, inner, (0, total))[1]

    return tf.while_loop(lambda i, _: i < count, outer, (0, x))


def loop_in_branch(tf, x, count):
    def scanned():
        return tf.scan(lambda total, row: tf.tanh(total + row), x)

    return [tf.cond(test, scanned, lambda: tf.zeros([5, 4])) for test in (count > 2, count <= 2)]


def nested_branches(tf, x, count):
    def inner():
        return tf.cond(count > 3, lambda: tf.constant(1.0), lambda: x[0, 0])

    constant = tf.compat.v1.placeholder_with_default(False, [])
    pairs = [(count < 1, lambda: x[1, 1]), (count > 2, inner)]
    never = tf.cond(constant, lambda: tf.gather(x, count + 9), lambda: x[1])
    return tf.case(pairs, lambda: tf.constant(7.0)), never


def loops_in_sequence(tf, x, count):
    double = tf.function(lambda value: value * 2)
    first = tf.map_fn(double, x)
    step = tf.while_loop(lambda a, b, i: i < count, lambda a, b, i: (b, x, i + 1), (first, -x, 0))
    return step, tf.foldl(tf.add, step[0])


@pytest.mark.parametrize("tf1", [True, False], ids=["switch", "functional"])
@pytest.mark.parametrize("count", [0, 1, 3, 4])
@pytest.mark.parametrize(
    "build", [nested_loops, loop_in_branch, nested_branches, loops_in_sequence]
)
def test_control_flow(tf, build, count, tf1):
    assert_close(*both_runs(tf, lambda *xs: build(tf, *xs), X, i32(count), tf1_control_flow=tf1))


@pytest.mark.parametrize("tf1", [True, False], ids=["switch", "functional"])
@pytest.mark.parametrize("resource", [True, False], ids=["resource", "reference"])
def test_gradients_through_a_loop_and_partitions_and_saving(v1, tmp_path, tf1, resource):
    options = {"partitioner": v1.fixed_size_partitioner(3), "use_resource": resource}
    table = v1.get_variable("table", [10, 4], **options)
    kernel = v1.get_variable(
        "kernel", [4, 4], **options | {"partitioner": v1.fixed_size_partitioner(2, 1)}
    )
    frozen = v1.get_variable("frozen", [4], trainable=False, use_resource=resource)
    ids = v1.placeholder(v1.int32, [None], "ids")
    rows, matrix = v1.nn.embedding_lookup(table, ids, "div"), v1.convert_to_tensor(kernel)
    with control_flow(v1, tf1):
        states = v1.scan(lambda state, row: v1.tanh(v1.tensordot(state, matrix, 1) + row), rows)
        loss = v1.reduce_sum(states * frozen, name="loss")
        gradients = [
            v1.concat([v1.convert_to_tensor(part) for part in v1.gradients(loss, list(each))], axis)
            for each, axis in ((kernel, 1), (table, 0))
        ]
    evaluate(v1, v1.global_variables_initializer())
    saver = v1.train.Saver(sharded=True)
    saver.save(v1.get_default_session(), str(tmp_path / "old"))

    feeds = {"ids:0": [9, 0, 4, 4]}
    model = tfckpt.load_model(tmp_path / "old.meta")
    assert [each.name for each in model.trainable_variables] == ["kernel", "table"]
    with eager.GradientTape() as tape:
        [ours] = model.run(["loss:0"], feeds)
    found = tape.gradient(ours, model.trainable_variables)
    assert_close([ours, *found], evaluate(v1, [loss, *gradients], feeds))

    for variable, gradient in zip(model.trainable_variables, found, strict=True):
        variable.assign_sub(gradient)
    assert model.save(tmp_path / "new") == str(tmp_path / "new.meta")
    saver.restore(v1.get_default_session(), str(tmp_path / "new"))
    assert_close(model.run(["loss:0"], feeds), [evaluate(v1, loss, feeds)])
    assert len(tfckpt.load_checkpoint(tmp_path / "new")["table"].slices) == 3


@pytest.mark.parametrize("resource", [True, False], ids=["resource", "reference"])
def test_assignments_last_between_calls(v1, tmp_path, resource):
    count = v1.get_variable("count", initializer=1.0, use_resource=resource)
    parts = v1.get_variable(
        "p", [4, 2], partitioner=v1.fixed_size_partitioner(2), use_resource=resource
    )
    local = v1.Variable(5.0, collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=resource)
    flag = v1.placeholder(v1.bool, [], "flag")
    with control_flow(v1, tf1=True):
        bumped = v1.cond(flag, lambda: v1.assign_add(count, local) + 0, lambda: count * 1)
    with v1.control_dependencies([v1.scatter_add(list(parts)[1], [1], [[1.0, 2.0]])]):
        total = v1.reduce_sum(list(parts)[1].read_value()) * 2
    fetches = [bumped.name, total.name, v1.is_variable_initialized(count).name]
    evaluate(v1, [v1.global_variables_initializer(), v1.local_variables_initializer()])
    v1.train.Saver().save(v1.get_default_session(), str(tmp_path / "model"))

    model = tfckpt.load_model(tmp_path)
    for value in (True, False, True):
        assert_close(model.run(fetches, {"flag": value}), evaluate(v1, fetches, {flag: value}))
    assert_close([model.variables["p"]], [evaluate(v1, v1.convert_to_tensor(parts))])


def test_the_restore_op_says_which_key_a_variable_has(v1, tmp_path):
    first, second = v1.Variable(1.0, name="a"), v1.Variable(2.0, name="b")
    twin = v1.raw_ops.VarHandleOp(dtype=v1.float32, shape=[], shared_name="a")
    v1.identity(v1.raw_ops.ReadVariableOp(resource=twin, dtype=v1.float32) * 10 + second, "y")
    evaluate(v1, v1.global_variables_initializer())
    v1.train.Saver({"b": first, "a": second}).save(
        v1.get_default_session(), str(tmp_path / "model")
    )
    model = tfckpt.load_model(tmp_path)
    assert float(model.run("y")[0]) == 12
    model.variables["b"].assign(3.0)
    assert float(model.run("y")[0]) == 32


def test_a_graph_without_a_saver_is_bound_by_name(v1, tmp_path):
    v1.identity(v1.Variable(3.0, name="a") * 2, "y")
    v1.train.export_meta_graph(str(tmp_path / "model.meta"), as_text=True)
    v1.train.write_graph(v1.get_default_graph(), str(tmp_path), "graph.pbtxt")
    tfckpt.save(tmp_path / "model", {"a": np.float32(4)})
    for name in ("model.meta", "graph.pbtxt"):
        assert float(tfckpt.load_model(tmp_path / name).run("y")[0]) == 8


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("init", ["main_op", "legacy_init_op"])
def test_a_moved_tf1_export_with_tables_and_defaults(v1, tmp_path, as_text, init):
    (tmp_path / "words.txt").write_text("red\ngreen\nblue\n")
    fields = v1.lookup.TextFileIndex
    initializer = v1.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), v1.string, fields.WHOLE_LINE, v1.int64, fields.LINE_NUMBER
    )
    words = v1.placeholder(v1.string, [None])
    scale = v1.placeholder_with_default(2.0, [])
    ids = v1.lookup.StaticVocabularyTable(initializer, 2).lookup(words)
    old = v1.raw_ops.HashTable(key_dtype=v1.int64, value_dtype=v1.float32)
    fill = v1.raw_ops.InitializeTable(table_handle=old, keys=np.int64([0, 2]), values=[0.5, 1.5])
    v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, fill)
    y = v1.raw_ops.LookupTableFind(table_handle=old, keys=ids, default_value=9.0) * scale
    inputs = {"words": words, "scale": scale}
    export(v1, tmp_path / "a", inputs, {"y": y}, **{init: v1.tables_initializer()}).save(as_text)
    (tmp_path / "words.txt").unlink()
    moved = (tmp_path / "a").rename(tmp_path / "b")

    text = ["blue", "red", "puce"]
    assert_close([serve(moved, words=text)["y"]], [evaluate(v1, y, {words: text})])
    assert_close([serve(moved, words=text, scale=1)["y"]], [np.float32([1.5, 0.5, 9])])
    tfckpt.load_model(moved).save(tmp_path / "c")
    assert_close([serve(tmp_path / "c", words=["red"])["y"]], [np.float32([1])])


def test_a_tf1_hub_module_has_no_saver_and_no_tags(tf, v1, tmp_path):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    table = v1.get_variable("table", [10, 4], partitioner=v1.fixed_size_partitioner(3))
    ids = v1.placeholder(v1.int64, [None])
    rows = v1.nn.embedding_lookup(table, ids, "div")
    plain, training = v1.train.export_meta_graph(), v1.MetaGraphDef()
    plain.signature_def["default"].CopyFrom(
        v1.saved_model.predict_signature_def({"ids": ids}, {"default": rows})
    )
    training.graph_def.CopyFrom(plain.graph_def)
    training.meta_info_def.tags.append("train")
    module = SavedModel(saved_model_schema_version=1, meta_graphs=[training, plain])
    (tmp_path / "saved_model.pb").write_bytes(module.SerializeToString())
    (tmp_path / "tfhub_module.pb").write_bytes(b"\x08\x03")
    evaluate(v1, v1.global_variables_initializer())
    prefix = str(tmp_path / "variables/variables")
    v1.train.Saver().save(v1.get_default_session(), prefix, write_meta_graph=False)

    found = tfckpt.load_model(tmp_path).signatures["default"]([9, 0, 5])
    assert_close(found.values(), [evaluate(v1, rows, {ids: [9, 0, 5]})])


def test_batching_and_temporary_variables(tf):
    def build(x):
        scratch = tf.raw_ops.TemporaryVariable(shape=[5, 4], dtype=tf.float32, var_name="sum")
        total = tf.raw_ops.AssignAdd(ref=tf.raw_ops.Assign(ref=scratch, value=x), value=x)
        bounds = {"begin": [1], "end": [2], "strides": [1], "shrink_axis_mask": 1}
        total = tf.raw_ops.StridedSliceAssign(ref=total, value=x[4], **bounds)
        total = tf.raw_ops.DestroyTemporaryVariable(ref=total, var_name="sum")
        return tf.nondifferentiable_batch_function(1, 8, 0)(lambda rows: rows * total)(x)

    assert_close(*both_runs(tf, build, X))


def test_tags_choose_a_graph(v1, tmp_path):
    x = v1.placeholder(v1.float32, [])
    builder = export(v1, tmp_path / "m", {"x": x}, {"y": x * 2})
    signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * 3})
    builder.add_meta_graph(["serve", "gpu"], {"serving_default": signature})
    builder.save()
    for tags, expected in [(None, 2), ("serve", 2), ("gpu, serve", 3), (["serve", "gpu"], 3)]:
        model = tfckpt.load_model(tmp_path / "m", tags=tags)
        assert float(model.signatures["serving_default"](1)["y"]) == expected
    with pytest.raises(tfckpt.NotFoundError, match="'gpu,serve'; 'serve'") as raised:
        tfckpt.load_model(tmp_path / "m", tags="train")
    assert isinstance(raised.value, KeyError)


def test_sparse_inputs_are_given_by_their_parts(v1, tmp_path):
    x = v1.sparse_placeholder(v1.float32)
    export(v1, tmp_path / "m", {"x": x}, {"y": v1.sparse.to_dense(x)}).save()
    parts = {"x/indices": [[0, 1]], "x/values": [3.0], "x/dense_shape": [1, 2]}
    assert_close([serve(tmp_path / "m", **parts)["y"]], [np.float32([[0, 3]])])


def test_a_frozen_graph_with_old_style_functions(tf, v1):
    from tensorflow.python.framework.function import Defun

    split = Defun(v1.float32, func_name="split")(lambda x: (x + 1, x * 2))
    outer = Defun(v1.float32, func_name="outer")(lambda x: split(x)[1] - split(x)[0] * 3)
    x = v1.placeholder(v1.float32, [None, 4], "x")
    y = v1.matmul(outer(x), v1.Variable(floats(4, 2)), name="y")
    evaluate(v1, v1.global_variables_initializer())
    session = v1.get_default_session()
    frozen = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["y"])
    model = loaded(frozen)
    assert (list(model.placeholders), model.ends, dict(model.variables)) == (["x:0"], ["y"], {})
    assert_close(model.run(["y:0"], {"x:0": X}), [evaluate(v1, y, {x: X})])


def test_a_tf2_module_with_state_of_every_kind(tf, tmp_path):
    from tensorflow.python.distribute.sharded_variable import ShardedVariable

    (tmp_path / "words.txt").write_text("red\ngreen\n")
    module = tf.Module()
    module.twins = [tf.Variable(1.0, name="same"), tf.Variable(2.0, name="same", trainable=False)]
    module.sharded = ShardedVariable([tf.Variable(floats(2, 3)), tf.Variable(floats(1, 3))])
    module.calls = tf.Variable(0)
    module.asset = tf.saved_model.Asset(str(tmp_path / "words.txt"))
    fields = tf.lookup.TextFileIndex
    module.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            module.asset, tf.string, fields.WHOLE_LINE, tf.int64, fields.LINE_NUMBER
        ),
        2,
    )
    module.mutable = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, -1.0)
    module.dense = tf.lookup.experimental.DenseHashTable(tf.string, tf.float32, -2.0, "", "$")
    for table in (module.mutable, module.dense):
        table.insert(["red"], [7.0])

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def call(words):
        module.calls.assign_add(1)
        rows = tf.nn.embedding_lookup(module.sharded, module.words.lookup(words))
        return {
            "rows": rows * module.twins[0] + module.twins[1],
            "tables": module.mutable.lookup(words) + module.dense.lookup(words),
            "text": tf.io.read_file(module.asset),
            "calls": module.calls + 0,
        }

    tf.saved_model.save(module, str(tmp_path / "first"), signatures=call)
    # As on TF Hub, where a model is often a loaded one saved again.
    again = tf.saved_model.load(str(tmp_path / "first"))
    tf.saved_model.save(again, str(tmp_path / "second"), signatures=again.signatures)

    words = ["green", "red", "puce"]
    for folder in (tmp_path / "first", tmp_path / "second"):
        model = tfckpt.load_model(folder)
        assert [each.shape for each in model.trainable_variables] == [(3, 3), ()]
        for variable in model.trainable_variables:
            variable.assign(variable * 3.0)
        model.save(folder)
        theirs = tf.saved_model.load(str(folder))
        for _ in range(2):
            expected = theirs.signatures["serving_default"](words=tf.constant(words))
            found = model.signatures["serving_default"](words=words)
            assert_close(
                [found[key] for key in expected], [each.numpy() for each in expected.values()]
            )


def test_gradients_through_a_keras_lstm(tf, tf_keras, tmp_path):
    layers = tf_keras.layers
    keras_model = tf_keras.Sequential([layers.Input([None, 4], name="x"), layers.LSTM(3, name="y")])
    keras_model.export(str(tmp_path))
    x = floats(2, 5, 4)
    with tf.GradientTape() as tape:
        y = keras_model(x)
    expected = tape.gradient(y, keras_model.trainable_variables)

    model = tfckpt.load_model(tmp_path)
    variables = {each.name: each for each in model.trainable_variables}
    with eager.GradientTape() as tape:
        [y] = model.signatures["serving_default"](x).values()
    ordered = [variables[each.name.removesuffix(":0")] for each in keras_model.trainable_variables]
    assert_close(tape.gradient(y, ordered), expected)


def test_tensorflow_loads_the_fine_tuned_example(tf, samples, data, tmp_path):
    shutil.copytree(samples, tmp_path / "sample_checkpoints")
    example = samples.parent / "examples" / "finetune_saved_model.py"
    subprocess.run([sys.executable, example], cwd=tmp_path, check=True)

    def accuracy(folder):
        model = tf.saved_model.load(str(folder))
        logits = model.signatures["serving_default"](ids=tf.constant(data["ids"]))["logits"]
        assert_close([serve(folder, ids=data["ids"])["logits"]], [logits])
        return np.mean(np.argmax(logits, 1) == (data["labels"] + 1) % 3)

    assert accuracy(samples / "saved_model") < 0.3 < 0.8 < accuracy(tmp_path / "finetuned_model")


def test_variables_can_be_saved_as_a_plain_checkpoint(tf, samples, data, tmp_path):
    shutil.copytree(samples / "saved_model", tmp_path / "m")
    model = tfckpt.load_model(tmp_path / "m")
    for variable in model.trainable_variables:
        variable.assign(variable * 0.5)
    tfckpt.save(tmp_path / "m/variables/variables", model.variables)
    theirs = tf.saved_model.load(str(tmp_path / "m"))
    expected = theirs.signatures["serving_default"](ids=tf.constant(data["ids"]))
    assert_close(model.signatures["serving_default"](data["ids"]).values(), expected.values())


def test_saving_never_mixes_two_models(samples, tmp_path):
    (tmp_path / "saved_model.pb").write_bytes(b"another")
    with pytest.raises(tfckpt.AlreadyExistsError, match="another model"):
        tfckpt.load_model(samples / "saved_model").save(tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["saved_model.pb"]
