"""Reductions, segments and products."""

from typing import NamedTuple, Protocol

import numpy as np

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.ops.common.derivatives import conj, reshape_like, run
from tfckpt.eager.ops.wrappers import TensorLike


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: TensorLike, axis: TensorLike | None = None, *, keepdims: bool = False
    ) -> Tensor: ...


def _reduction(name: str, op: str) -> _Reduction:
    def function(
        input_tensor: TensorLike, axis: TensorLike | None = None, *, keepdims: bool = False
    ) -> Tensor:
        x = as_tensor(input_tensor)
        if axis is None and x.shape is None:
            axis = run("Range", 0, run("Rank", x), 1)
        elif axis is None:
            axis = wrap(np.arange(len(x.shape), dtype=np.int32))
        return run(op, x, axis, keep_dims=keepdims)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"TensorFlow's {op} over some axes, or all: `ops.{name}(x, axis=1)`."
    return function


reduce_sum = _reduction("reduce_sum", "Sum")
reduce_mean = _reduction("reduce_mean", "Mean")
reduce_prod = _reduction("reduce_prod", "Prod")
reduce_max = _reduction("reduce_max", "Max")
reduce_min = _reduction("reduce_min", "Min")
reduce_all = _reduction("reduce_all", "All")
reduce_any = _reduction("reduce_any", "Any")


def reduce_logsumexp(
    input_tensor: TensorLike, axis: TensorLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The logarithm of a sum of exponentials, without overflow: `ops.reduce_logsumexp(x, -1)`."""
    peak = reduce_max(input_tensor, axis, keepdims=True)
    peak = run("StopGradient", run("SelectV2", run("IsFinite", peak), peak, 0))
    total = reduce_sum(run("Exp", run("Sub", input_tensor, peak)), axis, keepdims=keepdims)
    return run("Log", total) + reshape_like(peak, total)


def moments(x: TensorLike, axes: TensorLike, *, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the variance: `mean, variance = ops.moments(x, [0])`."""
    mean = reduce_mean(x, axes, keepdims=True)
    variance = reduce_mean(run("SquaredDifference", x, mean), axes, keepdims=keepdims)
    return reshape_like(mean, variance), variance


def argmax(input: TensorLike, axis: int | None = None, *, output_type: object = "int64") -> Tensor:
    """Where the largest element is along an axis, by default the first: `ops.argmax(x, -1)`."""
    return run("ArgMax", input, axis or 0, output_type=output_type)


def argmin(input: TensorLike, axis: int | None = None, *, output_type: object = "int64") -> Tensor:
    """Where the smallest element is along an axis, by default the first: `ops.argmin(x, -1)`."""
    return run("ArgMin", input, axis or 0, output_type=output_type)


def cumsum(
    x: TensorLike, axis: int = 0, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running sums along an axis: `ops.cumsum(x, 1, exclusive=True)`."""
    return run("Cumsum", x, axis, exclusive=exclusive, reverse=reverse)


def cumprod(
    x: TensorLike, axis: int = 0, *, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """Running products along an axis: `ops.cumprod(x, 1)`."""
    return run("Cumprod", x, axis, exclusive=exclusive, reverse=reverse)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(input: TensorLike, k: TensorLike = 1, *, sorted: bool = True) -> TopK:
    """The largest elements of each row and their places: `values, indices = ops.top_k(x, 5)`."""
    return TopK(*execute("TopKV2", input, k, sorted=sorted))


class _Segments(Protocol):
    def __call__(self, data: TensorLike, segment_ids: TensorLike) -> Tensor: ...


class _UnsortedSegments(Protocol):
    def __call__(
        self, data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike
    ) -> Tensor: ...


def _segments(kind: str) -> _Segments:
    def function(data: TensorLike, segment_ids: TensorLike) -> Tensor:
        return run(f"Segment{kind.title()}", data, segment_ids)

    name = function.__name__ = function.__qualname__ = f"segment_{kind}"
    function.__doc__ = f"The {kind} of the rows of each sorted id: `ops.{name}(x, [0, 0, 1])`."
    return function


def _unsorted_segments(kind: str) -> _UnsortedSegments:
    def function(data: TensorLike, segment_ids: TensorLike, num_segments: TensorLike) -> Tensor:
        return run(f"UnsortedSegment{kind.title()}", data, segment_ids, num_segments)

    name = function.__name__ = function.__qualname__ = f"unsorted_segment_{kind}"
    function.__doc__ = f"The {kind} of the rows of each id: `ops.{name}(x, [1, 0, 1], 2)`."
    return function


segment_sum = _segments("sum")
segment_mean = _segments("mean")
segment_prod = _segments("prod")
segment_max = _segments("max")
segment_min = _segments("min")
unsorted_segment_sum = _unsorted_segments("sum")
unsorted_segment_prod = _unsorted_segments("prod")
unsorted_segment_max = _unsorted_segments("max")
unsorted_segment_min = _unsorted_segments("min")


def matmul(
    a: TensorLike, b: TensorLike, *, transpose_a: bool = False, transpose_b: bool = False
) -> Tensor:
    """The product of matrices, or of stacks of them: `ops.matmul(x, w, transpose_b=True)`."""
    # A list takes the dtype of the other side.
    a = as_tensor(a, b.dtype if isinstance(b, Tensor | Variable) else None)
    b = as_tensor(b, a.dtype)
    if a.shape is not None and b.shape is not None and len(a.shape) <= 2 >= len(b.shape):
        if transpose_a or transpose_b:
            return run("MatMul", a, b, transpose_a=transpose_a, transpose_b=transpose_b)
        return run("MatMul", a, b)
    a, b = conj(a) if transpose_a else a, conj(b) if transpose_b else b
    return run("BatchMatMulV2", a, b, adj_x=transpose_a, adj_y=transpose_b)


def einsum(equation: str, *inputs: TensorLike) -> Tensor:
    """A sum of products of any number of tensors: `ops.einsum("bij,bjk->bik", x, y)`."""
    sources, arrow, output = equation.replace(" ", "").partition("->")
    if not arrow:
        once = (label for label in sources if label.isalpha() and sources.count(label) == 1)
        output = "..." * ("..." in sources) + "".join(sorted(once))
    terms, operands = sources.split(","), list(inputs)
    while len(terms) == len(operands) > 2:  # The op takes two, so contract from the left.
        pair, later = ",".join(terms[:2]), "".join(terms[2:]) + output
        kept = dict.fromkeys(label for label in pair if label.isalpha() and label in later)
        terms[:2] = ["..." * ("..." in pair) + "".join(kept)]
        operands[:2] = [run("Einsum", operands[:2], equation=f"{pair}->{terms[0]}")]
    return run("Einsum", operands, equation=f"{','.join(terms)}->{output}")


def band_part(input: TensorLike, num_lower: int, num_upper: int) -> Tensor:
    """Zeros outside a band of each matrix; -1 keeps a whole side: `ops.band_part(x, -1, 0)`."""
    return run("MatrixBandPart", input, num_lower, num_upper)
