"""Keeping images channels-first from one convolution to the next.

TensorFlow has channels last and ONNX has them first, so each convolution is made between two
transpositions. An op on a transposed tensor is done on its source instead, and transposed after.
The next convolution's transposition then cancels that one, and neither reaches the model.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value
from tfckpt.eager.export.onnx.nodes import as_input, emit
from tfckpt.eager.export.onnx.symbols import Moved, Symbol, is_constant
from tfckpt.eager.ops.common.derivatives import run

Order = tuple[int, ...]
Inputs = list[Any]

_ELEMENTWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Pow", "Max", "Min", "Sum", "Neg", "Abs", "Sign", "Sqrt"}
    | {"Exp", "Log", "Erf", "Sin", "Cos", "Reciprocal", "Floor", "Ceil", "Round", "Cast", "Where"}
    | {"Relu", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softsign", "Clip"}
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Not", "Identity"}
)


def node(op: str, /, *inputs: Any, **attrs: Any) -> Tensor:
    """The output of an ONNX op: `node("Squeeze", x, [0])`."""
    return nodes(op, 1, *inputs, **attrs)[0]


def nodes(op: str, count: int, /, *inputs: Any, **attrs: Any) -> list[Tensor]:
    """The outputs of an ONNX op that has `count` of them."""
    tensors: Inputs = [as_input(each) for each in inputs]
    if (rule := _RULES.get(op)) and (moved := rule(tensors, attrs)):
        sources, changed, order = moved
        return [transposed(each, order) for each in emit(op, sources, count, **attrs | changed)]
    return emit(op, tensors, count, **attrs)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    if isinstance(x, Symbol) and x.moved:
        x, first = x.moved
        order = [first[axis] for axis in order]
    order = tuple(order)
    if order == tuple(range(len(order))):
        return x
    if is_constant(x) and x.shape is not None:
        return run("Transpose", x, order)
    shape = x.shape and tuple(x.shape[axis] for axis in order)
    long_axes = [axis for axis in order if x.shape is None or x.shape[axis] != 1]
    if shape and long_axes == sorted(long_axes) and shape.count(None) <= 1 and 0 not in shape:
        [result] = emit("Reshape", [x, as_input([size or -1 for size in shape])], 1)
    else:
        [result] = emit("Transpose", [x], 1, perm=order)
    assert isinstance(result, Symbol)
    result.moved, result.known_shape = Moved(x, order), shape or (None,) * len(order)
    return result


def channels_first(x: Tensor, data_format: str) -> Tensor:
    rank = len(data_format)
    return x if data_format[1] == "C" else run("Transpose", x, _inverse(_to_last(rank)))


def in_format(x: Tensor, data_format: str) -> Tensor:
    """The reverse of `channels_first`."""
    return x if data_format[1] == "C" else run("Transpose", x, _to_last(len(data_format)))


def is_held_channels_first(x: object) -> bool:
    """Whether it is the channels-last form of a tensor that is at hand."""
    moved = x.moved if isinstance(x, Symbol) else None
    return moved is not None and moved.order == _to_last(len(moved.order))


def _to_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def _inverse(order: Order) -> Order:
    return tuple(np.argsort(order).tolist())


# A rule gives the inputs and the attributes to use instead, and how to transpose the outputs.
Rewritten = tuple[Inputs, dict[str, Any], Order] | None
Rule = Callable[[Inputs, dict[str, Any]], Rewritten]


def _elementwise(inputs: Inputs, _: dict[str, Any]) -> Rewritten:
    order = next((x.moved.order for x in inputs if is_held_channels_first(x)), None)
    if order is None or any(x.shape is None or len(x.shape) > len(order) for x in inputs):
        return None

    def source(x: Tensor) -> Tensor:
        if not x.shape:
            return x
        for _ in range(len(order) - len(x.shape)):
            x = run("ExpandDims", x, 0)
        return transposed(x, _inverse(order))

    return [*map(source, inputs)], {}, order


def _concat(inputs: Inputs, attrs: dict[str, Any]) -> Rewritten:
    if moved := _elementwise(inputs, attrs):
        return moved[0], {"axis": moved[2][attrs["axis"]]}, moved[2]
    return None


def _along_axis(inputs: Inputs, attrs: dict[str, Any]) -> Rewritten:
    if not is_held_channels_first(inputs[0]):
        return None
    source, order = inputs[0].moved
    return [source, *inputs[1:]], {"axis": order[attrs["axis"]]}, order


def _gather(inputs: Inputs, attrs: dict[str, Any]) -> Rewritten:
    return _along_axis(inputs, attrs) if inputs[1].ndim == 1 else None


def _along_axes(place: int, removes: Callable[[dict[str, Any]], bool] = lambda _: False) -> Rule:
    """For an op whose input at `place` lists axes. `removes` tells if the output lacks them."""

    def rule(inputs: Inputs, attrs: dict[str, Any]) -> Rewritten:
        listed = static_value(inputs[place]) if inputs[place:] else None
        if listed is None or not is_held_channels_first(inputs[0]):
            return None
        source, order = inputs[0].moved
        axes = [order[axis] for axis in listed.tolist()]
        if removes(attrs):
            kept = [axis for axis in order if axis not in axes]
            order = tuple(map(sorted(kept).index, kept))
        return [source, *inputs[1:place], as_input(axes), *inputs[place + 1 :]], {}, order

    return rule


def _unsqueeze(inputs: Inputs, _: dict[str, Any]) -> Rewritten:
    """Only a new spatial axis leaves the channels last."""
    axes = static_value(inputs[1])
    if axes is None or axes.size != 1 or not is_held_channels_first(inputs[0]):
        return None
    rank = inputs[0].ndim + 1
    axis = axes.item() % rank
    if axis in (0, rank - 1):
        return None
    return [inputs[0].moved.source, as_input([axis + 1])], {}, _to_last(rank)


_RULES: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE, _elementwise),
    **dict.fromkeys(
        ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"),
        _along_axes(1, lambda attrs: not attrs["keepdims"]),
    ),
    "Concat": _concat,
    "Split": _along_axis,
    "Gather": _gather,
    "Slice": _along_axes(3),
    "Pad": _along_axes(3),
    "Squeeze": _along_axes(1, lambda _: True),
    "Unsqueeze": _unsqueeze,
}
