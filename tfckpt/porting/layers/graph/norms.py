"""Normalization, as one fused op or spelled out.

Graphs spell `(x - mean) / sqrt(variance + epsilon) * gamma + beta` in many ways. So all that
follows from the root is multiplied out into a sum of products, and compared with the formula.
"""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from tfckpt.eager.forward.records import Operand, Step
from tfckpt.porting.layers.graph.wiring import (
    ADDS,
    COPIES,
    DIVIDES,
    RESHAPES,
    Found,
    View,
    Wiring,
    number_of,
)

# A sum of products: the sign of each, by the names of its factors.
Sum = dict[frozenset[str], int]

_SCALE = "1 / sqrt(variance + epsilon)"  # The name of that factor.
_STATISTICS = ("moving_mean", "moving_variance")
_ARITHMETIC = (*ADDS, "Sub", "Mul", *RESHAPES)
_SAME_ELEMENTS = (*COPIES, *RESHAPES)
_MOST_STEPS = 8


class _Applied(NamedTuple):
    """What is done around the root."""

    data: list[Operand]  # What it scales: `x` and, if that is subtracted, the mean.
    affine: dict[str, View]
    result: Operand


def find_norms(wiring: Wiring) -> Iterator[Found]:
    for step in (step for step in wiring.steps if step.outputs):
        found = None
        if step.op.startswith("FusedBatchNorm") and len(step.inputs) == 5:
            found = _fused(wiring, step)
        elif step.op == "BatchNormWithGlobalNormalization" and len(step.inputs) == 5:
            roles = (*_STATISTICS, "beta", "gamma")[: 3 + step.attrs["scale_after_normalization"]]
            operands = dict(zip(roles, step.inputs[1:], strict=False))
            found = _of_operands(wiring, step, operands, step.attrs["variance_epsilon"])
        elif step.op in ("Rsqrt", "Sqrt") or (step.op == "Pow" and step.inputs[-1].value == 0.5):
            found = _spelled_out(wiring, step)
        if found and found.keys:
            yield found


def _fused(wiring: Wiring, step: Step) -> Found | None:
    epsilon = step.attrs.get("epsilon", 1e-4)
    roles = ("gamma", "beta", *(() if step.attrs.get("is_training", True) else _STATISTICS))
    found = _of_operands(wiring, step, dict(zip(roles, step.inputs[1:], strict=False)), epsilon)
    if found and found.keys:
        return found
    # Keras's LayerNormalization makes each example a channel, and scales afterwards.
    applied = _applied(wiring, step.outputs[0], {frozenset({_SCALE, step.inputs[0].name}): 1}, step)
    if not applied or step.attrs.get("data_format") != "NCHW" or "moving_mean" in roles:
        return None
    found = Found("layer_norm", step, config={"epsilon": epsilon})
    for role, view in applied.affine.items():
        found.take(role, view, view.stored)
    return found


def _of_operands(
    wiring: Wiring, step: Step, operands: dict[str, Operand], epsilon: float
) -> Found | None:
    shape = step.inputs[0].shape or (None,) * 4
    found = Found("batch_norm", step, config={"epsilon": epsilon, "input_shape": list(shape)})
    for role in ("gamma", "beta", *_STATISTICS):
        if role in operands and (view := wiring.view(operands[role])):
            found.take(role, view, view.flat())
        elif role in operands and (role in _STATISTICS or not _is_fixed(wiring, operands[role])):
            return None
    return found


def _is_fixed(wiring: Wiring, operand: Operand) -> bool:
    """A fused layer without a scale or an offset is given ones or zeros."""
    return wiring.origin(operand).kind == "constant" or bool(wiring.maker(operand, ("Fill",)))


