"""The inputs of a dense layer that follows a flatten.

TensorFlow flattens pixel by pixel, with the channels last. A framework that has the channels first
flattens channel by channel, so the same features arrive in another order. A layer's config tells of
this as `flattened_channels`: a count or, where several tensors were flattened and then joined, a
pair of features and channels for each.
"""

from collections.abc import Iterator
from math import prod

from tfckpt.porting.layers.kinds import CONVOLUTIONS
from tfckpt.porting.layers.listing import dotted
from tfckpt.porting.layers.settings import advice
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.weights import Weight


def flattened_parts(layer: Layer, inputs: int) -> list[tuple[int, int]]:
    """The features and the channels of each tensor that makes up a dense layer's inputs."""
    channels = layer.config.get("flattened_channels", 1)
    return channels if isinstance(channels, list) else [(inputs, channels)]


def channels_first(weight: Weight, parts: list[tuple[int, int]]) -> Weight:
    """Reorder the columns of an [out, in] matrix. With pixels for channels, it is undone."""
    if all(channels in (1, features) for features, channels in parts):
        return weight
    outputs = weight.shape[0]
    blocks = weight.split([features for features, _ in parts], 1) if parts[1:] else [weight]
    moved = [
        block.reshaped(outputs, features // channels, channels)
        .transposed(0, 2, 1)
        .reshaped(outputs, features)
        for block, (features, channels) in zip(blocks, parts, strict=True)
    ]
    whole = Weight.concatenated(moved, 1) if moved[1:] else moved[0]
    return whole._replace(changes=(*weight.changes, "reorder inputs to channels first"))


def flatten_notes(layers: list[Layer]) -> Iterator[tuple[str, str]]:
    """Each with the name of the layer that it is about."""
    for layer, channels in _unsettled_flattens(layers):
        remedy = advice("flattened_channels", channels, layer)
        text = (
            f"if it follows a flatten of {channels} channels, TensorFlow has those last. Move them "
            f"there in PyTorch before you flatten, or reorder its weights with {remedy}."
        )
        yield text, dotted(layer.name)


def _unsettled_flattens(layers: list[Layer]) -> list[tuple[Layer, int]]:
    """The dense layers that may follow a flatten, going by shapes, with the likely channels."""
    counts = [output_channels(layer) for layer in layers if layer.kind in CONVOLUTIONS]
    suspects, earlier = [], []
    for layer in layers:
        if layer.kind in CONVOLUTIONS:
            earlier.append(output_channels(layer))
        elif layer.kind == "dense" and not layer.shown and "flattened_channels" not in layer.config:
            inputs = _sizes(layer)[0]
            fitting = [count for count in (*counts, *earlier) if inputs % count == 0]
            suspects += [(layer, count) for count in fitting[-1:] if 1 < count < inputs]
    dense = [layer for layer in layers if layer.kind == "dense"]
    outputs = {_sizes(layer)[1] for layer in dense}
    if unfed := [pair for pair in suspects if _sizes(pair[0])[0] not in outputs]:
        return unfed
    # Some dense layer must take what the convolutions give, as in an autoencoder.
    is_explained = any(
        layer.shown or "flattened_channels" in layer.config or _sizes(layer)[0] in counts
        for layer in dense
    )
    return [] if is_explained else sorted(suspects, key=lambda pair: _sizes(pair[0])[0])[-1:]


def _sizes(dense: Layer) -> tuple[int, ...]:
    shape = dense.weights["kernel"].shape
    return shape[::-1] if dense.config.get("transposed") else shape


def output_channels(convolution: Layer) -> int:
    weights = convolution.weights
    shape = (
        weights.get("kernel") or weights.get("pointwise_kernel") or weights["depthwise_kernel"]
    ).shape
    if convolution.kind == "depthwise_conv":
        return prod(shape[-2:])
    return shape[-2 if convolution.kind == "conv_transpose" else -1]
