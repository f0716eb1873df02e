"""Loops, conditionals, lists and state, as TF1 frames and as TF2 functions."""

import pytest

from support import graphs
from support.onnx_runs import ops_in, run_translation, translated, translated_graph
from support.op_table import floats, i32
from tfckpt import UnsupportedError

pytestmark = pytest.mark.parametrize("tf1", [True, False], ids=["frames", "functions"])

BATCHES = [(floats(4, 2, 3), i32(3)), (floats(6, 5, 3), i32(1)), (floats(2, 1, 3), i32(2))]


def test_a_conditional_is_one_if(tf, tf1):
    def build(x, n):
        def both():
            shared = tf.tanh(x)
            return shared * 2, shared[0], 7

        return tf.cond(n > 1, both, lambda: (x, x[1] - 1, n))

    ops = ops_in(translated_graph(tf, build, *BATCHES, tf1=tf1))
    assert (ops.count("If"), ops.count("Tanh")) == (1, 1)


def test_the_other_branch_does_not_run(tf, tf1):
    def build(x, n):
        return tf.cond(tf.shape(x)[0] > 4, lambda: x[4], lambda: x[0])

    translated_graph(tf, build, *BATCHES, tf1=tf1)


def test_conditionals_in_a_row_and_in_each_other(tf, tf1):
    def build(x, n):
        many = n > 1
        first = tf.cond(many, lambda: tf.cond(n > 2, lambda: x * 2, lambda: x + 3), lambda: -x)
        return tf.cond(many, lambda: tf.cond(many, lambda: first + 1, lambda: x), lambda: first)

    translated_graph(tf, build, *BATCHES, tf1=tf1)


def test_a_known_size_decides_a_conditional(tf, tf1):
    def build(x, n):
        return tf.cond(tf.shape(x)[2] > 2, lambda: x * 2, lambda: tf.linalg.inv(x[:, :1, :1]))

    assert ops_in(translated_graph(tf, build, *BATCHES, tf1=tf1)) == ["Mul"]


def test_loops_and_conditionals_in_each_other(tf, tf1):
    def build(x, n):
        def inner(i, y):
            y = tf.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))[1]
            return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: tf.sin(y), lambda: y - 1)

        return tf.cond(
            n > 1, lambda: tf.while_loop(lambda i, _: i < n, inner, (0, x))[1], lambda: x
        )

    assert ops_in(translated_graph(tf, build, *BATCHES, tf1=tf1)).count("Loop") == 2


def test_a_value_that_grows(tf, tf1):
    def build(x, n):
        def step(i, rows):
            return i + 1, tf.concat([rows, tf.reduce_sum(x[i], 0, keepdims=True)], 0)

        shapes = (tf.TensorShape([]), tf.TensorShape([None, 3]))
        return tf.while_loop(lambda i, _: i < n - 1, step, (0, tf.zeros([1, 3])), shapes)

    translated_graph(tf, build, *BATCHES, tf1=tf1)


def test_scans_need_no_sequence(tf, tf1):
    def build(x, n):
        return tf.scan(lambda a, b: a * 0.5 + b, x, x[0], reverse=True), tf.map_fn(tf.sin, x)

    ops = ops_in(translated_graph(tf, build, *BATCHES, tf1=tf1))
    assert ops.count("Loop") == 2
    assert not [op for op in ops if "Sequence" in op]


def test_arrays_of_unequal_and_unwritten_elements(tf, tf1):
    def build(x, n):
        def step(i, ragged, even, running):
            even = tf.cond(tf.equal(i % 2, 0), lambda: even.write(i, x[i, 0]), lambda: even)
            running = running.write(i + 1, running.read(i) + x[i])
            return i + 1, ragged.write(i, x[: i + 1]), even, running

        start = (
            0,
            tf.TensorArray(
                tf.float32, 0, dynamic_size=True, infer_shape=False, clear_after_read=False
            ),
            tf.TensorArray(tf.float32, 5, element_shape=[3]),
            tf.TensorArray(tf.float32, n + 1, clear_after_read=False).write(0, x[0]),
        )
        _, ragged, even, running = tf.while_loop(lambda i, *_: i < n, step, start)
        return ragged.concat(), ragged.read(n - 1), ragged.size(), even.stack(), running.stack()

    translated_graph(tf, build, *BATCHES, tf1=tf1)


def test_a_list_after_no_turn(tf, tf1):
    def build(x, n):
        return tf.map_fn(tf.sin, x[: n - 1, 0])

    translated_graph(tf, build, *BATCHES, tf1=tf1)


def test_complex_values_pass_through(tf, tf1):
    def build(x, n):
        z = tf.complex(x, x[::-1])
        z = tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * z), (0, z))[1]
        return tf.abs(tf.cond(n > 1, lambda: z, lambda: tf.constant([1j], tf.complex64)))

    translated_graph(tf, build, *BATCHES, tf1=tf1)


@pytest.mark.parametrize("resource", [True, False])
def test_variables_that_change_inside(tf, tf1, resource):
    def build(x, n):
        total, calls = (
            tf.compat.v1.Variable(start, name=name, use_resource=resource or not tf1)
            for start, name in [([1.0, 2.0, 3.0], "total"), (0, "calls")]
        )

        def after(change, value):
            with tf.control_dependencies([change]):
                return tf.identity(value)

        turns = tf.while_loop(
            lambda i: i < n, lambda i: after(total.assign_add(x[i, 0]), i + 1), [0]
        )
        counted = tf.cond(n > 1, lambda: after(calls.assign_add(10), n), lambda: n)
        with tf.control_dependencies([*tf.nest.flatten(turns), counted]):
            return total.read_value() + 0, calls.read_value() + counted

    translation = translated_graph(tf, build, *BATCHES, tf1=tf1)
    assert sorted(each.input for each in translation.state) == ["state/calls", "state/total"]


def test_loops_written_by_hand(tf1):
    model = graphs.loaded(graphs.tf1_loop(7) if tf1 else graphs.functional_loop(7))
    translation = translated(model, ["y"], {})
    assert "Loop" in ops_in(translation)
    assert run_translation(translation, {}) == [7]


def test_what_onnx_lacks_inside_a_loop_is_cut_after_it(tf, tf1):
    def build(x, n):
        return tf.identity(tf.map_fn(lambda row: tf.linalg.inv(row[:1, :1]), x), "inverses") * 2

    with pytest.raises(UnsupportedError, match="MatrixInverse") as caught:
        translated_graph(tf, build, *BATCHES, tf1=tf1)
    [cut] = caught.value.inputs
    assert cut.endswith(("TensorArrayGatherV3:0", "TensorListStack:0"))
