"""Reductions, segments and products."""

from typing import NamedTuple, Protocol

import numpy as np

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.ops.common.derivatives import conj, reshape_like, run
from tfckpt.eager.ops.wrappers import TensorLike
from tfckpt.eager.ops.wrappers.docstrings import SAME_AS_INPUT, documented, first_input, named

_AXES = "An axis or a list of them. None reduces all."
_NUMBERS, _BOOLS = "[[1.0, 3.0], [2.0, 4.0]]", "[[True, False], [True, True]]"  # For examples.


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: TensorLike, axis: TensorLike | None = None, *, keepdims: bool = False
    ) -> Tensor: ...


def _reduction(name: str, op: str, what: str, example: str, result: str) -> _Reduction:
    def function(
        input_tensor: TensorLike, axis: TensorLike | None = None, *, keepdims: bool = False
    ) -> Tensor:
        x = as_tensor(input_tensor)
        if axis is None and x.shape is None:
            axis = run("Range", 0, run("Rank", x), 1)
        elif axis is None:
            axis = wrap(np.arange(len(x.shape), dtype=np.int32))
        return run(op, x, axis, keep_dims=keepdims)

    named(function, name, f"{what}, over some axes or all.", f"{example}, axis=1", result)
    returns = "A tensor without the reduced axes."
    return documented(returns, input_tensor=first_input(op), axis=_AXES)(function)


reduce_sum = _reduction("reduce_sum", "Sum", "The sum", _NUMBERS, "[4.0, 6.0]")
reduce_mean = _reduction("reduce_mean", "Mean", "The mean", _NUMBERS, "[2.0, 3.0]")
reduce_prod = _reduction("reduce_prod", "Prod", "The product", _NUMBERS, "[3.0, 8.0]")
reduce_max = _reduction("reduce_max", "Max", "The maximum", _NUMBERS, "[3.0, 4.0]")
reduce_min = _reduction("reduce_min", "Min", "The minimum", _NUMBERS, "[1.0, 2.0]")
reduce_all = _reduction("reduce_all", "All", "Whether all are true", _BOOLS, "[False, True]")
reduce_any = _reduction("reduce_any", "Any", "Whether any is true", _BOOLS, "[True, True]")


