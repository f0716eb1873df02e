"""`TensorFlowOpLayer`, which holds one node of a graph, as a call of a TensorFlow function.

TensorFlow 2.0 to 2.3 made these, where later versions make a `TFOpLambda`.
"""

import base64
from typing import Any

from tfckpt_formats.keras_model.archive_weights import group_name
from tfckpt_formats.keras_model.description import KerasLayer, outputs_in

# Where the function is not called as the op is, in snake case.
_FUNCTIONS = {
    **{op: f"reduce_{op.lower()}" for op in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum")},
    "AddV2": "add",
    "ArgMax": "argmax",
    "ArgMin": "argmin",
    "BatchMatMul": "matmul",
    "BatchMatMulV2": "matmul",
    "DivNoNan": "divide_no_nan",
    "FloorMod": "floormod",
    "GatherV2": "gather",
    "MatMul": "matmul",
    "MirrorPad": "pad",
    "Mul": "multiply",
    "Neg": "negative",
    "RealDiv": "realdiv",
    "ReverseV2": "reverse",
    "SelectV2": "where",
    "SplitV": "split",
    "Sub": "subtract",
}
_KEYWORDS = {
    **{name: name for name in ("alpha", "axis", "batch_dims", "block_size", "data_format", "mode")},
    **{name: name for name in ("exclusive", "keep_dims", "num", "reverse")},
    **{name: name for name in ("transpose_a", "transpose_b")},
    "DstT": "dtype",
    "adj_x": "adjoint_a",
    "adj_y": "adjoint_b",
    "squeeze_dims": "axis",
}
_DTYPES = {"DT_FLOAT": "float32", "DT_DOUBLE": "float64", "DT_HALF": "float16"}


def as_function(layer: KerasLayer, tensors: Any) -> tuple[str, list[Any], dict[str, Any]]:
    """The function's name, arguments and keywords."""
    node = layer.setting("node_def", dict, {})
    op, stored = str(node.get("op")), node.get("attr")
    attributes = (
        {name: _value(layer, each) for name, each in (stored or {}).items()}
        if isinstance(stored, dict)
        else {}
    )
    args: list[Any] = outputs_in(tensors)
    constants = layer.setting("constants", dict, {})
    if not all(place.isdecimal() and len(place) < 6 for place in constants):
        raise layer.corrupt("has constants with no place")
    for place in sorted(constants, key=int):
        args.insert(int(place), constants[place])
    kwargs = {_KEYWORDS[name]: v for name, v in attributes.items() if name in _KEYWORDS and v != []}
    match op, args:
        case "ConcatV2", [*joined, axis]:
            return "concat", [joined, axis], {}
        case "Pack", _:
            return "stack", [args], kwargs
        case "AddN", _:
            return "add_n", [args], {}
        case "Unpack", _:
            return "unstack", args, kwargs
        case "Split", [axis, x]:
            return "split", [x, attributes.get("num_split"), axis], {}
        case "StridedSlice", [x, list(begin), list(end), list(steps)]:
            return "getitem", [x, _slices(attributes, begin, end, steps)], {}
    return f"raw_ops.{_FUNCTIONS.get(op) or group_name(op)}", args, kwargs


def _value(layer: KerasLayer, attribute: Any) -> Any:
    """Protobuf's JSON spells whole numbers as text, and text in base 64."""
    try:
        match attribute:
            case {"i": str(number)}:
                return int(number)
            case {"list": dict(listed)}:
                return [int(number) for number in listed.get("i", [])]
            case {"s": str(text)}:
                return base64.b64decode(text).decode()
            case {"type": str(name)}:
                return _DTYPES.get(name, name.removeprefix("DT_").lower())
            case {"b": value} | {"f": value}:
                return value
    except (ValueError, TypeError):
        raise layer.corrupt(f"has the attribute {attribute!r:.60}") from None
    return None


def _slices(
    attributes: dict[str, Any], begin: list[Any], end: list[Any], steps: list[Any]
) -> list[Any]:
    def has(mask: str, axis: int) -> bool:
        bits = attributes.get(f"{mask}_mask")
        return isinstance(bits, int) and bool(bits >> axis & 1)

    slices: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin, end, steps, strict=False)):
        if has("ellipsis", axis):
            slices.append({"class_name": "__ellipsis__"})
        elif has("new_axis", axis):
            slices.append(None)
        elif has("shrink_axis", axis):
            slices.append(start)
        else:
            start, stop = None if has("begin", axis) else start, None if has("end", axis) else stop
            slices.append({"start": start, "stop": stop, "step": step})
    return slices
