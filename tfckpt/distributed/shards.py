"""A worker's part in a write: one file in the folder that the client has set aside.

Each attempt has a name of its own, and the client takes only the one whose result it received.
So a worker that dies, or that lives on after it was given up, cannot spoil the checkpoint.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from tfckpt.distributed.cluster import ClusterError
from tfckpt_formats.core.sharding import Shard
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location, StagedFile
from tfckpt_formats.v2.publish import publish_bundle
from tfckpt_formats.v2.write import BundleIndex, write_slice

Result = TypeVar("Result")
Sums: TypeAlias = list[tuple[int, int]]  # The size and checksum of each slice in a data file.


@dataclass(frozen=True)
class Workspace:
    folder: Location
    sync: bool

    def write(self, fill: Callable[[StagedFile, Output], Result]) -> tuple[str, Result]:
        """Write a file. Returns the name to adopt it by, and what `fill` returned."""
        if self.folder.is_local and self.folder.kind() != "folder":
            raise ClusterError(
                f"{self.folder.parent}: a worker does not see what the client wrote in this "
                "folder. Write to a file system that all share, or to a bucket."
            )
        name = f"{uuid.uuid4().hex}/shard"
        target = self.folder.child(name)
        with target.staging(sync=self.sync) as staging:
            file = staging.create(target.name)
            result = fill(file, Output(target, staging))
            staging.publish(file, target.name)
        return name, result


def write_slices(slices: list[StoredSlice], file: StagedFile, output: Output) -> Sums:
    return [write_slice(part, file, output) for part in slices]


def commit_bundle(output: Output, shards: list[Shard], written: list[tuple[str, Sums]]) -> Location:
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