def _spelled_out(wiring: Wiring, root: Step) -> Found | None:
    adding = wiring.maker(root.inputs[0], ADDS)
    numbers = [each for each in adding.inputs if number_of(each) is not None] if adding else []
    if not adding or len(numbers) != 1:
        return None
    variance = wiring.other_input(adding, numbers[0])
    start, known = root.outputs[0], {frozenset({_SCALE}): 1}
    if root.op != "Rsqrt":
        inverse = wiring.only_user(start, (*DIVIDES, "Reciprocal", "Inv"))
        if not inverse or wiring.origin(inverse.inputs[-1]) != start:
            return None
        if inverse.op in DIVIDES and number_of(inverse.inputs[0]) != 1:
            known = _product(known, _expanded(wiring, inverse.inputs[0]))
        root, start = inverse, inverse.outputs[0]
    if not (applied := _applied(wiring, start, known, root)):
        return None
    found = Found("batch_norm", root, config={"epsilon": number_of(numbers[0])})
    x, *means = applied.data
    statistics = [wiring.view(each) for each in (*means, variance)]
    views = dict(applied.affine)
    if means and all(statistics):
        views |= zip(_STATISTICS, filter(None, statistics), strict=True)
    elif not (views and _describe_moments(wiring, found, variance, applied)):
        return None
    for role, view in views.items():
        is_whole = found.kind in ("layer_norm", "rms_norm") and len(found.config["axis"]) > 1
        found.take(role, view, view.stored if is_whole else view.flat())
    if found.kind == "batch_norm":
        found.config["input_shape"] = list(applied.result.shape or x.shape or ())
        if any(sum(size > 1 for size in view.weight.shape) > 1 for view in views.values()):
            return None  # It has values for each pixel.
    return found if len({weight.shape for weight in found.weights.values()}) == 1 else None


def _applied(wiring: Wiring, start: Operand, known: Sum, first: Step) -> _Applied | None:
    """The most that follows from the root and still is the formula."""
    sums, best = {start.name: known}, _matched(wiring, known, start, [first])
    steps = [first]
    level = [start]
    for _ in range(_MOST_STEPS):
        users = [s for each in level for s in wiring.users(each) if s.op in _ARITHMETIC]
        level = []
        for step in (step for step in users[:_MOST_STEPS] if step.outputs):
            if total := _result(wiring, step, sums):
                steps.append(step)
                sums[step.outputs[0].name] = total
                level.append(step.outputs[0])
                best = _matched(wiring, total, step.outputs[0], steps) or best
    return best


def _result(wiring: Wiring, step: Step, sums: dict[str, Sum]) -> Sum | None:
    operands = [wiring.origin(each) for each in step.inputs]
    if step.op in RESHAPES:
        return sums.get(operands[0].name)
    if len(operands) != 2:
        return None
    if step.op == "Mul":
        left, right = (sums.get(each.name) or _expanded(wiring, each) for each in operands)
        is_square = all(each.name in sums for each in operands)
        return None if is_square or len(left) * len(right) > 3 else _product(left, right)
    left, right = (sums.get(each.name) or _factor(wiring, each) for each in operands)
    if left.keys() & right.keys() or len(left) + len(right) > 3:
        return None
    return left | {term: -sign if step.op == "Sub" else sign for term, sign in right.items()}


def _factor(wiring: Wiring, operand: Operand, sign: int = 1) -> Sum:
    return {frozenset({wiring.origin(operand).name}): sign}


def _expanded(wiring: Wiring, operand: Operand) -> Sum:
    """`x - mean` as two terms, `-mean` as one, and a product with gamma as its factors."""
    if step := wiring.maker(operand, ("Sub",)):
        first, second = step.inputs
        if _is_mean(wiring, second):
            return _factor(wiring, first) | _factor(wiring, second, -1)
    if step := wiring.maker(operand, ("Neg",)):
        return _factor(wiring, step.inputs[0], -1)
    if step := wiring.maker(operand, ("Mul",)):
        first, second = sorted(step.inputs, key=lambda each: not wiring.view(each))
        if wiring.view(first) and wiring.maker(second, ("Sub",)):
            return _product(_factor(wiring, first), _expanded(wiring, second))
    return _factor(wiring, operand)


def _is_mean(wiring: Wiring, operand: Operand) -> bool:
    source = wiring.maker(wiring.origin(operand, _SAME_ELEMENTS))
    return bool(wiring.view(operand) or (source and source.op in ("Mean", "Add", "Mul")))


def _product(left: Sum, right: Sum) -> Sum:
    return {a | b: first * second for a, first in left.items() for b, second in right.items()}


def _matched(wiring: Wiring, total: Sum, result: Operand, steps: list[Step]) -> _Applied | None:
    """Compare with `gamma * scale * x - gamma * scale * mean + beta`, less any optional part."""
    scaled = {sign: term - {_SCALE} for term, sign in total.items() if _SCALE in term}
    offsets = [term for term, sign in total.items() if _SCALE not in term and sign == 1]
    if 1 not in scaled or len(scaled) + len(offsets[:1]) != len(total):
        return None
    operands = _operands(wiring, steps)
    variables = {name for name in scaled[1] if wiring.view(operands[name])}
    data = [scaled[sign] - variables for sign in (1, -1) if sign in scaled]
    if len(variables) > 1 or any(len(names) != 1 for names in data):
        return None
    if not variables <= scaled.get(-1, variables) or any(len(term) != 1 for term in offsets):
        return None
    names = {"gamma": variables, "beta": offsets[0] if offsets else ()}
    views = {role: wiring.view(operands[name]) for role, each in names.items() for name in each}
    affine = {role: view for role, view in views.items() if view}
    if len(affine) < len(views):
        return None
    return _Applied([operands[name] for each in data for name in each], affine, result)


