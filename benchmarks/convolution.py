"""ResNet-50's four 3x3 convolutions, beside TensorFlow's."""

import functools
import time

import numpy as np
import tensorflow as tf

import harness
from tfckpt import eager

STAGES = [(56, 64), (28, 128), (14, 256), (7, 512)]  # The side of the image, and its channels.
BATCHES = [1, 8]
CALLS = 4
# Idle threads of one library spin for a while, and would take the cores from the other.
PAUSE = 0.2


def warm_seconds(call):
    call()
    return harness.best_seconds(call, rounds=CALLS)[0]


def compare(batch, side, channels):
    random = np.random.default_rng(0)
    shapes = [(batch, side, side, channels), (3, 3, channels, channels)]
    arrays = [random.standard_normal(shape, np.float32) for shape in shapes]
    ours = functools.partial(eager.ops.conv2d, *map(eager.constant, arrays), 1, "SAME")
    theirs = functools.partial(tf.nn.conv2d, *map(tf.constant, arrays), 1, "SAME")
    np.testing.assert_allclose(ours().numpy(), theirs().numpy(), atol=1e-2)

    seconds = {ours: [], theirs: []}
    for _ in range(4):
        for call, times in seconds.items():
            time.sleep(PAUSE)
            times.append(warm_seconds(call))
    our_best, their_best = map(min, seconds.values())
    harness.record(
        f"3x3 convolution of {batch}x{side}x{side}x{channels}",
        our_best / their_best,
        "x TensorFlow's time",
        at_most=1.5,
        note=f"{our_best * 1e3:.1f} ms against {their_best * 1e3:.1f} ms",
    )


if __name__ == "__main__":
    for batch in BATCHES:
        for side, channels in STAGES:
            compare(batch, side, channels)
