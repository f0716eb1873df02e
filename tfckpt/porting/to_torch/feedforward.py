"""Dense layers, embeddings, norms and attention."""

import re
from math import prod

from tfckpt.porting.layers.flattening import channels_first, flattened_parts
from tfckpt.porting.layers.settings import advice
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.to_torch.modules import (
    Module,
    NoEquivalentError,
    activation_notes,
    bias_of,
    bias_option,
    call,
    numbers,
    require_weights,
    setting,
    shape_of,
)
from tfckpt.porting.weights import Weight
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Shape

_USUAL_EPSILON = 1e-3
# By the scopes that tf.contrib and slim give their norms. Keras spells its own otherwise.
_CONTRIB_EPSILONS = {"LayerNorm": 1e-12, "GroupNorm": 1e-6, "InstanceNorm": 1e-6}
_PROJECTIONS = ("query", "key", "value")


def dense(layer: Layer) -> Module:
    rows, columns = shape_of(layer, "kernel", 2)
    kernel = layer.weights["kernel"]
    is_transposed = setting(layer, "transposed", bool)
    inputs, outputs = (columns, rows) if is_transposed else (rows, columns)
    require_weights(layer, {"kernel": kernel.shape}, {"bias": (outputs,)})
    weight = kernel if is_transposed else kernel.transposed()
    parts, notes = flattened_parts(layer, inputs), activation_notes(layer)
    if any(features % channels for features, channels in parts):
        raise NoEquivalentError(f"its {inputs} inputs are not pixels of {parts[0][1]} channels")
    reordered = channels_first(weight, parts)
    if reordered is not weight:
        notes.append(
            "its inputs were reordered, so flatten with the channels first, as torch.flatten does "
            f"after a convolution. {advice('flattened_channels', 1, layer)} keeps them last."
        )
    made = call("Linear", inputs, outputs, bias=bias_option(layer))
    return Module(made, {"weight": reordered} | bias_of(layer), notes)


def embedding(layer: Layer) -> Module:
    role = next(iter(layer.weights))
    shape = shape_of(layer, role, 2)
    require_weights(layer, {role: shape}, {})
    masks = ["Keras skips the steps whose id is 0. Mask or pack them yourself."]
    notes = masks if layer.config.get("mask_zero") else []
    return Module(call("Embedding", *shape), {"weight": layer.weights[role]}, notes)


def batch_norm(layer: Layer) -> Module:
    has_statistics = not layer.weights.keys() <= {"gamma", "beta"}
    if has_statistics:
        shape = shape_of(layer, "moving_variance", 1)
        statistics = dict.fromkeys(("moving_mean", "moving_variance"), shape)
        require_weights(layer, statistics, dict.fromkeys(("gamma", "beta"), shape))
        tensors = _affine(layer, shape) | {
            "running_mean": layer.weights["moving_mean"],
            "running_var": layer.weights["moving_variance"],
            "num_batches_tracked": Weight.filled(dtypes.int64, (), 0),
        }
    else:
        shape = _norm_shape(layer)
        tensors = _affine(layer, shape)
    epsilon, notes = _epsilon(layer)
    rank = len(numbers(layer, "input_shape"))
    if not rank:
        notes.append("use BatchNorm1d, 2d or 3d, as the rank of the input needs.")
    decay = setting(layer, "momentum", float)
    momentum = None if decay is None else round(1 - decay, 12)
    class_name = f"BatchNorm{max(rank - 2, 1) if rank else 2}d"
    tracks = None if has_statistics else False
    made = call(class_name, shape[0], eps=epsilon, momentum=momentum, track_running_stats=tracks)
    return Module(made, tensors, notes)


def layer_norm(layer: Layer) -> Module:
    shape = _norm_shape(layer)
    epsilon, notes = _epsilon(layer)
    rank, axes = len(numbers(layer, "input_shape")), numbers(layer, "axis")
    if rank and [axis % rank for axis in axes] != list(range(rank - len(axes), rank)):
        notes.append(f"it normalises the axes {axes}. Move them to the end first.")
    made = call("LayerNorm", shape if shape[1:] else shape[0], eps=epsilon)
    return Module(made, _affine(layer, shape), notes)


def rms_norm(layer: Layer) -> Module:
    role = next(iter(layer.weights))
    shape = shape_of(layer, role, 1, 2, 3, 4)
    require_weights(layer, {role: shape}, {})
    epsilon, notes = _epsilon(layer)
    made = call("RMSNorm", shape if shape[1:] else shape[0], eps=epsilon)
    return Module(made, {"weight": layer.weights[role]}, notes)


def group_norm(layer: Layer) -> Module:
    shape = _norm_shape(layer)
    channels, groups = prod(shape), setting(layer, "groups", int)
    epsilon, notes = _epsilon(layer)
    if groups is None and "instance" not in f"{layer.class_name} {layer.name}".lower():
        groups = 32
        notes.append("the number of groups is not stored. Set yours: 32 is only the default.")
    made = call("GroupNorm", groups if groups and groups > 0 else channels, channels, eps=epsilon)
    tensors = {
        name: weight if weight.shape == (channels,) else weight.reshaped(channels)
        for name, weight in _affine(layer, shape).items()
    }
    return Module(made, tensors, notes)


