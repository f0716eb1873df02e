"""NumPy's .npz: a zip with one member KEY.npy per array.

    magic | version | header size | {'descr': '<f4', 'fortran_order': False, 'shape': ()} | data

The manifest, where one is needed, is the array `__tfckpt__`: its JSON text, as bytes.
"""

import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.extras import Extra, NotKept
from tfckpt_formats.core.file_slice import require_range
from tfckpt_formats.core.process_state import warnings_ignored
from tfckpt_formats.core.read_plan import Array, bytes_of
from tfckpt_formats.core.slices import CHUNK_BYTES, DecodedSlice, StoredSlice, array_chunks
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.errors import CheckpointError, LimitError, UnsupportedError, some_of
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.contents import (
    Contents,
    counts,
    of_foreign_dtype,
    unreadable,
)
from tfckpt_formats.interchange.common.other_members import OtherMembers
from tfckpt_formats.interchange.common.pack import dtype_refusal, escaped, is_utf8, pack
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.streams import counted_chunks, existing_file
from tfckpt_formats.interchange.common.strided import slice_at, strides_of
from tfckpt_formats.interchange.common.zip_members import (
    CheckedSlice,
    fingerprint,
    members,
    require_sound,
)
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import File, Location
from tfckpt_formats.storage.zip import Member

_MANIFEST_KEY = f"__{MANIFEST_NAME}__"
_SUFFIX = ".npy"
_HELD = {dtype.name for dtype in dtypes.ALL if dtype.is_numpy_compatible and not dtype.extended}
_USUAL_HEADER_BYTES = 128
_MOST_HEADER_BYTES = 10_000  # NumPy's own limit.
_MOST_NAME_CHARACTERS = 16_000  # A zip counts a name's bytes in 16 bits.
# Zip readers change NUL and the backslash, and unzipping the rest would leave the folder.
_UNFIT_NAME = re.compile(r"[\0\\]|^(\w:)?/|(^|/)\.\./")

occupied = existing_file


class _Header(NamedTuple):
    shape: Shape
    fortran_order: bool
    dtype: np.dtype[Any]
    size: int


class NpzMembers(OtherMembers):
    """`numpy.load` gives these as bytes."""


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    return read_file(location, "npz", contents, verify)


def contents(file: File, verify: bool) -> Contents:
    listed = members(file)
    arrays, manifest = [], None
    npys = [m for m in listed if m.name.endswith(_SUFFIX) and not m.name.startswith("__MACOSX/")]
    headers = parallel_map(_header, npys, file.concurrency or 1)
    for member, header in zip(npys, headers, strict=True):
        key = member.name.removesuffix(_SUFFIX)
        if key == _MANIFEST_KEY:
            limits.require_within(member.size, limits.MAX_HEADER_BYTES, "the size of its manifest")
            manifest = member.read(header.size, member.size - header.size)
            require_sound(member, key)
        else:
            arrays.append(_array(member, key, header, verify))
    if listed and not npys:
        raise UnsupportedError(f"{file.path}: this zip archive holds no .npy arrays. Unpack it.")
    others = NpzMembers.among([member for member in listed if not member.name.endswith(_SUFFIX)])
    texts = [m.name for m, header in zip(npys, headers, strict=True) if header.dtype.kind == "U"]
    as_bytes = [NotKept(f"the text type of {some_of(texts)}, now UTF-8 bytes")] if texts else []
    return Contents(arrays, manifest, fingerprint(listed), (*others, *as_bytes))


def _header(member: Member) -> _Header:
    head = member.head(_USUAL_HEADER_BYTES)
    length_end = 10 if head[6:7] == b"\x01" else 12
    size = length_end + int.from_bytes(head[8:length_end], "little")
    if head.startswith(npy.MAGIC_PREFIX) and member.size >= size > length_end + _MOST_HEADER_BYTES:
        raise LimitError(
            f"the header of its member {member.name!r} has {size:,} bytes, past NumPy's own limit "
            f"of {_MOST_HEADER_BYTES:,}"
        )
    if head.startswith(npy.MAGIC_PREFIX) and head[6:7] > b"\x03":
        raise UnsupportedError(
            f"{member.path}: its member {member.name!r} is in version {head[6]} of NumPy's format, "
            "and tfckpt reads 1 to 3."
        )
    try:
        if size > len(head):
            head = member.head(min(size, length_end + _MOST_HEADER_BYTES))
        return parsed_header(head[:size])
    except (CheckpointError, MemoryError):
        raise
    except Exception as error:  # NumPy lets through whatever Python's tokenizer and parser raise.
        cause = f"the header of its member {member.name!r} is corrupt ({error!s:.100})"
        raise MalformedError(cause) from None


@lru_cache(maxsize=1024)
def parsed_header(head: bytes) -> _Header:
    stream = io.BytesIO(head)
    is_first = npy.read_magic(stream) == (1, 0)
    with warnings_ignored():  # About files from Python 2.
        fields = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    return _Header(*fields, stream.tell())


def _array(member: Member, key: str, header: _Header, verify: bool) -> StoredSlice:
    shape, stored = counts(header.shape, f"the shape of tensor {key!r}"), header.dtype
    if stored.hasobject:
        cause = "it is a pickled array of Python objects, and unpickling could run code"
        return unreadable(member, key, dtypes.string, shape, cause)
    try:
        dtype = dtypes.from_numpy(stored)
    except UnsupportedError:
        return of_foreign_dtype(member, key, stored.name, shape)
    part: StoredSlice
    if dtype is dtypes.string:
        part = _PaddedStrings(key, member, header)
    else:
        strides = strides_of(shape[::-1])[::-1] if header.fortran_order else strides_of(shape)
        part = slice_at(key, dtype, shape, strides, member, header.size, stored.byteorder == ">")
    return CheckedSlice(part, member, header.size) if verify else part


