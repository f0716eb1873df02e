"""NumPy's .npz: a zip with one member KEY.npy per array, as `npy.py` describes it.

The manifest, where one is needed, is the array `__tfckpt__`: its JSON text, as bytes.
"""

import io
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.read_plan import Array, bytes_of
from tfckpt_formats.core.slices import CHUNK_BYTES, LostSlice, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.contents import (
    Contents,
)
from tfckpt_formats.interchange.common.other_members import OtherMembers
from tfckpt_formats.interchange.common.pack import dtype_refusal, escaped, is_utf8, pack
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.streams import counted_chunks, existing_file
from tfckpt_formats.interchange.common.zip_members import (
    CheckedSlice,
    fingerprint,
    members,
    require_sound,
)
from tfckpt_formats.interchange.npy import Header, array_in, header_of, text_notes
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import File, Location
from tfckpt_formats.storage.zip import Member

_MANIFEST_KEY = f"__{MANIFEST_NAME}__"
_SUFFIX = ".npy"
_HELD = {dtype.name for dtype in dtypes.ALL if dtype.is_numpy_compatible and not dtype.extended}
_MOST_NAME_CHARACTERS = 16_000  # A zip counts a name's bytes in 16 bits.
# Zip readers change NUL and the backslash, and unzipping the rest would leave the folder.
_UNFIT_NAME = re.compile(r"[\0\\]|^(\w:)?/|(^|/)\.\./")

occupied = existing_file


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
    return Contents(arrays, manifest, fingerprint(listed), (*others, *text_notes(texts)))


def _header(member: Member) -> Header:
    return header_of(member, member.head, f"its member {member.name!r}")


def _array(member: Member, key: str, header: Header, verify: bool) -> StoredSlice:
    part = array_in(member, key, header)
    is_checked = verify and not isinstance(part, LostSlice)
    return CheckedSlice(part, member, header.size) if is_checked else part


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
            _write_array(archive, key, tensor.shape, *stored_form(tensor, output.advance))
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


def stored_form(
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
    header = encoded_header(dtype, shape)
    info = zipfile.ZipInfo(key + _SUFFIX)  # Dated 1980, so that equal input gives equal bytes.
    info.file_size = len(header) + prod(shape) * dtype.itemsize  # It decides on zip64.
    with archive.open(info, "w") as member:
        member.write(header)
        for chunk in chunks:
            member.write(bytes_of(chunk))


@lru_cache(maxsize=1024)
def encoded_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    stream = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": tuple(map(int, shape))}
    npy.write_array_header_1_0(stream, fields)
    return stream.getvalue()
