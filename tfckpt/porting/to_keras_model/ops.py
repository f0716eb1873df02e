"""TensorFlow functions that were called on a model's tensors, as `keras.ops`.

Each rule takes the new op's name, and then the arguments of the TensorFlow function.
"""

import re
from collections.abc import Callable
from inspect import signature
from typing import Any

from tfckpt.porting.to_keras_model.new_layers import (
    NewLayer,
    NoEquivalentError,
    Tensor,
    applied,
    constant,
    new_op,
)
from tfckpt_formats.keras_model.description import Function, Output, outputs_in

Rule = Callable[..., Tensor]

_NAMESPACE = re.compile(r"(compat\.v\d\.)?(raw_ops\.|math\.|linalg\.|nn\.|__operators__\.)?")
_UNARY = {
    **{name: name.title() for name in ("ceil", "cos", "cosh", "exp", "expm1", "floor", "log")},
    **{name: name.title() for name in ("negative", "reciprocal", "round", "sign", "sin", "sinh")},
    **{name: name.title() for name in ("sqrt", "square", "tan", "tanh")},
    **{name: f"Arc{name[1:]}" for name in ("acos", "acosh", "asin", "asinh", "atan", "atanh")},
    **{name: f"nn.{name.title()}" for name in ("elu", "relu", "relu6", "selu", "sigmoid", "silu")},
    **{name: f"nn.{name.title()}" for name in ("softplus", "softsign")},
    "abs": "Absolute",
    "erf": "math.Erf",
    "is_finite": "Isfinite",
    "is_inf": "Isinf",
    "is_nan": "Isnan",
    "log1p": "Log1p",
    "log_sigmoid": "nn.LogSigmoid",
    "logical_not": "LogicalNot",
    "rsqrt": "math.Rsqrt",
    "stop_gradient": "core.StopGradient",
    "swish": "nn.Silu",
}
_BINARY = {
    **{name: name.title() for name in ("add", "divide", "multiply", "subtract")},
    **{name: name.title() for name in ("equal", "greater", "less", "maximum", "minimum")},
    "divide_no_nan": "DivideNoNan",
    "floor_div": "FloorDivide",
    "floordiv": "FloorDivide",
    "floormod": "Mod",
    "greater_equal": "GreaterEqual",
    "less_equal": "LessEqual",
    "logical_and": "LogicalAnd",
    "logical_or": "LogicalOr",
    "logical_xor": "LogicalXor",
    "mod": "Mod",
    "not_equal": "NotEqual",
    "pow": "Power",
    "realdiv": "Divide",
    "truediv": "TrueDivide",
}
_REDUCTIONS = {
    **{name: name.title() for name in ("all", "any", "max", "mean", "min", "prod", "std", "sum")},
    "logsumexp": "math.Logsumexp",
    "variance": "Var",
}


