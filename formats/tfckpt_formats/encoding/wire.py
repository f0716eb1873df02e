"""Protobuf's wire format, for the hot paths and for values too large to copy into a message.

A message is a run of fields. Each is a varint tag, `number << 3 | wire type`, and then a varint
(type 0), 8 bytes (1), a varint length and that many bytes (2), or 4 bytes (5).
"""

from collections import deque
from collections.abc import Iterator
from typing import TypeAlias

from tfckpt_formats.faults import MalformedError

Bytes: TypeAlias = bytes | memoryview
_UINT64 = (1 << 64) - 1
_FIXED_WIDTHS = {1: 8, 5: 4}
_ONE_BYTE = [bytes([number]) for number in range(128)]


def encode_varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _ONE_BYTE[number]
    number &= _UINT64
    encoded = []
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def decode_varint(data: Bytes, at: int) -> tuple[int, int]:
    """The unsigned number at `at`, and where it ends."""
    number = shift = 0
    for byte in data[at : at + 10]:
        at += 1
        if byte < 128:
            return (number | byte << shift) & _UINT64, at
        number |= (byte & 127) << shift
        shift += 7
    raise MalformedError("a varint is cut short or too long")


def signed(number: int) -> int:
    return number - (1 << 64) if number >> 63 else number


def number_field(number: int, value: int) -> bytes:
    """A varint field; as in proto3, nothing for zero."""
    return _ONE_BYTE[number << 3] + encode_varint(value) if value else b""


def field_head(number: int, length: int) -> bytes:
    """What precedes the bytes of a string or a nested message."""
    return _ONE_BYTE[number << 3 | 2] + encode_varint(length)


def bytes_field(number: int, value: bytes) -> bytes:
    return field_head(number, len(value)) + value


def fields(data: Bytes) -> Iterator[tuple[int, int, Bytes]]:
    """Each field's number, its value if it is a varint (else 0), and its bytes."""
    at, end = 0, len(data)
    while at < end:
        tag = data[at]
        tag, at = (tag, at + 1) if tag < 128 else decode_varint(data, at)
        start, value, wire_type = at, 0, tag & 7
        if wire_type == 0:
            value, at = decode_varint(data, at)
        elif wire_type == 2:
            short = at < end and data[at] < 128
            length, start = (data[at], at + 1) if short else decode_varint(data, at)
            at = start + length
        elif wire_type in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[wire_type]
        else:
            raise MalformedError(f"a field has the unknown wire type {wire_type}")
        if at > end:
            raise MalformedError("a field runs past the end of its message")
        yield tag >> 3, value, data[start:at]


def submessage(data: Bytes, *path: int) -> Bytes | None:
    """The bytes of a nested field, if it is there."""
    for wanted in path:
        last = deque((content for number, _, content in fields(data) if number == wanted), 1)
        if not last:
            return None
        data = last[0]
    return data
