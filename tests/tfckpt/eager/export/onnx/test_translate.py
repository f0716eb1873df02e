"""What a translation promises: names, sizes, layouts, state, large weights and refusals."""

import tracemalloc

import numpy as np
import onnx
import pytest

import tfckpt
from support import graphs
from support.graphs import FLOAT, const, node, placeholder
from support.onnx_runs import (
    ops_in,
    run_session,
    run_translation,
    session_of,
    translated,
    translated_graph,
)
from support.op_table import f32, floats
from tfckpt.eager.export.onnx import write
from tfckpt.eager.export.onnx.refusals import InexpressibleError
from tfckpt_formats.errors import on_command_line

X = {"x": floats(2, 2)}
LAYER = const("w", [[1.0, 2.0], [3.0, 4.0]]) + node("logits", "MatMul", "features", "w", T=FLOAT)
IMAGES = [floats(2, 12, 10, 4)], [floats(1, 9, 13, 4)]


def graph_of(translation):
    return onnx.load_from_string(translation.serialized()).graph


def variable(name, *shape):
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return node(name, "VariableV2", dtype=FLOAT, shape=f"shape {{ {dims} }}")


def test_ends_keep_their_names_and_unknown_sizes():
    model = graphs.loaded(placeholder("x") + node("features", "Relu", "x") + LAYER)
    fetches = ["logits:0", "logits", "x", "w:0"]
    translation = translated(model, fetches, X)
    graph = graph_of(translation)
    assert [[end.name for end in ends] for ends in (graph.input, graph.output)] == [["x"], fetches]
    assert [dim.dim_value for dim in graph.output[0].type.tensor_type.shape.dim] == [0, 2]
    feeds = {"x": floats(5, 2)}
    graphs.assert_close(run_translation(translation, feeds), model.run(fetches, feeds))


def test_inner_tensors_can_be_exposed():
    model = graphs.loaded(placeholder("x") + node("features", "Relu", "x") + LAYER)
    translation = translated(model, ["logits"], X)
    assert translation.tensors == ["features:0", "logits:0"]
    found = run_session(session_of(translation.serialized(translation.tensors)), X)
    graphs.assert_close(found[1:], model.run(translation.tensors, X))


def test_a_small_probability_keeps_its_digits():
    model = graphs.loaded(placeholder("x") + node("y", "Sigmoid", "x"))
    feeds = {"x": f32([-200, -30, -12, 0, 200])}
    [found] = run_translation(translated(model, ["y"], feeds), feeds)
    np.testing.assert_allclose(found, [0, 9.357623e-14, 6.144175e-06, 0.5, 1], rtol=1e-5)


def test_an_image_is_transposed_once_each_way(tf):
    def build(x):
        def conv(x, channels, **options):
            y = tf.nn.conv2d(x, floats(3, 3, x.shape[3], channels) / 4, padding="SAME", **options)
            return tf.nn.relu6(tf.nn.bias_add(y, floats(channels)))

        ones = np.ones(8, "f4")
        y = conv(tf.pad(conv(x, 8, strides=2), [[0, 0], [1, 2], [0, 1], [0, 0]]), 8, strides=1)
        y = tf.compat.v1.nn.fused_batch_norm(y, *[floats(8, low=1)] * 4, is_training=False)[0]
        y += tf.nn.depthwise_conv2d(y, floats(3, 3, 8, 1) / 4, [1] * 4, "SAME", dilations=[2, 2])
        y *= tf.sigmoid(conv(tf.reduce_mean(y, [1, 2], keepdims=True), 8, strides=1)) * ones
        first, second = tf.split(tf.nn.max_pool2d(y[:, 1:], 3, 2, "SAME"), 2, axis=3)
        y = tf.image.resize(tf.concat([tf.nn.silu(second), first], 3), tf.shape(y)[1:3])
        shape = [tf.shape(y)[0], tf.shape(y)[1] * 2, tf.shape(y)[2] * 2, 4]
        return tf.nn.conv2d_transpose(y, floats(3, 3, 4, 8) / 4, shape, 2)

    assert ops_in(translated_graph(tf, build, *IMAGES)).count("Transpose") == 2


