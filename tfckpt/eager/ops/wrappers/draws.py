"""Random tensors, as in `tf.random`.

A `seed` names a stream, and each call draws on from where the last one stopped.
"""

from typing import Any

from tfckpt.eager.core import context
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import OpError
from tfckpt.eager.ops.common.derivatives import run, shape_of
from tfckpt.eager.ops.numerics.philox import streams
from tfckpt.eager.ops.wrappers import TensorLike
from tfckpt_formats.dtypes import as_dtype

_DEFAULT_GLOBAL_SEED = 87654321  # TensorFlow's, so that equal seeds give equal numbers.
_SEED_RANGE = 2**31 - 1


def set_seed(seed: int | None) -> None:
    """Start every random stream again, repeatably unless the seed is None: `ops.set_seed(7)`."""
    if (executor := context.current().executor) is not None:
        executor.drain()  # Pending draws belong to the old streams.
    streams.reset(seed)


def _seeds(seed: int | None) -> dict[str, int]:
    if seed is None:
        return {}
    first = (_DEFAULT_GLOBAL_SEED if streams.seed is None else streams.seed) % _SEED_RANGE
    second = seed % _SEED_RANGE
    return {"seed": first, "seed2": second if first or second else _SEED_RANGE}


def random_uniform(
    shape: TensorLike,
    minval: Any = 0,
    maxval: Any = None,
    dtype: object = "float32",
    *,
    seed: int | None = None,
) -> Tensor:
    """Numbers from `minval` up to `maxval`, by default 1: `ops.random_uniform([2, 3], seed=1)`."""
    if as_dtype(dtype).is_integer:
        if maxval is None:
            raise OpError("random_uniform needs maxval to draw integers")
        return run("RandomUniformInt", shape, minval, maxval, Tout=dtype, **_seeds(seed))
    unit = run("RandomUniform", shape, dtype=dtype, **_seeds(seed))
    low, high = (as_tensor(end, unit.dtype) for end in (minval, 1 if maxval is None else maxval))
    return unit * (high - low) + low


def random_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: object = "float32",
    *,
    seed: int | None = None,
) -> Tensor:
    """Normally distributed numbers: `ops.random_normal([2, 3], stddev=0.1)`."""
    return run("RandomStandardNormal", shape, dtype=dtype, **_seeds(seed)) * stddev + mean


def truncated_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: object = "float32",
    *,
    seed: int | None = None,
) -> Tensor:
    """Normal numbers within two deviations: `ops.truncated_normal([2, 3], stddev=0.02)`."""
    return run("TruncatedNormal", shape, dtype=dtype, **_seeds(seed)) * stddev + mean


def random_shuffle(value: TensorLike, *, seed: int | None = None) -> Tensor:
    """The rows in a random order: `ops.random_shuffle(ids)`."""
    return run("RandomShuffle", value, **_seeds(seed))


def dropout(x: TensorLike, rate: float, *, seed: int | None = None) -> Tensor:
    """Zeros for a random share of the elements, and the rest scaled up: `ops.dropout(x, 0.1)`."""
    if not 0 <= rate < 1:
        raise OpError(f"dropout takes a rate from 0 up to 1, not {rate}")
    x = as_tensor(x)
    kept = run("RandomUniform", shape_of(x), dtype=x.dtype, **_seeds(seed)) >= rate
    return run("SelectV2", kept, x / (1 - rate), 0)
