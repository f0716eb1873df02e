"""Nested lists, tuples and mappings of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

_SEQUENCES: tuple[type[Any], ...] = (list, tuple, type({}.values()))


def is_nested(value: Any) -> bool:
    return isinstance(value, (Mapping, *_SEQUENCES))


def leaves(nested: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, nested)
    return found


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    if isinstance(nested, Mapping):
        return {key: map_leaves(function, value) for key, value in nested.items()}
    if isinstance(nested, _SEQUENCES):
        items = [map_leaves(function, item) for item in nested]
        if not isinstance(nested, tuple):
            return items
        return type(nested)(*items) if hasattr(nested, "_fields") else tuple(items)
    return function(nested)


def shaped_like(nested: Any, flat: Iterable[Any]) -> Any:
    remaining = iter(flat)
    return map_leaves(lambda _: next(remaining), nested)


def leaves_like(nested: Any, values: Any) -> list[Any]:
    """The item of `values` at each leaf of `nested`. Mappings are matched by key, not by order."""
    if isinstance(nested, Mapping):
        pairs = [(item, values[key]) for key, item in nested.items()]
    elif isinstance(nested, _SEQUENCES):
        pairs = list(zip(nested, values, strict=True))
    else:
        return [values]
    return [leaf for item, value in pairs for leaf in leaves_like(item, value)]