def test_a_sequence_is_transposed_once_each_way(tf):
    def build(x):
        for rate in (1, 2, 4):
            x = tf.pad(x, [[0, 0], [rate, 0], [0, 0]])
            x = tf.tanh(tf.nn.convolution(x, floats(2, 4, 4), dilations=rate) + floats(4))
        return x

    translation = translated_graph(tf, build, [floats(2, 12, 4)], [floats(1, 9, 4)])
    assert ops_in(translation).count("Transpose") == 2


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.parametrize(
    ("amounts", "options", "pad_nodes"),
    [
        ([[0, 0], [0, 1], [1, 0], [0, 0]], {}, 0),
        ([[0, 0], [2, 0], [0, 1], [0, 0]], {}, 1),  # Some windows would hold nothing but zeros.
        ([[0, 0], [0, 1], [1, 0], [1, 0]], {}, 1),
        ([[1, 0], [0, 1], [1, 0], [0, 0]], {}, 1),
        ([[0, 0], [0, 1], [1, 0], [0, 0]], {"constant_values": 2.0}, 1),
        ([[0, 0], [0, 1], [1, 0], [0, 0]], {"mode": "REFLECT"}, 1),
    ],
)
def test_a_convolution_takes_over_margins_of_zeros(tf, is_first, amounts, options, pad_nodes):
    def build(x):
        x = x if is_first else tf.nn.conv2d(x, floats(1, 1, 4, 4), 1, "SAME")
        x = tf.pad(x, amounts, **options)
        return tf.nn.conv2d(x, floats(3, 3, x.shape[3], 8) / 4, 1, "SAME")

    assert ops_in(translated_graph(tf, build, *IMAGES)).count("Pad") == pad_nodes


def test_state_is_an_optional_input_and_an_output():
    text = placeholder("x") + variable("sum", 2, 2) + node("y", "AssignAdd", "sum", "x", T=FLOAT)
    model = graphs.loaded(text, checkpoint={"sum": np.ones((2, 2), "f4")})
    translation = translated(model, ["y"], X)
    session = session_of(translation.serialized())
    assert [each.name for each in session.get_inputs()] == ["x"]
    assert [each.name for each in session.get_outputs()] == ["y", "new_state/sum"]
    _, state = run_session(session, X)
    [second, _] = run_session(session, X | {"state/sum": state})
    graphs.assert_close([second], [1 + 2 * X["x"]])
    assert model.variables["sum"].numpy().tolist() == [[1, 1], [1, 1]]


def test_partitioned_variables_and_the_oldest_arrays():
    model = graphs.loaded(graphs.restored_variables(), checkpoint={"w": floats(4, 2)})
    graphs.assert_close(run_translation(translated(model, ["read"], {}), {}), [floats(4, 2)[2:]])
    model = graphs.loaded(graphs.listed_rows())
    feeds = {"rows": floats(2, 2)}
    found = run_translation(translated(model, ["y"], feeds), feeds)
    graphs.assert_close(found, model.run(["y"], feeds))


def test_checks_and_random_draws_are_told(tf):
    def build(x):
        with tf.control_dependencies(
            [tf.Assert(tf.reduce_all(x < 9), [tf.as_string(x)], name="a")]
        ):
            x = tf.debugging.check_numerics(x, "x", name="finite")
        return x * tf.floor(1 + tf.random.uniform(tf.shape(x), name="noise"))

    translation = translated_graph(tf, build, [floats(300, 300)])
    assert translation.random == ["noise/RandomUniform"]
    assert [name.rpartition("/")[2] for name in translation.left_out] == ["Assert", "finite"]


