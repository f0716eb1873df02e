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
from tfckpt.eager.ops.wrappers.docstrings import SAME_AS_INPUT, documented
from tfckpt_formats.dtypes import as_dtype

_DEFAULT_GLOBAL_SEED = 87654321  # TensorFlow's, so that equal seeds give equal numbers.
_SEED_RANGE = 2**31 - 1


def set_seed(seed: int | None) -> None:
    """Start every random stream again, repeatably unless the seed is None.

    Args:
        seed: Any integer, or None.

    Example:
        >>> ops.set_seed(7)
        >>> first = float(ops.random_normal([]))
        >>> ops.set_seed(7)
        >>> float(ops.random_normal([])) == first
        True
        >>> ops.set_seed(None)
    """
    if (executor := context.current().executor) is not None:
        executor.drain()  # Pending draws belong to the old streams.
    streams.reset(seed)


def _seeds(seed: int | None) -> dict[str, int]:
    if seed is None:
        return {}
    first = (_DEFAULT_GLOBAL_SEED if streams.seed is None else streams.seed) % _SEED_RANGE
    second = seed % _SEED_RANGE
    return {"seed": first, "seed2": second if first or second else _SEED_RANGE}


@documented(
    "A tensor of that shape and dtype.",
    minval="The least value.",
    maxval="The value to stay below. Integers need it.",
)
def random_uniform(
    shape: TensorLike,
    minval: Any = 0,
    maxval: Any = None,
    dtype: object = "float32",
    *,
    seed: int | None = None,
) -> Tensor:
    """Numbers from `minval` up to `maxval`, by default 1.

    >>> ops.random_uniform([2, 3], seed=1).shape
    (2, 3)
    """
    if as_dtype(dtype).is_integer:
        if maxval is None:
            raise OpError("random_uniform needs maxval to draw integers")
        return run("RandomUniformInt", shape, minval, maxval, Tout=dtype, **_seeds(seed))
    unit = run("RandomUniform", shape, dtype=dtype, **_seeds(seed))
    low, high = (as_tensor(end, unit.dtype) for end in (minval, 1 if maxval is None else maxval))
    return unit * (high - low) + low


@documented("A tensor of that shape and dtype.")
def random_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: object = "float32",
    *,
    seed: int | None = None,
) -> Tensor:
    """Normally distributed numbers.

    >>> ops.random_normal([2, 3], stddev=0.1).shape
    (2, 3)
    """
    return run("RandomStandardNormal", shape, dtype=dtype, **_seeds(seed)) * stddev + mean


@documented(
    "A tensor of that shape and dtype.", stddev="The standard deviation, before the tails are cut."
)
def truncated_normal(
    shape: TensorLike,
    mean: TensorLike = 0.0,
    stddev: TensorLike = 1.0,
    dtype: object = "float32",
    *,
    seed: int | None = None,
) -> Tensor:
    """Normal numbers within two deviations.

    >>> ops.truncated_normal([2, 3], stddev=0.02).shape
    (2, 3)
    """
    return run("TruncatedNormal", shape, dtype=dtype, **_seeds(seed)) * stddev + mean


@documented(SAME_AS_INPUT)
def random_shuffle(value: TensorLike, *, seed: int | None = None) -> Tensor:
    """The rows in a random order.

    >>> sorted(ops.random_shuffle([1, 2, 3]).numpy().tolist())
    [1, 2, 3]
    """
    return run("RandomShuffle", value, **_seeds(seed))


@documented(SAME_AS_INPUT, rate="The chance that an element is dropped, from 0 to below 1.")
def dropout(x: TensorLike, rate: float, *, seed: int | None = None) -> Tensor:
    """Zeros for a random share of the elements, and the rest scaled up.

    >>> kept = ops.dropout(ops.ones([100]), 0.5, seed=1)
    >>> sorted(set(kept.numpy().tolist()))
    [0.0, 2.0]
    """
    if not 0 <= rate < 1:
        raise OpError(f"dropout takes a rate from 0 up to 1, not {rate}")
    x = as_tensor(x)
    kept = run("RandomUniform", shape_of(x), dtype=x.dtype, **_seeds(seed)) >= rate
    return run("SelectV2", kept, x / (1 - rate), 0)
