"""Stateless random ops, which must give TensorFlow's numbers. See `ops/numerics/philox.py`."""

from collections.abc import Callable
from functools import partial

import numpy as np
from ml_dtypes import finfo

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    constant,
    flat,
    joined,
    like,
    long,
    reshape,
    scalar,
)
from tfckpt.eager.export.onnx.symbols import NoConversion
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.numerics.philox import (
    BLOCKS_PER_SAMPLE,
    KEY_STEPS,
    MULTIPLIERS,
    SCRAMBLING_KEY,
)
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's numbers for its algorithms.
_UINT, _WORD = dtypes.uint64, 2**32


def _advanced(counter: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """The low and the high half of a counter of 128 bits."""
    low = counter[0] + offsets
    return low, counter[1] + cast(low < offsets, _UINT)


def _words(count: Tensor, key: Tensor, counter: Tensor) -> Tensor:
    """Random numbers of 32 bits, each in a uint64."""
    low, high = _advanced(counter, arange((count + 3) // 4, _UINT))
    a, b, c, d = low % _WORD, low // _WORD, high % _WORD, high // _WORD
    for turn in range(10):
        first, second = a * MULTIPLIERS[0], c * MULTIPLIERS[1]
        a = (second // _WORD) ^ b ^ ((key[0] + turn * KEY_STEPS[0]) % _WORD)
        c = (first // _WORD) ^ d ^ ((key[0] // _WORD + turn * KEY_STEPS[1]) % _WORD)
        b, d = second % _WORD, first % _WORD
    return flat(run("Pack", [a, b, c, d], axis=1))[:count]


def _integers(count: Tensor, dtype: DType, key: Tensor, counter: Tensor) -> Tensor:
    if dtype.size == 4:
        return _words(count, key, counter)
    words = _words(count * 2, key, counter)
    return words[::2] + words[1::2] * _WORD


def _unit(count: Tensor, dtype: DType, key: Tensor, counter: Tensor) -> Tensor:
    """Numbers in [0, 1), whose mantissas are the low bits of the words."""
    steps = 2 ** finfo(dtype.numpy).nmant
    if dtype is not dtypes.float64:
        return cast(cast(_words(count, key, counter) % steps, dtypes.float32) / steps, dtype)
    words = _words(count * 2, key, counter)
    return run("RealDiv", cast((words[::2] * _WORD + words[1::2]) % steps, dtype), steps)


@converts("StatelessRandomGetKeyCounter")
def _key_and_counter(seed: Tensor) -> list[Tensor]:
    mixed = _integers(long(2), _UINT, like([SCRAMBLING_KEY], _UINT), cast(long(seed), _UINT))
    return [mixed[:1], mixed * like([0, 1], _UINT)]


@converts("StatelessRandomGetKeyCounterAlg")
def _key_counter_and_algorithm(seed: Tensor) -> list[Tensor]:
    return [*_key_and_counter(seed), like(_PHILOX, dtypes.int32)]


def _uniform(count: Tensor, stream: list[Tensor], *, dtype: DType) -> Tensor:
    return _unit(count, dtype, *stream)


def _normal(count: Tensor, stream: list[Tensor], *, dtype: DType) -> Tensor:
    unit = _unit(count + count % 2, dtype if dtype.size == 8 else dtypes.float32, *stream)
    radius = run("Sqrt", -2 * run("Log", run("Maximum", unit[::2], 1e-7)))
    pairs = [radius * run(op, 2 * np.pi * unit[1::2]) for op in ("Sin", "Cos")]
    return cast(flat(run("Pack", pairs, axis=1))[:count], dtype)


def _whole(count: Tensor, stream: list[Tensor], *bounds: Tensor, dtype: DType) -> Tensor:
    bits = _integers(count, dtype, *stream)
    if not bounds:
        return cast(bits, dtype)
    low, high = (cast(each, _UINT) for each in bounds)
    return cast(bits % (high - low) + low, dtype)


def _require_philox(algorithm: Tensor) -> None:
    if constant(algorithm, "the algorithm") not in (_PHILOX, _AUTOMATIC):
        raise NoConversion("only the Philox algorithm is covered")


def _keyed(draw: Callable[..., Tensor], shape: Tensor, *inputs: Tensor, dtype: DType) -> Tensor:
    key, counter, algorithm, *bounds = inputs
    _require_philox(algorithm)
    count = run("Prod", flat(long(shape)), 0)
    return reshape(draw(count, [key, counter], *bounds, dtype=dtype), shape)


def _seeded(draw: Callable[..., Tensor], shape: Tensor, *inputs: Tensor, dtype: DType) -> Tensor:
    seed, *bounds = inputs
    return _keyed(draw, shape, *_key_counter_and_algorithm(seed), *bounds, dtype=dtype)


for _name, _draw in (("Uniform", _uniform), ("Normal", _normal), ("UniformInt", _whole)):
    converts(f"StatelessRandom{_name}")(partial(_seeded, _draw))
    converts(f"StatelessRandom{_name}V2")(partial(_keyed, _draw))
converts("StatelessRandomUniformFullIntV2")(partial(_keyed, _whole))


@converts("RngReadAndSkip")
def _read_and_skip(handle: Tensor, algorithm: Tensor, delta: Tensor) -> Tensor:
    _require_philox(algorithm)
    state = run("ReadVariableOp", handle, dtype=dtypes.int64)
    counter = _advanced(cast(state, _UINT), scalar(delta) * BLOCKS_PER_SAMPLE)
    execute("AssignVariableOp", handle, joined(*counter, state[2:]))
    return state
