"""The entries of a bundle's index, both ways."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.slice_messages import Extents, decode_shape, encode_shape, encode_slice
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.limits import MAX_SLICES, require_within


class Place(NamedTuple):
    """Where an entry's data lies; or, for a partitioned tensor, its encoded slices."""

    shard: int
    offset: int
    size: int
    crc: int
    slices: list[Bytes]


def decode_type(entry: bytes) -> tuple[DType, Shape]:
    enum, shape = 0, bytearray()
    for number, value, content in wire.fields(entry):
        if number == 1:
            enum = value
        elif number == 2:
            shape += content
    return dtypes.from_enum(enum), decode_shape(bytes(shape))


@lru_cache(maxsize=1024)
def encode_type(dtype: DType, shape: Shape) -> bytes:
    return wire.number_field(1, dtype.as_datatype_enum) + wire.bytes_field(2, encode_shape(shape))


def decode_place(entry: bytes) -> Place:
    numbers, crc, slices = [0] * 6, 0, []
    for number, value, content in wire.fields(entry):
        if number < 6:
            numbers[number] = value
        elif number == 6:
            crc = int.from_bytes(content, "little")
        elif number == 7:
            slices.append(content)
            require_within(len(slices), MAX_SLICES, "the number of slices of a tensor")
    return Place(numbers[3], numbers[4], numbers[5], crc, slices)


def encode_place(shard: int, offset: int, size: int, crc: int) -> bytes:
    stored_crc = b"\x35" + crc.to_bytes(4, "little") if crc else b""
    field = wire.number_field
    return field(3, shard) + field(4, offset) + field(5, size) + stored_crc


def encode_slices(shard: int, slices: Iterable[Extents]) -> bytes:
    """The rest of a partitioned tensor's entry. As TensorFlow merges, it names the first shard."""
    listed = (wire.bytes_field(7, encode_slice(extents)) for extents in slices)
    return wire.number_field(3, shard) + b"".join(listed)
