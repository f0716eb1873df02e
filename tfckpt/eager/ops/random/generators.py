"""The state of a `tf.random.Generator`, which Keras's random layers keep in a variable."""

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.opdef.registry import define

_PHILOX = (1, 3)  # By name, and as the automatic choice.
_STATE_WORDS = 3  # A counter of two words, and a key.
_COUNTS_PER_NUMBER = 256


@define(
    "RngReadAndSkip(resource: resource, alg: int32, delta: uint64) -> value: int64",
    shape=lambda *inputs: (_STATE_WORDS,),
    stateful=True,
    composite=True,
)
def _read_and_skip(handle: Tensor, algorithm: Tensor, delta: Tensor) -> Tensor:
    state = unwrap(execute("ReadVariableOp", handle, dtype="int64")).astype("<i8")
    if unwrap(algorithm).item() not in _PHILOX or state.shape != (_STATE_WORDS,):
        raise ValueError("only Philox generators are supported")
    counter = int.from_bytes(state[:2].tobytes(), "little")
    counter = (counter + unwrap(delta).item() * _COUNTS_PER_NUMBER) % 2**128
    skipped = np.frombuffer(counter.to_bytes(16, "little") + state[2:].tobytes(), "<i8")
    execute("AssignVariableOp", handle, skipped)
    return wrap(state)
