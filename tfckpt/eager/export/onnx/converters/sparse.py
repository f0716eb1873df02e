"""The sparse tensors of feature columns and embedding bags: indices, values and a shape."""

from functools import partial

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import knowing, sizes_in
from tfckpt.eager.export.onnx.layouts import transposed
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    clip,
    dim,
    dims,
    filled,
    flat_indices,
    rank_of,
    reshape,
    segment_count,
    strides_of,
    take,
    top_k,
    true_at,
    where,
)
from tfckpt.eager.opdef.specs import as_shape
from tfckpt.eager.ops.common.derivatives import run


@converts("SparseToDense")
def _to_dense(indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    if rank_of(indices) < 2:
        indices = reshape(indices, run("Size", indices), 1)
    values = run("BroadcastTo", values, dims(indices)[:1])
    return run("TensorScatterUpdate", run("Fill", shape, default), indices, values)


@converts("SparseReshape")
def _reshape(indices: Tensor, shape: Tensor, wanted: Tensor) -> list[Tensor]:
    rest = run("Maximum", abs(run("Prod", wanted, 0)), 1)
    sizes = where(wanted < 0, run("Prod", shape, 0) // rest, wanted)
    if (known := as_shape(sizes_in(wanted))) is not None:
        sizes = knowing(sizes, known)
    strides, bounds = (run("Maximum", each, 1) for each in (strides_of(sizes), sizes))
    return [flat_indices(indices, shape)[:, None] // strides % bounds, sizes]


def _ascending(keys: Tensor) -> Tensor:
    """The order that sorts a vector. Equal keys keep theirs."""
    return top_k(keys, dim(keys, 0), largest=False)[1]


@converts("SparseReorder")
def _reorder(indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    order = _ascending(flat_indices(indices, shape))
    return [take(indices, order), take(values, order)]


@converts("SparseFillEmptyRows")
def _fill_rows(indices: Tensor, values: Tensor, shape: Tensor, default: Tensor) -> list[Tensor]:
    rows = indices[:, 0]
    is_empty = run("UnsortedSegmentSum", run("OnesLike", rows), rows, shape[0]) == 0
    empty = true_at(is_empty)
    added = where(arange(dim(shape, 0)) == 0, empty[:, None], 0)
    indices = run("ConcatV2", [indices, added], 0)
    values = run("ConcatV2", [values, run("Fill", dims(empty), default)], 0)
    order = _ascending(indices[:, 0])
    new_places = run("InvertPermutation", order)[: dim(rows, 0)]
    return [take(indices, order), take(values, order), is_empty, new_places]


@converts("SparseSlice")
def _slice(indices: Tensor, values: Tensor, *bounds: Tensor) -> list[Tensor]:
    shape, start, size = bounds
    kept = true_at(run("All", (indices >= start) & (indices < start + size), 1))
    return [take(indices, kept) - start, take(values, kept), clip(shape - start, 0, size)]


def _segments(kind: str, data: Tensor, indices: Tensor, ids: Tensor, *count: Tensor) -> Tensor:
    segments = count[0] if count else segment_count(ids)
    sums = run("UnsortedSegmentSum", take(data, indices), ids, segments)
    if kind == "Sum":
        return sums
    sizes = run("UnsortedSegmentSum", filled(dims(ids), 1, data.dtype), ids, segments)
    sizes = reshape(run("Maximum", sizes, 1), segments, [1] * (rank_of(data) - 1))
    return sums / (sizes if kind == "Mean" else run("Sqrt", sizes))


for _kind in ("Sum", "Mean", "SqrtN"):
    _name = f"SparseSegment{_kind}"
    converts(_name, f"{_name}WithNumSegments")(partial(_segments, _kind))


@converts("SparseTensorDenseMatMul")
def _matmul(*inputs: Tensor, adjoint_a: bool, adjoint_b: bool) -> Tensor:
    indices, values, shape, dense = inputs
    rows, columns = indices[:, int(adjoint_a)], indices[:, int(not adjoint_a)]
    terms = take(transposed(dense, [1, 0]) if adjoint_b else dense, columns) * values[:, None]
    return run("UnsortedSegmentSum", terms, rows, shape[int(adjoint_a)])


@converts("SparseTensorDenseAdd")
def _add(indices: Tensor, values: Tensor, _: Tensor, dense: Tensor) -> Tensor:
    return run("TensorScatterAdd", dense, indices, values)
