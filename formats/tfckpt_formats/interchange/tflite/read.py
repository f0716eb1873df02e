"""A TFLite model is a FlatBuffer. Its constants are the tensors whose buffers hold data.

    uint32 place of the model | "TFL3" | tables and vectors | buffers, in a file past 2 GB

The classes below number the fields of TFLite's schema that are read. There are no checksums.
"""

import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import NotKept
from tfckpt_formats.core.quantization import Quantization
from tfckpt_formats.core.quantized import mark_quantized
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import some_of
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.coded_slices import (
    WholeSlice,
    corrupt_slice,
    packed_size,
    packed_slice,
    scattered,
)
from tfckpt_formats.interchange.common.contents import (
    Contents,
    counts,
    of_foreign_dtype,
    require_modest_expansion,
    unreadable,
)
from tfckpt_formats.interchange.common.distinct_names import distinct
from tfckpt_formats.interchange.common.pages import Pages
from tfckpt_formats.interchange.common.read_file import checkpoint_in, parsing
from tfckpt_formats.interchange.tflite.flatbuffer import Table, Vector
from tfckpt_formats.interchange.tflite.sparse import places_of_values
from tfckpt_formats.storage import File, Location


class _Model:
    SUBGRAPHS, BUFFERS, METADATA = 2, 4, 6


class _Subgraph:
    TENSORS = 0


class _Tensor:
    SHAPE, TYPE, BUFFER, NAME, QUANTIZATION, SPARSITY, EXTERNAL_BUFFER = 0, 1, 2, 3, 4, 6, 10


class _Buffer:
    DATA, OFFSET, SIZE = 0, 1, 2


class _Quantization:
    SCALE, ZERO_POINT, DETAILS_TYPE, DETAILS, AXIS = 2, 3, 4, 5, 6


class _Blocks:
    DETAILS_TYPE = 2
    SCALES, ZERO_POINTS, SIZE = 0, 1, 2


_TYPE_NAMES = (
    *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64"),
    *("int8", "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16"),
    *("int4", "bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2"),
)
_DTYPES = {
    code: dtype
    for code, dtype in enumerate(map(dtypes.as_dtype, _TYPE_NAMES))
    if dtype.is_numpy_compatible
}
_BYTES_PER_ENTRY = 1024  # About what a listed tensor takes in memory.
_MICRO_COMPRESSION = "COMPRESSION_METADATA"


class _Span(NamedTuple):
    offset: int
    size: int


class _Constant(NamedTuple):
    name: str
    table: Table
    neighbours: Vector  # The tensors of its subgraph.


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    file = location.open()
    with parsing(file):
        model = _ModelFile(file)
        constants = model.constants()
        keys = distinct([constant.name for constant in constants])
        slices = [model.slice(key, each.table) for key, each in zip(keys, constants, strict=True)]
        sparse = [(part.nbytes, part.name) for part in slices if isinstance(part, WholeSlice)]
        require_modest_expansion(file, sparse)
        quantizations = {
            part.name: found
            for part, constant in zip(slices, constants, strict=True)
            if (found := model.quantization(constant, part))
        }
        contents = Contents(slices, extras=tuple(map(NotKept, model.besides_constants())))
        return mark_quantized(checkpoint_in(location, file, "tflite", contents), quantizations)


