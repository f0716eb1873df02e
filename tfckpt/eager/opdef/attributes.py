"""Typed attributes. A kernel's keyword-only parameters declare them, by their annotations."""

from __future__ import annotations

import inspect
import operator
import reprlib
import types
import typing
from collections import abc
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.specs import Shape, as_shape
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import UnsupportedError

REQUIRED = inspect.Parameter.empty


class AttrType(NamedTuple):
    name: str  # For messages.
    parse: Callable[[Any], Any]  # Gives the one spelling of a value, or raises.


class Attribute(NamedTuple):
    name: str
    type: AttrType
    default: Any = REQUIRED
    allowed: str | None = None  # Of a type attribute: the names and kinds of its dtypes.

    def allows(self, dtype: DType) -> bool:
        return self.allowed is None or not {dtype.name, dtype.kind}.isdisjoint(self.allowed.split())

    def convert(self, op_name: str, value: Any) -> Any:
        try:
            parsed = self.type.parse(value)
        except (TypeError, ValueError, UnsupportedError):
            raise OpError(
                f"{op_name}: attribute {self.name} must be {self.type.name}, "
                f"not {reprlib.repr(value)}"
            ) from None
        if self.allowed is not None and parsed is not None:
            for dtype in parsed if isinstance(parsed, tuple) else [parsed]:
                if not self.allows(dtype):
                    raise DTypeError(
                        f"{op_name} does not take {dtype} for {self.name}, "
                        f"only {', '.join(self.allowed.split())}"
                    )
        return parsed


def _instance(value: Any, kinds: Any) -> Any:
    if not isinstance(value, kinds):
        raise TypeError
    return value


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool | np.bool_ | str | bytes):
        raise TypeError
    return value


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return str(_instance(value, str))


def _bytes(value: Any) -> bytes:
    return _text(value).encode("utf-8", "surrogateescape")


def _items(value: Any) -> Any:
    return _instance(value, (list, tuple, range, np.ndarray))


def _shape(value: Any) -> Shape:
    if value is None:
        return None
    return as_shape([None if size is None else operator.index(size) for size in _items(value)])


def _function(value: Any) -> Any:
    return _instance(value, (str, abc.Callable))


_ANYTHING = AttrType("anything", lambda value: value)
_SIMPLE: dict[Any, AttrType] = {
    int: AttrType("an int", lambda value: operator.index(_not_bool(value))),
    float: AttrType("a float", lambda value: float(_not_bool(value))),
    bool: AttrType("a bool", lambda value: bool(_instance(value, (bool, np.bool_)))),
    str: AttrType("a string", _text),
    bytes: AttrType("a string", _bytes),
    DType: AttrType("a dtype", dtypes.as_dtype),
    Shape: AttrType("a shape", _shape),
}


def attr_type(annotation: Any) -> AttrType:
    """How to check a value against an annotation."""
    if annotation in _SIMPLE:
        return _SIMPLE[annotation]
    origin, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is Literal:
        return _one_of(arguments)
    if origin is abc.Callable:
        return AttrType("a function", _function)
    if origin in (abc.Sequence, list, tuple):
        item = attr_type(arguments[0]) if arguments else _ANYTHING
        return AttrType(
            f"a list, each item {item.name}", lambda value: tuple(map(item.parse, _items(value)))
        )
    if origin in (typing.Union, types.UnionType) and arguments[1:] == (type(None),):
        inner = attr_type(arguments[0])
        return AttrType(inner.name, lambda value: None if value is None else inner.parse(value))
    return _ANYTHING


def _one_of(choices: tuple[Any, ...]) -> AttrType:
    parse = attr_type(type(choices[0])).parse
    return AttrType(
        "one of " + ", ".join(map(repr, choices)),
        lambda value: choices[choices.index(parse(value))],
    )


def declared_by(kernel: Callable[..., Any]) -> dict[str, Attribute]:
    if isinstance(kernel, np.ufunc) or getattr(kernel, "__module__", None) == "numpy":
        return {}
    attributes = {}
    for name, parameter in inspect.signature(kernel, eval_str=True).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            annotation, default = parameter.annotation, parameter.default
            kind = attr_type(type(default) if annotation is parameter.empty else annotation)
            attributes[name] = Attribute(name, kind, default)
    return attributes


def wanted_by(function: Callable[..., Any]) -> list[str] | None:
    """The attributes that a kernel or a rule names, or None if it takes them all."""
    if isinstance(function, np.ufunc) or getattr(function, "__module__", None) == "numpy":
        return []
    parameters = inspect.signature(function).parameters.values()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
