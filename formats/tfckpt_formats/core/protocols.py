"""What a format's modules provide. Every format has a reader; the rest is optional."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.sharding import Shard
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import Location, StagedFile, Staging


@dataclass(frozen=True)
class Output:
    """Where and how a writer writes."""

    target: Location
    staging: Staging
    max_shard_size: int | None = None
    advance: Callable[[int], None] = lambda done: None  # Told the bytes of each chunk written.


class Reader(Protocol):
    def read(self, location: Location, /, *, verify: bool) -> Checkpoint: ...


class Writer(Protocol):
    def refusal(self, tensor: StoredTensor, /) -> str | None:
        """Why the format cannot hold a tensor, such as "its dtype is bfloat16"."""

    def occupied(self, target: Location, /) -> Location | None:
        """A file that a write to this path would replace."""

    def write(self, checkpoint: Checkpoint, output: Output, /) -> Location:
        """Write and publish, and return the path to open. No tensor has a refusal."""


class IncrementalWriter(Protocol):
    """Takes values before all names are known, as a format whose index comes last can."""

    def append(self, tensor: StoredTensor, /) -> Sequence[StoredSlice]:
        """Write a tensor's slices, and return them as they were cut to fit the shards."""

    def publish(self) -> Location: ...


class ShardPlan(Protocol):
    """A write whose files can each be filled by another machine."""

    sizes: list[int]  # The bytes of each file.

    def fill(self, number: int, file: StagedFile, output: Output, /) -> Any:
        """Write one file, and return what `commit` needs to know of it."""

    def commit(self, output: Output, written: list[tuple[str, Any]], /) -> Location:
        """Publish the files, given the name to adopt each by and what `fill` returned."""


class SliceWriter(Protocol):
    """A `ShardPlan` for slices whose values only the machine that writes them has."""

    def write_slices(self, slices: list[StoredSlice], file: StagedFile, output: Output, /) -> Any:
        """Write one file, and return what `commit_slices` needs to know of it."""

    def commit_slices(
        self, output: Output, shards: list[Shard], written: list[tuple[str, Any]], /
    ) -> Location: ...
