"""Looking among a damaged file's neighbours for the right file, or for the index that it fits."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice

from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slice_messages import encode_name
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.recovery.claims import Claim, Claims, needed_size, satisfies
from tfckpt_formats.sniff import is_bundle_index
from tfckpt_formats.storage import File, Location
from tfckpt_formats.table.block import shared_length
from tfckpt_formats.table.table import is_table
from tfckpt_formats.v1 import SHARD_NAME
from tfckpt_formats.v1.read import read
from tfckpt_formats.v2 import INDEX_SUFFIX, data_suffix

_MOST_FILES = 500
_MOST_INDEXES = 50
_MOST_PADDING = 4096  # A writer may pad its last tensor to an alignment.


def _neighbours(location: Location) -> Iterator[Location]:
    """The other entries of its folder, those named most alike first."""
    names = [name for name in location.parent.names() if name != location.name]
    names.sort(key=lambda name: -shared_length(encode_name(name), encode_name(location.name)))
    return map(location.sibling, names)


def right_file(shard: Location, claims: Sequence[Claim]) -> Location | None:
    """A neighbour that has the size and all the checksums that this shard should."""
    needed = needed_size(claims)
    for other in islice(_neighbours(shard), _MOST_FILES):
        with suppress(CheckpointError), closing(other.open()) as file:
            if needed <= file.size < needed + _MOST_PADDING and satisfies(file, claims):
                return other
    return None


def right_index(prefix: Location, file: File, failed: Sequence[str]) -> Location | None:
    """Another checkpoint, one of whose shards this file is; `failed` are tensors to try first."""
    indexes = [n for n in _neighbours(prefix.plus(INDEX_SUFFIX)) if n.name.endswith(INDEX_SUFFIX)]
    for index in indexes[:_MOST_INDEXES]:
        other = index.sibling(index.name.removesuffix(INDEX_SUFFIX))
        with suppress(CheckpointError):
            claims = Claims(other)
            for shard, sample in claims.by_shard(failed[:8]).items():
                if satisfies(file, sample) and satisfies(file, claims.by_shard()[shard]):
                    return other
    return None


def stray_index(prefix: Location) -> Location | None:
    """A neighbour of a missing index that has all the checksums of this prefix's data files."""
    for other in islice(_neighbours(prefix.plus(INDEX_SUFFIX)), _MOST_INDEXES):
        with suppress(CheckpointError), closing(other.open()) as file:
            if is_bundle_index(file) and _describes(Claims(prefix, other), prefix):
                return other
    return None


def _describes(claims: Claims, prefix: Location) -> bool:
    shards = claims.by_shard()
    for shard, held in shards.items():
        with closing(prefix.plus(data_suffix(shard, claims.shard_count)).open()) as file:
            if not satisfies(file, held):
                return False
    return bool(shards)


def stray_v1_file(missing: Location, present: Checkpoint) -> Location | None:
    """A V1 file of no set, which is named as this shard is, or holds only what the others lack."""
    shard = SHARD_NAME.fullmatch(missing.name)
    for other in islice(_neighbours(missing), _MOST_FILES):
        in_a_set = SHARD_NAME.fullmatch(other.name) or other.name.endswith(INDEX_SUFFIX)
        if shard and not in_a_set:
            with suppress(CheckpointError), closing(other.open()) as file:
                is_v1 = is_table(file) and not is_bundle_index(file)
                if is_v1 and (other.name.startswith(shard["stem"]) or _adds_to(other, present)):
                    return other
    return None


def _adds_to(v1_file: Location, present: Checkpoint) -> bool:
    with closing(read(v1_file)) as other:
        return bool(other.tensors) and _slices_of(other).isdisjoint(_slices_of(present))


def _slices_of(checkpoint: Checkpoint) -> set[tuple[str, Shape]]:
    return {(name, part.start) for name, each in checkpoint.tensors.items() for part in each.slices}
