import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

from tfckpt import eager
from tfckpt.eager import GradientTape, execute, ops


def test_gradients_match_tensorflow_and_keep_their_nest(tf):
    rng = np.random.default_rng(0)
    x, w, b, weight = (rng.normal(size=shape) for shape in [(5, 3), (3, 2), (2,), (5, 2)])

    def gradients(runtime, tanh):
        sources = {"x": runtime.constant(x), "layer": (runtime.Variable(w), [runtime.Variable(b)])}
        kernel, [bias] = sources["layer"]
        with runtime.GradientTape() as tape:
            tape.watch(sources["x"])
            y = tanh(sources["x"] @ kernel + bias) * bias
        found = tape.gradient(y, sources, runtime.constant(weight))
        return found["x"], found["layer"][0], found["layer"][1][0]

    for ours, theirs in zip(gradients(eager, ops.tanh), gradients(tf, tf.tanh), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_only_what_depends_on_a_watched_float_is_recorded():
    x, other, count = eager.constant(2.0), eager.constant(3.0), eager.constant(4)
    frozen = eager.Variable(5.0, trainable=False)
    with GradientTape() as tape:
        tape.watch([x, count])
        unrelated = [other * other, count + 1, frozen * 2, x > 1, execute("Cast", x, DstT="int32")]
        assert len(tape) == 0
        y = x * unrelated[2]
        assert len(tape) == 1
    assert float(tape.gradient(y, x)) == 10


def test_variables_are_watched_unless_told_otherwise():
    first, second = eager.Variable(2.0), eager.Variable(3.0)
    with GradientTape() as every, GradientTape(watch_accessed_variables=False) as chosen:
        chosen.watch(second)
        y = first * second
    assert list(map(id, every.watched_variables())) == [id(first), id(second)]
    assert list(map(float, every.gradient(y, [first, second]))) == [3, 2]
    assert chosen.gradient(y, [first, second])[0] is None


def test_a_gradient_uses_the_value_that_was_read():
    variable = eager.Variable(3.0)
    with GradientTape() as tape:
        y = variable * variable
        variable.assign(100.0)
    assert float(tape.gradient(y, variable)) == 6


def test_a_gradient_follows_a_handle():
    variable = eager.Variable(3.0)
    with GradientTape() as tape:
        y = variable * 2
        handle, y = execute("IdentityN", [execute("Identity", variable.handle), y])
        y += execute("ReadVariableOp", handle, dtype="float32")
    assert float(tape.gradient(y, variable)) == 3


def test_only_a_persistent_tape_gives_more_than_one_gradient():
    x = eager.Variable(3.0)
    with GradientTape() as once, GradientTape(persistent=True) as often:
        square = x * x
        fourth = square * square
    assert [float(often.gradient(fourth, source)) for source in (x, square, fourth)] == [108, 18, 1]
    once.gradient(fourth, x)
    with pytest.raises(eager.GradientError, match="persistent"):
        once.gradient(fourth, x)


def test_nested_tapes_give_higher_orders():
    x = eager.Variable(2.0)
    with GradientTape() as third:
        with GradientTape() as second:
            with GradientTape() as first:
                y = x**4
            slope = first.gradient(y, x)
        curvature = second.gradient(slope, x)
    assert list(map(float, [slope, curvature, third.gradient(curvature, x)])) == [32, 48, 48]


def test_second_order_passes_through_an_output_that_was_dropped(scratch_ops):
    def grad(call, g_sin, g_cos):
        sin, cos = call.outputs
        return g_sin * cos - g_cos * sin

    eager.register_op("SinCos(x: T) -> s: T, c: T", lambda x: (np.sin(x), np.cos(x)), grad=grad)
    eager.check_gradients(lambda x: execute("SinCos", x)[0], [[0.3, 1.0]], order=3)


def test_stop_recording_and_unconnected_sources():
    x, unused = eager.Variable(3.0), eager.Variable([1.0, 1.0])
    with GradientTape(persistent=True) as tape:
        with tape.stop_recording():
            hidden = x * x
        y = hidden * x
    assert float(tape.gradient(y, x)) == 9
    assert tape.gradient(y, unused) is None
    assert tape.gradient(y, unused, unconnected_gradients="zero").numpy().tolist() == [0, 0]
    with pytest.raises(eager.GradientError, match="ndarray"):
        tape.gradient(y, np.ones(2))
    with pytest.raises(eager.GradientError, match="shape"):
        tape.gradient(y, x, [1.0, 2.0])


def test_a_tape_sees_only_its_own_thread():
    x, results = eager.Variable(3.0), []
    with GradientTape() as tape:
        thread = threading.Thread(target=lambda: results.append(x * x))
        thread.start()
        thread.join()
    assert tape.gradient(results[0], x) is None


def test_gathered_rows_have_a_sparse_gradient():
    table = eager.Variable(np.ones((1000, 2), np.float32))
    with GradientTape() as tape:
        y = ops.reduce_sum(table[[[7], [9]]]) + 2 * ops.reduce_sum(ops.gather(table, [7]))
    gradient = tape.gradient(y, table)
    assert isinstance(gradient, eager.IndexedSlices)
    assert (gradient.values.shape, gradient.shape) == ((3, 2), (1000, 2))
    table.assign_sub(0.5 * gradient)
    assert table.numpy()[6:10, 0].tolist() == [1, -0.5, 1, 0.5]
    assert (gradient.numpy().sum(), (gradient**2 - 1).numpy()[7, 0]) == (8, 8)


def test_sparse_and_dense_gradients_add_up():
    table = eager.Variable(np.random.default_rng(0).normal(size=(4, 2)))
    eager.check_gradients(lambda t: t[[1, 1, 3]] * ops.reduce_sum(t * t), [table], order=2)


def test_custom_gradients():
    @eager.custom_gradient
    def softplus(x):
        e = ops.exp(x)
        return ops.log(1 + e), lambda g: g * (1 - 1 / (1 + e))

    x = eager.Variable(100.0)
    with GradientTape() as tape:
        y = softplus(x)
    assert float(tape.gradient(y, x)) == 1  # The plain rules would give NaN.
    eager.check_gradients(softplus, [[0.5, -1.0]], order=2)


def test_a_custom_gradient_answers_for_its_variables():
    w = eager.Variable(2.0)

    def gradients(rule):
        x = eager.constant(3.0)
        with GradientTape() as tape:
            tape.watch(x)
            y = eager.custom_gradient(lambda x: (x * w, rule))(x)
        return list(map(float, tape.gradient(y, [x, w])))

    assert gradients(lambda g, variables: (g * 10, [g * 20])) == [10, 20]
    with pytest.raises(eager.GradientError, match="variables"):
        gradients(lambda g: g)


def test_a_missing_or_misshapen_gradient_is_an_error(scratch_ops):
    eager.register_op("Opaque(x: T) -> y: T", lambda x: x)
    eager.register_op("Clumsy(x: T) -> y: T", lambda x: x, grad=lambda call, g: g[:1])
    x = eager.Variable([1.0, 2.0])
    for name in ("Opaque", "Clumsy"):
        with GradientTape() as tape:
            y = execute(name, x)
        with pytest.raises(eager.GradientError, match=name):
            tape.gradient(y, x)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_traces_that_cannot_matter_are_freed(no_collector):
    x = eager.Variable([1.0, 2.0])
    with GradientTape(persistent=True) as tape:
        hidden = ops.exp(x)
        alive = weakref.ref(hidden)
        side = execute("Unpack", hidden * 2, num=2)
        del hidden
        assert alive() is not None
        del side
        assert (alive(), len(tape)) == (None, 0)
        hidden = ops.exp(x)
        alive, loss = weakref.ref(hidden), hidden * 2
    del hidden, tape
    assert (alive(), loss.shape) == (None, (2,))


@pytest.mark.parametrize("differentiate", [True, False])
def test_a_tape_of_100000_ops_needs_no_stack(differentiate):
    x = y = eager.constant(1.0)
    with GradientTape() as tape:
        tape.watch(x)
        for _ in range(100_000):
            y = y + x
    if differentiate:
        assert float(tape.gradient(y, x)) == 100_001
    del y
    assert len(tape) == 0


def test_memory_stays_flat_over_steps(no_collector):
    w, x = eager.Variable(np.ones((8, 8))), eager.constant(np.ones((8, 8)))

    def train(steps):
        for step in range(steps):
            with GradientTape() as tape, eager.ForwardAccumulator(w, x):
                loss = ops.tanh(x @ w)
            w.assign_sub(tape.gradient(loss, w) / (step + 1))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = train(200), train(800)
    finally:
        tracemalloc.stop()
    assert late - early < 100_000


def test_a_variable_can_be_the_target_and_a_weight_can_be_listed(tf):
    def gradient(runtime):
        variable = runtime.Variable([1.0, 2.0])
        with runtime.GradientTape(persistent=True) as tape:
            y = variable * variable
        listed = tape.gradient(y, variable, output_gradients=[runtime.constant([3.0, 4.0])])
        return tape.gradient([y, variable], variable), listed

    np.testing.assert_array_equal(gradient(eager), gradient(tf))


@pytest.mark.parametrize(("value", "expected"), [([1.0], [4]), ([1.0, 2, 3, 4], [1, 1, 1, 1])])
def test_a_gradient_passes_through_a_constant_with_a_shape(value, expected):
    variable = eager.Variable(value)
    with GradientTape() as tape:
        y = eager.constant(variable, shape=[2, 2])
    assert tape.gradient(y, variable).numpy().tolist() == expected


@pytest.mark.parametrize("others", [(), (None,), (None, None)])
def test_a_custom_gradient_leaves_numbers_and_objects_as_they_are(others):
    class Layer:
        @eager.custom_gradient
        def scaled(self, x, by):
            def gradient(g):
                answers = [*others[1:], 10 * by * g, *others[:1]]
                return answers if others else answers[0]

            return x * by, gradient

    x = eager.Variable(np.float64(1))
    with GradientTape() as tape:
        y = Layer().scaled(x, 2)
    assert float(tape.gradient(y, x)) == 20


def test_a_custom_gradient_must_return_its_gradient_function():
    with pytest.raises(eager.GradientError, match="a function for its gradient"):
        eager.custom_gradient(lambda x: x)(eager.constant([1.0, 2.0]))
