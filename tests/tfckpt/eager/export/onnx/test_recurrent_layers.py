"""Plain recurrent layers become ONNX's own ops, and anything else stays a Loop."""

import pytest

from support.onnx_runs import ops_in, translated_graph
from support.op_table import floats, i32

BATCHES = [(floats(3, 5, 4), i32([5, 0, 2])), (floats(2, 7, 4), i32([1, 6]))]
RANDOM = {"bias_initializer": "random_normal"}


def recurrent_ops(tf, build, tf1=False):
    ops = ops_in(translated_graph(tf, build, *BATCHES, tf1=tf1))
    return [op for op in ops if op in ("Loop", "LSTM", "GRU", "RNN")]


@pytest.mark.parametrize(
    ("layer", "options", "expected"),
    [
        ("LSTM", {"return_sequences": True}, "LSTM"),
        ("LSTM", {"activation": "relu", "implementation": 1, "go_backwards": True}, "LSTM"),
        ("LSTM", {"activation": "softsign"}, "Loop"),
        ("GRU", {"return_sequences": True}, "GRU"),
        ("GRU", {"reset_after": False}, "GRU"),
        ("SimpleRNN", {}, "RNN"),
    ],
)
def test_keras_layers(tf, tf_keras, layer, options, expected):
    def build(x, _):
        return getattr(tf_keras.layers, layer)(3, return_state=True, **options, **RANDOM)(x)

    assert recurrent_ops(tf, build) == [expected]


@pytest.mark.parametrize("has_lengths", [True, False])
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_tf1_cells(tf, tf_keras, has_lengths):
    from tf_keras.src.layers.rnn import legacy_cells as cells

    def build(x, lengths):
        def run(scope, *stack):
            options = {"sequence_length": lengths if has_lengths else None, "scope": scope}
            return tf.compat.v1.nn.dynamic_rnn(
                cells.MultiRNNCell(stack), x, dtype=x.dtype, **options
            )

        return [
            run("stacked", cells.BasicLSTMCell(3), cells.GRUCell(2), cells.BasicRNNCell(2)),
            run("peeping", cells.LSTMCell(3, use_peepholes=True)),
        ]

    assert sorted(recurrent_ops(tf, build, tf1=True)) == ["GRU", "LSTM", "Loop", "RNN"]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "RNN"),
        ({"first": 1}, "Loop"),
        ({"stride": 2}, "Loop"),
        ({"read": lambda t: t // 2}, "Loop"),
        ({"write": lambda t, count: count - 1 - t}, "Loop"),
        ({"item": lambda old, new: old}, "Loop"),
        ({"extra": lambda h: h}, "Loop"),
    ],
)
def test_near_misses(tf, change, expected):
    def build(x, _):
        x = tf.transpose(x, [1, 0, 2])
        count = tf.shape(x)[0]
        rows = tf.TensorArray(x.dtype, count).unstack(x)

        def step(t, h, items):
            total = rows.read(change.get("read", lambda t: t)(t)) @ floats(4, 3) + h @ floats(3, 3)
            new = tf.tanh(total + change.get("extra", lambda h: floats(3))(h))
            place = change.get("write", lambda t, _: t)(t, count)
            item = change.get("item", lambda _, new: new)(h, new)
            return t + change.get("stride", 1), new, items.write(place, item)

        start = change.get("first", 0), x[0, :, :3], tf.TensorArray(x.dtype, count)
        t, h, items = tf.while_loop(lambda t, *_: t < count, step, start)
        return t, h, items.stack()

    assert recurrent_ops(tf, build) == [expected]
