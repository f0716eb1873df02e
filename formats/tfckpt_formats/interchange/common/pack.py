"""From a checkpoint to whole arrays under keys, and a manifest of all that those leave out.

    {"version": 1, "shard_count": 2,
     "arrays":  {KEY: {"name": ..., "stored": [dtype, shape], "dtype": ..., "slices": ...}},
     "strings": {NAME: {"base64": ..., "place": [shard, rank]}}}

docs/reference/formats.md describes each field. An array that needs none has no entry.
"""

import base64
import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.slices import ArraySlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.interchange import MANIFEST_VERSION

Entry: TypeAlias = dict[str, Any]
# Given all names, the keys of those that a format cannot store as they are.
Escaper: TypeAlias = Callable[[Collection[str]], dict[str, str]]

_MOST_ESCAPED_CHARACTERS = 1000


class Member(NamedTuple):
    key: str
    tensor: StoredTensor  # As it is stored: quantized types are integers, and variants bytes.
    entry: Entry


@dataclass
class Packed:
    """What goes into one file."""

    members: list[Member]
    strings: dict[str, Entry] = field(default_factory=dict)
    shard_count: int = 1
    source: Checkpoint = field(default_factory=lambda: Checkpoint({}))  # For its extras.

    @property
    def needs_manifest(self) -> bool:
        return bool(self.strings) or any(member.entry for member in self.members)

    def manifest(self) -> str:
        fields = {
            "version": MANIFEST_VERSION,
            "shard_count": self.shard_count,
            "arrays": {member.key: member.entry for member in self.members if member.entry},
            "strings": self.strings,
        }
        text = json.dumps(fields, separators=(",", ":"))
        limits.require_within(len(text), limits.MAX_HEADER_BYTES, "the size of the manifest")
        return text

    def split(self, most_bytes: int) -> list["Packed"]:
        """Files filled up to a size. An array is never cut, so a larger one gets its own file."""
        files, filled = [replace(self, members=[])], 0
        for member in self.members:
            if filled and filled + member.tensor.nbytes > most_bytes:
                files.append(replace(self, members=[], strings={}))
                filled = 0
            files[-1].members.append(member)
            filled += member.tensor.nbytes
        limits.require_within(len(files), limits.MAX_SHARDS, "the number of shards")
        return files


def pack(
    checkpoint: Checkpoint, escaper: Escaper | None = None, *, keeps_order: bool = True
) -> Packed:
    """Members come in saving order; `keeps_order` says whether the format remembers that."""
    tensors = list(checkpoint.tensors.values())
    ranks = _saving_ranks(tensors)
    tensors.sort(key=lambda tensor: min(ranks[tensor.name], default=0))
    keys = escaper([t.name for t in tensors if not is_bookkeeping(t)]) if escaper else {}
    order_is_evident = (
        keeps_order
        and checkpoint.shard_count == 1
        and not any(tensor.partitioned or is_bookkeeping(tensor) for tensor in tensors)
    )
    packed = Packed([], {}, checkpoint.shard_count, checkpoint)
    for tensor in tensors:
        entry = {} if order_is_evident else _placement(tensor, ranks[tensor.name])
        if is_bookkeeping(tensor):
            encoded = base64.b64encode(tensor.read().item()).decode()
            packed.strings[tensor.name] = {"base64": encoded, **entry}
        else:
            packed.members.append(_member(tensor, keys.get(tensor.name, tensor.name), entry))
    return packed


def _saving_ranks(tensors: list[StoredTensor]) -> dict[str, list[int]]:
    """For each tensor, how many slices of the checkpoint were saved before each of its own."""
    places = [(part.shard, part.order) for tensor in tensors for part in tensor.slices]
    ranks = [0] * len(places)
    for rank, position in enumerate(sorted(range(len(places)), key=places.__getitem__)):
        ranks[position] = rank
    waiting = iter(ranks)
    return {tensor.name: [next(waiting) for _ in tensor.slices] for tensor in tensors}


def _placement(tensor: StoredTensor, ranks: list[int]) -> Entry:
    if not tensor.partitioned:
        return {"place": [tensor.slices[0].shard, ranks[0]]}
    ranked = zip(tensor.slices, ranks, strict=True)
    return {"slices": [[p.start, p.shape, p.whole_axes, [p.shard, rank]] for p, rank in ranked]}


def _member(tensor: StoredTensor, key: str, entry: Entry) -> Member:
    stored = tensor
    if tensor.dtype is dtypes.variant:
        import numpy as np

        data, crc = tensor.slices[0].encoded()
        raw = ArraySlice(tensor.name, dtypes.uint8, (0,), np.frombuffer(data, np.uint8))
        stored = StoredTensor(tensor.name, raw.dtype, raw.shape, [raw])
        entry |= {"shape": tensor.shape, "crc32c": crc}
    elif tensor.dtype.is_quantized:
        dtype = plain_dtype(tensor.dtype)
        stored = StoredTensor(tensor.name, dtype, tensor.shape, tensor.slices, tensor.path)
    if stored is not tensor:
        entry["dtype"] = tensor.dtype.name
    if stored is not tensor or tensor.partitioned:
        entry["stored"] = [stored.dtype.name, stored.shape]
    if key != tensor.name:
        entry["name"] = tensor.name
    return Member(key, stored, entry)


def plain_dtype(dtype: DType) -> DType:
    """The integers that a quantized type is stored as; any other type itself."""
    return dtypes.as_dtype(dtype.name.removeprefix("q")) if dtype.is_quantized else dtype


def dtype_refusal(tensor: StoredTensor, held: Collection[str]) -> str | None:
    """The refusal of a format that holds the dtypes of these names."""
    if plain_dtype(tensor.dtype).name in held or is_bookkeeping(tensor):
        return None
    return f"its dtype is {tensor.dtype}"


def is_utf8(name: str) -> bool:
    return name.isascii() or not any("\ud800" <= character <= "\udfff" for character in name)


def escaped(name: str, taken: set[str], folder: str = "") -> str:
    """A harmless key for a name: percent-encoded, and numbered until it is not `taken`."""
    key = folder + quote(name, safe="", errors="surrogateescape")[:_MOST_ESCAPED_CHARACTERS]
    free = next(option for option in _numbered(key, len(taken)) if option not in taken)
    taken.add(free)
    return free


def _numbered(key: str, first: int) -> Iterator[str]:
    yield key
    yield from (f"{key}~{number}" for number in count(first))
