"""Sums and means over chosen rows: the embedding lookup of a feature with several values."""

from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.indexed_slices import IndexedSlices
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, INDEX, REAL, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.shape_rules import known, with_rows
from tfckpt.eager.ops.common.sparse_tensors import is_rising


def _shape(data: TensorSpec, indices: TensorSpec, ids: TensorSpec, *count: TensorSpec) -> Shape:
    return with_rows(known(count[0]) if count else None, data)


def _reduce(data: Array, indices: Array, ids: Array, count: Array | None, power: float) -> Array:
    if indices.ndim != 1 or indices.shape != ids.shape:
        raise ValueError("indices and segment_ids must be vectors of one length")
    checks.require_below(indices, len(data), "indices")
    distinct = is_rising(ids, strictly=True)
    if not (distinct or is_rising(ids, strictly=False)):
        raise ValueError("segment_ids must be sorted")
    needed = int(ids[-1]) + 1 if ids.size else 0
    segments = needed if count is None else checks.scalar(count, "num_segments")
    if ids.size and (ids[0] < 0 or needed > segments):
        raise ValueError(f"segment_ids must lie in [0, {segments})")
    allocate.require_room([len(indices), *data.shape[1:]], data.dtype)
    rows = data.take(indices, axis=0)
    if distinct and len(ids) == segments:
        return rows
    result = allocate.filled([segments, *data.shape[1:]], data.dtype)
    if ids.size:
        bounds = np.concatenate([[0], np.flatnonzero(np.diff(ids)) + 1, [len(ids)]])
        sums = np.add.reduceat(rows, bounds[:-1], axis=0)
        result[ids[bounds[:-1]]] = (sums.T / np.diff(bounds) ** power).T if power else sums
    return result


def _define_reduction(name: str, power: float, *, bounded: bool = False) -> None:
    """Each sum is divided by its number of rows, to this power."""

    def grad(call: Call, g: Tensor) -> Any:
        data, indices, ids = call.inputs[:3]
        rows = execute("GatherV2", g, ids, 0)
        if power:
            ones = execute("OnesLike", rows)
            counts = execute("UnsortedSegmentSum", ones, ids, execute("Shape", g)[0])
            rows = rows / execute("GatherV2", counts, ids, 0) ** power
        return (IndexedSlices(rows, indices, execute("Shape", data)),)

    def kernel(data: Array, indices: Array, ids: Array, count: Array | None = None) -> Array:
        return _reduce(data, indices, ids, count, power)

    inputs = "data: T, indices: Tidx=int32, segment_ids: Tsegmentids=int32"
    counted = f"WithNumSegments({inputs}, num_segments: Tnumsegments=int32)"
    forms: dict[str, dict[str, Any]] = {
        f"({inputs})": {"bounded": bounded},
        counted: {"Tnumsegments": INDEX},
    }
    for signature, own in forms.items():
        options: dict[str, Any] = {"T": FLOAT if power else REAL, "Tidx": INDEX, **own}
        define(
            f"SparseSegment{name}{signature} -> output: T",
            kernel,
            Tsegmentids=INDEX,
            shape=_shape,
            grad=grad,
            widen=True,
            ignore="sparse_gradient",
            **options,
        )


_define_reduction("Sum", 0.0, bounded=True)
_define_reduction("Mean", 1.0, bounded=True)
_define_reduction("SqrtN", 0.5)
