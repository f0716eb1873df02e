"""`eager.function`: its graphs agree with the Python, and with TensorFlow once exported."""

import gc
import weakref

import numpy as np
import pytest

from support.graphs import assert_close, loaded, session_run
from support.op_table import floats
from tfckpt import eager
from tfckpt.eager import TensorSpec, execute, ops

X = floats(5, 4)
WEIGHTS = eager.Variable(floats(4, 3))
TABLE = eager.Variable(floats(7, 4))


def dense(x):
    return ops.softmax(ops.relu(x @ WEIGHTS + 0.5))


def shaping(x):
    left, right = execute("Split", 1, x, num_split=2)
    flat = ops.reshape(right, [ops.shape(x)[0] * 2])
    return ops.concat([ops.reduce_sum(left[::-1, None], [1, 2]), flat], 0)


def embedding(x):
    return TABLE.sparse_read(ops.argmax(x, 1)) * x


def convolving(x):
    image = ops.reshape(x, [1, -1, 2, 2])
    return ops.conv2d(image, floats(2, 2, 2, 3), strides=1, padding="SAME")


def branching(x):
    doubled = x * 2.0
    branches = {"then_branch": lambda y: y @ WEIGHTS, "else_branch": lambda y: (y + doubled)[:, :3]}
    return sum(execute("If", test, [x], **branches)[0] for test in (x[0, 0] > 0, x[0, 0] <= 0))


def choosing(x):
    index = ops.cast(x[0, 0] > -9, "int32")
    branches = [lambda y: -y, lambda y: execute("TopKV2", y * x, 4)[0]]
    return execute("Case", index, [x], branches=branches)[0]


def looping(x):
    def body(turn, rows):
        return turn + 1, ops.concat([rows, ops.tanh(rows[-1:] * x[turn] + TABLE[0])], 0)

    return execute("While", [0, x], cond=lambda turn, _: turn < ops.shape(x)[0], body=body)[1]


def inner_gradient(x):
    with eager.GradientTape() as tape:
        tape.watch(x)
        loss = ops.reduce_sum(ops.tanh(x @ WEIGHTS) ** 2)
    return tape.gradient(loss, x)


@eager.custom_gradient
def with_odd_gradient(x):
    factor = ops.exp(x)
    return x * 3.0, lambda upstream: upstream * factor


def custom(x):
    return ops.tanh(with_odd_gradient(x * 0.1))


def nested(x):
    return eager.function(dense)(x) + eager.function(dense).get_concrete_function(TensorSpec(None))(
        x
    )


PROGRAMS = [dense, shaping, embedding, convolving, branching, choosing, looping]
PROGRAMS += [inner_gradient, custom, nested]
each_program = pytest.mark.parametrize("program", PROGRAMS)
each_spec = pytest.mark.parametrize("shape", [[5, 4], [None, 4]], ids=str)


def value_and_gradients(function):
    x = eager.constant(X)
    with eager.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
        loss = ops.reduce_sum(ops.sin(y * 3.0))
    gradients = tape.gradient(loss, [x, WEIGHTS, TABLE])
    return [y, *(np.float32(0) if each is None else each for each in gradients)]


@each_program
@each_spec
def test_a_graph_has_the_values_and_gradients_of_its_python(program, shape):
    traced = eager.function(program, input_signature=[TensorSpec(shape)])
    traced(X)  # What the first call remembers must not hide ops from a later tape.
    assert_close(value_and_gradients(traced), value_and_gradients(program))


@each_program
@each_spec
def test_tensorflow_runs_the_exported_graph(tf, program, shape):
    graph = eager.function(program).get_concrete_function(TensorSpec(shape))
    expected = [program(eager.constant(X))]
    assert_close(session_run(tf, graph.as_graph_def(), graph.outputs, {"x:0": X}), expected)
    assert_close(loaded(graph.as_graph_def()).run(graph.outputs, {"x:0": X}), expected)


def test_forward_mode_goes_through_a_graph():
    def jvp(function):
        x = eager.constant(X)
        with eager.ForwardAccumulator(x, np.ones_like(X)) as accumulator:
            return accumulator.jvp(function(x))

    assert_close([jvp(eager.function(looping))], [jvp(looping)])


def test_python_runs_once_for_each_kind_of_argument():
    traces = []

    @eager.function
    def scale(x, by=1):
        traces.append((x.shape, by))
        return x * by

    for x, by in [(X, 1), (X + 1, 1), (eager.constant(X), 1), (X[:2], 1), (X, 2), (X, 1.0)]:
        assert_close([scale(x, by=by)], [np.asarray(x) * by])
    assert repr(traces) == repr([((5, 4), 1), ((2, 4), 1), ((5, 4), 2), ((5, 4), 1.0)])


def test_functions_can_run_eagerly():
    seen = []
    function = eager.function(lambda x: seen.append(float(x)))
    eager.run_functions_eagerly(True)
    try:
        function(np.float32(1))
        function(np.float32(2))
    finally:
        eager.run_functions_eagerly(False)
    assert seen == [1, 2]
    with pytest.raises(eager.OpError, match="being traced"):
        function(np.float32(1))


