"""Stateful random ops. The runtime draws other numbers than TensorFlow, whatever the seeds."""

from ml_dtypes import finfo

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import node
from tfckpt.eager.export.onnx.shorthand import (
    cast,
    clip,
    dim,
    dims,
    filled,
    joined,
    long,
    take,
    top_k,
    where,
)
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_FLOAT = dtypes.float32
_REDRAWS = 4  # One number in five million is still too large after these, and is clipped.


def _drawn(op: str, shape: Tensor) -> Tensor:
    return node(op, filled(long(shape), 0, _FLOAT))


@converts("RandomUniform")
def _uniform(shape: Tensor, *, dtype: DType = _FLOAT) -> Tensor:
    """On TensorFlow's grid. Dropout relies on `floor(1 + x)` being 1, and finer x can round up."""
    steps = 2.0 ** min(finfo(dtype.numpy).nmant, 23)
    whole = run("Minimum", run("Floor", _drawn("RandomUniformLike", shape) * steps), steps - 1)
    return cast(whole / steps, dtype)


@converts("RandomStandardNormal")
def _normal(shape: Tensor, *, dtype: DType = _FLOAT) -> Tensor:
    return cast(_drawn("RandomNormalLike", shape), dtype)


@converts("TruncatedNormal")
def _truncated_normal(shape: Tensor, *, dtype: DType) -> Tensor:
    values = _normal(shape)
    for _ in range(_REDRAWS):
        values = where(abs(values) < 2, values, _normal(shape))
    return cast(clip(values, -2, 2), dtype)


@converts("RandomUniformInt")
def _integers(shape: Tensor, low: Tensor, high: Tensor) -> Tensor:
    coarse, fine = (_uniform(shape, dtype=dtypes.float64) for _ in range(2))
    span = cast(high, dtypes.float64) - cast(low, dtypes.float64)
    return low + cast((coarse + fine / 2**23) * span, low.dtype)


@converts("RandomShuffle")
def _shuffle(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return x
    return take(x, top_k(_uniform(dims(x)[:1]), dim(x, 0))[1])


@converts("Multinomial")
def _multinomial(logits: Tensor, samples: Tensor, *, output_dtype: DType) -> Tensor:
    totals = run("Cumsum", run("Softmax", cast(logits, _FLOAT)), 1)
    draws = _uniform(joined(dim(logits, 0), samples)) * totals[:, -1:]
    return run("UpperBound", totals, draws, out_type=output_dtype)
