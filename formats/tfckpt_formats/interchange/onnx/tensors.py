"""A `TensorProto` or a `SparseTensorProto` as a stored slice.

A tensor's values are raw bytes, a range of another file, or a repeated field of their own type.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from math import prod

import numpy as np

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import LostSlice, StoredSlice
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding.varint_arrays import decode_varints
from tfckpt_formats.errors import MissingFileError
from tfckpt_formats.faults import COPY_TOO, Fault, MalformedError
from tfckpt_formats.interchange.common.coded_slices import (
    WholeSlice,
    corrupt_slice,
    packed_size,
    packed_slice,
    scattered,
)
from tfckpt_formats.interchange.common.contents import counts, of_foreign_dtype, unreadable
from tfckpt_formats.interchange.common.named_files import raw_file_beside
from tfckpt_formats.interchange.onnx.message import Span
from tfckpt_formats.storage import MOST_HELD_FILES, File, Location, MemoryFile

_DIMS, _TYPE, _SEGMENT, _NAME, _RAW, _EXTERNAL, _LOCATION = 1, 2, 3, 8, 9, 13, 14
_FLOATS, _INT32S, _STRINGS, _INT64S, _DOUBLES, _UINT64S = 4, 5, 6, 7, 10, 11
_SPARSE_VALUES, _SPARSE_INDICES, _SPARSE_DIMS = 1, 2, 3
_TYPE_NAMES = (
    *("float32", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool"),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "uint4", "int4"),
    *("float4_e2m1fn", None, "uint2", "int2"),
)
_DTYPES = {code: dtypes.as_dtype(name) for code, name in enumerate(_TYPE_NAMES, 1) if name}
# All other types are in `_INT32S`, as their bits.
_OWN_FIELDS = {
    **dict.fromkeys(("float32", "complex64"), _FLOATS),
    **dict.fromkeys(("float64", "complex128"), _DOUBLES),
    **dict.fromkeys(("uint32", "uint64"), _UINT64S),
    "int64": _INT64S,
    "string": _STRINGS,
}


@dataclass
class Tensor:
    """What a `TensorProto` says, apart from its values."""

    message: Span
    name: str = ""
    shape: Shape = ()
    last: dict[int, Span] = field(default_factory=dict)  # Of each field.
    external: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, message: Span) -> Tensor:
        tensor = cls(message)
        for number, span in message.fields():
            tensor.last[number] = span
            if number == _DIMS:
                tensor.shape = _longer(tensor.shape, span)
            elif number == _NAME:
                tensor.name = span.text()
            elif number == _EXTERNAL:
                key, value = span.entry()
                tensor.external[key] = value.text()
        return tensor

    def number(self, field: int) -> int:
        return self.last[field].number() if field in self.last else 0


@dataclass
class SparseTensor:
    name: str
    shape: Shape
    values: Tensor
    indices: Tensor

    @classmethod
    def parse(cls, message: Span) -> SparseTensor:
        shape: Shape = ()
        parts = dict.fromkeys((_SPARSE_VALUES, _SPARSE_INDICES), Span(message.pages, 0, 0))
        for number, span in message.fields():
            parts[number] = span
            if number == _SPARSE_DIMS:
                shape = _longer(shape, span)
        values = Tensor.parse(parts[_SPARSE_VALUES])
        return cls(values.name, shape, values, Tensor.parse(parts[_SPARSE_INDICES]))


def _longer(shape: Shape, dims: Span) -> Shape:
    return counts((*shape, *dims.numbers()), "the shape of a tensor")


class Slicer:
    """Makes the slices of one model, and opens the files that they name."""

    def __init__(self, location: Location, file: File) -> None:
        self._location, self._file = location, file
        self._external: dict[str, File | None] = {}

    @property
    def files(self) -> list[File]:
        return [file for file in self._external.values() if file]

    def slice(self, key: str, tensor: Tensor | SparseTensor) -> StoredSlice:
        file, shape = self._file, tensor.shape
        if isinstance(tensor, SparseTensor):
            values, indices = self.slice(key, tensor.values), self.slice(key, tensor.indices)
            if not (values.dtype.size and indices.dtype.is_integer):
                return unreadable(file, key, values.dtype, shape, "it is sparse, and no numbers")
            densify = partial(_dense, values, indices, shape)
            return WholeSlice(key, values.dtype, shape, file, tensor.values.message.size, densify)
        if (dtype := _DTYPES.get(code := tensor.number(_TYPE))) is None:
            return of_foreign_dtype(file, key, f"onnx_type_{code}", shape)
        if _SEGMENT in tensor.last:
            return unreadable(file, key, dtype, shape, "it is only a segment of a tensor")
        if dtype.size and tensor.number(_LOCATION):
            return self._external_slice(key, dtype, tensor)
        if dtype.size and (raw := tensor.last.get(_RAW)) is not None:
            return packed_slice(key, dtype, shape, file, raw.start, raw.size)
        own = _OWN_FIELDS.get(dtype.name, _INT32S)
        run, size = tensor.last.get(own), packed_size(dtype, prod(shape))
        if own in (_FLOATS, _DOUBLES) and run is not None and run.size == size:
            return packed_slice(key, dtype, shape, file, run.start, run.size)
        if prod(shape) > 4 * tensor.message.size:
            cause = f"it holds too few values for {dtype} {list(shape)}"
            return corrupt_slice(key, dtype, shape, file, cause)
        decode = partial(_listed_values, key, dtype, tensor, own)
        return WholeSlice(key, dtype, shape, file, tensor.message.size, decode)

    def _external_slice(self, key: str, dtype: DType, tensor: Tensor) -> StoredSlice:
        shape, name = tensor.shape, tensor.external.get("location", "")
        size = packed_size(dtype, prod(shape))
        numbers = tensor.external.get("offset") or "0", tensor.external.get("length") or str(size)
        if not (name and all(text.isdecimal() and len(text) < 20 for text in numbers)):
            cause = "the place of its external data is corrupt"
            return corrupt_slice(key, dtype, shape, self._file, cause)
        if name not in self._external:
            self._external[name] = self._open(name)
        if file := self._external[name]:
            return packed_slice(key, dtype, shape, file, int(numbers[0]), int(numbers[1]))
        path = str(self._location.sibling(name))
        fault = Fault("missing", path, "this file of external data is missing", (key,), COPY_TOO)
        return LostSlice(key, dtype, Box.whole(shape), fault.error())

    def _open(self, name: str) -> File | None:
        limits.require_within(len(self._external), limits.MAX_SHARDS, "the number of its files")
        location = raw_file_beside(self._location, name)
        try:
            hold = len(self._external) < MOST_HELD_FILES
            return location.open(hold=hold) if location.is_file() else None
        except MissingFileError:
            return None


def _listed_values(key: str, dtype: DType, tensor: Tensor, own: int) -> Array:
    runs = (span.read() for number, span in tensor.message.fields() if number == own)
    if own == _STRINGS:
        return np.array(list(runs), object)
    data, count = b"".join(runs), prod(tensor.shape)
    if own not in (_FLOATS, _DOUBLES):
        words = np.empty(packed_size(dtype, count) // dtype.size, f"<u{dtype.size}")
        if decode_varints(data, words) != len(data):
            raise MalformedError(f"it holds more than the {count:,} values of its shape")
        data = words.tobytes()
    memory = MemoryFile(tensor.message.pages.file.path, data)
    return packed_slice(key, dtype, (count,), memory, 0, len(data)).read()


def _dense(values: StoredSlice, indices: StoredSlice, shape: Shape) -> Array:
    """An index is a place in the flattened tensor, or a row with a position on each axis."""
    places = indices.read().astype(np.int64)
    if places.ndim == 2:
        try:
            places = np.asarray(np.ravel_multi_index(tuple(places.T), shape))
        except ValueError:
            raise MalformedError("its sparse indices do not fit its shape") from None
    return scattered(values.read().ravel(), places.ravel(), prod(shape))
