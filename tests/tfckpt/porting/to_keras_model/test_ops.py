"""TensorFlow functions between the layers of a model."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from support.keras_layers import INPUTS
from support.keras_ports import assert_same_outputs, flat, ported, run_on_torch, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FEED = [INPUTS["image"] / 3, np.abs(INPUTS["image"][::-1]) + 0.5]
UNARY = (
    "abs acos asin asinh atan atanh ceil cos cosh erf exp expm1 floor is_finite is_inf is_nan "
    "log1p log_sigmoid negative round sigmoid sign sin sinh softplus softsign square tan tanh"
)
BINARY = (
    "add atan2 divide divide_no_nan equal floordiv floormod greater greater_equal less less_equal "
    "maximum minimum multiply not_equal squared_difference subtract truediv"
)
# Python, of the tensors x and y. These also make sense as nodes of a graph.
EXPRESSIONS = [
    *(f"tf.math.{name}(x)" for name in UNARY.split()),
    *(f"tf.math.{name}(x, y)" for name in BINARY.split()),
    *(f"tf.math.{name}(y)" for name in ("log", "reciprocal", "rsqrt", "sqrt")),
    *(f"tf.nn.{name}(x * 9)" for name in ("elu", "leaky_relu", "relu", "relu6", "selu")),
    *(f"tf.reduce_{name}(x, [1, 2])" for name in ("max", "mean", "min", "sum")),
    *("tf.reduce_prod(x, -1, keepdims=True)", "tf.reduce_any(x > 0, 1)", "tf.reduce_all(x < 1, 2)"),
    *("x / 127.5 - 1", "1 - x", "y ** 2", "x * [1, 2, 3, 4]", "x + [[0.5, 1, 2, 3]]"),
    *("(x > 0) & ~(y > 1) | (y > 2)", "tf.where(x > 0, x, y)", "tf.cast(x * 9, tf.int32)"),
    *("x[:, 0]", "x[..., ::2]", "x[:, 1:-1, None, :3]", "x[:, -1, ..., 2]"),
    *("tf.concat([x, y], 2)", "tf.stack([x, y], -1)", "tf.unstack(x, axis=3)", "tf.add_n([x, y])"),
    *("tf.split(x, 2, 3)", "tf.split(x, [1, 2, -1], 1)", "tf.reshape(x, [-1, 6, 48])"),
    *("tf.expand_dims(x, 1)", "tf.squeeze(x[:, :1], 1)", "tf.transpose(x, [0, 3, 1, 2])"),
    *("tf.tile(x, [1, 2, 1, 1])", "tf.reverse(x, [1])", "tf.gather(x, [2, 0], axis=1)"),
    *("tf.matmul(x, y, transpose_b=True)", "tf.argmax(x, -1)", "tf.argmin(x, 1)"),
    *("tf.cumsum(x, 1)", "tf.nn.bias_add(x, [1.0, 2, 3, 4])", "tf.zeros_like(x)"),
    *("tf.nn.depth_to_space(x, 2)", "tf.nn.space_to_depth(x[:, 1:], 2)", "tf.stop_gradient(x)"),
    "tf.pad(x, [[0, 0], [1, 2], [0, 1], [0, 0]], 'REFLECT')",
    *("tf.identity(x)", "tf.clip_by_value(x, -0.1, 0.2)", "tf.math.l2_normalize(x, -1)"),
]
FUNCTIONS = [
    *(f"tf.nn.{name}(x)" for name in ("gelu", "log_softmax", "silu", "softmax")),
    *(f"tf.math.reduce_{name}(x, 1)" for name in ("logsumexp", "std", "variance")),
    *("tf.nn.softmax(x, axis=1)", "tf.norm(x, axis=-1)", "tf.ones_like(x)", "tf.roll(x, 1, 2)"),
    *(
        "tf.one_hot(tf.argmax(x, -1), 4)",
        "tf.repeat(x, 2, 1)",
        "tf.tensordot(x, np.eye(4, 2, dtype='f'), 1)",
    ),
    *("tf.image.resize(x, [5, 12])", "tf.image.resize(x, [18, 16], 'nearest')"),
    *("tf.reshape(x, [tf.shape(x)[0], -1, 4])", "tf.reshape(x, [tf.shape(y)[0], 72, 4])"),
    *("tf.pad(x, [[0, 0]] + [[1, 0]] * 3, constant_values=2)", "tf.math.acosh(y + 1)"),
    *("tf.broadcast_to(x[:, :1], [2, 3, 8, 4])", "tf_keras.backend.mean(x > y, 1)"),
]


def model_of(tf, tf_keras, expressions):
    x, y = (tf_keras.Input(value.shape[1:]) for value in FEED)
    names = {"tf": tf, "tf_keras": tf_keras, "np": np, "x": x, "y": y}
    return tf_keras.Model([x, y], {text: eval(text, names) for text in expressions})


def test_functions_become_ops_on_any_back_end(tf, tf_keras, keras, torch, tmp_path):
    model = model_of(tf, tf_keras, EXPRESSIONS + FUNCTIONS)
    expected = model(FEED)
    for saving in ("saved_model", "model.h5"):
        new, report = ported(keras, save(model, tmp_path / saving))
        assert_same_outputs(keras, new(FEED), expected)
    Path(f"{report.path}.pickle").write_bytes(pickle.dumps((FEED, flat(keras, expected))))
    run_on_torch([report.path], dict(os.environ))


def test_graph_nodes_become_ops(tf, tf_keras, keras, tmp_path):
    """In a graph, tf-keras still wraps each node as TensorFlow 2.0 to 2.3 did."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        model = model_of(tf, tf_keras, EXPRESSIONS)
        assert "TensorFlowOpLayer" in model.to_json()
        expected = session.run(model.output, dict(zip(model.inputs, FEED, strict=True)))
        save(model, tmp_path / "model.h5")
    assert_same_outputs(keras, ported(keras, tmp_path / "model.h5")[0](FEED), expected)


def test_a_function_with_no_op_becomes_a_reference(tf, tf_keras, keras, tmp_path):
    model = model_of(tf, tf_keras, ["tf.math.cumprod(x, axis=1) + tf.math.xlogy(x, y)"])
    own = {"tf.math.cumprod": keras.ops.cumprod, "tf.math.xlogy": lambda xs: tf.math.xlogy(*xs)}
    new, report = ported(keras, save(model, tmp_path / "model.h5"), own)
    assert_same_outputs(keras, new(FEED), model(FEED))
    assert any("tf.math.cumprod" in note and "the keywords axis" in note for note in report.notes)