@documented("A tensor without the reduced axes.", axis=_AXES)
def reduce_logsumexp(
    input_tensor: TensorLike, axis: TensorLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The logarithm of a sum of exponentials, without overflow.

    >>> ops.reduce_logsumexp([1000.0, 0.0])
    <Tensor float32[] on CPU:0: 1000.>
    """
    peak = reduce_max(input_tensor, axis, keepdims=True)
    peak = run("StopGradient", run("SelectV2", run("IsFinite", peak), peak, 0))
    total = reduce_sum(run("Exp", run("Sub", input_tensor, peak)), axis, keepdims=keepdims)
    return run("Log", total) + reshape_like(peak, total)


@documented(
    "The mean and the variance, without the reduced axes.", axes="A list of the axes to reduce."
)
def moments(x: TensorLike, axes: TensorLike, *, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the variance.

    >>> mean, variance = ops.moments([1.0, 5.0], [0])
    >>> float(mean), float(variance)
    (3.0, 4.0)
    """
    mean = reduce_mean(x, axes, keepdims=True)
    variance = reduce_mean(run("SquaredDifference", x, mean), axes, keepdims=keepdims)
    return reshape_like(mean, variance), variance


@documented("Indices, without that axis.")
def argmax(input: TensorLike, axis: int | None = None, *, output_type: object = "int64") -> Tensor:
    """Where the largest element is along an axis, by default the first.

    >>> ops.argmax([[1, 9, 3], [7, 2, 4]], -1)
    <Tensor int64[2] on CPU:0: [1, 0]>
    """
    return run("ArgMax", input, axis or 0, output_type=output_type)


@documented("Indices, without that axis.")
def argmin(input: TensorLike, axis: int | None = None, *, output_type: object = "int64") -> Tensor:
    """Where the smallest element is along an axis, by default the first.

    >>> ops.argmin([[1, 9, 3], [7, 2, 4]], -1)
    <Tensor int64[2] on CPU:0: [0, 1]>
    """
    return run("ArgMin", input, axis or 0, output_type=output_type)


@documented(SAME_AS_INPUT)
def cumsum(
    x: TensorLike, axis: int = 0, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running sums along an axis.

    >>> ops.cumsum([1, 2, 3], exclusive=True)
    <Tensor int32[3] on CPU:0: [0, 1, 3]>
    """
    return run("Cumsum", x, axis, exclusive=exclusive, reverse=reverse)


@documented(SAME_AS_INPUT)
def cumprod(
    x: TensorLike, axis: int = 0, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running products along an axis.

    >>> ops.cumprod([2, 3, 4])
    <Tensor int32[3] on CPU:0: [ 2, 6, 24]>
    """
    return run("Cumprod", x, axis, exclusive=exclusive, reverse=reverse)


class TopK(NamedTuple):
    """What `top_k` gives.

    Attributes:
        values: The largest elements of each row.
        indices: Their places in the row.

    Example:
        >>> values, indices = ops.top_k([3, 9, 5], 2)
        >>> indices
        <Tensor int32[2] on CPU:0: [1, 2]>
    """

    values: Tensor
    indices: Tensor


@documented(
    "A `TopK` of `values` and `indices`, with `k` in place of the last size.",
    k="How many to take.",
    sorted="Whether they must come largest first.",
)
def top_k(input: TensorLike, k: TensorLike = 1, *, sorted: bool = True) -> TopK:
    """The largest elements of each row and their places.

    >>> ops.top_k([3, 9, 5], 2).values
    <Tensor int32[2] on CPU:0: [9, 5]>
    """
    return TopK(*execute("TopKV2", input, k, sorted=sorted))


class _Segments(Protocol):
    def __call__(self, data: TensorLike, segment_ids: TensorLike) -> Tensor: ...


class _UnsortedSegments(Protocol):
    def __call__(
        self, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike
    ) -> Tensor: ...


def _segments(kind: str, result: str) -> _Segments:
    def function(data: TensorLike, segment_ids: TensorLike) -> Tensor:
        return run(f"Segment{kind.title()}", data, segment_ids)

    text = f"The {kind} of the rows of each id."
    named(function, f"segment_{kind}", text, "[2.0, 4.0, 5.0], [0, 0, 1]", result)
    return documented(
        "A tensor with a row for each id, from 0 to the largest.",
        data=first_input(f"Segment{kind.title()}"),
        segment_ids="An id for each row, in ascending order.",
    )(function)


def _unsorted_segments(kind: str, result: str) -> _UnsortedSegments:
    def function(data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike) -> Tensor:
        return run(f"UnsortedSegment{kind.title()}", data, segment_ids, num_segments)

    text = f"The {kind} of the rows of each id."
    named(function, f"unsorted_segment_{kind}", text, "[2.0, 5.0, 4.0], [0, 1, 0], 2", result)
    return documented(
        "A tensor with a row for each id.",
        data=first_input(f"UnsortedSegment{kind.title()}"),
        segment_ids="An id for each row, in any order. A negative id drops its row.",
        num_segments="The number of ids.",
    )(function)


segment_sum = _segments("sum", "[6.0, 5.0]")
segment_mean = _segments("mean", "[3.0, 5.0]")
segment_prod = _segments("prod", "[8.0, 5.0]")
segment_max = _segments("max", "[4.0, 5.0]")
segment_min = _segments("min", "[2.0, 5.0]")
unsorted_segment_sum = _unsorted_segments("sum", "[6.0, 5.0]")
unsorted_segment_prod = _unsorted_segments("prod", "[8.0, 5.0]")
unsorted_segment_max = _unsorted_segments("max", "[4.0, 5.0]")
unsorted_segment_min = _unsorted_segments("min", "[2.0, 5.0]")


@documented(
    "A tensor of shape [..., rows, columns].",
    a="Matrices of shape [..., rows, inner].",
    b="Matrices of shape [..., inner, columns]. The leading axes broadcast.",
    transpose_a="Whether to transpose the matrices of `a` first.",
    transpose_b="The same for `b`.",
)
def matmul(
    a: TensorLike, b: TensorLike, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """The product of matrices, or of stacks of them.

    >>> ops.matmul([[1, 2]], [[3, 4]], transpose_b=True)
    <Tensor int32[1, 1] on CPU:0: [[11]]>
    """
    # A list takes the dtype of the other side.
    a = as_tensor(a, b.dtype if isinstance(b, Tensor | Variable) else None)
    b = as_tensor(b, a.dtype)
    if a.shape is not None and b.shape is not None and len(a.shape) <= 2 >= len(b.shape):
        if transpose_a or transpose_b:
            return run("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)
        return run("MatMul", a, b)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return run("BatchMatMulV2", a, b, adj_x=transpose_a, adj_y=transpose_b)


@documented(
    "A tensor with the axes after the arrow.",
    equation="A letter for each axis of each input and of the result, as in NumPy.",
    inputs="A tensor for each term of the equation.",
)
def einsum(equation: str, *inputs: TensorLike) -> Tensor:
    """A sum of products of any number of tensors.

    >>> ops.einsum("ij,j->i", [[1.0, 2.0], [3.0, 4.0]], [1.0, 1.0])
    <Tensor float32[2] on CPU:0: [3., 7.]>
    """
    sources, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        once = (label for label in sources if label.isalpha() and sources.count(label) == 1)
        output = _ellipsis_of(sources) + "".join(sorted(once))
    terms, operands = sources.split(","), list(inputs)
    while len(terms) == len(operands) > 2:  # The op takes two, so contract from the left.
        pair, later = ",".join(terms[:2]), "".join(terms[2:]) + output
        kept = dict.fromkeys(label for label in pair if label.isalpha() and label in later)
        terms[:2] = [_ellipsis_of(pair) + "".join(kept)]
        operands[:2] = [run("Einsum", operands[:2], equation=f"{pair}->{terms[0]}")]
    return run("Einsum", operands, equation=f"{','.join(terms)}->{output}")


@documented(
    SAME_AS_INPUT,
    num_lower="How many diagonals to keep below the main one.",
    num_upper="How many to keep above it.",
)
def band_part(input: TensorLike, num_lower: int, num_upper: int) -> Tensor:
    """Zeros outside a band of each matrix; -1 keeps a whole side.

    >>> ops.band_part([[1, 2], [3, 4]], -1, 0)
    <Tensor int32[2, 2] on CPU:0: [[1, 0], [3, 4]]>
    """
    return run("MatrixBandPart", input, num_lower, num_upper)


def _ellipsis_of(terms: str) -> str:
    return "..." if "..." in terms else ""