def test_nested_arguments_and_results():
    @eager.function
    def combine(pair, *more, **named):
        return {"sum": pair[0] + pair[1]["b"] + more[0] + named["d"], "rest": (None, 3)}

    result = combine([X, {"b": X}], X, d=X)
    assert_close([result["sum"], result["rest"][1]], [X * 4, np.int32(3)])
    assert result["rest"][0] is None


def test_assignments_happen_in_order_at_every_call(tf):
    counter = eager.Variable(1.0)

    @eager.function
    def step(x):
        before = counter.read_value()
        counter.assign_add(x)
        after = counter * 10.0
        counter.assign(counter * 2.0)
        return before, after

    graph = step.get_concrete_function(TensorSpec([]))
    assert [float(each) for each in graph(1.0)] == [1, 20]
    assert session_run(tf, graph.as_graph_def(), graph.outputs, {"x:0": 1}) == [4, 50]
    assert [float(each) for each in graph(1.0)] == [4, 50]
    assert float(counter) == 10


def test_a_traced_training_step_learns_as_the_eager_one_does():
    def trained(wrap):
        table = eager.Variable(floats(7, 4))

        def step(ids):
            with eager.GradientTape() as tape:
                loss = ops.reduce_mean(table.sparse_read(ids) ** 2)
            table.assign_sub(tape.gradient(loss, table))

        step = wrap(step)
        for ids in ([1, 2], [2, 2], [6, 0]):
            step(np.array(ids))
        return table

    assert_close([trained(eager.function)], [trained(lambda step: step)])


def test_variables_are_read_anew_and_told_apart():
    first, second = eager.Variable(1.0), eager.Variable(2.0)
    function = eager.function(lambda variable: ops.square(variable) + 1.0)
    assert [float(function(each)) for each in (first, second, first)] == [2, 5, 2]
    first.assign(3.0)
    assert float(function(first)) == 10


def test_a_captured_tensor_has_a_gradient():
    weight = eager.constant(0.5)
    function = eager.function(lambda x: x * ops.exp(weight))
    with eager.GradientTape() as tape:
        tape.watch(weight)
        y = function(np.float32(2))
    assert float(tape.gradient(y, weight)) == pytest.approx(2 * np.exp(0.5))


def test_random_ops_are_not_folded():
    function = eager.function(lambda: ops.random_normal([8]))
    assert not np.array_equal(function(), function())


def test_each_instance_has_its_own_graphs_and_can_be_freed():
    class Scaler:
        def __init__(self, by):
            self.by = by

        @eager.function(input_signature=[TensorSpec([None])])
        def scale(self, x):
            return x * self.by

    scalers = [Scaler(2.0), Scaler(3.0)]
    assert [float(each.scale([1.0])[0]) for each in scalers] == [2, 3]
    alive = weakref.ref(scalers.pop())
    gc.collect()
    assert alive() is None


def test_a_registered_function_is_an_op(scratch_ops, tf):
    eager.function(dense).get_concrete_function(TensorSpec([None, 4])).register("Dense")

    def as_op(x):
        return execute("Dense", x)

    assert_close(value_and_gradients(as_op), value_and_gradients(dense))
    assert eager.infer_shapes("Dense", TensorSpec([None, 4])) == [(None, 3)]
    assert_close(execute("PartitionedCall", [X], f="Dense"), [dense(X)])
    outer = eager.function(as_op).get_concrete_function(X)
    assert_close(session_run(tf, outer.as_graph_def(), outer.outputs, {"x:0": X}), [dense(X)])
    with pytest.raises(eager.OpError, match=r"float32\[\?, 4\], not float32\[4, 5\]"):
        execute("Dense", X.T)
    with pytest.raises(eager.OpError, match="registered already"):
        outer.register("MatMul")


def test_shapes_are_known_while_tracing():
    graph = eager.function(shaping).get_concrete_function(TensorSpec([5, 4]))
    assert graph.inputs == {"x:0": TensorSpec([5, 4])}
    assert list(graph.outputs.values()) == [TensorSpec([15])]
    assert repr(graph) == "<ConcreteFunction shaping(x: float32[5, 4]) -> float32[15]>"


@pytest.mark.parametrize(
    ("python", "argument", "message"),
    [
        (lambda x: x if x[0, 0] > 0 else -x, X, "being traced"),
        (lambda x: x @ x, X, "MatMul"),
        (dense, eager.constant(X, "float64"), "must be float32"),
        (dense, X[0], r"must be float32\[5, 4\], not float32\[4\]"),
    ],
)
def test_mistakes_are_named(python, argument, message):
    with pytest.raises(eager.OpError, match=message):
        eager.function(python, input_signature=[TensorSpec([5, 4])])(argument)
    assert float(eager.constant(1.0) + 1.0) == 2


def test_a_leaked_tensor_is_refused():
    leaked = []
    eager.function(leaked.append)(X)
    with pytest.raises(eager.OpError, match="leaked"):
        eager.function(lambda x: x + leaked[0])(X)