def _operands(wiring: Wiring, steps: list[Step]) -> dict[str, Operand]:
    """All that may be a factor, by name."""
    level = [each for step in steps for each in step.inputs]
    found: dict[str, Operand] = {}
    for _ in range(3):
        found |= {
            each.name: each for operand in level for each in (operand, wiring.origin(operand))
        }
        makers = filter(None, (wiring.maker(each, ("Sub", "Neg", "Mul")) for each in level))
        level = [each for step in makers for each in step.inputs]
    return found


def _describe_moments(wiring: Wiring, found: Found, variance: Operand, applied: _Applied) -> bool:
    """Tell the kind from the axes that the variance is taken over."""
    mean = _mean_of_squares(wiring, variance)
    squares = mean and wiring.maker(mean.inputs[0], ("SquaredDifference", "Square", "Pow"))
    if not mean or not squares:
        return False
    listed = mean.inputs[-1].value
    listed = listed if isinstance(listed, list) else [listed]
    sizes = next(iter(applied.affine.values())).weight.shape
    shape = mean.inputs[0].shape or ((None, *sizes[-1:]) if listed == [-1] else ())
    if not shape or not all(type(axis) is int for axis in listed):
        return False
    kind = _kind_by_axes(sorted({axis % len(shape) for axis in listed}), shape, sizes)
    if kind and len(applied.data) == 1:
        is_plain = kind[0] == "layer_norm" and list(applied.affine) == ["gamma"]
        is_of_x = wiring.origin(squares.inputs[0]) == applied.data[0]
        is_rms = is_plain and is_of_x and squares.op != "SquaredDifference"
        kind = ("rms_norm", kind[1]) if is_rms else None
    if kind:
        found.kind, found.config = kind[0], found.config | kind[1]
    return bool(kind)


def _mean_of_squares(wiring: Wiring, variance: Operand) -> Step | None:
    """Some versions of `tf.nn.moments` correct it by a squared mean, and keep it above zero."""
    step = wiring.maker(wiring.origin(variance, _SAME_ELEMENTS))
    if step and step.op == "Maximum" and number_of(step.inputs[-1]) == 0:
        step = wiring.maker(step.inputs[0])
    if step and step.op == "Sub" and wiring.maker(step.inputs[-1], ("Square",)):
        step = wiring.maker(step.inputs[0])
    if step and step.op == "Mul" and wiring.maker(step.inputs[0], ("Sum",)):  # Early TensorFlow.
        return wiring.maker(step.inputs[0])
    return step if step and step.op == "Mean" else None


def _kind_by_axes(
    axes: list[int], shape: tuple[int | None, ...], sizes: tuple[int, ...]
) -> tuple[str, dict[str, Any]] | None:
    """`sizes` is the shape of gamma or beta."""
    rank, count = len(shape), prod(sizes)
    is_per_channel = count == max(sizes, default=1) and count > 1
    if 0 in axes:
        return ("batch_norm", {}) if len(axes) == rank - 1 else None
    normalized = tuple(shape[axis] for axis in axes)
    if axes == list(range(rank - len(axes), rank)) and sizes[-len(axes) :] == normalized:
        return ("layer_norm", {"axis": axes}) if count == prod(sizes[-len(axes) :]) else None
    if axes == [rank - 1] and normalized == (None,) and is_per_channel:
        return "layer_norm", {"axis": axes}
    kept = [shape[axis] for axis in range(1, rank) if axis not in axes]
    if not kept and is_per_channel:
        return "group_norm", {"groups": 1}
    if len(kept) == 1 and kept[0]:
        at = next(axis for axis in range(1, rank) if axis not in axes)
        # The groups must be runs of channels, so the channels of one come right after them.
        if kept[0] == count or (at + 1 < rank and kept[0] * (shape[at + 1] or 0) == count):
            return "group_norm", {"groups": kept[0]}
    return None