def ported_op(function: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> Tensor:
    """Where no rule fits, the result is a Lambda that refers to a function of the user's."""
    kwargs = {key: value for key, value in kwargs.items() if key != "name" and value is not None}
    rule = _RULES.get(_NAMESPACE.sub("", function, count=1))
    try:
        if rule is None:
            raise NoEquivalentError("tfckpt knows no op that does")
        try:
            signature(rule).bind(name, *args, **kwargs)
        except TypeError:
            raise NoEquivalentError("its op has other arguments") from None
        return rule(name, *args, **kwargs)
    except NoEquivalentError as reason:
        return _reference(function, name, args, kwargs, str(reason))


def _reference(
    function: str, name: str, args: list[Any], kwargs: dict[str, Any], why: str
) -> Tensor:
    tensors = outputs_in([args, list(kwargs.values())])
    plain = {key: value for key, value in kwargs.items() if not outputs_in(value)}
    if constants := [value for value in args if not outputs_in(value)]:
        plain["constants"] = constants
    layer = NewLayer(name, "Lambda", {"function": Function(f"tf.{function}"), "arguments": plain})
    inputs = "a list of its tensors" if tensors[1:] else "its tensor"
    layer.notes.append(
        f"it calls tf.{function}, and {why}. Your function gets {inputs}"
        + (f", and the keywords {', '.join(plain)}." if plain else ".")
    )
    return applied(layer, tensors if tensors[1:] else tensors[0])


def _op(class_name: str, name: str, /, *tensors: Any, **settings: Any) -> Tensor:
    return applied(new_op(class_name, name, **settings), *map(constant, tensors))


def _unary(class_name: str) -> Rule:
    return lambda name, x: _op(class_name, name, x)


def _binary(class_name: str) -> Rule:
    return lambda name, x, y: _op(class_name, name, x, y)


def _reduction(class_name: str) -> Rule:
    def rule(
        name: str, x: Any, axis: Any = None, keepdims: Any = False, keep_dims: Any = False
    ) -> Tensor:
        return _op(class_name, name, x, axis=axis, keepdims=bool(keepdims or keep_dims))

    return rule


def _listed(tensors: Any) -> list[Any]:
    return [constant(each) for each in tensors] if isinstance(tensors, list) else [tensors]


def _get_item(name: str, x: Any, slice_spec: Any = None) -> Tensor:
    def index(spec: Any) -> Any:
        match spec:
            case {"start": _, "stop": _, "step": _} if not outputs_in(spec):
                return {"class_name": "__slice__", "config": spec}
            case {"class_name": "__ellipsis__"}:
                return {"class_name": "__ellipsis__", "config": {}}
            case int() | None:
                return spec
        raise NoEquivalentError("its index is computed by the model")

    key = (
        [index(each) for each in slice_spec] if isinstance(slice_spec, list) else index(slice_spec)
    )
    return applied(new_op("GetItem", name), x, key)


def _is_batch_size(value: Any) -> bool:
    """Whether it is `tf.shape(x)[0]`."""
    if not isinstance(value, Output) or value.call.layer.class_name != "GetItem":
        return False
    shape, key = value.call.args
    function = shape.call.layer.settings.get("function") if isinstance(shape, Output) else None
    return key in (0, [0]) and isinstance(function, Function) and function.name.endswith(".shape")


def _reshape(name: str, x: Any, shape: Any) -> Tensor:
    if isinstance(shape, Output) and shape.call.layer.class_name == "Stack":
        shape = shape.call.args[0]
    if isinstance(shape, list) and len(outputs_in(shape)) == 1 and -1 not in shape:
        shape = [-1 if isinstance(size, Output) else size for size in shape]
    if isinstance(shape, list) and shape and _is_batch_size(shape[0]) and not outputs_in(shape[1:]):
        return applied(NewLayer(name, "Reshape", {"target_shape": shape[1:]}), x)
    return _op("Reshape", name, x, newshape=shape)


def _transpose(name: str, x: Any, perm: Any = None, conjugate: Any = False) -> Tensor:
    return _op("Transpose", name, _op("Conjugate", name, x) if conjugate else x, axes=perm)


def _matmul(name: str, a: Any, b: Any, **options: Any) -> Tensor:
    def oriented(x: Any, side: str) -> Any:
        if options.get(f"transpose_{side}") or options.get(f"adjoint_{side}"):
            return _op("Moveaxis", f"{name}_{side}", x, source=-1, destination=-2)
        return x

    return _op("Matmul", name, oriented(a, "a"), oriented(b, "b"))


def _split(name: str, x: Any, num_or_size_splits: Any, axis: Any = 0, num: Any = None) -> Tensor:
    sections = sizes = num_or_size_splits
    if isinstance(sizes, list):
        if not all(type(size) is int for size in sizes) or -1 in sizes[:-1]:
            raise NoEquivalentError("the size of one of its parts is not stored")
        sections = [sum(sizes[:count]) for count in range(1, len(sizes))]
    return _op("Split", name, x, indices_or_sections=sections, axis=axis)


def _pad(
    name: str, x: Any, paddings: Any, mode: Any = "CONSTANT", constant_values: Any = 0
) -> Tensor:
    made = _op("Pad", name, x, pad_width=paddings, mode=str(mode).lower())
    if constant_values:
        made.call.kwargs["constant_values"] = constant_values
    return made


def _sum_of_squares(name: str, x: Any, axis: Any, keepdims: Any) -> Tensor:
    squares = _op("Square", f"{name}_square", x)
    return _op("Sum", f"{name}_sum", squares, axis=axis, keepdims=keepdims)


def _norm(
    name: str, x: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = False
) -> Tensor:
    if ord != "euclidean" and (ord != 2 or isinstance(axis, list)):
        raise NoEquivalentError("it is no Euclidean norm")
    return _op("Sqrt", name, _sum_of_squares(name, x, axis, keepdims))


def _l2_normalize(name: str, x: Any, axis: Any = None, epsilon: Any = 1e-12) -> Tensor:
    floored = _op("Maximum", f"{name}_floor", _sum_of_squares(name, x, axis, True), epsilon)
    return _op("Multiply", name, x, _op("math.Rsqrt", f"{name}_scale", floored))


def _add_n(name: str, tensors: Any) -> Tensor:
    return _op("Sum", name, _op("Stack", f"{name}_stack", _listed(tensors), axis=0), axis=0)


def _gather(name: str, x: Any, indices: Any, axis: Any = 0, batch_dims: Any = 0) -> Tensor:
    if batch_dims:
        raise NoEquivalentError("it has batch_dims")
    return _op("Take", name, x, indices, axis=axis)


def _resize(
    name: str,
    x: Any,
    size: Any,
    method: Any = "bilinear",
    preserve_aspect_ratio: Any = False,
    antialias: Any = False,
) -> Tensor:
    if preserve_aspect_ratio or method not in ("bilinear", "nearest", "bicubic"):
        raise NoEquivalentError("Keras 3 does not resize in that way")
    settings = {"interpolation": method, "antialias": antialias, "data_format": "channels_last"}
    return _op("image.Resize", name, x, size=size, **settings)


def _blocks(class_name: str) -> Rule:
    def rule(name: str, x: Any, block_size: Any, data_format: Any = "NHWC") -> Tensor:
        if data_format != "NHWC":
            raise NoEquivalentError("it has channels first")
        return _op(class_name, name, x, block_size=block_size, data_format="channels_last")

    return rule


def _arg(class_name: str) -> Rule:
    return lambda name, x, axis=0, output_type=None: _op(class_name, name, x, axis=axis)


def _identity(name: str, x: Any, dtype: Any = None) -> Tensor:
    if dtype:
        return _op("core.Cast", name, x, dtype=dtype)
    return applied(NewLayer(name, "Identity", {"autocast": False}), x)


def _bias_add(name: str, x: Any, bias: Any, data_format: Any = "NHWC") -> Tensor:
    if not str(data_format).endswith("C"):
        raise NoEquivalentError("it has channels first")
    return _op("Add", name, x, bias)


def _cumsum(
    name: str, x: Any, axis: Any = 0, exclusive: Any = False, reverse: Any = False
) -> Tensor:
    if exclusive or reverse:
        raise NoEquivalentError("it is exclusive or reversed")
    return _op("Cumsum", name, x, axis=axis)


_RULES: dict[str, Rule] = {
    **{function: _unary(class_name) for function, class_name in _UNARY.items()},
    **{function: _binary(class_name) for function, class_name in _BINARY.items()},
    **{f"reduce_{kind}": _reduction(class_name) for kind, class_name in _REDUCTIONS.items()},
    "add_n": _add_n,
    "argmax": _arg("Argmax"),
    "argmin": _arg("Argmin"),
    "atan2": lambda name, y, x: _op("Arctan2", name, y, x),
    "bias_add": _bias_add,
    "broadcast_to": lambda name, x, shape: _op("BroadcastTo", name, x, shape=shape),
    "cast": _identity,
    "clip_by_value": lambda name, x, clip_value_min, clip_value_max: _op(
        "Minimum", name, _op("Maximum", f"{name}_min", x, clip_value_min), clip_value_max
    ),
    "concat": lambda name, xs, axis: _op("Concatenate", name, _listed(xs), axis=axis),
    "convert_to_tensor": _identity,
    "cumsum": _cumsum,
    "depth_to_space": _blocks("nn.DepthToSpace"),
    "expand_dims": lambda name, x, axis: _op("ExpandDims", name, x, axis=axis),
    "gather": _gather,
    "gelu": lambda name, x, approximate=False: _op("nn.Gelu", name, x, approximate=approximate),
    "getitem": _get_item,
    "identity": _identity,
    "image.resize": _resize,
    "l2_normalize": _l2_normalize,
    "leaky_relu": lambda name, x, alpha=0.2: _op("nn.LeakyRelu", name, x, negative_slope=alpha),
    "log_softmax": lambda name, x, axis=-1: _op("nn.LogSoftmax", name, x, axis=axis),
    "matmul": _matmul,
    "norm": _norm,
    "one_hot": lambda name, x, depth, axis=-1, dtype="float32": _op(
        "nn.OneHot", name, x, num_classes=depth, axis=axis, dtype=dtype
    ),
    "ones_like": lambda name, x, dtype=None: _op("OnesLike", name, x, dtype=dtype),
    "pad": _pad,
    "repeat": lambda name, x, repeats, axis=None: _op(
        "Repeat", name, x, repeats=repeats, axis=axis
    ),
    "reshape": _reshape,
    "reverse": lambda name, x, axis: _op("Flip", name, x, axis=axis),
    "roll": lambda name, x, shift, axis: _op("Roll", name, x, shift=shift, axis=axis),
    "softmax": lambda name, x, axis=-1: _op("nn.Softmax", name, x, axis=axis),
    "space_to_depth": _blocks("nn.SpaceToDepth"),
    "split": _split,
    "squared_difference": lambda name, x, y: _op(
        "Square", name, _op("Subtract", f"{name}_difference", x, y)
    ),
    "squeeze": lambda name, x, axis=None: _op("Squeeze", name, x, axis=axis),
    "stack": lambda name, xs, axis=0: _op("Stack", name, _listed(xs), axis=axis),
    "tensordot": lambda name, a, b, axes: _op("Tensordot", name, a, b, axes=axes),
    "tile": lambda name, x, multiples: _op("Tile", name, x, repeats=multiples),
    "transpose": _transpose,
    "unstack": lambda name, x, num=None, axis=0: _op("core.Unstack", name, x, num=num, axis=axis),
    "where": lambda name, condition, x, y: _op("Where", name, condition, x, y),
    "zeros_like": lambda name, x, dtype=None: _op("ZerosLike", name, x, dtype=dtype),
}
