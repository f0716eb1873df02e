"""Numbers as text, and text as numbers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import NUMBER, Array, define
from tfckpt.eager.opdef.specs import same_shape, scalar_shape
from tfckpt.eager.ops.common import allocate
from tfckpt_formats.dtypes import DType


def parser_for(dtype: DType) -> Callable[[bytes], Any]:
    """Reads a number as C does: no underscores, and nothing that overflows an integer."""
    if not (dtype.is_integer or dtype.is_floating):
        raise ValueError(f"text cannot be read as {dtype}")
    limits = np.iinfo(dtype.numpy) if dtype.is_integer else None

    def parse(text: bytes) -> float:
        try:
            if b"_" not in text:
                if limits is None:
                    return float.fromhex(text.decode()) if b"x" in text.lower() else float(text)
                if limits.min <= (number := int(text)) <= limits.max:
                    return number
        except ValueError:
            pass
        raise ValueError(f"{text[:80]!r} is not a valid {dtype}")

    return parse


@define(
    "StringToNumber(string_tensor: string) -> output: out_type=float32",
    out_type="float32 float64 int32 int64 uint32 uint64",
    shape=same_shape,
    grad=None,
)
def _string_to_number(strings: Array, *, out_type: DType) -> Array:
    return allocate.map_elements(parser_for(out_type), strings, out_type.numpy)


@define("AsString(input: T) -> output: string", T=f"{NUMBER} bool string", shape=same_shape)
def _as_string(
    values: Array,
    *,
    T: DType,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: bytes = b"",
) -> Array:
    inexact = T.is_floating or T.is_complex
    if not inexact and (scientific or shortest or precision >= 0):
        raise ValueError("scientific, shortest and precision are only for floating-point numbers")
    if scientific and shortest:
        raise ValueError("scientific and shortest cannot both be chosen")
    if fill not in (b"", b" ", b"+", b"-", b"0", b"#"):
        raise ValueError("fill must be one of ' ', '+', '-', '0' and '#'")
    allocate.require_room([values.size, max(width, precision, 0)], np.uint8)
    if T.is_bool:
        return allocate.map_elements(lambda truth: b"true" if truth else b"false", values)

    size = b"%d" % width if width > 0 else b""
    if not inexact:
        template = b"%" + fill + size + (b"d" if T.is_integer else b"s")
        return allocate.map_elements(template.__mod__, values)
    digits = b".%d" % precision if precision >= 0 else b""
    style = size + digits + (b"g" if shortest else b"e" if scientific else b"f")

    def real(number: float) -> bytes:
        flag = fill if math.isfinite(number) else fill.strip(b"0")
        return (b"%" + flag + style) % number

    if T.is_complex:
        return allocate.map_elements(lambda z: b"(%s,%s)" % (real(z.real), real(z.imag)), values)
    return allocate.map_elements(real, values.astype(np.float64))


def _element(value: Array) -> bytes:
    item = value.item()
    if isinstance(item, bytes):
        return b'"%s"' % item
    if not isinstance(item, float):
        return str(item + 0).encode()
    few, enough = (15, 17) if value.itemsize == 8 else (6, 9)
    short = b"%.*g" % (few, item)
    exact = (np.float64 if value.itemsize == 8 else np.float32)(short) == item
    return short if exact else b"%.*g" % (enough, item)


def _summary(values: Array, edge: int, depth: int = 1) -> bytes:
    if values.ndim == 0:
        return _element(values)
    count = len(values)
    shown = [*range(edge), None, *range(count - edge, count)] if 0 <= 2 * edge < count else None
    parts = [
        b"..." if row is None else _summary(values[row, ...], edge, depth + 1)
        for row in shown or range(count)
    ]
    gap = b"\n" * (values.ndim - 1) + b" " * depth if values.ndim > 1 else b" "
    return b"[%s]" % allocate.join(gap, parts)


@define("StringFormat(inputs: *T) -> output: string", shape=scalar_shape)
def _string_format(
    inputs: list[Array], *, template: bytes = b"%s", placeholder: bytes = b"%s", summarize: int = 3
) -> Array:
    first, *gaps = template.split(placeholder)
    if len(gaps) != len(inputs):
        raise ValueError(f"the template has {len(gaps)} placeholders for {len(inputs)} inputs")
    parts = [_summary(value, summarize) + gap for value, gap in zip(inputs, gaps, strict=True)]
    return np.array(first + allocate.join(b"", parts), object)
