"""Writing `model.safetensors`, or shards of it and their index, in the manner of transformers.

    model-00001-of-00002.safetensors  model-00002-of-00002.safetensors  model.safetensors.index.json

Readers open what the index names, so renaming it switches from old to new. When the new shards
need the old ones' names, they first show under spare names, by hard links and an interim index.
"""

import json
import posixpath
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from typing import BinaryIO, TypeAlias

from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.interchange.common.metadata import IndexMetadata
from tfckpt_formats.interchange.common.pack import Packed
from tfckpt_formats.interchange.sharded.read import keys_by_shard
from tfckpt_formats.limits import MAX_HEADER_BYTES, require_within
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location, StagedFile, Staging

INDEX_SUFFIX = ".index.json"

FileWriter: TypeAlias = Callable[[Packed, BinaryIO, Callable[[int], None]], None]


def _is_index(target: Location) -> bool:
    return target.name.lower().endswith(INDEX_SUFFIX)


def single_file(target: Location) -> Location:
    """The path may be given as that of the index too."""
    return target.at(target.path[: -len(INDEX_SUFFIX)]) if _is_index(target) else target


def index_file(target: Location) -> Location:
    return target if _is_index(target) else target.plus(INDEX_SUFFIX)


def shard_names(target: Location, shard_count: int) -> list[str]:
    stem, suffix = posixpath.splitext(single_file(target).name)
    return [f"{stem}-{n:05d}-of-{shard_count:05d}{suffix}" for n in range(1, shard_count + 1)]


def occupied(target: Location) -> Location | None:
    return next((f for f in (single_file(target), index_file(target)) if f.is_file()), None)


def write_in_shards(packed: Packed, output: Output, write_file: FileWriter) -> Location:
    files = plan(packed, output.target, output.max_shard_size)
    staged = []
    for name, content in files.items():
        staged.append(output.staging.create(name))
        write_file(content, staged[-1].stream, output.advance)
        staged[-1].finish()
    return publish(output.target, output.staging, files, staged)


def plan(packed: Packed, target: Location, max_shard_size: int | None) -> dict[str, Packed]:
    """The files by name. What fits in one is no shard, unless the path is that of an index."""
    shards = packed.split(max_shard_size) if max_shard_size else [packed]
    if len(shards) == 1 and not _is_index(target):
        return {target.name: packed}
    return dict(zip(shard_names(target, len(shards)), shards, strict=True))


def has_index(packed: Packed, target: Location, max_shard_size: int | None) -> bool:
    return target.name not in plan(packed, target, max_shard_size)


def publish(
    target: Location, staging: Staging, files: Mapping[str, Packed], staged: Sequence[StagedFile]
) -> Location:
    """Put the files of a plan in place, wherever they were written. Returns the path to open."""
    if target.name in files:
        _publish_single(target, staging, staged[0])
        return target
    _publish_shards(target, staging, list(files.values()), staged)
    return index_file(target)


def _staged_index(target: Location, staging: Staging, shards: Mapping[str, Packed]) -> StagedFile:
    members = [(member, name) for name, shard in shards.items() for member in shard.members]
    own = next(iter(shards.values())).source.extra(IndexMetadata)
    metadata = {"total_size": sum(member.tensor.nbytes for member, _ in members)}
    metadata.update(own.entries if own else {})
    if own and own.counts_parameters:
        metadata["total_parameters"] = sum(member.tensor.size for member, _ in members)
    index = {
        "metadata": metadata,
        "weight_map": {member.key: name for member, name in members},
    }
    text = json.dumps(index, indent=2).encode() + b"\n"
    require_within(len(text), MAX_HEADER_BYTES, f"{index_file(target)}: its size in bytes")
    file = staging.create(index_file(target).name)
    file.stream.write(text)
    file.finish()
    return file


def _publish_single(target: Location, staging: Staging, file: StagedFile) -> None:
    index = index_file(target)
    had_index = index.is_file()
    old = shards_in_use(target) if had_index else []
    staging.require_replaceable([target.name, index.name, *_own_shards(target, old)])
    claimed = staging.claim(old)
    staging.publish(file, target.name)
    if had_index:
        staging.barrier()
        staging.remove(index.name)
    _remove_shards(target, staging, claimed)


def _publish_shards(
    target: Location, staging: Staging, shards: Sequence[Packed], staged: Sequence[StagedFile]
) -> None:
    def index_of(names: list[str]) -> StagedFile:
        return _staged_index(target, staging, dict(zip(names, shards, strict=True)))

    def switch_to(index: StagedFile) -> None:
        staging.barrier()
        staging.publish(index, index_file(target).name)
        staging.barrier()

    old, new = shards_in_use(target), shard_names(target, len(shards))
    spare = [] if set(old).isdisjoint(new) else _spare_names(target, len(shards))
    index = index_of(new)
    entrances = single_file(target).name, index_file(target).name
    staging.require_replaceable([*entrances, *_own_shards(target, old), *new])
    claimed = staging.claim([*old, *new, *spare])
    if spare and all(map(staging.link, staged, spare)):
        switch_to(index_of(spare))
    elif spare:
        if target.is_local:
            message = f"{target}: with no hard links here, replacing the shards is not atomic."
            warnings.warn(message, stacklevel=2)
        # Shards have no checksums, so a mix of old and new ones would pass for a checkpoint.
        staging.remove(index_file(target).name)
        staging.barrier()
    for file, name in zip(staged, new, strict=True):
        staging.publish(file, name)
    switch_to(index)
    staging.remove(single_file(target).name)  # Loaders would prefer it to the index.
    _remove_shards(target, staging, claimed.difference(new))


def shards_in_use(target: Location) -> list[str]:
    """The files of the index that is there. A damaged one vouches for none."""
    with suppress(CheckpointError):
        return list(keys_by_shard(index_file(target)))
    return []


def _spare_names(target: Location, shard_count: int) -> list[str]:
    present = set(target.parent.names())
    options = (shard_names(target, spare)[:shard_count] for spare in count(shard_count + 1))
    return next(names for names in options if present.isdisjoint(names))


def _own_shards(target: Location, names: Iterable[str]) -> list[str]:
    """Only what is named like a shard of this path: the old index may come from a stranger."""
    stem, suffix = map(re.escape, posixpath.splitext(single_file(target).name))
    return sorted(name for name in names if re.fullmatch(rf"{stem}-\d+-of-\d+{suffix}", name))


def _remove_shards(target: Location, staging: Staging, names: set[str]) -> None:
    for name in _own_shards(target, names):
        staging.remove(name)
    staging.release()
