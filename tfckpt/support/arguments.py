"""Refusing an argument of the wrong kind, by showing the right form."""

import reprlib
from collections.abc import Iterable
from typing import Any

from tfckpt_formats.errors import WrongKindError


def wrong_kind(keyword: str, value: object, example: str) -> WrongKindError:
    return WrongKindError(
        f"{keyword}={reprlib.repr(value)} has the wrong form. Write it as in {keyword}={example}."
    )


def require_kind(keyword: str, value: object, kinds: Any, example: str) -> None:
    """`kinds` is what `isinstance` takes: `require_kind("last", last, Integral | None, "5")`."""
    if not isinstance(value, kinds):
        raise wrong_kind(keyword, value, example)


def by_name(keyword: str, value: Any, example: str) -> dict[str, Any]:
    """A mapping of names or globs to settings, or its pairs. None is an empty one."""
    try:
        mapping = dict(value or {})
    except (TypeError, ValueError):
        raise wrong_kind(keyword, value, example) from None
    if not all(isinstance(key, str) for key in mapping):
        raise wrong_kind(keyword, value, example)
    return mapping


def texts(keyword: str, value: object, example: str) -> list[str]:
    """One string or several, as a list. None is an empty one."""
    if value is None:
        return []
    items: list[Any] = (
        list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    )
    if not all(isinstance(item, str) for item in items):
        raise wrong_kind(keyword, value, example)
    return items
