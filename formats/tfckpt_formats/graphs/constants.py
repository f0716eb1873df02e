"""TensorProto, both ways.

The elements are either raw little-endian bytes in `tensor_content`, or listed in the field for
their type. A list that is too short repeats its last element, and an empty one means zeros: a few
bytes can stand for a tensor of any size, so look at `Constant.nbytes` before reading.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from tfckpt_formats import dtypes
from tfckpt_formats.encoding.protos import message_class
from tfckpt_formats.errors import DataLossError, UnsupportedError
from tfckpt_formats.graphs.structure import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_RANK = 64  # NumPy's.

# Each type's field, and the NumPy type that gives its listed numbers the right bytes.
_LISTS = {
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
    "float16": ("half_val", "uint16"),
    "bfloat16": ("half_val", "uint16"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "bool": ("bool_val", "bool"),
}


class Constant:
    """A tensor in a graph, whose elements are decoded on request."""

    def __init__(self, message: Any) -> None:
        shape = decode_shape(message.tensor_shape)
        sizes = tuple(size for size in shape or () if size is not None)
        if sizes != shape or len(sizes) > _MAX_RANK or math.prod(filter(None, sizes)) >= 2**59:
            raise DataLossError(f"a constant has the impossible shape {str(shape)[:100]}")
        self._message = message
        self.dtype = dtypes.from_enum(message.dtype)
        self.shape = sizes
        self.nbytes = math.prod(sizes) * (self.dtype.size or 8)
        if self.dtype is dtypes.string and (listed := message.string_val):
            self.nbytes += max(0, math.prod(sizes) - len(listed)) * len(listed[-1])

    @classmethod
    def of(cls, value: NDArray[Any]) -> Constant:
        message = message_class("TensorProto")()
        encode_tensor(value, message)
        return cls(message)

    def read(self) -> NDArray[Any]:
        import numpy as np

        if not self.dtype.is_numpy_compatible:
            raise UnsupportedError(f"a constant of type {self.dtype} cannot be read")
        count = math.prod(self.shape)
        content = self._message.tensor_content
        if content and count:
            return self._from_content(content, count).reshape(self.shape)
        listed = self._from_list()[:count]
        if len(listed) == count:
            return listed.reshape(self.shape)
        filled = np.zeros(count, self.dtype.numpy)
        if len(listed):
            filled[: len(listed)] = listed
            filled[len(listed) :] = listed[-1:]
        elif self.dtype is dtypes.string:
            filled.fill(b"")
        return filled.reshape(self.shape)

    def _from_content(self, content: bytes, count: int) -> NDArray[Any]:
        import numpy as np

        if self.dtype is dtypes.string:
            return np.array(_split_strings(content, count), object)
        if len(content) != self.nbytes:
            raise DataLossError(
                f"a {self.dtype} constant of shape {list(self.shape)} needs {self.nbytes:,} bytes "
                f"and has {len(content):,}"
            )
        return np.frombuffer(content, self.dtype.numpy)

    def _from_list(self) -> NDArray[Any]:
        import numpy as np

        message, dtype = self._message, self.dtype
        if dtype is dtypes.string:
            return np.array(list(message.string_val), object)
        if dtype.is_floating and dtype.size == 1:
            return np.frombuffer(message.float8_val, dtype.numpy)
        if dtype.name not in _LISTS:
            return np.array(message.int_val, np.int32).astype(dtype.numpy)
        field, carrier = _LISTS[dtype.name]
        numbers = np.array(getattr(message, field), np.int32 if field == "half_val" else carrier)
        if dtype.is_complex and len(numbers) % 2:
            raise DataLossError("a complex constant has a real part without an imaginary one")
        return numbers.astype(carrier, copy=False).view(dtype.numpy)


def _split_strings(content: bytes, count: int) -> list[bytes]:
    """Raw strings are a varint length for each, and then all their bytes."""
    lengths: list[int] = []
    at = length = shift = 0
    while len(lengths) < count and at < len(content) and shift < 64:
        length |= (content[at] & 0x7F) << shift
        shift += 7
        if content[at] < 0x80:
            lengths.append(length)
            length = shift = 0
        at += 1
    if len(lengths) != count or at + sum(lengths) != len(content):
        raise DataLossError("the lengths in a string constant do not match its bytes")
    return [content[at : (at := at + length)] for length in lengths]


def encode_tensor(value: NDArray[Any], message: Any) -> None:
    dtype = dtypes.from_numpy(value.dtype)
    message.dtype = dtype.as_datatype_enum
    encode_shape(value.shape, message.tensor_shape)
    if dtype is dtypes.string:
        message.string_val.extend(value.flat)
    else:
        message.tensor_content = value.tobytes()


def decode_shape(message: Any) -> Shape:
    if message.unknown_rank:
        return None
    return tuple([dim.size if dim.size >= 0 else None for dim in message.dim])


def encode_shape(shape: Shape, message: Any) -> None:
    message.SetInParent()
    message.unknown_rank = shape is None
    for size in shape or ():
        message.dim.add(size=-1 if size is None else size)
