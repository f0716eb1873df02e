"""Diagonals and bands of matrices: making, reading and replacing them."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INDEX, NUMBER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.array.filling import filled, zeros
from tfckpt.eager.ops.common.derivatives import linear, run
from tfckpt.eager.ops.common.shape_rules import Dim, Dims, join, merge, require_rank

Align = Literal["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]
_MAIN, _INFERRED = np.array(0, np.int32), np.array(-1, np.int32)


@define(
    "MatrixBandPart(input: T, num_lower: Tindex=int64, num_upper: Tindex) -> band: T",
    Tindex=INDEX,
    shape=same_shape,
    grad=linear("MatrixBandPart"),
)
def _band_part(x: Array, num_lower: Array, num_upper: Array) -> Array:
    require_rank(x.shape, 2, "the input")
    (rows, columns), lower, upper = x.shape[-2:], num_lower.item(), num_upper.item()
    if lower > rows or upper > columns:
        raise ValueError(f"a band of {lower} below and {upper} above is wider than the matrix")
    offsets = np.arange(columns) - np.arange(rows)[:, None]
    inside = ((lower < 0) | (offsets >= -lower)) & ((upper < 0) | (offsets <= upper))
    return np.where(inside, x, zeros((), x.dtype))


def _half_shape(shape: Shape) -> Any:
    if shape == ():
        raise ValueError("a scalar has no diagonal")
    return shape and merge(shape[: len(shape) // 2], shape[len(shape) // 2 :])


def _diag_part(x: Array) -> Array:
    side = int(np.prod(_half_shape(x.shape)))
    return x.reshape(side, side).diagonal().reshape(x.shape[: x.ndim // 2])


define(
    "Diag(diagonal: T) -> output: T",
    lambda x: np.diagflat(x).reshape(x.shape * 2),
    T=NUMBER,
    shape=lambda x: join(x.shape, x.shape),
    grad=linear("DiagPart"),
)
define(
    "DiagPart(input: T) -> diagonal: T",
    _diag_part,
    T=NUMBER,
    shape=lambda x: _half_shape(x.shape),
    grad=linear("Diag"),
)


def _span(k: Array) -> tuple[int, int]:
    """The lowest and the highest diagonal that `k` names."""
    if k.size not in (1, 2) or k.flat[0] > k.flat[-1]:
        raise ValueError(f"k must be one diagonal or a rising pair, not {k.tolist()}")
    return int(k.flat[0]), int(k.flat[-1])


def _packed_dims(shape: Dims, k: Array) -> tuple[Any, ...]:
    """The shape of the diagonals `k` of matrices, each padded to the longest."""
    require_rank(shape, 2, "the matrices")
    (low, high), (rows, columns) = _span(k), shape[-2:]
    longest: Dim = None
    if rows is not None and columns is not None:
        if (low and low <= -rows) or (high and high >= columns):
            raise ValueError(f"a {rows} by {columns} matrix has no diagonals {k.tolist()}")
        longest = min(rows + min(high, 0), columns - max(low, 0))
    return (*shape[:-2], *([high - low + 1] if high > low else []), longest)


def _matrix_dims(shape: Dims, k: Array, rows: int, columns: int) -> tuple[Any, ...]:
    """The shape of the matrices that hold these diagonals. A size of -1 is the least that fits."""
    low, high = _span(k)
    used = 1 + (high > low)
    require_rank(shape, used, "the diagonals")
    if shape[-1] is None:
        return (*shape[:-used], None, None)
    least_rows, least_columns = shape[-1] - min(high, 0), shape[-1] + max(low, 0)
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    return (*shape[:-used], rows, columns)


def _places(shape: tuple[int, ...], k: Array, align: Align) -> Iterator[tuple[Any, Any]]:
    """For each diagonal, its index in the matrices and its index among the packed diagonals."""
    (low, high), longest = _span(k), _packed_dims(shape, k)[-1]
    for row, offset in enumerate(range(high, low - 1, -1)):
        top, left = max(-offset, 0), max(offset, 0)
        steps = np.arange(min(shape[-2] - top, shape[-1] - left))
        start = longest - len(steps) if align.split("_")[offset < 0] == "RIGHT" else 0
        packed = (..., row, steps + start) if high > low else (..., steps + start)
        yield (..., steps + top, steps + left), packed


def _set(x: Array, diagonals: Array, k: Array, *, align: Align = "RIGHT_LEFT") -> Array:
    merge(diagonals.shape, _packed_dims(x.shape, k))
    result = x.copy()
    for in_matrix, packed in _places(x.shape, k, align):
        result[in_matrix] = diagonals[packed]
    return result


def _make(
    diagonals: Array,
    k: Array,
    rows: Array,
    columns: Array,
    fill: Array,
    *,
    align: Align = "RIGHT_LEFT",
) -> Array:
    shape = _matrix_dims(diagonals.shape, k, rows.item(), columns.item())
    return _set(filled(shape, fill), diagonals, k, align=align)


def _read(x: Array, k: Array, fill: Array, *, align: Align = "RIGHT_LEFT") -> Array:
    result = filled(_packed_dims(x.shape, k), fill)
    for in_matrix, packed in _places(x.shape, k, align):
        result[packed] = x[in_matrix]
    return result


def _make_shape(diagonals: TensorSpec, *others: TensorSpec) -> Shape:
    k, rows, columns = [spec.value for spec in others[:3]] or (_MAIN, _INFERRED, _INFERRED)
    if diagonals.shape is None or k is None:
        return None
    if rows is None or columns is None:
        return (*_matrix_dims(diagonals.shape, k, -1, -1)[:-2], None, None)
    return _matrix_dims(diagonals.shape, k, rows.item(), columns.item())


def _read_shape(x: TensorSpec, *others: TensorSpec) -> Shape:
    k = others[0].value if others else _MAIN
    return None if x.shape is None or k is None else _packed_dims(x.shape, k)


def _read_back(call: Call, g: Tensor, k: list[Any]) -> Tensor:
    return run("MatrixDiagPartV3", g, *(k or [0]), 0, align=call.attrs.get("align", "LEFT_LEFT"))


def _write_back(call: Call, g: Tensor, diagonals: Tensor, k: list[Any]) -> Tensor:
    align = call.attrs.get("align", "LEFT_LEFT")
    return run("MatrixSetDiagV3", g, diagonals, *(k or [0]), align=align)


def _make_grad(call: Call, g: Tensor) -> Any:
    result = _read_back(call, g, list(call.inputs[1:2]))
    return (result,) if len(call.inputs) > 1 else result


def _read_grad(call: Call, g: Tensor) -> Any:
    result = _write_back(call, run("ZerosLike", call.inputs[0]), g, list(call.inputs[1:2]))
    return (result,) if len(call.inputs) > 1 else result


def _set_grad(call: Call, g: Tensor) -> Any:
    _, diagonals, *k = call.inputs
    return _write_back(call, g, run("ZerosLike", diagonals), k), _read_back(call, g, k)


def _versions(
    name: str, inputs: str, later: str, output: str, kernel: Any, first: Any, **rules: Any
) -> None:
    """Define `Name` for the main diagonal, `NameV2` for any, and `NameV3` with an alignment."""
    define(f"{name}({inputs}) -> {output}: T", first, **rules)
    rest = f"({inputs}, {later}) -> {output}: T"
    define(f"{name}V2{rest}", lambda *values: kernel(*values, align="LEFT_LEFT"), **rules)
    define(f"{name}V3{rest}", kernel, **rules)


_versions(
    "MatrixDiag",
    "diagonal: T",
    "k: int32, num_rows: int32, num_cols: int32, padding_value: T",
    "output",
    _make,
    lambda x: _make(x, _MAIN, _INFERRED, _INFERRED, zeros((), x.dtype)),
    shape=_make_shape,
    grad=_make_grad,
)
_versions(
    "MatrixDiagPart",
    "input: T",
    "k: int32, padding_value: T",
    "diagonal",
    _read,
    lambda x: x.diagonal(0, -2, -1),
    shape=_read_shape,
    grad=_read_grad,
)
_versions(
    "MatrixSetDiag",
    "input: T, diagonal: T",
    "k: int32",
    "output",
    _set,
    lambda x, diagonals: _set(x, diagonals, _MAIN),
    shape=same_shape,
    grad=_set_grad,
)
