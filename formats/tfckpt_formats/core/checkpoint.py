"""The one form between all formats: named stored tensors, and the layout that a copy keeps."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from tfckpt_formats import dtypes
from tfckpt_formats.core.object_graph import VARIABLE_VALUE as VARIABLE_VALUE, ObjectGraph
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import MissingTensorError, option, suggest
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.limits import MAX_HEADER_BYTES, require_within
from tfckpt_formats.storage import File

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


@dataclass(eq=False)
class Checkpoint:
    """Treat it as immutable: an edit makes a new one, with `holding`."""

    tensors: dict[str, StoredTensor]
    path: str = ""  # For messages.
    format: str = ""
    shard_count: int = 1  # With more than one, each slice's `shard` says where a copy puts it.
    faults: list[Fault] = field(default_factory=list)  # Damage that leaves the listing incomplete.
    files: list[File] = field(default_factory=list)  # What to close.
    fingerprint: int | None = None  # A checksum of the index, where the format has one.

    def holding(self, tensors: Iterable[StoredTensor]) -> Checkpoint:
        """A checkpoint of the same origin and layout, with other tensors."""
        named = {tensor.name: tensor for tensor in tensors}
        return Checkpoint(named, self.path, self.format, self.shard_count, files=self.files)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def tensor(self, name: str) -> StoredTensor:
        if name not in self.tensors:
            hint = suggest(name, self.tensors) or " `tfckpt ls` lists the names."
            raise MissingTensorError(f"{self.path}: there is no tensor {name!r}.{hint}")
        return self.tensors[name]

    @cached_property
    def object_graph(self) -> ObjectGraph | None:
        """The graph of an object-based checkpoint. It is stored as a tensor, and read on demand."""
        tensor = self.tensors.get(OBJECT_GRAPH_KEY)
        if tensor is None or not is_bookkeeping(tensor):
            return None
        require_within(tensor.nbytes, MAX_HEADER_BYTES, f"{self.path}: the object graph's size")
        try:
            return ObjectGraph(tensor.read().item())
        except MalformedError as error:
            exclude = option("--exclude", "exclude=")
            remedy = f"Leave it out with {exclude}, and use the keys as names"
            raise Fault(
                "object-graph", self.path, str(error), (tensor.name,), remedy
            ).error() from None

    def close(self) -> None:
        for file in self.files:
            file.close()


def is_bookkeeping(tensor: StoredTensor) -> bool:
    """Whether it is one of the strings that TensorFlow saves for itself."""
    return (
        tensor.dtype is dtypes.string
        and not tensor.shape
        and (tensor.name == OBJECT_GRAPH_KEY or tensor.name.endswith("/OBJECT_CONFIG_JSON"))
    )


@contextmanager
def collector_paused() -> Iterator[None]:
    """Making 100,000 objects sets off collections that find nothing, and double the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
