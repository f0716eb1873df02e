"""The JSON that Keras writes, as plain values. Bytecode is left behind here, for good."""

import json
from typing import Any

from tfckpt_formats import limits
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.keras_model.description import Function

MAX_DEPTH = 100  # Of lists and objects. A nested model takes three levels.
# Beside each of these, Keras 1 and 2 note in KEY_type whether it is a value, a name or bytecode.
_MAY_BE_CODE = ("function", "output_shape", "mask", "mode", "output_mask")


def decode(text: str | bytes) -> dict[str, Any]:
    limits.require_within(len(text), limits.MAX_HEADER_BYTES, "the size of its Keras config")
    try:
        value = json.loads(text, object_hook=_plain)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"it is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise MalformedError("it is not a JSON object")
    limits.require_within(_depth(value), MAX_DEPTH, "the depth of its Keras config")
    return value


def _plain(stored: dict[str, Any]) -> Any:
    match stored:
        case {"class_name": "__tuple__" | "TensorShape", "items": items}:
            return items
        case {"class_name": "__tuple__", "config": list(items)}:
            return items
        case {"type": "ndarray", "value": value}:  # From some versions of Keras 2.0.
            return value
        case {"class_name": "__lambda__"}:
            return Function()
        case {"class_name": "function", "config": str(name)}:
            return Function(name, str(stored.get("module") or ""))
    if "function_type" in stored or "mode_type" in stored:
        _name_functions(stored)
    return stored


def _name_functions(settings: dict[str, Any]) -> None:
    for key in _MAY_BE_CODE:
        kind, value = settings.pop(f"{key}_type", "raw"), settings.get(key)
        settings.pop(f"{key}_module", None)
        if kind != "raw":
            is_named = kind == "function" and isinstance(value, str)
            settings[key] = Function(str(value) if is_named else "")
    settings.pop("module", None)


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while level:
        depth += 1
        level = [
            item
            for holder in level
            if isinstance(holder, dict | list)
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(item, dict | list)
        ]
    return depth
