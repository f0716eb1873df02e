"""Convolutions of rank 1 to 3. TensorFlow's kernels have the channels last, PyTorch's first."""

from dataclasses import replace
from typing import NamedTuple

from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.to_torch.modules import (
    Module,
    activation_notes,
    bias_of,
    bias_option,
    call,
    numbers,
    require_weights,
    setting,
    shape_of,
)
from tfckpt_formats.core.boxes import Shape

_NOT_STORED = (
    "groups, strides, dilation and padding are not stored, so set them yourself. With a stride, "
    "TensorFlow's 'same' padding puts an odd pixel at the end, which PyTorch's padding=N does not: "
    "use F.pad."
)


class _Geometry(NamedTuple):
    size: Shape
    strides: Shape
    dilations: Shape
    padding: str | None  # None if nothing is known but the size.

    @property
    def spans(self) -> Shape:
        return tuple((n - 1) * step + 1 for n, step in zip(self.size, self.dilations, strict=True))

    @property
    def options(self) -> dict[str, Shape]:
        options = {"stride": self.strides, "dilation": self.dilations}
        return {name: steps for name, steps in options.items() if max(steps) > 1}


def _geometry(layer: Layer, size: Shape) -> _Geometry:
    def steps(key: str) -> Shape:
        given = [max(step, 1) for step in numbers(layer, key)]
        return tuple(given) if len(given) == len(size) else (1,) * len(size)

    return _Geometry(size, steps("strides"), steps("dilation_rate"), setting(layer, "padding", str))


def conv(layer: Layer) -> Module:
    *size, inputs, outputs = shape = shape_of(layer, "kernel", 3, 4, 5)
    require_weights(layer, {"kernel": shape}, {"bias": (outputs,)})
    groups, rank = setting(layer, "groups", int) or 1, len(size)
    weight = layer.weights["kernel"].transposed(rank + 1, rank, *range(rank))
    made, notes = _forward(layer, tuple(size), inputs * groups, outputs, groups)
    return Module(made, {"weight": weight} | bias_of(layer), notes)


def depthwise_conv(layer: Layer) -> Module:
    role = "depthwise_kernel"
    *size, inputs, multiplier = shape = shape_of(layer, role, 3, 4)
    outputs, rank = inputs * multiplier, len(size)
    require_weights(layer, {role: shape}, {"bias": (outputs,)})
    weight = (
        layer.weights[role].transposed(rank, rank + 1, *range(rank)).reshaped(outputs, 1, *size)
    )
    made, notes = _forward(layer, tuple(size), inputs, outputs, groups=inputs)
    return Module(made, {"weight": weight} | bias_of(layer), notes)


def separable_conv(layer: Layer) -> Module:
    """Two convolutions in a row, numbered as `nn.Sequential` numbers them."""
    shape_of(layer, "depthwise_kernel", 3, 4)
    rest = {
        "kernel" if role == "pointwise_kernel" else role: weight
        for role, weight in layer.weights.items()
    }
    spatial = {"depthwise_kernel": rest.pop("depthwise_kernel")}
    first = depthwise_conv(replace(layer, weights=spatial))
    second = conv(Layer(layer.name, config={"padding": "valid"}, weights=rest))
    tensors = {
        f"{place}.{name}": weight
        for place, module in enumerate((first, second))
        for name, weight in module.tensors.items()
    }
    return Module(f"nn.Sequential({first.call}, {second.call})", tensors, first.notes)


def _forward(
    layer: Layer, size: Shape, inputs: int, outputs: int, groups: int
) -> tuple[str, list[str]]:
    geometry, notes, padding = _geometry(layer, size), [], None
    if geometry.padding is None:
        notes.append(_NOT_STORED)
    elif geometry.padding == "explicit":
        amounts = tuple(amount for pair in layer.config.get("pixels", ())[::-1] for amount in pair)
        notes.append(f"first pad the input: F.pad(x, {amounts}).")
    elif geometry.padding == "causal" and max(size) > 1:
        notes.append(f"first pad the input: F.pad(x, ({geometry.spans[0] - 1}, 0)).")
    elif geometry.padding == "same" and max(geometry.strides) == 1:
        padding = "same"
    elif geometry.padding == "same" and max(size) > 1:
        notes.append(_strided_padding(layer, geometry))
    made = call(
        f"Conv{len(size)}d",
        inputs,
        outputs,
        size,
        **geometry.options,
        padding=padding,
        groups=groups if groups > 1 else None,
        bias=bias_option(layer),
    )
    return made, notes + activation_notes(layer)


def _input_size(layer: Layer, rank: int) -> list[int]:
    """Empty if it is not known."""
    shape = numbers(layer, "input_shape")
    lengths = shape[2:] if layer.config.get("data_format") == "channels_first" else shape[1:-1]
    return lengths if len(lengths) == rank and all(lengths) else []


def _strided_padding(layer: Layer, geometry: _Geometry) -> str:
    if lengths := _input_size(layer, len(geometry.size)):
        inputs = f"of size {tuple(lengths)}"
    else:
        lengths, inputs = list(geometry.strides), "whose size is a multiple of the stride"
    amounts: list[int] = []
    for length, stride, span in zip(lengths, geometry.strides, geometry.spans, strict=True):
        total = max(span - (length % stride or stride), 0)
        amounts[:0] = total // 2, total - total // 2  # F.pad starts with the last axis.
    return f"for 'same' padding of an input {inputs}, first pad it: F.pad(x, {tuple(amounts)})."


def conv_transpose(layer: Layer) -> Module:
    *size, outputs, inputs = shape = shape_of(layer, "kernel", 3, 4, 5)
    require_weights(layer, {"kernel": shape}, {"bias": (outputs,)})
    geometry, rank = _geometry(layer, tuple(size)), len(size)
    excess = [span - stride for span, stride in zip(geometry.spans, geometry.strides, strict=True)]
    given, wanted = _input_size(layer, rank), numbers(layer, "output_size")
    if given and len(wanted) == rank and all(wanted):  # A graph may ask for several sizes.
        sizes = zip(excess, given, geometry.strides, wanted, strict=True)
        excess = [pixels + length * stride - goal for pixels, length, stride, goal in sizes]
    grown, notes = tuple(max(-pixels, 0) for pixels in excess), []
    if geometry.padding is None:
        notes.append(_NOT_STORED)
    elif layer.config.get("output_padding") is not None:
        notes.append("it has an output_padding, so crop or pad its output to the size in Keras.")
    elif geometry.padding == "same" and max(excess) > 0:
        ends = [(max(pixels, 0) // 2, -max(pixels, 0) // 2) for pixels in excess]
        crops = ", ".join(f"{start or ''}:{stop or ''}" for start, stop in ends)
        notes.append(f"for 'same' padding, crop the output: y[..., {crops}].")
    made = call(
        f"ConvTranspose{rank}d",
        inputs,
        outputs,
        geometry.size,
        **geometry.options,
        output_padding=grown if any(grown) else None,
        bias=bias_option(layer),
    )
    weight = layer.weights["kernel"].transposed(rank + 1, rank, *range(rank))
    return Module(made, {"weight": weight} | bias_of(layer), notes + activation_notes(layer))