def test_large_weights_stream_to_a_second_file(tmp_path, monkeypatch):
    weights = {f"w{at}": floats(1024, 1024, low=-1 - at) / 50 for at in range(8)}
    text = placeholder("y0") + const("order", [1, 0])
    for at, name in enumerate(weights):
        text += variable(name, 1024, 1024) + node(f"t{at}", "Transpose", name, "order")
        text += node(f"y{at + 1}", "MatMul", f"y{at}", f"t{at}" if at % 2 else name)
    tfckpt.save(tmp_path / "weights", weights)
    model, feeds = graphs.loaded(text, checkpoint=tmp_path / "weights"), {"y0": floats(2, 1024)}
    monkeypatch.setattr(write, "MOST_MESSAGE_BYTES", 30 << 20)

    tracemalloc.start()
    translation = translated(model, ["y8"], feeds)
    files = translation.write(tmp_path / "model.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 << 20  # The weights are 32 MB.
    assert not translation.fits_one_file
    assert [file.name for file in files] == ["model.onnx", "model.onnx.data"]

    (moved := tmp_path / "moved").mkdir()
    for file in files:
        file.rename(moved / file.name)
    [found] = run_session(session_of(moved / "model.onnx"), feeds)
    expected = np.asarray(model.run(["y8"], feeds)[0])
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())


def test_a_large_fill_is_not_stored():
    text = const("shape", [4000, 4000]) + const("one", 1.0) + node("y", "Fill", "shape", "one")
    assert len(translated(graphs.loaded(text), ["y"], {}).serialized()) < 1000


def test_all_that_onnx_lacks_is_named_with_where_to_cut(tf):
    def build(x):
        text = tf.strings.lower(tf.as_string(x), name="lower")
        logits = tf.matmul(
            tf.strings.to_number(text, name="numbers") * 2, floats(2, 2), name="logits"
        )
        return tf.linalg.inv(logits, name="inverse") + 1

    with pytest.raises(InexpressibleError) as caught:
        translated_graph(tf, build, [floats(2, 2)])
    error = caught.value
    assert error.ops == {
        "AsString": ["AsString"],
        "StringLower": ["lower"],
        "StringToNumber": ["numbers"],
        "MatrixInverse": ["inverse"],
    }
    assert (error.inputs, error.fetches) == (["numbers:0"], ["logits:0"])
    assert "inputs=['numbers:0']" in str(error)
    assert "fetches=['logits:0']" in str(error)


def test_an_unknown_op_is_named_and_not_what_follows_from_it():
    text = const("bias", [1.0, 2.0]) + node("next batch", "MyOwnOp", "bias", T=FLOAT)
    text += node("features", "BiasAdd", "next batch", "bias", data_format='s: "NCHW"') + LAYER
    token = on_command_line.set(True)
    try:
        with pytest.raises(InexpressibleError, match="--input 'next batch:0'") as caught:
            translated(graphs.loaded(text), ["logits"], {})
    finally:
        on_command_line.reset(token)
    assert list(caught.value.ops) == ["MyOwnOp"]


def test_an_effect_is_not_dropped():
    text = placeholder("x") + node("send", "QueueEnqueueV2", "x") + node("y", "Relu", "x", "^send")
    with pytest.raises(InexpressibleError, match="QueueEnqueueV2"):
        translated(graphs.loaded(text), ["y"], X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (graphs.recursion(3), "calls itself"),
        (node("y", "Complex", "x", "x"), "'y' is complex64"),
        (
            const("zero", 0.0) + node("p", "Less", "x", "zero") + node("y", "Switch", "x", "p"),
            "branch",
        ),
    ],
)
def test_other_refusals(text, message):
    feeds = {"depth": np.int32(3)} if "depth" in text else {"x": f32(1)}
    with pytest.raises(tfckpt.CheckpointError, match=message):
        translated(graphs.loaded(placeholder("x") + text), ["y"], feeds)
