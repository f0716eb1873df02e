"""safetensors: a JSON header, then the arrays back to back, little-endian and in C order.

    uint64 header size | {KEY: {"dtype", "shape", "data_offsets"}, "__metadata__": {...}} | data

Offsets count from the end of the header, and leave no gap. There are no checksums.
"""

import json
from collections.abc import Callable, Collection
from math import prod
from typing import Any, BinaryIO

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.process_state import collector_paused
from tfckpt_formats.core.read_plan import bytes_of
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.contents import (
    Contents,
    checked_name,
    counts,
    json_object,
    of_foreign_dtype,
)
from tfckpt_formats.interchange.common.metadata import IndexMetadata, SafetensorsMetadata
from tfckpt_formats.interchange.common.pack import Packed, dtype_refusal, escaped, is_utf8, pack
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.streams import counted_chunks
from tfckpt_formats.interchange.sharded.write import (
    has_index,
    occupied as occupied,
    plan,
    publish,
    write_in_shards,
)
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import File, Location, StagedFile

MOST_HEADER_BYTES = 100_000_000  # The official library's limit.
_METADATA = "__metadata__"
_USUAL_METADATA = {
    "format": "pt"
}  # transformers takes a file only if it says whose tensors it has.
_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
}
_DTYPES = {code: dtypes.as_dtype(name) for name, code in _CODES.items()}


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    return read_file(location, "safetensors", contents, verify)


def contents(file: File, verify: bool) -> Contents:
    size = int.from_bytes(file.read(0, 8), "little")
    limits.require_within(size, MOST_HEADER_BYTES, "the size of its header")
    text = file.read(8, size)
    with collector_paused():
        return _contents_of(file, json_object(text, "its header"), size)


def _contents_of(file: File, header: dict[str, Any], size: int) -> Contents:
    metadata = header.pop(_METADATA, None) or {}
    if not isinstance(metadata, dict) or not isinstance(metadata.get(MANIFEST_NAME, ""), str):
        raise MalformedError("its metadata is corrupt: it is not a map of strings")
    listed = [_array(file, 8 + size, checked_name(key), entry) for key, entry in header.items()]
    _require_tiling([(span, part.name) for part, span in listed], file.size - 8 - size)
    manifest = metadata.pop(MANIFEST_NAME, None)
    own = {
        key: value for key, value in metadata.items() if (key, value) not in _USUAL_METADATA.items()
    }
    mentioned = {text for pair in own.items() for text in map(str, pair) if text in header}
    extras = (SafetensorsMetadata(own, mentioned),) if own else ()
    return Contents([part for part, _ in listed], manifest, extras=extras)


def _array(
    file: File, data_start: int, key: str, entry: object
) -> tuple[StoredSlice, tuple[int, ...]]:
    """An entry of the header, and the span of the data that it claims."""
    if not isinstance(entry, dict) or not isinstance(entry.get("dtype"), str):
        raise MalformedError(f"the entry of tensor {key!r} is corrupt: it has no dtype")
    shape = counts(entry.get("shape"), f"the shape of tensor {key!r}")
    begin, end = span = counts(entry.get("data_offsets"), f"the place of tensor {key!r}", 2)
    dtype = _DTYPES.get(entry["dtype"])
    if end < begin or (dtype and end - begin != prod(shape) * dtype.size):
        raise MalformedError(
            f"the entry of tensor {key!r} is corrupt: "
            f"{end - begin:,} bytes cannot hold {dtype or 'its shape'} {list(shape)}"
        )
    if dtype is None:
        return of_foreign_dtype(file, key, entry["dtype"], shape), span
    return FileSlice(key, dtype, Box.whole(shape), file, data_start + begin), span


def _require_tiling(spans: list[tuple[tuple[int, ...], str]], data_size: int) -> None:
    """Too little data is left for reads to find, so that the tensors before the cut stay usable."""
    reached = 0
    for (begin, end), key in sorted(spans):
        if begin != reached:
            flaw = "overlaps the one before it" if begin < reached else "comes after a gap"
            raise MalformedError(f"its header is corrupt: tensor {key!r} {flaw}")
        reached = end
    if reached < data_size:
        raise MalformedError(f"it is corrupt: {data_size - reached:,} bytes follow its last tensor")


def refusal(tensor: StoredTensor) -> str | None:
    return dtype_refusal(tensor, _CODES)


def write(checkpoint: Checkpoint, output: Output) -> Location:
    return write_in_shards(packed(checkpoint), output, write_file)


def kept(checkpoint: Checkpoint, target: Location, max_shard_size: int | None) -> list[type[Extra]]:
    if checkpoint.extra(IndexMetadata) and has_index(packed(checkpoint), target, max_shard_size):
        return [SafetensorsMetadata, IndexMetadata]
    return [SafetensorsMetadata]


def packed(checkpoint: Checkpoint) -> Packed:
    return pack(checkpoint, _escapes)


def _escapes(names: Collection[str]) -> dict[str, str]:
    taken = {*names, _METADATA}
    return {name: escaped(name, taken) for name in names if name == _METADATA or not is_utf8(name)}


def write_file(packed: Packed, stream: BinaryIO, advance: Callable[[int], None]) -> None:
    """Write one file, which may be a shard."""
    # The widest elements come first, so that every array is aligned for memory maps.
    in_file = sorted(packed.members, key=lambda member: -member.tensor.dtype.size)
    spans, reached = {}, 0
    for key, tensor, _ in in_file:
        spans[key] = reached, (reached := reached + tensor.nbytes)
    own = packed.source.extra(SafetensorsMetadata)
    metadata = {**_USUAL_METADATA, **(own.entries if own else {}), MANIFEST_NAME: packed.manifest()}
    header: dict[str, object] = {_METADATA: metadata}
    for key, tensor, _ in packed.members:
        code = _CODES[tensor.dtype.name]
        header[key] = {"dtype": code, "shape": tensor.shape, "data_offsets": spans[key]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    limits.require_within(len(text), MOST_HEADER_BYTES, "the size of the safetensors header")
    stream.write(len(text).to_bytes(8, "little") + text)
    for member in in_file:
        for chunk in counted_chunks(member.tensor, advance):
            stream.write(bytes_of(chunk))


class SafetensorsPlan:
    """Shards that are each written by another machine."""

    def __init__(
        self, checkpoint: Checkpoint, target: Location, max_shard_size: int | None, task_bytes: int
    ) -> None:
        self._named = plan(packed(checkpoint), target, max_shard_size)
        self._shards = list(self._named.values())
        self.sizes = [sum(each.tensor.nbytes for each in shard.members) for shard in self._shards]

    def fill(self, number: int, file: StagedFile, output: Output) -> None:
        write_file(self._shards[number], file.stream, output.advance)

    def commit(self, output: Output, written: list[tuple[str, None]]) -> Location:
        files = [output.staging.adopt(name) for name, _ in written]
        return publish(output.target, output.staging, self._named, files)
