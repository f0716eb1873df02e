"""Random numbers. With the same seeds, these ops draw the numbers that TensorFlow's do."""

import math
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import FLOAT, INDEX, REAL, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.shape_rules import first_spelled_shape, known_int, ranked, sizes
from tfckpt.eager.ops.numerics import philox
from tfckpt.eager.ops.numerics.philox import BLOCKS_PER_SAMPLE, Distribution, Stream, streams
from tfckpt_formats.dtypes import DType

_PHILOX, _AUTOMATIC = 1, 3  # TensorFlow's numbers for its algorithms.
_SEED = "seed: Tseed=int64"
_KEYED = "key: uint64, counter: uint64, alg: int32"


def _seeded(seed: Array) -> Stream:
    if seed.shape != (2,):
        raise ValueError("the seed must be a vector of two integers")
    return Stream.from_stateless_seeds(*seed.tolist())


def _keyed(key: Array, counter: Array, alg: Array) -> Stream:
    if alg.item() not in (_PHILOX, _AUTOMATIC):
        raise ValueError(f"only the Philox algorithm is supported, not number {alg.item()}")
    return Stream(key.item(), int(counter[0]) | int(counter[1]) << 64)


def _floats(name: str, stateless: str, draw: Distribution) -> None:
    rules: dict[str, Any] = {"dtype": FLOAT, "shape": first_spelled_shape, "grad": None}

    def sample(stream: Stream, dims: tuple[int, ...], dtype: DType) -> Array:
        return draw(stream, math.prod(dims), dtype.numpy).reshape(dims)

    @define(f"{name}(shape: T) -> output: dtype", T=INDEX, stateful=True, **rules)
    def kernel(shape: Array, *, dtype: DType, seed: int = 0, seed2: int = 0) -> Array:
        dims = sizes(shape)
        blocks = math.prod(dims) * BLOCKS_PER_SAMPLE
        return sample(streams.reserve(seed, seed2, blocks, name, dtype), dims, dtype)

    @define(
        f"{stateless}(shape: T=int32, {_SEED}) -> output: dtype=float32",
        T=INDEX,
        Tseed=INDEX,
        **rules,
    )
    def seeded(shape: Array, seed: Array, *, dtype: DType) -> Array:
        return sample(_seeded(seed), sizes(shape), dtype)

    @define(
        f"{stateless}V2(shape: Tshape=int32, {_KEYED}) -> output: dtype=float32",
        Tshape=INDEX,
        **rules,
    )
    def keyed(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType) -> Array:
        return sample(_keyed(key, counter, alg), sizes(shape), dtype)


_floats("RandomUniform", "StatelessRandomUniform", philox.uniform)
_floats("RandomStandardNormal", "StatelessRandomNormal", philox.normal)
_floats("TruncatedNormal", "StatelessTruncatedNormal", philox.truncated_normal)


def _integers(stream: Stream, shape: Array, low: Array, high: Array) -> Array:
    count = math.prod(sizes(shape))
    if count and low.item() >= high.item():
        raise ValueError(f"minval must be below maxval, and they are {low} and {high}")
    return philox.uniform_integers(stream, count, low, high).reshape(sizes(shape))


@define(
    "RandomUniformInt(shape: T, minval: Tout, maxval: Tout) -> output: Tout",
    T=INDEX,
    Tout=INDEX,
    shape=first_spelled_shape,
    grad=None,
    stateful=True,
)
def _uniform_int(shape: Array, low: Array, high: Array, *, seed: int = 0, seed2: int = 0) -> Array:
    blocks = math.prod(sizes(shape)) * BLOCKS_PER_SAMPLE
    return _integers(streams.reserve(seed, seed2, blocks, "integers", low.dtype), shape, low, high)


