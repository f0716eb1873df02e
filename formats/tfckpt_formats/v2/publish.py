"""Putting a bundle's files in place, so that the prefix is one whole checkpoint at every instant.

Readers open only the data files that the index names, and those names hold the shard count. So
when the count changes, renaming the index switches from old to new. When it does not, the new data
first shows under another count, by hard links and an interim index, which frees the usual names.
"""

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count

from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.storage import Location, StagedFile, Staging
from tfckpt_formats.v2 import INDEX_SUFFIX, data_suffix
from tfckpt_formats.v2.read import shard_count_of


def shard_names(prefix: Location, shard_count: int) -> list[str]:
    return [prefix.name + data_suffix(shard, shard_count) for shard in range(shard_count)]


def shards_in_use(prefix: Location) -> list[str]:
    """The data files of the index that is there. A damaged one vouches for none."""
    with suppress(CheckpointError):
        return shard_names(prefix, shard_count_of(prefix))
    return []


def files_of(prefix: Location) -> list[Location]:
    """The index comes first, so that deleting in this order never leaves it without its data."""
    return [prefix.plus(INDEX_SUFFIX), *map(prefix.sibling, shards_in_use(prefix))]


def is_shard_of(prefix: Location, name: str) -> bool:
    return re.fullmatch(re.escape(prefix.name) + r"\.data-\d{5}-of-\d{5}", name) is not None


def publish_bundle(
    prefix: Location,
    staging: Staging,
    shards: Sequence[StagedFile],
    write_index: Callable[[StagedFile, int], None],
) -> None:
    index_name = prefix.name + INDEX_SUFFIX

    def staged_index(shard_count: int) -> StagedFile:
        file = staging.create(index_name)
        write_index(file, shard_count)
        file.finish()
        return file

    for shard in shards:
        shard.finish()
    index = staged_index(len(shards))
    old, new = shards_in_use(prefix), shard_names(prefix, len(shards))
    spare_count = _unused_count(prefix, len(shards)) if old == new else 0
    aliases = shard_names(prefix, spare_count)[: len(shards)]
    staging.require_replaceable([index_name, *old, *new])
    claimed = staging.claim([*old, *new, *aliases])
    if aliases and all(map(staging.link, shards, aliases)):
        interim = staged_index(spare_count)
        staging.barrier()
        staging.publish(interim, index_name)
        staging.barrier()
    elif aliases and prefix.is_local:
        warnings.warn(
            f"{prefix}: this file system has no hard links, so the replacement is not atomic. "
            "The new files are whole, and are now renamed over the old ones.",
            stacklevel=2,
        )
    for shard, name in zip(shards, new, strict=True):
        staging.publish(shard, name)
    staging.barrier()
    staging.publish(index, index_name)
    staging.barrier()
    for name in sorted(claimed.difference(new)):
        if is_shard_of(prefix, name):  # The list of claims may come from a stranger.
            staging.remove(name)
    staging.release()


def _unused_count(prefix: Location, above: int) -> int:
    taken = {int(name[-5:]) for name in prefix.parent.names() if is_shard_of(prefix, name)}
    return next(number for number in count(above + 1) if number not in taken)
