"""Products of matrices, and einsum."""

import operator
from functools import reduce

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import node, transposed
from tfckpt.eager.export.onnx.shorthand import cast, dim, dims, long, rank_of, reshape, shaped
from tfckpt.eager.export.onnx.symbols import NoConversion
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats.dtypes import DType


def _flipped(x: Tensor, flip: bool) -> Tensor:
    if not flip:
        return x
    if x.ndim is None:
        return node("Einsum", x, equation="...ij->...ji")
    return transposed(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


@converts("MatMul", "SparseMatMul")
def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Tensor:
    a, b = (shaped(x, (None, None)) for x in (a, b))
    return _batch_matmul(a, b, adj_x=transpose_a, adj_y=transpose_b)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _batch_matmul(
    a: Tensor, b: Tensor, *, adj_x: bool, adj_y: bool, Tout: DType | None = None
) -> Tensor:
    a, b = (cast(x, Tout or a.dtype) for x in (a, b))
    return node("MatMul", _flipped(a, adj_x), _flipped(b, adj_y))


@converts("Einsum")
def _einsum(inputs: list[Tensor], *, equation: str) -> Tensor:
    """As one MatMul if it can be, which runtimes do much faster."""
    labels = _spelled_out(equation, inputs)
    if labels and len(set(labels[-1])) < len(labels[-1]):
        raise NoConversion("its result repeats a label")
    if labels is None or len(inputs) != 2:
        return node("Einsum", *inputs, equation=equation)
    left, right, result = labels
    batch = [each for each in result if each in left and each in right]
    rows = [each for each in left if each not in right]
    columns = [each for each in right if each not in left]
    inner = [each for each in left if each in right and each not in result]
    if sorted(batch + rows + columns) != sorted(result) or any(
        len(set(x)) < len(x) for x in labels
    ):
        return node("Einsum", *inputs, equation=equation)

    def sizes(side: int, names: list[str]) -> list[Tensor]:
        return [dim(inputs[side], labels[side].index(name)) for name in names]

    def arranged(side: int, *groups: list[str]) -> Tensor:
        """Each group of axes becomes one axis."""
        x = transposed(inputs[side], [labels[side].index(n) for group in groups for n in group])
        if all(len(group) == 1 for group in groups):
            return x
        return reshape(x, *(reduce(operator.mul, sizes(side, g), long(1)) for g in groups))

    shared = [[each] for each in batch]
    row_groups = [rows] if batch or not rows else [[each] for each in rows]
    product = node(
        "MatMul", arranged(0, *shared, *row_groups, inner), arranged(1, *shared, inner, columns)
    )
    if len(columns) != 1 or any(len(group) != 1 for group in row_groups):
        product = reshape(product, dims(product)[: len(batch)], *sizes(0, rows), *sizes(1, columns))
    return transposed(product, [(batch + rows + columns).index(each) for each in result])


def _spelled_out(equation: str, inputs: list[Tensor]) -> list[list[str]] | None:
    """The labels of each input and of the result, with numbers in place of an ellipsis."""
    if any(x.ndim is None for x in inputs):
        return None
    terms = equation.replace("->", ",").replace("...", ".").split(",")
    hidden = [rank_of(x) - len(term) + 1 for x, term in zip(inputs, terms, strict=False)]
    hidden = [count if "." in term else 0 for count, term in zip(hidden, terms, strict=False)]

    def spelled(term: str, count: int) -> list[str]:
        before, _, after = term.partition(".")
        return [*before, *map(str, range(-count, 0)), *after]

    return [*map(spelled, terms, [*hidden, max(hidden)])]


@converts("Cross")
def _cross(a: Tensor, b: Tensor) -> Tensor:
    def turned(x: Tensor, by: int) -> Tensor:
        return run("Roll", x, -by, -1)

    return turned(a, 1) * turned(b, 2) - turned(a, 2) * turned(b, 1)


converts("MatrixDeterminant")(lambda x: node("Det", x))
