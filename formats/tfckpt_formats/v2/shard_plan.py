"""A bundle whose data files are written on several machines, and whose index on one."""

from typing import TypeAlias

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.protocols import Output
from tfckpt_formats.core.sharding import Shard, filled_up_to, placed_slices
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.storage import Location, StagedFile
from tfckpt_formats.v2.publish import publish_bundle
from tfckpt_formats.v2.write import BundleIndex, write_slice

Sums: TypeAlias = list[tuple[int, int]]  # The size and checksum of each slice in a data file.


class BundlePlan:
    def __init__(
        self, checkpoint: Checkpoint, target: Location, max_shard_size: int | None, task_bytes: int
    ) -> None:
        self._shards = placed_slices(checkpoint, max_shard_size)
        if max_shard_size is None:
            # One worker writes one file, so a large one becomes several, of whole slices.
            self._shards = [
                piece for shard in self._shards for piece in filled_up_to(shard, task_bytes)
            ]
        self.sizes = [sum(part.nbytes for _, part in shard) for shard in self._shards]

    def fill(self, number: int, file: StagedFile, output: Output) -> Sums:
        return write_slices([part for _, part in self._shards[number]], file, output)

    def commit(self, output: Output, written: list[tuple[str, Sums]]) -> Location:
        return commit_slices(output, self._shards, written)


def write_slices(slices: list[StoredSlice], file: StagedFile, output: Output) -> Sums:
    return [write_slice(part, file, output) for part in slices]


def commit_slices(output: Output, shards: list[Shard], written: list[tuple[str, Sums]]) -> Location:
    """Publish the data files that workers wrote, and then one index of them all."""
    index = BundleIndex()
    for number, (shard, (_, sums)) in enumerate(zip(shards, written, strict=True)):
        offset = 0
        for (tensor, part), (size, crc) in zip(shard, sums, strict=True):
            index.add(tensor, part, (number, offset, size, crc))
            offset += size
    files = [output.staging.adopt(name) for name, _ in written]
    publish_bundle(output.target, output.staging, files, index.write)
    return output.target