_WHOLE: dict[str, Any] = {
    "dtype": f"{INDEX} uint32 uint64",
    "shape": first_spelled_shape,
    "grad": None,
}
define(
    f"StatelessRandomUniformInt(shape: T, {_SEED}, minval: dtype, maxval: dtype) -> output: dtype",
    lambda shape, seed, low, high: _integers(_seeded(seed), shape, low, high),
    T=INDEX,
    Tseed=INDEX,
    **_WHOLE,
)
define(
    f"StatelessRandomUniformIntV2(shape: Tshape=int32, {_KEYED}, minval: dtype, maxval: dtype)"
    " -> output: dtype",
    lambda shape, key, counter, alg, *bounds: _integers(_keyed(key, counter, alg), shape, *bounds),
    Tshape=INDEX,
    **_WHOLE,
)


@define(
    f"StatelessRandomUniformFullIntV2(shape: Tshape=int32, {_KEYED}) -> output: dtype=uint64",
    Tshape=INDEX,
    **_WHOLE,
)
def _full_int(shape: Array, key: Array, counter: Array, alg: Array, *, dtype: DType) -> Array:
    bits = _keyed(key, counter, alg).integers(math.prod(sizes(shape)), dtype.size)
    return bits.reshape(sizes(shape))


def _key_and_counter(seed: Array) -> tuple[Array, Array]:
    stream = _seeded(seed)
    return np.array([stream.key], np.uint64), np.array([0, stream.counter >> 64], np.uint64)


define(
    f"StatelessRandomGetKeyCounter({_SEED}) -> key: uint64, counter: uint64",
    _key_and_counter,
    Tseed=INDEX,
    shape=lambda seed: [(1,), (2,)],
    grad=None,
)
define(
    f"StatelessRandomGetKeyCounterAlg({_SEED}) -> {_KEYED}",
    lambda seed: (*_key_and_counter(seed), _PHILOX),
    Tseed=INDEX,
    shape=lambda seed: [(1,), (2,), ()],
    grad=None,
)
define("StatelessRandomGetAlg() -> alg: int32", lambda: _PHILOX, shape=lambda: (), grad=None)


def _shuffled(stream: Stream, value: Array) -> Array:
    return value.take(philox.permutation(stream, len(value)), 0) if value.size > 1 else value


@define("RandomShuffle(value: T) -> output: T", shape=same_shape, stateful=True)
def _shuffle(value: Array, *, seed: int = 0, seed2: int = 0) -> Array:
    blocks = (len(value) + 2) // 4 if value.ndim else 0
    return _shuffled(streams.reserve(seed, seed2, blocks, "shuffle", value.dtype), value)


define(
    f"StatelessShuffle(value: T, {_KEYED}) -> output: T",
    lambda value, *keys: _shuffled(_keyed(*keys), value),
    shape=same_shape,
)


def _categories_shape(logits: TensorSpec, samples: TensorSpec, *seed: TensorSpec) -> Shape:
    return ranked(logits.shape, 2, "the logits")[0], known_int(samples)


_CATEGORIES: dict[str, Any] = {
    "T": REAL,
    "output_dtype": INDEX,
    "shape": _categories_shape,
    "grad": None,
    "widen": True,
    "checked": True,
}


@define(
    "Multinomial(logits: T, num_samples: int32) -> output: output_dtype=int64",
    stateful=True,
    **_CATEGORIES,
)
def _multinomial(logits: Array, samples: Array, *, seed: int = 0, seed2: int = 0) -> Array:
    blocks = len(logits) * -(-samples.item() // 4) * 4 * 2 * BLOCKS_PER_SAMPLE
    stream = streams.reserve(seed, seed2, blocks, "categories")
    return philox.categories(stream, logits, samples.item())


define(
    f"StatelessMultinomial(logits: T, num_samples: int32, {_SEED}) -> output: output_dtype=int64",
    lambda logits, samples, seed: philox.categories(_seeded(seed), logits, samples.item()),
    Tseed=INDEX,
    **_CATEGORIES,
)
