"""Opening V1 files, and uniting the slices that they list."""

import zlib
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.process_state import collector_paused
from tfckpt_formats.core.read_plan import require_all_unchanged
from tfckpt_formats.core.slice_messages import (
    decode_name,
    decode_shape,
    decode_slice,
    require_readable,
)
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.errors import CheckpointError, LimitError, MissingFileError
from tfckpt_formats.faults import Fault, MalformedError, fault_of
from tfckpt_formats.storage import MOST_HELD_FILES, File, Location
from tfckpt_formats.table.table import Table
from tfckpt_formats.v1 import SHARD_NAME, shard_name
from tfckpt_formats.v1.table_slice import TableSlice, ValueFinder


def files_of(pattern: Location) -> list[Location]:
    """The files that a path means: itself, a set of shards, or the matches of a glob."""
    if pattern.is_file():
        return [pattern]
    shards = SHARD_NAME.fullmatch(pattern.name)
    if shards and "?????" in pattern.name:
        count = int(shards["count"])
        files = [pattern.sibling(shard_name(shards["stem"], n, count)) for n in range(count)]
        if any(file.is_file() for file in files):
            return files
    names = [name for name in pattern.parent.names() if fnmatchcase(name, pattern.name)]
    files = [pattern.sibling(name) for name in names if not name.endswith(".meta")]
    if not files:
        raise MissingFileError(f"{pattern}: no V1 checkpoint file has this name or matches it")
    return files


def read(pattern: Location, *, verify: bool = True) -> Checkpoint:
    trailers: list[tuple[int, int]] = []

    def list_whole(file: File, shard: int) -> list[StoredTensor]:
        table = Table(file)
        tensors = list_file(ValueFinder(table, verify), shard)
        # The checksums of two blocks tell steps apart, without reading them all.
        trailers.extend(map(table.read_trailer, (table.handles[0], table.handles[-1])))
        return tensors

    checkpoint = read_files(pattern, list_whole)
    if pattern.is_local:
        _require_one_save(pattern, checkpoint)
    elif checkpoint.shard_count > 1:
        require_all_unchanged(checkpoint.files)
    checkpoint.fingerprint = zlib.crc32(repr(trailers).encode())
    return checkpoint


def _require_one_save(pattern: Location, checkpoint: Checkpoint) -> None:
    """A writer removes the first shard, replaces the others, and then puts the first back."""
    if checkpoint.shard_count > 1 and checkpoint.files:
        checkpoint.files[0].require_unchanged()
    missing = [pattern.at(fault.file) for fault in checkpoint.faults if fault.kind == "missing"]
    if not missing:
        return
    shards = SHARD_NAME.fullmatch(pattern.name)
    written_to = {pattern.name, shards["stem"] if shards else pattern.name}
    is_under_way = any(pattern.sibling(name).is_being_replaced() for name in written_to)
    # In this order, since the writer may finish at any moment.
    if is_under_way or missing[0].is_file() or not checkpoint.files:
        cause = "it is being replaced, or its writer died while replacing it"
        raise Fault("changed", str(pattern), cause, remedy="Open it again").error()


def read_files(pattern: Location, lister: Callable[[File, int], list[StoredTensor]]) -> Checkpoint:
    """Unite the tensors that `lister` finds in each file, given its number."""
    files = files_of(pattern)
    checkpoint = Checkpoint({}, str(pattern), "v1", len(files))
    listed: dict[str, list[StoredTensor]] = {}
    for shard, location in enumerate(files):
        try:
            checkpoint.files.append(location.open(hold=len(files) <= MOST_HELD_FILES))
            for tensor in lister(checkpoint.files[-1], shard):
                listed.setdefault(tensor.name, []).append(tensor)
            limits.require_within(len(listed), limits.MAX_TENSORS, "the tensor count")
        except MalformedError as error:
            cause = f"its list of tensors is damaged: {error}"
            checkpoint.faults.append(Fault("index", str(location), cause))
        except LimitError as error:
            raise LimitError(f"{location}: {error}") from None
        except CheckpointError as error:
            if (fault := fault_of(error)) is None:
                raise
            checkpoint.faults.append(fault)
    for name in sorted(listed):
        _unite(checkpoint, listed[name])
    return checkpoint


def list_file(finder: ValueFinder, shard: int) -> list[StoredTensor]:
    meta = wire.submessage(finder.value(b"") or b"", 1)
    if meta is None:
        raise MalformedError("there is none; if this is a V2 index, its name must end in .index")
    require_readable(wire.submessage(meta, 2) or b"", finder.table.file.path)
    with collector_paused():
        return list(listed_in(meta, finder, shard))


def listed_in(meta: Bytes, finder: ValueFinder, shard: int) -> Iterator[StoredTensor]:
    described = (content for number, _, content in wire.fields(bytes(meta)) if number == 1)
    return (_tensor(content, finder, shard, order) for order, content in enumerate(described))


def _tensor(description: Bytes, finder: ValueFinder, shard: int, order: int) -> StoredTensor:
    last: dict[int, tuple[int, Bytes]] = {}
    extents = []
    for number, value, content in wire.fields(description):
        if number < 4:
            last[number] = value, content
        elif number == 4:
            extents.append(content)
            limits.require_within(len(extents), limits.MAX_SLICES, "the slice count of a tensor")
    name = decode_name(last.get(1, (0, b""))[1])
    shape = decode_shape(last.get(2, (0, b""))[1])
    dtype = dtypes.from_enum(last.get(3, (0, b""))[0])
    slices: list[StoredSlice] = [
        TableSlice(name, dtype, decode_slice(content, shape), finder) for content in extents
    ]
    for part in slices:
        part.shard, part.order = shard, order
    return StoredTensor(name, dtype, shape, slices)


def _unite(checkpoint: Checkpoint, listings: list[StoredTensor]) -> None:
    first = listings[0]
    if any((other.dtype, other.shape) != (first.dtype, first.shape) for other in listings):
        cause, remedy = "its files disagree on its dtype or shape", "Name the files of one save"
        checkpoint.faults.append(Fault("entry", checkpoint.path, cause, (first.name,), remedy))
        return
    slices = [part for listing in listings for part in listing.slices]
    partitioned = any(len(part.whole_axes) < first.ndim for part in slices)
    checkpoint.tensors[first.name] = StoredTensor(
        first.name, first.dtype, first.shape, slices, checkpoint.path, partitioned
    )
