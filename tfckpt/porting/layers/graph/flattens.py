"""Where the order of channels and pixels matters: a flatten, or its reverse, at a dense layer."""

import re
from math import prod

from tfckpt.eager.forward.records import Operand, Step
from tfckpt.porting.layers.graph.wiring import CONCATS, RESHAPES, Found, Wiring

_WINDOWED = re.compile(r"Conv\dD\w*|DepthwiseConv\w+|(Max|Avg)Pool\w*")
_ELEMENTWISE = re.compile(
    r"(Leaky)?Relu6?|S?[Ee]lu|Sigmoid|Tanh|Soft(plus|sign)|Abs|Neg|Erfc?|Pow|Square"
    r"|(Bias)?Add(V\d)?|Sub|Mul|(Real)?Div|Maximum|Minimum|Merge|Select(V2)?"
)
_KEEPING_CHANNELS = re.compile(
    r"\w*BatchNorm\w*|LRN|\w*Pad(V2)?|Concat(V2)?|Squeeze|ExpandDims|BatchToSpace\w*|Resize\w+"
    r"|AddN|FakeQuant\w+|Reshape|\w*Slice|Transpose"
)
_FARTHEST = 40  # Steps to go back.
_NOT_REORDERED = "it expects its input flattened as in the graph, with the channels last."
_SHUFFLED = (
    "depth_to_space takes its channels as [row, column, channel], where a pixel shuffle takes "
    "[channel, row, column]."
)
_UNFLATTENED = "the graph reshapes its output to {}, with the channels last."


def recognize_flatten(
    wiring: Wiring, dense: Found, data: Operand, inputs: int, result: Operand
) -> None:
    """Tell a dense layer of the feature maps that are flattened for it, or made of its result."""
    parts = _parts(wiring, data, inputs, _FARTHEST)
    if parts is None:
        dense.notes.append(_NOT_REORDERED)
    elif any(channels > 1 for _, channels in parts):
        dense.config["flattened_channels"] = parts if parts[1:] else parts[0][1]
    for step in wiring.after(result, 8, _is_elementwise):
        shape = step.outputs[0].shape or () if step.op == "Reshape" else ()
        is_whole = (result.shape or ())[1:] == (prod(size or 0 for size in shape[1:]),)
        if _has_pixels(shape) and shape[3:] and is_whole:
            dense.notes.append(_UNFLATTENED.format(list(shape[1:])))
            break


def recognize_shuffle(wiring: Wiring, convolution: Found, result: Operand, outputs: int) -> None:
    for step in wiring.after(result, 2, _is_elementwise):
        if step.op == "DepthToSpace" and outputs > step.attrs.get("block_size", outputs) ** 2:
            convolution.notes.append(_SHUFFLED)


def _parts(
    wiring: Wiring, operand: Operand, width: int, reach: int
) -> list[tuple[int, int]] | None:
    """The features and channels of each part. None if a flatten cannot be undone in the kernel."""
    plain, has_weights = [(width, 1)], False
    for left in range(reach, 0, -1):
        step = wiring.maker(operand)
        if step and step.op in CONCATS:
            parts = _joined_parts(wiring, step, width, left // 2)
        elif step and step.op == "Reshape" and _last_size(step.inputs[0]) != width:
            parts = _flattened(wiring, step.inputs[0], width)
        elif step and (_is_elementwise(step) or step.op in RESHAPES or "BatchNorm" in step.op):
            operands = [each for each in step.inputs if each.kind != "constant"]
            if not operands:
                return plain
            # Anything else that has a value for each feature would need reordering too.
            has_weights |= any(len(each.shape or (1, 1)) == 1 for each in operands)
            operand = max(operands, key=lambda each: len(each.shape or (1, 1)))
            continue
        else:
            return plain
        is_reordered = parts and any(channels > 1 for _, channels in parts)
        return None if is_reordered and has_weights else parts
    return plain


def _joined_parts(
    wiring: Wiring, concat: Step, width: int, reach: int
) -> list[tuple[int, int]] | None:
    operands = concat.inputs[1:] if concat.op == "Concat" else concat.inputs[:-1]
    widths = [_last_size(each) or 0 for each in operands]
    if sum(widths) != width or not all(widths):
        return [(width, 1)]
    found = [_parts(wiring, *pair, reach) for pair in zip(operands, widths, strict=True)]
    return None if None in found else [part for parts in found for part in parts or ()]


def _flattened(wiring: Wiring, maps: Operand, width: int) -> list[tuple[int, int]] | None:
    shape = maps.shape or ()
    layout = _layout(wiring, maps) if _has_pixels(shape) else None
    if layout is None or layout == "first":
        return [(width, 1)]
    is_whole = all(shape[1:]) and prod(size or 0 for size in shape[1:]) == width
    return [(width, shape[-1] or 1)] if layout == "last" and is_whole else None


def _layout(wiring: Wiring, maps: Operand) -> str | None:
    """Where the convolution that made some maps has its channels, or None if none made them."""
    pending: list[tuple[Operand, frozenset[str]]] = [(maps, frozenset())]
    seen: set[str] = set()
    for operand, ops in pending:
        step = wiring.maker(operand)
        if not step or step.name in seen or len(seen) > _FARTHEST:
            continue
        seen.add(step.name)
        if _WINDOWED.fullmatch(step.op):
            is_regrouped = "Reshape" in ops and _last_size(operand) not in (_last_size(maps), None)
            if is_regrouped or "Transpose" in ops:
                return "moved"
            return "first" if str(step.attrs.get("data_format")).startswith("NC") else "last"
        if _is_elementwise(step) or _KEEPING_CHANNELS.fullmatch(step.op):
            pending += [(each, ops | {step.op}) for each in step.inputs]
    return None


def _has_pixels(shape: tuple[int | None, ...]) -> bool:
    """Whether it has several pixels of several channels."""
    return len(shape) > 2 and shape[-1] != 1 and any(size != 1 for size in shape[1:-1])


def _is_elementwise(step: Step) -> bool:
    return bool(_ELEMENTWISE.fullmatch(step.op))


def _last_size(operand: Operand) -> int | None:
    return operand.shape[-1] if operand.shape else None
