"""The one form between all formats: named stored tensors, and the layout that a copy keeps."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from tfckpt_formats import dtypes
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.object_graph import ObjectGraph
from tfckpt_formats.core.process_state import collector_paused as collector_paused
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import MissingTensorError, option, suggest
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.limits import MAX_HEADER_BYTES, require_within
from tfckpt_formats.storage import File

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

Kind = TypeVar("Kind", bound=Extra)


@dataclass(eq=False)
class Checkpoint:
    """Named stored tensors: the one form between all formats.

    Treat it as immutable. Users get a `CheckpointReader`, which holds one.

    Attributes:
        tensors: Each `StoredTensor`, by its name.
        path: Where it was read from, for messages.
        format: The format that it was read from, such as "v2".
        shard_count: The number of its data files. Each slice's `shard` says where a copy puts it.
        faults: Damage that leaves the listing incomplete.
        nbytes: The size of all its tensors.
        files: What to close.
        fingerprint: A checksum of the index, where the format has one.
        extras: What travels with the tensors, such as metadata.
    """

    tensors: dict[str, StoredTensor]
    path: str = ""
    format: str = ""
    shard_count: int = 1
    faults: list[Fault] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    fingerprint: int | None = None
    extras: tuple[Extra, ...] = ()

    def holding(self, tensors: Iterable[StoredTensor]) -> Checkpoint:
        """A checkpoint of the same origin and layout, with other tensors."""
        named = {tensor.name: tensor for tensor in tensors}
        return replace(self, tensors=named, faults=[], fingerprint=None)

    def carrying(self, *extras: Extra) -> Checkpoint:
        """The same, with more that travels with it."""
        return replace(self, extras=(*self.extras, *extras)) if extras else self

    def extra(self, kind: type[Kind]) -> Kind | None:
        """What it carries of exactly this kind."""
        return next((each for each in self.extras if type(each) is kind), None)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())

    def tensor(self, name: str) -> StoredTensor:
        """Look up a tensor.

        Args:
            name: The key that it is stored under.

        Returns:
            The tensor, of which nothing is read yet.

        Raises:
            MissingTensorError: There is no such key. The message offers the nearest ones.
        """
        if name not in self.tensors:
            hint = suggest(name, self.tensors) or " `tfckpt ls` lists the names."
            raise MissingTensorError(f"{self.path}: there is no tensor {name!r}.{hint}")
        return self.tensors[name]

    @cached_property
    def object_graph(self) -> ObjectGraph | None:
        """The graph of an object-based checkpoint, read from its tensor on demand."""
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
        """Close its files. Its tensors cannot be read afterwards."""
        for file in self.files:
            file.close()

    def __repr__(self) -> str:
        origin = f" {self.path!r}" if self.path else ""
        return f"<Checkpoint{origin}: {len(self.tensors):,} tensors>"


def is_bookkeeping(tensor: StoredTensor) -> bool:
    """Whether it is one of the strings that TensorFlow saves for itself."""
    return (
        tensor.dtype is dtypes.string
        and not tensor.shape
        and (tensor.name == OBJECT_GRAPH_KEY or tensor.name.endswith("/OBJECT_CONFIG_JSON"))
    )