class _PaddedStrings(DecodedSlice):
    """NumPy's fixed-width bytes, or its text, which becomes UTF-8."""

    __slots__ = ("_header", "_member")

    def __init__(self, name: str, member: Member, header: _Header) -> None:
        super().__init__(name, dtypes.string, Box.whole(header.shape))
        self._member, self._header = member, header

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * max(1, self._header.dtype.itemsize)

    def check(self) -> None:
        require_range(self._member, self._header.size + self.nbytes, self.name)

    def _runs(self, most_bytes: int) -> Iterator[Array]:
        """The strings in stored order, a few at a time, since padding can dwarf them."""
        stored, start = self._header.dtype, self._header.size
        step = max(1, most_bytes // (stored.itemsize + 64)) * max(1, stored.itemsize)
        for at in range(0, self.nbytes, step):
            data = self._member.read(start + at, min(step, self.nbytes - at))
            try:
                run = np.frombuffer(data, stored)
                if stored.kind == "U":
                    run = np.strings.encode(run, "utf-8", "surrogateescape")
            except (ValueError, SystemError) as error:
                cause = f"its text is corrupt ({error!s:.100})"
                raise Fault("entry", self._member.path, cause, (self.name,)).error() from None
            yield run.astype(object)

    def decode(self) -> Array:
        flat = np.concatenate([np.empty(0, object), *self._runs(CHUNK_BYTES)])
        return flat.reshape(self.shape, order="F" if self._header.fortran_order else "C")

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        if self._header.fortran_order:
            return array_chunks(self.decode(), self.dtype, most_bytes)
        return self._runs(most_bytes)


def refusal(tensor: StoredTensor) -> str | None:
    if tensor.dtype is not dtypes.string or is_bookkeeping(tensor):
        return dtype_refusal(tensor, _HELD)
    width = total = 0
    for strings in map(np.ndarray.tolist, tensor.chunks()):
        if any(string.endswith(b"\0") for string in strings):
            return "a string in it ends in NUL, which NumPy would drop"
        width, total = max(width, *map(len, strings)), total + sum(map(len, strings))
    if width * tensor.size > limits.most_expanded(total + tensor.size) or width >> 31:
        return f"padding its strings to the longest would take {width * tensor.size:,} bytes"
    return None


def write(checkpoint: Checkpoint, output: Output) -> Location:
    packed = pack(checkpoint, _escapes)
    file = output.staging.create(output.target.name)
    with zipfile.ZipFile(file.stream, "w") as archive:
        for key, tensor, _ in packed.members:
            _write_array(archive, key, tensor.shape, *_stored_form(tensor, output.advance))
        if packed.needs_manifest:
            text = np.frombuffer(packed.manifest().encode(), np.uint8)
            _write_array(archive, _MANIFEST_KEY, text.shape, text.dtype, [text])
        if others := _other_members(checkpoint):
            others.copy_to(archive)
    output.staging.publish(file, output.target.name)
    return output.target


def kept(checkpoint: Checkpoint, target: Location, max_shard_size: int | None) -> list[type[Extra]]:
    return [NpzMembers] if _other_members(checkpoint) else []


def _other_members(checkpoint: Checkpoint) -> NpzMembers | None:
    """Unless one has the name of a tensor, and so would hide it from `numpy.load`."""
    others = checkpoint.extra(NpzMembers)
    is_hiding = others and any(member.name in checkpoint.tensors for member in others.members)
    return None if is_hiding else others


def _escapes(names: Collection[str]) -> dict[str, str]:
    # numpy.load also finds an array under its member's name, so `a.npy` would give `a`.
    reserved = {_MANIFEST_KEY, *(name + _SUFFIX for name in (*names, _MANIFEST_KEY))}
    taken = {*names, *reserved}
    return {
        name: escaped(name, taken)
        for name in names
        if name in reserved
        or len(name) > _MOST_NAME_CHARACTERS
        or _UNFIT_NAME.search(name)
        or not is_utf8(name)
    }


def _stored_form(
    tensor: StoredTensor, advance: Callable[[int], None]
) -> tuple[np.dtype[Any], Iterator[Array]]:
    if tensor.dtype is not dtypes.string:
        return tensor.dtype.numpy, counted_chunks(tensor, advance)
    width = max((max(map(len, chunk)) for chunk in tensor.chunks()), default=0) or 1
    padded, count = np.dtype(f"S{width}"), max(1, CHUNK_BYTES // width)
    chunks = counted_chunks(tensor, advance)
    runs = (chunk[at : at + count] for chunk in chunks for at in range(0, len(chunk), count))
    return padded, (run.astype(padded) for run in runs)


def _write_array(
    archive: zipfile.ZipFile, key: str, shape: Shape, dtype: np.dtype[Any], chunks: Iterable[Array]
) -> None:
    header = _encoded_header(dtype, shape)
    info = zipfile.ZipInfo(key + _SUFFIX)  # Dated 1980, so that equal input gives equal bytes.
    info.file_size = len(header) + prod(shape) * dtype.itemsize  # It decides on zip64.
    with archive.open(info, "w") as member:
        member.write(header)
        for chunk in chunks:
            member.write(bytes_of(chunk))


@lru_cache(maxsize=1024)
def _encoded_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    stream = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    npy.write_array_header_1_0(stream, fields)
    return stream.getvalue()