class _ModelFile:
    def __init__(self, file: File) -> None:
        self._file = file
        if file.read(4, 4) != b"TFL3":
            raise MalformedError("it is corrupt: it does not start as a TFLite model does")
        self._root = Table.linked_from(Pages(file), 0)
        buffers = self._root.vector(_Model.BUFFERS)
        limits.require_within(buffers.length, file.size // 4, "the number of its buffers")
        # Each lies before its own data, so over a network each takes a request.
        self._spans = parallel_map(
            lambda index: _span_of(buffers.table(index)),
            range(buffers.length),
            file.concurrency or 1,
        )
        entries = self._root.vector(_Model.METADATA)
        limits.require_within(entries.length, 1000, "the number of its metadata entries")
        self._metadata = [entry.text(0) for entry in entries.tables()]

    def constants(self) -> list[_Constant]:
        found: list[_Constant] = []
        firsts: dict[tuple[str, _Span], Table] = {}
        # Tables can be shared, so a small file could describe any amount.
        work, most = 0, limits.most_expanded(self._file.size)
        for number, subgraph in enumerate(self._root.vector(_Model.SUBGRAPHS).tables()):
            tensors, scope = subgraph.vector(_Subgraph.TENSORS), f"subgraph_{number}/"
            for index, table in enumerate(tensors.tables()):
                work += _BYTES_PER_ENTRY
                limits.require_within(work, most, "the size of its list of tensors")
                span = self._span(table)
                if not (span.size or table.number(_Tensor.EXTERNAL_BUFFER)):
                    continue
                name = table.text(_Tensor.NAME) or f"{scope if number else ''}tensor_{index}"
                first = firsts.setdefault((name, span), table)
                meaning = None if first is table else _meaning(table)
                work += len(name) + len(meaning or b"")
                # Subgraphs share weights. One that is the same in every way is listed once.
                if meaning is None or meaning != _meaning(first):
                    found.append(_Constant(name, table, tensors))
        return found

    def _span(self, tensor: Table) -> _Span:
        index = tensor.number(_Tensor.BUFFER)
        if index and index >= len(self._spans):
            raise MalformedError(
                f"it is corrupt: a tensor has buffer {index} of {len(self._spans)}"
            )
        return self._spans[index] if index else _Span(0, 0)

    def slice(self, key: str, tensor: Table) -> StoredSlice:
        file, span, code = self._file, self._span(tensor), tensor.number(_Tensor.TYPE, 1)
        shape = counts(tensor.axes(_Tensor.SHAPE), f"the shape of tensor {key!r}")
        if (dtype := _DTYPES.get(code)) is None:
            return of_foreign_dtype(file, key, f"tflite_type_{code}", shape)
        if not span.size:
            return unreadable(file, key, dtype, shape, "its values are in an external buffer")
        if dtype is dtypes.string:
            if 4 * prod(shape) > span.size or sum(span) > file.size:
                return corrupt_slice(key, dtype, shape, file, "its strings are cut short")
            return WholeSlice(key, dtype, shape, file, span.size, partial(_strings, file, span))
        if sparsity := tensor.table(_Tensor.SPARSITY):
            densify = partial(self._dense, key, dtype, shape, span, sparsity)
            return WholeSlice(key, dtype, shape, file, span.size, densify)
        if _MICRO_COMPRESSION in self._metadata and span.size < packed_size(dtype, prod(shape)):
            return unreadable(file, key, dtype, shape, "it is compressed for TFLite Micro")
        return packed_slice(key, dtype, shape, file, *span)

    def _dense(self, key: str, dtype: DType, shape: Shape, span: _Span, sparsity: Table) -> Array:
        if not prod(shape):
            return np.empty(0, dtype.numpy)
        places = places_of_values(sparsity, shape)
        values = packed_slice(key, dtype, places.shape, self._file, *span).read()
        return scattered(values, places, prod(shape))

    def quantization(self, constant: _Constant, part: StoredSlice) -> Quantization | None:
        if part.dtype is dtypes.float16:
            return Quantization("cast")
        stored = constant.table.table(_Tensor.QUANTIZATION)
        if stored is None or not (part.dtype.is_integer or part.dtype.name.startswith("float8")):
            return None
        if kind := stored.number(_Quantization.DETAILS_TYPE, 1):
            details = stored.table(_Quantization.DETAILS)
            if kind == _Blocks.DETAILS_TYPE and details and details.number(_Blocks.SIZE):
                return self._in_blocks(details, constant.neighbours, part)
            return Quantization("unknown")
        scales, zeros = stored.vector(_Quantization.SCALE), stored.vector(_Quantization.ZERO_POINT)
        if scales.length <= 1 and not scales.array("<f4").any():
            return None
        # Early converters gave a bias the axis of its kernel.
        axis = stored.number(_Quantization.AXIS) if len(part.shape) > 1 else 0
        return Quantization(
            "axis" if scales.length > 1 else "tensor",
            read_scale=partial(scales.array, "<f4"),
            read_zero_point=partial(zeros.array, "<i8") if zeros.length else None,
            axis=axis if scales.length > 1 else None,
        )

    def _in_blocks(self, details: Table, tensors: Vector, part: StoredSlice) -> Quantization:
        """The scales and zero points are tensors themselves."""
        scales, zeros = (
            None if index < 0 else self.slice(part.name, tensors.table(index))
            for field in (_Blocks.SCALES, _Blocks.ZERO_POINTS)
            for index in [details.number(field, signed=True)]
        )
        usable = (
            each.dtype.is_floating or each.dtype.is_integer for each in (scales, zeros) if each
        )
        if scales is None or not all(usable):
            return Quantization("unknown")
        return Quantization(
            "block",
            read_scale=scales.read,
            read_zero_point=zeros.read if zeros else None,
            axis=len(part.shape) - 1,
            block_size=details.number(_Blocks.SIZE),
        )

    def besides_constants(self) -> Iterator[str]:
        yield "the operations and signatures of the TFLite model"
        if self._metadata:
            yield f"its metadata {some_of(self._metadata)}"
        # Labels and vocabularies are appended as a zip archive.
        if self._file.read(max(0, self._file.size - 22), 4) == b"PK\x05\x06":
            with suppress(zipfile.BadZipFile, ValueError, NotImplementedError):
                yield f"its packed files {some_of(zipfile.ZipFile(self._file.stream()).namelist())}"


def _meaning(tensor: Table) -> bytes | None:
    """All that decides which values a buffer stands for. None where that takes more to tell."""
    stored = tensor.table(_Tensor.QUANTIZATION)
    has_details = stored and stored.number(_Quantization.DETAILS_TYPE, 1)
    if has_details or tensor.table(_Tensor.SPARSITY) or tensor.number(_Tensor.EXTERNAL_BUFFER):
        return None
    meaning = f"{tensor.number(_Tensor.TYPE, 1)} {tensor.axes(_Tensor.SHAPE)}".encode()
    if stored:
        meaning += stored.number(_Quantization.AXIS).to_bytes(4)
        meaning += stored.vector(_Quantization.SCALE).array("<f4").tobytes()
        meaning += stored.vector(_Quantization.ZERO_POINT).array("<i8").tobytes()
    return meaning


def _span_of(buffer: Table) -> _Span:
    if (offset := buffer.number(_Buffer.OFFSET, 8)) > 1:  # A converter's placeholder is 1.
        return _Span(offset, buffer.number(_Buffer.SIZE, 8))
    data = buffer.vector(_Buffer.DATA)
    return _Span(data.start, data.length)


def _strings(file: File, span: _Span) -> Array:
    """int32 count | int32 offset of each string, and of the end | the strings"""
    data = file.read(*span)
    count = int.from_bytes(data[:4], "little")
    if 4 * (count + 2) > len(data):
        raise MalformedError("its strings are cut short")
    edges = np.frombuffer(data, "<u4", count + 1, 4).tolist()
    if edges != sorted(edges) or edges[-1] > len(data):
        raise MalformedError("the offsets of its strings are corrupt")
    return np.array([data[start:stop] for start, stop in pairwise(edges)], object)
