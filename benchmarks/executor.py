"""The cost of an eager op and of a training step, beside NumPy, TensorFlow and torch."""

import tracemalloc
from collections.abc import Callable

import numpy as np

from harness import best_seconds, record
from tfckpt import eager
from tfckpt.eager import ops

BATCH, WIDTHS, RATE = 32, (64, 128, 10), 0.01
rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def each_seconds(count: int, *contenders: Callable[[], object], rounds: int = 25) -> list[float]:
    """The time of one call of each, from short bursts."""

    def burst(contender: Callable[[], object]) -> Callable[[], None]:
        def run() -> None:
            for _ in range(count):
                contender()

        return run

    return [each / count for each in best_seconds(*map(burst, contenders), rounds=rounds)]


def small_add(tf, torch) -> None:
    array = normal(4, 4)
    ours, theirs, torchs = eager.constant(array), tf.constant(array), torch.tensor(array)
    mine, numpy, tensorflow, pytorch = each_seconds(
        2000,
        lambda: eager.execute("AddV2", ours, ours),
        lambda: array + array,
        lambda: tf.raw_ops.AddV2(x=theirs, y=theirs),
        lambda: torchs + torchs,
    )
    note = f"{mine * 1e6:.2f} us; TensorFlow {tensorflow * 1e6:.1f}, torch {pytorch * 1e6:.2f}"
    record("4x4 add", tensorflow / mine, "x faster than tf.raw_ops", at_least=7, note=note)
    record("4x4 add against NumPy", mine / numpy, "x its time", at_most=5)


def initial_weights() -> list[np.ndarray]:
    inputs, hidden, outputs = WIDTHS
    shapes = [(inputs, hidden), (hidden,), (hidden, outputs), (outputs,)]
    return [0.1 * normal(*shape) for shape in shapes]


def training_step(runtime, math, nn) -> Callable[[], None]:
    """The same code for tfckpt and for TensorFlow."""
    x = runtime.constant(normal(BATCH, WIDTHS[0]))
    labels = runtime.constant(rng.integers(WIDTHS[-1], size=BATCH))
    w1, b1, w2, b2 = weights = [runtime.Variable(value) for value in initial_weights()]

    def step() -> None:
        with runtime.GradientTape() as tape:
            logits = nn.relu(x @ w1 + b1) @ w2 + b2
            losses = nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
            loss = math.reduce_mean(losses)
        for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
            weight.assign_sub(RATE * gradient)

    return step


def torch_step(torch) -> Callable[[], None]:
    x, labels = torch.tensor(normal(BATCH, WIDTHS[0])), torch.randint(WIDTHS[-1], [BATCH])
    w1, b1, w2, b2 = weights = [torch.tensor(w, requires_grad=True) for w in initial_weights()]

    def step() -> None:
        loss = torch.nn.functional.cross_entropy(torch.relu(x @ w1 + b1) @ w2 + b2, labels)
        for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data -= RATE * gradient

    return step


def small_mlp(tf, torch) -> None:
    steps = training_step(eager, ops, ops), training_step(tf, tf.math, tf.nn), torch_step(torch)
    mine, tensorflow, pytorch = each_seconds(30, *steps, rounds=15)
    note = f"{mine * 1e6:.0f} us; TensorFlow {tensorflow * 1e6:.0f}, torch {pytorch * 1e6:.0f}"
    record("MLP training step", tensorflow / mine, "x faster than eager", at_least=3, note=note)


def large_matmul() -> None:
    tensor = eager.constant(normal(1024, 1024))
    array = tensor.numpy()
    mine, numpy = best_seconds(lambda: tensor @ tensor, lambda: array @ array, rounds=40)
    record("1024-square matmul against NumPy", mine / numpy, "x its time", at_most=1.05)


def memory_over_steps() -> None:
    step = training_step(eager, ops, ops)
    step()
    tracemalloc.start()
    for _ in range(10_000):
        step()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    record("memory held after 10,000 training steps", held / 1e6, "MB", at_most=1)


def main() -> None:
    large_matmul()  # Before the other libraries start their thread pools.
    import tensorflow as tf
    import torch

    small_add(tf, torch)
    small_mlp(tf, torch)
    memory_over_steps()


if __name__ == "__main__":
    main()
