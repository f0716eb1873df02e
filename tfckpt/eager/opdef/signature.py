"""The notation for an op's inputs and outputs: `ConcatV2(values: N*T, axis: Tidx) -> output: T`.

A type is a dtype (`int32`), a type attribute with or without a default (`T`, `Tidx=int32`), a list
of either whose length is an attribute (`N*T`), or a list of mixed types (`*Tlist`).
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfckpt.eager.errors import OpError
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_SIGNATURE = re.compile(r"\s*(\w+)\s*\((.*)\)\s*(?:->(.*))?", re.DOTALL)
_ARG = re.compile(r"\s*(\w+)\s*:\s*(?:(\w*)\s*(\*)\s*)?(\w+)\s*(?:=\s*(\w+)\s*)?")
_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}


class Arg(NamedTuple):
    """One input or output, which may be a list of tensors."""

    name: str
    dtype: DType | None = None  # Its one possible dtype,
    type_attr: str | None = None  # or the attribute that holds its dtype,
    list_attr: str | None = None  # or the attribute that holds a dtype for each tensor.
    count_attr: str | None = None  # The attribute that holds the length of a list of one dtype.
    is_list: bool = False
    default: DType | None = None  # Of `type_attr`.


def op_name(signature: str) -> str:
    return signature.partition("(")[0].strip()


def parse_signature(signature: str) -> tuple[tuple[Arg, ...], tuple[Arg, ...]]:
    match = _SIGNATURE.fullmatch(signature)
    if not match:
        raise OpError(f"{signature!r} is not a signature such as 'Cube(x: T) -> y: T'")
    inputs, outputs = (
        tuple(_parse_arg(text, signature) for text in (part or "").split(",") if text.strip())
        for part in match.group(2, 3)
    )
    return inputs, outputs


def _parse_arg(text: str, signature: str) -> Arg:
    match = _ARG.fullmatch(text)
    if not match:
        raise OpError(f"in {signature!r}, {text.strip()!r} is not of the form 'name: type'")
    name, count, star, kind, default = match.groups()
    if star and not count:
        return Arg(name, list_attr=kind, is_list=True)
    if kind in _DTYPES:
        return Arg(name, dtype=_DTYPES[kind], count_attr=count, is_list=bool(star))
    fallback = dtypes.as_dtype(default) if default else None
    return Arg(name, type_attr=kind, count_attr=count, is_list=bool(star), default=fallback)


def grouped(flat: Sequence[Any], sizes: Sequence[int | None]) -> list[Any]:
    """One item per argument: a list where `sizes` has a length, and a single value for None."""
    groups = []
    start = 0
    for size in sizes:
        groups.append(flat[start] if size is None else list(flat[start : start + size]))
        start += 1 if size is None else size
    return groups
