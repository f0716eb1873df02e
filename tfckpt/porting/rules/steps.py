"""What a rule does to its tensors. All of it is lazy, and refuses shapes that do not fit."""

from collections.abc import Callable, Sequence
from math import prod
from types import EllipsisType
from typing import Any

from tfckpt.porting import layouts
from tfckpt.porting.weights import Step, Weight
from tfckpt_formats.limits import MAX_RANK

_Index = int | slice | EllipsisType


class MisfitError(Exception):
    """Why a step cannot be done. The caller names the rule and the tensors."""


def run(step: Step, weight: Weight) -> list[Weight]:
    if not weight.tensor.dtype.size:
        raise MisfitError("it does not hold numbers")
    if step.name == "split":
        return _parts(weight, step.argument, _axis(weight, step.axis))
    if step.name in _ALONG_AN_AXIS:
        return [_ALONG_AN_AXIS[step.name](weight, step.argument, step.axis)]
    return [_ON_THE_WHOLE[step.name](weight, step.argument)]


def concatenated(weights: Sequence[Weight], axis: int) -> Weight:
    axis = _axis(weights[0], axis)
    others = {(len(w.shape), w.shape[:axis], w.shape[axis + 1 :], w.tensor.dtype) for w in weights}
    if len(others) > 1:
        raise MisfitError(f"only the size of axis {axis} may differ")
    return Weight.concatenated(weights, axis)


def summed(weights: Sequence[Weight]) -> Weight:
    first = weights[0]
    if len({(weight.shape, weight.tensor.dtype) for weight in weights}) > 1:
        raise MisfitError("they must have one shape and one dtype")
    _require_floats(first)
    return Weight.summed(weights)


def parse_slice(text: str) -> list[_Index]:
    """NumPy's notation, such as `..., 1:`. Anything else is a `ValueError`."""
    indices: list[_Index] = []
    for part in map(str.strip, text.strip().removeprefix("[").removesuffix("]").split(",")):
        if part == "..." and ... not in indices:
            indices.append(...)
        elif 1 <= part.count(":") <= 2:
            index = slice(*(int(end) if end.strip() else None for end in part.split(":")))
            if index.step == 0:
                raise ValueError(part)
            indices.append(index)
        else:
            indices.append(int(part))
    return indices


def _axis(weight: Weight, axis: int) -> int:
    rank = len(weight.shape)
    if not -rank <= axis < rank:
        raise MisfitError(f"there is no axis {axis}")
    return axis % rank


def _require_floats(weight: Weight) -> None:
    if not weight.tensor.dtype.is_floating:
        raise MisfitError("that is only for floats")


def _parts(weight: Weight, sizes: list[int] | int, axis: int) -> list[Weight]:
    wanted = f"{sizes} equal parts" if isinstance(sizes, int) else f"parts of {sizes}"
    if isinstance(sizes, int):
        sizes = [weight.shape[axis] // sizes] * sizes
    if sum(sizes) != weight.shape[axis]:
        raise MisfitError(f"axis {axis} does not divide into {wanted}")
    return weight.split(sizes, axis)


def _reordered(weight: Weight, order: list[int], axis: int) -> Weight:
    axis = _axis(weight, axis)
    _parts(weight, len(order), axis)
    return weight.reordered(order, axis)


def _added(weight: Weight, amounts: float | list[float], axis: int) -> Weight:
    _require_floats(weight)
    if not isinstance(amounts, list):
        return weight.added(amounts)
    axis = _axis(weight, axis)
    _parts(weight, len(amounts), axis)
    return weight.added(amounts, axis)


def _transposed(weight: Weight, axes: bool | list[int]) -> Weight:
    rank = len(weight.shape)
    if isinstance(axes, bool):
        if rank != 2:
            raise MisfitError("true is for matrices; list the axes")
        return weight.transposed()
    order = [axis + rank if axis < 0 else axis for axis in axes]
    if sorted(order) != list(range(rank)):
        raise MisfitError(f"{axes} must name each of its axes once")
    return weight.transposed(*order)


def _reshaped(weight: Weight, sizes: list[int | str]) -> Weight:
    rank = len(weight.shape)
    dimensions = {f"d{axis}": weight.shape[axis] for axis in range(-rank, rank)}
    if lacking := [size for size in sizes if isinstance(size, str) and size not in dimensions]:
        raise MisfitError(f"it has no axis for {lacking[0]}")
    shape = [dimensions[size] if isinstance(size, str) else size for size in sizes]
    if -1 in shape and 0 not in shape:
        shape[shape.index(-1)] = weight.tensor.size // -prod(shape)
    if prod(shape) != weight.tensor.size or -1 in shape or len(shape) > MAX_RANK:
        raise MisfitError(f"its elements do not fill {sizes}")
    return weight.reshaped(*shape)


def _sliced(weight: Weight, text: str) -> Weight:
    indices = _one_for_each_axis(parse_slice(text), len(weight.shape))
    tensor, shape, strides = weight.tensor, [], []
    for axis, (index, size) in enumerate(zip(indices, weight.shape, strict=True)):
        taken = _positions(index, size, axis)
        low, high = sorted((taken[0], taken[-1]))
        tensor = layouts.split(tensor, [low, high + 1 - low, size - high - 1], axis)[1]
        strides.append(slice(None, None, taken.step))
        if isinstance(index, slice):
            shape.append(len(taken))
    if any(stride.step != 1 for stride in strides):
        tensor = layouts.derived(tensor, (*shape,), lambda box: box[(*strides,)].reshape(shape))
    change = f"slice [{text.strip(' []')}]"
    return weight.becoming(layouts.reshaped(tensor, (*shape,)), change, Step("slice", text))


def _one_for_each_axis(indices: list[_Index], rank: int) -> list[int | slice]:
    given = [index for index in indices if not isinstance(index, EllipsisType)]
    if len(given) > rank:
        raise MisfitError(f"it has no axis {len(given) - 1}")
    gap = indices.index(...) if ... in indices else len(given)
    return [*given[:gap], *[slice(None)] * (rank - len(given)), *given[gap:]]


def _positions(index: int | slice, size: int, axis: int) -> range:
    """Unlike NumPy, this refuses an end that lies outside, which would hide a wrong shape."""
    if isinstance(index, int):
        if not -size <= index < size:
            raise MisfitError(f"axis {axis} has no position {index}")
        return range(index % size, index % size + 1)
    for end in (index.start, index.stop):
        if abs(end or 0) > size:
            raise MisfitError(f"axis {axis} has no position {end}")
    if not range(size)[index]:
        raise MisfitError(f"nothing would be left of axis {axis}")
    return range(size)[index]


_ALONG_AN_AXIS: dict[str, Callable[[Weight, Any, int], Weight]] = {
    "reorder": _reordered,
    "add": _added,
}
_ON_THE_WHOLE: dict[str, Callable[[Weight, Any], Weight]] = {
    "transpose": _transposed,
    "reshape": _reshaped,
    "slice": _sliced,
}
