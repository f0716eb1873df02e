"""Dense layers, convolutions and embeddings: a kernel, its bias and its activation."""

import re
from collections.abc import Iterator
from math import prod
from typing import Any

from tfckpt.eager.forward.records import Operand, Step
from tfckpt.porting.layers.graph.cells import recognize_cell
from tfckpt.porting.layers.graph.flattens import recognize_flatten, recognize_shuffle
from tfckpt.porting.layers.graph.wiring import ADDS, COPIES, RESHAPES, Found, View, Wiring
from tfckpt.porting.layers.kinds import KINDS

# Each op's kind, and which of its inputs is the data.
_CONVOLUTIONS = {
    "Conv2D": ("conv", 0),
    "Conv3D": ("conv", 0),
    "DepthwiseConv2dNative": ("depthwise_conv", 0),
    "Conv2DBackpropInput": ("conv_transpose", 2),
    "Conv3DBackpropInputV2": ("conv_transpose", 2),
}
_MATRIX_PRODUCT = re.compile(r"(Batch)?MatMul(V\d)?")
_LOOKUP = re.compile(r"(Resource)?Gather(V2)?|SparseSegment(Sum|Mean|SqrtN)")
_ACTIVATIONS = ("Relu", "Relu6", "Elu", "Selu", "Sigmoid", "Tanh", "Softplus", "Softmax")
_QUANTIZERS = ("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
_QUANTIZED = "the graph rounds its kernel as for quantization, and the port does not."


def find_products(wiring: Wiring) -> Iterator[Found]:
    # Spectral normalization multiplies by a kernel too, but no data is involved.
    products = [s for s in wiring.steps if s.op in _CONVOLUTIONS or _MATRIX_PRODUCT.fullmatch(s.op)]
    unfed = {step.name for step in products if not wiring.is_fed(step)}
    skipped = unfed if len(unfed) < len(products) else ()
    for step in wiring.steps:
        if len(step.inputs) < 2 or not step.outputs or step.name in skipped:
            continue
        if step.op in _CONVOLUTIONS:
            found = _convolution(wiring, step)
        elif _MATRIX_PRODUCT.fullmatch(step.op):
            found = _dense(wiring, step)
        elif step.op == "Einsum":
            found = _einsum(wiring, step)
        elif _LOOKUP.fullmatch(step.op):
            found = _embedding(wiring, step)
        else:
            continue
        if found:
            yield found


def _kernel(wiring: Wiring, found: Found, operand: Operand) -> View | None:
    if quantizer := wiring.maker(operand, _QUANTIZERS):
        found.notes.append(_QUANTIZED)
        operand = quantizer.inputs[0]
    return wiring.view(operand)


def _dense(wiring: Wiring, step: Step) -> Found | None:
    found = Found("dense", step)
    place = 1 if (view := _kernel(wiring, found, step.inputs[1])) else 0
    view, data = view or _kernel(wiring, found, step.inputs[0]), step.inputs[1 - place]
    if not view or wiring.view(data) or len(view.weight.shape) != 2:
        return None
    flags = ("transpose_b", "adj_y") if place else ("transpose_a", "adj_x")
    is_transposed = any(map(step.attrs.get, flags)) == bool(place)
    if wiring.maker(data, ("OneHot",)) and not is_transposed and place:
        found.kind = "embedding"
        found.take("embeddings", view, view.weight)
        return found
    kernel = view.weight
    if kernel.changes == (*view.stored.changes, "transpose"):
        kernel, is_transposed = view.stored, not is_transposed
    found.take("kernel", view, kernel)
    found.config["transposed"] = is_transposed
    inputs, outputs = reversed(kernel.shape) if is_transposed else kernel.shape
    result = _add_bias(wiring, found, outputs, trailing=1 - place)
    if place and not recognize_cell(wiring, found, result):
        recognize_flatten(wiring, found, data, inputs, result)
    return found


def _einsum(wiring: Wiring, step: Step) -> Found | None:
    """One such as `abc,cde->abde`, which sums over the last axes of its data."""
    terms = re.fullmatch(
        r"([\w.]+),(\w+)->([\w.]+)", step.attrs.get("equation", "").replace(" ", "")
    )
    found = Found("dense", step)
    view = _kernel(wiring, found, step.inputs[1])
    if not terms or not view or len(view.weight.shape) != len(terms[2]):
        return None
    data, kernel, result = terms.groups()
    for count in range(1, len(kernel)):
        if data.endswith(kernel[:count]) and result == data[:-count] + kernel[count:]:
            shape = view.weight.shape
            matrix = prod(shape[:count]), prod(shape[count:])
            found.take("kernel", view, view.weight.reshaped(*matrix) if shape[2:] else view.weight)
            if shape[2:]:
                found.notes.append(
                    f"it takes {list(shape[:count])} to {list(shape[count:])}, both flattened here."
                )
            _add_bias(wiring, found, matrix[1], trailing=0, axes=shape[count:])
            return found
    return None


def _embedding(wiring: Wiring, step: Step) -> Found | None:
    view = wiring.view(step.inputs[0]) or wiring.whole_of(step.inputs[0])
    axis = step.inputs[-1].value if step.op == "GatherV2" else 0
    if not view or len(view.weight.shape) != 2 or axis != 0 or step.attrs.get("batch_dims"):
        return None
    found = Found("embedding", step)
    found.take("embeddings", view, view.weight)
    return found


def _convolution(wiring: Wiring, step: Step) -> Found | None:
    kind, place = _CONVOLUTIONS[step.op]
    found = Found(kind, step)
    view = _kernel(wiring, found, step.inputs[1])
    if not view or len(view.weight.shape) not in (4, 5) or place >= len(step.inputs):
        return None
    data, kernel = step.inputs[place], view.weight
    # TensorFlow has no op for one dimension, and gives the kernel a height of 1.
    if kernel.shape == (1, *view.stored.shape) and wiring.maker(data, ("ExpandDims",)):
        kernel, data = view.stored, wiring.origin(data, (*COPIES, "ExpandDims"))
    found.take(KINDS[kind][0], view, kernel)
    *size, before_last, last = kernel.shape
    channels_first = step.attrs.get("data_format") in ("NCHW", "NCDHW")
    found.config = _geometry(wiring, step, data, size, channels_first)
    channels = data.shape[1 if channels_first else -1] if data.shape and data.shape[1:] else None
    if kind == "conv" and channels and channels > before_last:
        found.config["groups"] = channels // before_last
    outputs = {"conv": last, "conv_transpose": before_last}.get(kind, before_last * last)
    result = _add_bias(wiring, found, outputs, trailing=len(size) if channels_first else 0)
    recognize_shuffle(wiring, found, result, outputs)
    return found


def _geometry(
    wiring: Wiring, step: Step, data: Operand, size: list[int], channels_first: bool
) -> dict[str, Any]:
    """Strides, dilation and padding, under the keys of Keras's config."""
    rank = len(size)
    spatial = slice(-rank, None) if channels_first else slice(-rank - 1, -1)
    config = {
        "data_format": "channels_first" if channels_first else "channels_last",
        "padding": str(step.attrs.get("padding")).lower(),
        "strides": step.attrs.get("strides", [])[spatial],
        "dilation_rate": step.attrs.get("dilations", [1] * (rank + 2))[spatial],
    }
    if config["padding"] == "explicit":
        amounts = step.attrs.get("explicit_paddings", [])
        config["pixels"] = list(zip(amounts[::2], amounts[1::2], strict=False))[spatial]
    if spreading := wiring.maker(data, ("SpaceToBatchND", "SpaceToBatch")):
        config |= _dilation(wiring, spreading, size)
        data = spreading.inputs[0]
    if "Backprop" in step.op:
        wanted = step.inputs[0].value or step.outputs[0].shape or ()
        config["output_size"] = list(wanted)[spatial]
    return config | {"input_shape": list(data.shape or ())}


def _dilation(wiring: Wiring, spreading: Step, size: list[int]) -> dict[str, Any]:
    """Older graphs dilate by moving pixels into the batch, and that op does the padding too."""
    is_old = "block_size" in spreading.attrs
    rates = [spreading.attrs["block_size"]] * 2 if is_old else spreading.inputs[1].value
    pixels = spreading.inputs[-1].value
    if not isinstance(rates, list) or len(rates) != len(size) or None in rates:
        return {"padding": None}
    starts = [pair[0] for pair in pixels] if isinstance(pixels, list) else None
    computed = wiring.origin(spreading.inputs[-1], ("StridedSlice",))
    if stacking := wiring.maker(computed, ("Pack",)):  # The ends depend on the input's size.
        pairs = (wiring.maker(pair, ("Pack",)) for pair in stacking.inputs)
        starts = [pair and pair.inputs[0].value for pair in pairs]
    same = [(length - 1) * rate // 2 for length, rate in zip(size, rates, strict=True)]
    padding = "valid" if starts == [0] * len(size) else "same" if starts == same else None
    return {"dilation_rate": rates, "padding": padding}


def _add_bias(
    wiring: Wiring, found: Found, outputs: int, trailing: int, axes: tuple[int, ...] = ()
) -> Operand:
    """Take the bias and the activation, if any, and give the result from before the latter.

    `trailing` is how many axes follow the channels. `axes` are those that the channels make up.
    """
    result = product = found.step.outputs[0]
    while step := wiring.only_user(product, (*RESHAPES, "BatchToSpaceND", "BatchToSpace")):
        product = step.outputs[0]
        if product.shape and not trailing and product.shape[-1] not in (None, outputs):
            product = result
            break
    adding = wiring.only_user(product, ADDS)
    view = adding and wiring.view(wiring.other_input(adding, product))
    if adding and view and prod(view.weight.shape) == outputs:
        wanted = axes or (outputs, *[1] * (0 if adding.op.startswith("Bias") else trailing))
        if outputs == 1 or view.weight.shape[-len(wanted) :] == wanted:
            found.take("bias", view, view.flat())
            result = adding.outputs[0]
    last = result
    while step := wiring.only_user(last, RESHAPES):
        last = step.outputs[0]
    if step := wiring.only_user(last, _ACTIVATIONS):
        found.config["activation"] = step.op.lower()
    return result