def _norm_shape(layer: Layer) -> Shape:
    shape = shape_of(layer, "gamma" if "gamma" in layer.weights else "beta", 1, 2, 3, 4)
    require_weights(layer, {}, dict.fromkeys(("gamma", "beta"), shape))
    return shape


def _affine(layer: Layer, shape: Shape) -> dict[str, Weight]:
    """PyTorch's norms have both a scale and an offset, so a missing one gets its neutral value."""
    dtype = next(iter(layer.weights.values())).tensor.dtype
    return {
        "weight": layer.weights.get("gamma") or Weight.filled(dtype, shape, 1),
        "bias": layer.weights.get("beta") or Weight.filled(dtype, shape, 0),
    }


def _epsilon(layer: Layer) -> tuple[float, list[str]]:
    if (epsilon := setting(layer, "epsilon", float, int)) is not None:
        return float(f"{epsilon:.6g}"), []
    scope = re.sub(r"_\d+$", "", "".join(layer.scope[-1:]))
    epsilon = _CONTRIB_EPSILONS.get(scope, _USUAL_EPSILON)
    library = f"tf.contrib's {scope}" if scope in _CONTRIB_EPSILONS else "Keras and tf.layers"
    return epsilon, [
        f"epsilon is not stored. Set eps to yours, not PyTorch's 1e-5: {epsilon:g} is the default "
        f"of {library}."
    ]


def prelu(layer: Layer) -> Module:
    shape = shape_of(layer, "alpha", 1, 2, 3, 4)
    require_weights(layer, {"alpha": shape}, {})
    if prod(shape) != shape[-1]:
        raise NoEquivalentError("nn.PReLU has a slope for each channel, not for each position")
    return Module(call("PReLU", shape[-1]), {"weight": layer.weights["alpha"].reshaped(shape[-1])})


def attention(layer: Layer) -> Module:
    width, heads, depth = shape_of(layer, "query/kernel", 3)
    if heads * depth != width or shape_of(layer, "output/kernel", 3) != (heads, depth, width):
        return _projections(layer, heads, depth)
    inputs = {name: shape_of(layer, f"{name}/kernel", 3)[0] for name in _PROJECTIONS}
    kernels: dict[str, Shape] = {f"{name}/kernel": (n, heads, depth) for name, n in inputs.items()}
    biases: dict[str, Shape] = {f"{name}/bias": (heads, depth) for name in _PROJECTIONS}
    kernels["output/kernel"], biases["output/bias"] = (heads, depth, width), (width,)
    has_biases = "query/bias" in layer.weights
    require_weights(layer, kernels | biases if has_biases else kernels, {})
    stored = layer.weights
    matrices = [
        stored[f"{name}/kernel"].reshaped(n, width).transposed() for name, n in inputs.items()
    ]
    if set(inputs.values()) == {width}:
        tensors = {"in_proj_weight": Weight.concatenated(matrices)}
    else:
        tensors = {f"{name}_proj_weight": each for name, each in zip("qkv", matrices, strict=True)}
    tensors["out_proj.weight"] = stored["output/kernel"].reshaped(width, width).transposed()
    if has_biases:
        flat = [stored[f"{name}/bias"].reshaped(width) for name in _PROJECTIONS]
        tensors |= {
            "in_proj_bias": Weight.concatenated(flat),
            "out_proj.bias": stored["output/bias"],
        }
    made = call(
        "MultiheadAttention",
        width,
        heads,
        bias=None if has_biases else False,
        kdim=None if inputs["key"] == width else inputs["key"],
        vdim=None if inputs["value"] == width else inputs["value"],
        batch_first=True,
    )
    return Module(made, tensors, ["pass (query, key, value); Keras takes (query, value, key)."])


def _projections(layer: Layer, heads: int, depth: int) -> Module:
    """nn.MultiheadAttention needs heads that add up to the width of its input and its output."""
    calls, tensors = [], {}
    for name in (*_PROJECTIONS, "output"):
        shape = shape_of(layer, f"{name}/kernel", 3)
        inputs = prod(shape[: 2 if name == "output" else 1])
        outputs, bias = prod(shape) // inputs, layer.weights.get(f"{name}/bias")
        if bias and prod(bias.shape) != outputs:
            raise NoEquivalentError(f"its {name} has a bias that does not fit its kernel")
        kernel = layer.weights[f"{name}/kernel"]
        tensors[f"{name}.weight"] = kernel.reshaped(inputs, outputs).transposed()
        if bias:
            tensors[f"{name}.bias"] = bias.reshaped(outputs)
        calls.append(f"{name!r}: {call('Linear', inputs, outputs, bias=None if bias else False)}")
    note = (
        f"nn.MultiheadAttention cannot have {heads} heads of {depth} at this width, so these are "
        "its projections. Cut the first three into heads for F.scaled_dot_product_attention."
    )
    return Module(f"nn.ModuleDict({{{', '.join(calls)}}})", tensors, [note])
