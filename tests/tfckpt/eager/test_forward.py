import numpy as np
import pytest

from tfckpt import eager
from tfckpt.eager import ForwardAccumulator, GradientTape, execute, ops

X, V = np.array([1.0, 2.0, 3.0]), np.array([1.0, 0.5, -1.0])


def test_a_jvp_matches_tensorflows(tf):
    def jvp(runtime, accumulator, tanh):
        x, w = runtime.constant(X), runtime.Variable(np.outer(X, V))
        with accumulator([x, w], [runtime.constant(V), runtime.constant(np.eye(3))]) as forward:
            y = tanh(x[None] @ w / 9) * x
        return forward.jvp(y)

    theirs = jvp(tf, tf.autodiff.ForwardAccumulator, tf.tanh)
    np.testing.assert_allclose(jvp(eager, ForwardAccumulator, ops.tanh), theirs)


def forward_over_reverse(x):
    with ForwardAccumulator(x, V) as forward:
        with GradientTape() as tape:
            y = ops.reduce_sum(x**3)
        gradient = tape.gradient(y, x)
    return forward.jvp(gradient)


def reverse_over_forward(x):
    with GradientTape() as tape, ForwardAccumulator(x, V) as forward:
        y = ops.reduce_sum(x**3)
    return tape.gradient(forward.jvp(y), x)


def reverse_inside_forward(x):
    with ForwardAccumulator(x, V) as forward, GradientTape() as tape:
        y = ops.reduce_sum(x**3)
    return tape.gradient(forward.jvp(y), x)


def forward_over_forward(x):
    with ForwardAccumulator(x, V) as outer, ForwardAccumulator(x, np.ones(3)) as inner:
        y = x**3
    return outer.jvp(inner.jvp(y))


@pytest.mark.parametrize(
    "product",
    [forward_over_reverse, reverse_over_forward, reverse_inside_forward, forward_over_forward],
)
def test_hessian_vector_products(product):
    np.testing.assert_allclose(product(eager.Variable(X)), 6 * X * V)


def test_unconnected_results_and_wrong_tangents():
    x = eager.constant(X)
    with ForwardAccumulator(x, V) as forward:
        other = eager.constant(X) * 2
    assert forward.jvp(other) is None
    assert not forward.jvp(other, unconnected_gradients="zero").numpy().any()
    for primals, tangents in [(x, V[:2]), ([x, x], [V, V]), ([x], [V, V]), (eager.constant(1), 1)]:
        with pytest.raises(eager.GradientError):
            ForwardAccumulator(primals, tangents)


def test_a_missing_rule_matters_only_for_what_depends_on_it(scratch_ops):
    eager.register_op("Opaque(x: T) -> y: T", lambda x: x)
    x = eager.constant(X)
    with ForwardAccumulator(x, V) as forward:
        lost, fine = execute("Opaque", x) * 2, x * 2
    np.testing.assert_array_equal(forward.jvp(fine), 2 * V)
    with pytest.raises(eager.GradientError, match="Opaque"):
        forward.jvp(lost)


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize(("dtype", "error"), [("float64", 1.0005), ("float32", 1.2)])
def test_the_checker_catches_a_wrong_gradient(mode, dtype, error):
    def square(factor):
        return eager.custom_gradient(lambda x: (x * x, lambda g: g * 2 * x * factor))

    eager.check_gradients(square(1), [X.astype(dtype)], modes=[mode])
    with pytest.raises(eager.GradientError, match=f"{mode}-mode derivative for input 0"):
        eager.check_gradients(square(error), [X.astype(dtype)], modes=[mode])


def test_the_checker_catches_lost_nan_and_second_order_gradients(scratch_ops):
    rules = {
        "Lost": (None, 1),
        "Poisoned": (lambda call, g: g * np.nan, 1),
        "Shallow": (lambda call, g: g * ops.stop_gradient(call.output), 2),
    }
    for name, (rule, order) in rules.items():
        eager.register_op(f"{name}(x: T) -> y: T", np.exp, grad=rule)
        with pytest.raises(eager.GradientError):
            eager.check_gradients(lambda x, name=name: execute(name, x), [X], order=order)
    eager.check_gradients(lambda x: execute("Shallow", x), [X])


def test_an_explicit_forward_rule_is_used(scratch_ops):
    rules = {"grad": lambda call, g: -g, "jvp": lambda call, tangent: tangent}
    eager.register_op("Flip(x: T) -> y: T", np.negative, **rules)
    with pytest.raises(eager.GradientError, match="forward-mode"):
        eager.check_gradients(lambda x: execute("Flip", x), [X])


def test_the_checker_refuses_a_function_that_it_could_not_fault():
    with pytest.raises(eager.GradientError, match="nothing to check"):
        eager.check_gradients(ops.argmax, [[1.0, 2.0]])
