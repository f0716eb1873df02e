"""The values of a V1 slice: a `TensorProto` with nothing but the repeated field of its dtype."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.read_plan import Array, bytes_of
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.faults import MalformedError

# Packed at fixed width, and so stored just as NumPy holds them.
RAW_FIELDS = {"float32": 5, "float64": 6, "complex64": 9, "complex128": 12}
_SMALL_INTEGERS = ("int8", "int16", "int32", "uint8", "uint16", "qint8", "quint8", "qint32")
FIELDS = RAW_FIELDS | dict.fromkeys(_SMALL_INTEGERS, 7)
FIELDS |= {"string": 8, "int64": 10, "bool": 11, "float16": 13}


def least_stored_bytes(dtype: DType, count: int) -> int:
    return count * (dtype.size if dtype.name in RAW_FIELDS else 1)


def sole_dtype(field: int) -> DType | None:
    """The dtype whose values a field holds, unless several share it."""
    names = [name for name, number in FIELDS.items() if number == field]
    return dtypes.as_dtype(names[0]) if len(names) == 1 else None


def decode_values(proto: Bytes, dtype: DType, shape: Shape) -> Array:
    import numpy as np

    from tfckpt_formats.encoding.varint_arrays import decode_varints

    count, wanted = prod(shape), FIELDS[dtype.name]
    stored = (content for number, _, content in wire.fields(proto) if number == wanted)
    wrong_count = MalformedError(f"it does not hold the {count:,} values of its shape")
    if dtype is dtypes.string:
        strings = np.fromiter(map(bytes, stored), object)
        if len(strings) != count:
            raise wrong_count
        return strings.reshape(shape)
    # Protobuf lets a writer pack numbers or list them one by one; joined, both are the same.
    data = next(stored, b"")
    if (second := next(stored, None)) is not None:
        joined = bytearray(data) + second
        for piece in stored:
            joined += piece
        data = memoryview(joined)
    if dtype.name in RAW_FIELDS:
        if len(data) != count * dtype.size:
            raise wrong_count
        return np.frombuffer(data, dtype.numpy).reshape(shape)
    if len(data) < count:
        raise wrong_count
    out = np.empty(count, dtype.numpy)
    if decode_varints(data, out.view(np.uint16) if dtype is dtypes.float16 else out) != len(data):
        raise wrong_count
    return out.reshape(shape)


def encode_values(chunks: Iterable[Array], dtype: DType) -> list[Bytes]:
    """The message in pieces, from contiguous vectors."""
    from tfckpt_formats.encoding.varint_arrays import encode_varints

    number = FIELDS[dtype.name]
    pieces: list[Bytes]
    if dtype is dtypes.string:
        return [b"".join(wire.bytes_field(number, item) for item in chunk) for chunk in chunks]
    if dtype.name in RAW_FIELDS:
        pieces = [bytes_of(chunk) for chunk in chunks]
    else:
        pieces = [encode_varints(c.view("u2") if dtype is dtypes.float16 else c) for c in chunks]
    return [wire.field_head(number, sum(map(len, pieces))), *pieces] if pieces else []
