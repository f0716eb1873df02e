"""Each way to differentiate, traced or not, gives one answer on every device and executor."""

from contextlib import ExitStack

import numpy as np
import pytest

from tfckpt import eager
from tfckpt.eager import ForwardAccumulator, GradientTape, ops

RANDOM = np.random.default_rng(0)
START = [RANDOM.normal(size=(6, 3)), RANDOM.normal(size=(3, 3))]
DIRECTION = [RANDOM.normal(size=(6, 3)), RANDOM.normal(size=(3, 3))]


class Arrays(eager.Device):
    """Written as the manual shows, so it knows nothing of variables."""

    def copy_in(self, tensor):
        return self.handle(np.asarray(tensor), tensor.dtype, tensor.shape)

    def copy_out(self, tensor):
        return eager.constant(tensor.payload)

    def execute(self, operation, inputs):
        results = operation.compute([tensor.payload for tensor in inputs])
        return [self.copy_in(eager.constant(result)) for result in results]


SCOPES = {
    "plain": list,
    "cpu": lambda: [eager.device("CPU:1")],
    "async": lambda: [eager.AsyncExecutor()],
    "custom": lambda: [Arrays()],
    "async-logging-custom": lambda: [eager.AsyncExecutor(), eager.LoggingDevice(Arrays())],
    "parallel": lambda: [eager.ParallelDevice(["CPU:1", Arrays()])],
}


@eager.custom_gradient
def square(x):
    return x * x, lambda g: 2 * g * x


def model(table, kernel):
    first, _, last = ops.unstack(ops.tanh(table[[1, 4, 1]] @ kernel))
    joined = ops.concat([square(first), ops.gather(kernel, 1, axis=1)], 0)
    return ops.reduce_prod(joined) + ops.reduce_sum(table[[0, 1]] ** 3 * last)


def reference(torch):
    def loss(table, kernel):
        first, _, last = torch.tanh(table[[1, 4, 1]] @ kernel)
        return torch.cat([first**2, kernel[:, 1]]).prod() + (table[[0, 1]] ** 3 * last).sum()

    start, direction = (tuple(map(torch.tensor, each)) for each in (START, DIRECTION))
    functional = torch.autograd.functional
    return functional.vjp(loss, start)[1], functional.hvp(loss, start, direction)[1]


def reverse(function, variables):
    with GradientTape() as tape:
        loss = function(*variables)
    return tape.gradient(loss, variables)


def forward_over_reverse(function, variables):
    with ForwardAccumulator(variables, DIRECTION) as accumulator:
        gradients = reverse(function, variables)
    return accumulator.jvp(gradients)


def reverse_over_reverse(function, variables):
    with GradientTape() as tape:
        gradients = reverse(function, variables)
    return tape.gradient(gradients, variables, DIRECTION)


def reverse_over_forward(function, variables):
    with GradientTape() as tape:
        with ForwardAccumulator(variables, DIRECTION) as accumulator:
            loss = function(*variables)
        slope = accumulator.jvp(loss)
    return tape.gradient(slope, variables)


@pytest.mark.parametrize("scope", SCOPES)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize(
    "derive", [reverse, forward_over_reverse, reverse_over_reverse, reverse_over_forward]
)
def test_derivatives_match_torchs(torch, scope, traced, derive):
    gradients, products = reference(torch)
    with ExitStack() as stack:
        for each in SCOPES[scope]():
            stack.enter_context(each)
        variables = [eager.Variable(value) for value in START]
        found = derive(eager.function(model) if traced else model, variables)
    for ours, theirs in zip(found, gradients if derive is reverse else products, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-12)


@pytest.mark.parametrize("scope", SCOPES)
def test_a_variable_from_outside_a_scope_is_read_and_assigned_within(scope):
    variable = eager.Variable([1.0, 2.0])
    with ExitStack() as stack:
        for each in SCOPES[scope]():
            stack.enter_context(each)
        earlier = variable.value()
        variable.assign_add(earlier * 2).scatter_sub([0], variable[[1]])
    assert (earlier.numpy().tolist(), variable.numpy().tolist()) == ([1, 2], [-3, 6])


@pytest.mark.parametrize("scope", SCOPES)
def test_a_misshapen_custom_gradient_is_caught_everywhere(scope):
    wrong = eager.custom_gradient(lambda x: (x * 2, ops.reduce_sum))
    with ExitStack() as stack:
        for each in SCOPES[scope]():
            stack.enter_context(each)
        with pytest.raises(eager.GradientError, match="shape"):
            reverse(wrong, [eager.Variable([1.0, 2.0])])


def test_seeded_draws_do_not_depend_on_the_timing_of_threads():
    parallel, large = eager.ParallelDevice(["CPU:0", "CPU:1"]), ops.ones([500, 500])
    try:
        ops.set_seed(7)
        expected = [ops.random_uniform([20_000]) for _ in range(2)]
        for _ in range(100):
            ops.set_seed(7)
            with parallel:
                assert np.array_equal(parallel.unpack(ops.random_uniform([20_000])), expected)

        drawn = []
        with eager.AsyncExecutor():
            for _ in range(2):
                ops.set_seed(7)
                ops.matmul(large, large)
                drawn.append(ops.random_uniform([20_000]))
        assert np.array_equal(drawn, [expected[0]] * 2)
    finally:
        ops.set_seed(None)
