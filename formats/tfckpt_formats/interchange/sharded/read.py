"""A JSON index and the files beside it that it names, as transformers and Keras 3 shard weights.

    {"metadata": {"total_size": BYTES}, "weight_map": {KEY: FILE or [FILE, ...]}}

The shards are whole files of their format. Keras maps groups, and the others single arrays.
"""

import zlib
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from typing import Any, Protocol, cast

from tfckpt_formats import limits, registry
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import unite_extras
from tfckpt_formats.core.read_plan import require_all_unchanged
from tfckpt_formats.errors import DataLossError, MissingFileError, UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError, fault_of
from tfckpt_formats.interchange.common.contents import Contents, json_object
from tfckpt_formats.interchange.common.metadata import extras_of_index
from tfckpt_formats.interchange.common.named_files import stays_inside
from tfckpt_formats.interchange.common.read_file import checkpoint_in, parsing
from tfckpt_formats.sniff import format_of_file
from tfckpt_formats.storage import MOST_HELD_FILES, File, Location, MemoryFile

_SHARD_FORMATS = ("safetensors", "torch", "hdf5", "npz")
_SAME_SAVE = "Copy or download the index and its shards again, all from one save"


class _ShardFormat(Protocol):
    def contents(self, file: File, verify: bool, /) -> Contents: ...


def read(index: Location, *, verify: bool = True) -> Checkpoint:
    with closing(index.open()) as listing:
        united = _united(index, listing, verify)
        try:
            # A writer replaces the index first, so the shards opened till then belong to it.
            listing.require_unchanged()
            if not index.is_local:  # A store may tell versions by content, and indexes are alike.
                require_all_unchanged(united.files)
        except BaseException:
            united.close()
            raise
    return united


def _united(index: Location, listing: File, verify: bool) -> Checkpoint:
    shards, parsed = _read_index(listing)
    united = Checkpoint({}, str(index), "index", fingerprint=0, extras=extras_of_index(parsed))
    try:
        for name, keys in sorted(shards.items()):
            location = index.sibling(name)
            try:
                file = location.open(hold=len(shards) <= MOST_HELD_FILES)
                united.files.append(file)
                _unite(united, _shard(location, file, keys, verify))
            except (DataLossError, MissingFileError) as error:
                fault = fault_of(error) or Fault("index", str(location), str(error))
                # A Keras index lists groups, and not tensors.
                held = () if name.endswith(".h5") else tuple(keys)
                united.faults.append(replace(fault, tensors=fault.tensors or held))
    except BaseException:
        united.close()
        raise
    return united


def keys_by_shard(index: Location) -> dict[str, list[str]]:
    """The files that an index names, each with what it is to hold."""
    with closing(index.open()) as listing:
        return _read_index(listing)[0]


def _read_index(index: File) -> tuple[dict[str, list[str]], dict[str, Any]]:
    limits.require_within(index.size, limits.MAX_HEADER_BYTES, f"{index.path}: its size in bytes")
    text = index.read(0, index.size)
    shards = defaultdict(list)
    with parsing(MemoryFile(index.path, text)):
        parsed = json_object(text, "the index")
        weight_map = parsed.get("weight_map")
        if not isinstance(weight_map, dict):
            raise MalformedError('it is no index of shards: it has no "weight_map"')
        for key, names in weight_map.items():
            for name in names if isinstance(names, list) else [names]:
                if not isinstance(name, str):
                    raise MalformedError(f"the index is corrupt: it names no file for {key!r}")
                shards[name].append(key)
        limits.require_within(len(shards), limits.MAX_SHARDS, "the number of shards")
    for name in shards:
        if not stays_inside(name):
            raise UnsupportedError(
                f"{index.path}: it names the shard {name!r}, which is outside its folder. "
                "Put the shards beside the index, and list them by their bare names."
            )
    return shards, parsed


def _shard(location: Location, file: File, keys: list[str], verify: bool) -> Checkpoint:
    with parsing(file):
        format = format_of_file(file, location.name)
        if format not in _SHARD_FORMATS:
            raise MalformedError(f"a {format} file cannot be a shard")
        contents = cast(_ShardFormat, registry.FORMATS[format].reader()).contents(file, verify)
        absent = set(keys).difference(part.name for part in contents.arrays)
        if absent and format != "hdf5":
            cause = "the index puts it in this shard, which lacks it"
            raise Fault("entry", file.path, cause, tuple(sorted(absent)), _SAME_SAVE).error()
        return checkpoint_in(location, file, format, contents)


def _unite(united: Checkpoint, shard: Checkpoint) -> None:
    if repeated := tuple(name for name in shard.tensors if name in united.tensors):
        cause = "another shard holds it too"
        raise Fault("entry", shard.path, cause, repeated, _SAME_SAVE).error()
    united.tensors.update(shard.tensors)
    united.extras = unite_extras((*united.extras, *shard.extras))
    united.format, united.shard_count = shard.format, max(united.shard_count, shard.shard_count)
    united.fingerprint = zlib.crc32(f"{united.fingerprint} {shard.fingerprint}".encode())
