"""A worker's part in a write: one file in the folder that the client has set aside.

Each attempt has a name of its own, and the client takes only the one whose result it received.
So a worker that dies, or that lives on after it was given up, cannot spoil the checkpoint.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from tfckpt.distributed.cluster import ClusterError
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location, StagedFile

Result = TypeVar("Result")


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
