"""Writing a bundle: data files as the tensors come, then the index."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import bytes_of
from tfckpt_formats.core.sharding import cut_to_fit, placed_slices
from tfckpt_formats.core.slice_messages import (
    OUR_VERSION,
    Extents,
    encode_name,
    is_slice_key,
    name_refusal,
    slice_key,
)
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import ArrayTensor, StoredTensor
from tfckpt_formats.encoding import checksum, wire
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location, StagedFile
from tfckpt_formats.table.table import TableWriter
from tfckpt_formats.v2 import INDEX_SUFFIX
from tfckpt_formats.v2.entries import encode_place, encode_slices, encode_type
from tfckpt_formats.v2.publish import publish_bundle, shard_names
from tfckpt_formats.v2.small_tensors import MANY, encode_small, is_small

_BATCH = 2048
_STEP_BYTES = 512 << 10  # Checksummed and then written while still in cache.


def refusal(tensor: StoredTensor) -> str | None:
    if not tensor.name or (tensor.name[0] == "\0" and is_slice_key(encode_name(tensor.name))):
        return "the index uses its name for itself"
    return name_refusal(tensor.name, _listed_extents(tensor))


def _listed_extents(tensor: StoredTensor) -> Iterator[Extents]:
    if tensor.partitioned:
        yield from (part.extents for part in tensor.slices)


def occupied(prefix: Location) -> Location | None:
    return next((f for f in (prefix.plus(INDEX_SUFFIX), prefix) if f.is_file()), None)


def write(checkpoint: Checkpoint, output: Output) -> Location:
    arrays = [each for each in checkpoint.tensors.values() if type(each) is ArrayTensor]
    if (
        len(arrays) == len(checkpoint.tensors)
        and checkpoint.shard_count == 1
        and not output.max_shard_size
    ):
        builder = BundleBuilder(output, 1)
        builder.add_arrays(arrays)
        return builder.publish()
    shards = placed_slices(checkpoint, output.max_shard_size)
    builder = BundleBuilder(output, len(shards))
    for number, shard in enumerate(shards):
        if number:
            builder.start_shard()
        for tensor, part in shard:
            builder.add(tensor, part)
    return builder.publish()


def write_slice(part: StoredSlice, file: StagedFile, output: Output) -> tuple[int, int]:
    """Append a slice to a data file, and return its size and masked checksum."""
    write = file.stream.write
    size = crc = 0
    if part.dtype.size:
        for chunk in part.chunks():
            data = bytes_of(chunk)
            for at in range(0, len(data), _STEP_BYTES):
                step = data[at : at + _STEP_BYTES]
                crc = checksum.extend(crc, step)
                write(step)
            size += len(data)
            output.advance(len(data))
        return size, checksum.mask(crc)
    if part.dtype is dtypes.string:
        from tfckpt_formats.v2.strings import encode_strings

        pieces, crc = encode_strings([item for chunk in part.chunks() for item in chunk.tolist()])
    else:
        data_bytes, crc = part.encoded()
        pieces = [data_bytes]
    output.advance(part.nbytes)
    return sum(map(write, pieces)), crc


class BundleIndex:
    """The entries of a bundle whose data is written, wherever that happened."""

    def __init__(self) -> None:
        self.entries: dict[bytes, bytes] = {}
        self._listed: dict[str, tuple[bytes, int, list[Extents]]] = {}

    def add(
        self, tensor: StoredTensor, part: StoredSlice, place: tuple[int, int, int, int]
    ) -> None:
        """Note a slice's shard, offset, size and checksum. Slices come in saving order."""
        entry = encode_type(tensor.dtype, part.shape) + encode_place(*place)
        if not tensor.partitioned:
            self.entries[encode_name(tensor.name)] = entry
            return
        self.entries[slice_key(tensor.name, part.extents)] = entry
        first = encode_type(tensor.dtype, tensor.shape), place[0], list[Extents]()
        self._listed.setdefault(tensor.name, first)[2].append(part.extents)

    def write(self, file: StagedFile, shard_count: int) -> None:
        for name, (kind, shard, slices) in self._listed.items():
            self.entries[encode_name(name)] = kind + encode_slices(shard, slices)
        table = TableWriter(file.stream.write)
        table.add(b"", wire.number_field(1, shard_count) + wire.bytes_field(3, OUR_VERSION))
        table.add_all(sorted(self.entries.items(), key=itemgetter(0)))
        limits.require_within(table.finish(), limits.MAX_INDEX_BYTES, "the size of the new index")


class BundleBuilder:
    """Appends slices to the current shard."""

    def __init__(self, output: Output, shard_count: int = 0) -> None:
        """With the count known, so are the names, and a store can take each shard in place."""
        self._output = output
        self._names = iter(shard_names(output.target, shard_count))
        self._index = BundleIndex()
        self._shards = [output.staging.create(next(self._names, None))]
        self.shard_bytes = 0

    def start_shard(self) -> None:
        what = f"{self._output.target}: the number of shards"
        limits.require_within(len(self._shards) + 1, limits.MAX_SHARDS, what)
        self._shards[-1].finish()
        self._shards.append(self._output.staging.create(next(self._names, None)))
        self.shard_bytes = 0

    def add(self, tensor: StoredTensor, part: StoredSlice) -> None:
        size, crc = write_slice(part, self._shards[-1], self._output)
        self._index.add(tensor, part, (len(self._shards) - 1, self.shard_bytes, size, crc))
        self.shard_bytes += size

    def append(self, tensor: StoredTensor) -> Sequence[StoredSlice]:
        """Add a tensor's slices, starting a shard whenever one is full."""
        most = self._output.max_shard_size
        tensor = cut_to_fit(tensor, most) if most else tensor
        for part in tensor.slices:
            if most and 0 < self.shard_bytes > most - part.nbytes:
                self.start_shard()
            self.add(tensor, part)
        return tensor.slices

    def add_arrays(self, arrays: list[ArrayTensor]) -> None:
        """Fill the only shard, taking each run of small arrays in one step."""
        for first in range(0, len(arrays), _BATCH):
            for are_small, group in groupby(arrays[first : first + _BATCH], is_small):
                run = list(group)
                if are_small and len(run) >= MANY:
                    data, entries = encode_small(run, self.shard_bytes)
                    self._index.entries.update(entries)
                    self.shard_bytes += self._shards[0].stream.write(data)
                    self._output.advance(len(data))
                else:
                    for tensor in run:
                        self.add(tensor, tensor.slices[0])

    def publish(self) -> Location:
        publish_bundle(self._output.target, self._output.staging, self._shards, self._index.write)
        return self._output.target
