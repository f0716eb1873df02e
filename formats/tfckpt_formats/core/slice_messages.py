"""The small messages that V1 and V2 share, and the key under which a slice is stored.

    Shape    {2 dim* {1 size}, 3 unknown_rank}
    Slice    {1 extent* {1 start, 2 length}}         no length: the whole axis
    Version  {1 producer, 2 min_consumer, 3 bad_consumers*}
    key      00 | name, with 00 -> 00 ff and ff -> ff 00 | 00 01 | rank | (start, length)*

The numbers in a key are coded so that their bytes sort as their values do.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.limits import MAX_KEY_BYTES, MAX_RANK, require_within

OUR_VERSION = wire.number_field(1, 1)
_KEY_NAME = re.compile(rb"\x00((?:[^\x00\xff]|\x00\xff|\xff\x00)*+)\x00\x01")


class Extents(NamedTuple):
    """A slice as it was spelled. Both spellings of a whole axis occur, under different keys."""

    box: Box
    whole_axes: tuple[int, ...] = ()  # The axes stored without a length.


def decode_name(stored: Bytes) -> str:
    return str(stored, "utf-8", "surrogateescape")


def encode_name(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def decode_shape(data: Bytes) -> Shape:
    sizes = []
    for number, value, dim in wire.fields(data):
        if number == 2:
            sizes.append(wire.signed({n: v for n, v, _ in wire.fields(dim)}.get(1, 0)))
            require_within(len(sizes), MAX_RANK, "the rank of a tensor")
        elif number == 3 and value:
            raise MalformedError("its shape has an unknown rank")
    if min(sizes, default=0) < 0:
        raise MalformedError(f"its shape {sizes} has a negative size")
    return tuple(sizes)


def encode_shape(shape: Shape) -> bytes:
    return b"".join(wire.bytes_field(2, wire.number_field(1, size)) for size in shape)


def decode_slice(data: Bytes, shape: Shape) -> Extents:
    """The extents of a slice of a tensor of this shape."""
    starts: list[int] = []
    lengths, whole_axes = [], []
    for number, _, extent in wire.fields(data):
        if number != 1:
            continue
        if len(starts) == len(shape):
            raise MalformedError(f"a slice has more axes than the shape {list(shape)}")
        start, length = _decode_extent(extent) if extent else (0, -1)
        if length == -1:
            length = shape[len(starts)]
            whole_axes.append(len(starts))
        starts.append(start)
        lengths.append(length)
    box = Box(tuple(starts), tuple(lengths))
    if not box.fits(shape):
        raise MalformedError(f"the slice {box} does not lie within the shape {list(shape)}")
    return Extents(box, tuple(whole_axes))


def _decode_extent(extent: Bytes) -> tuple[int, int]:
    start, length, at = 0, -1, 0
    if extent[0] == 0x08:
        start, at = wire.decode_varint(extent, 1)
    if at < len(extent) and extent[at] == 0x10:
        length, at = wire.decode_varint(extent, at + 1)
    if at < len(extent):  # Not as TensorFlow writes it.
        numbers = {number: value for number, value, _ in wire.fields(extent)}
        start, length = numbers.get(1, 0), numbers.get(2, (1 << 64) - 1)
    return wire.signed(start), length if length < 0 else wire.signed(length)


def encode_slice(extents: Extents) -> bytes:
    encoded = []
    for axis, (start, length) in enumerate(zip(*extents.box, strict=True)):
        # A length of 0 is written out, since a missing one means the whole axis.
        extent = wire.number_field(1, start) + b"\x10" + wire.encode_varint(length)
        encoded.append(wire.bytes_field(1, b"" if axis in extents.whole_axes else extent))
    return b"".join(encoded)


def slice_key(name: str, extents: Extents) -> bytes:
    parts = encode_name(name).split(b"\x00")
    escaped = b"\x00\xff".join(part.replace(b"\xff", b"\xff\x00") for part in parts)
    rank = len(extents.box.shape)
    key = [b"\x00", escaped, b"\x00\x01", bytes([1, rank]) if rank else b"\x00"]
    for axis, (start, length) in enumerate(zip(*extents.box, strict=True)):
        key += [_ordered(start), b"\x7f" if axis in extents.whole_axes else _ordered(length)]
    return b"".join(key)


def name_refusal(name: str, slices: Iterable[Extents]) -> str | None:
    """Why readers would refuse the keys of a tensor, if they would."""
    if len(name) < MAX_KEY_BYTES // 8:
        return None
    longest = max([len(encode_name(name)), *(len(slice_key(name, each)) for each in slices)])
    if longest <= MAX_KEY_BYTES:
        return None
    return f"its name makes a key of {longest:,} bytes, past tfckpt's limit of {MAX_KEY_BYTES:,}"


def is_slice_key(key: bytes) -> bool:
    return _KEY_NAME.match(key) is not None


def slice_key_owner(key: bytes) -> str | None:
    """The name of the tensor that a slice key belongs to; None if it is no slice key."""
    match = _KEY_NAME.match(key)
    return match and decode_name(re.sub(rb"([\x00\xff])[\x00\xff]", rb"\1", match[1]))


def _ordered(number: int) -> bytes:
    width = number.bit_length() // 7 + 1
    return (((1 << width) - 1) << 7 * width | number).to_bytes(width)


def require_readable(version: Bytes, path: str) -> None:
    """Refuse a file whose writer said that readers of version 1 must."""
    for number, value, content in wire.fields(version):
        too_old = number == 1 and wire.signed(value) < 0
        too_new = number == 2 and wire.signed(value) > 1
        if too_old or too_new or (number == 3 and 1 in _packed_numbers(content)):
            raise UnsupportedError(
                f"{path}: its header rules out readers of checkpoint version 1, the only one "
                "that is known. Save it again with the program that wrote it."
            )


def _packed_numbers(data: Bytes) -> set[int]:
    numbers, at = set(), 0
    while at < len(data):
        number, at = wire.decode_varint(data, at)
        numbers.add(number)
    return numbers
