"""What a checkpoint holds, arranged for people to read."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product

from tfckpt.names.globs import variable_names_if_readable
from tfckpt.names.roles import role_of
from tfckpt.names.selection import Selection
from tfckpt.support.text import separator_in
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slices import allocate
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.faults import Fault, fault_of
from tfckpt_formats.registry import BUNDLE
from tfckpt_formats.storage import is_url

_MOST_DEPTH = 32
_EDGE = 3  # What NumPy prints of each end of a long axis.


@dataclass
class Scope:
    """The tensors whose names start alike. A name can be both a tensor and a scope.

    Attributes:
        label: Its own part of the names.
        nbytes, count: The size and the number of the tensors in it.
        inner: The scopes directly inside it, by label.
        separator: What stands before its label in the names: "/", or "." in PyTorch's.

    Example:
        >>> root = tfckpt.load_checkpoint("sample_checkpoints/v2").listing().scopes()
        >>> root.inner["hidden"].count
        8
    """

    label: str
    nbytes: int = 0
    count: int = 0
    inner: dict[str, Scope] = field(default_factory=dict, repr=False)
    separator: str = field(default="/", repr=False)

    @property
    def children(self) -> list[Scope]:
        """The scopes inside, with each chain of only children as one."""
        children = []
        for child in self.inner.values():
            label = child.label
            while (
                len(child.inner) == 1
                and (only := next(iter(child.inner.values()))).count == child.count
            ):
                label, child = label + only.separator + only.label, only
            children.append(Scope(label, child.nbytes, child.count, child.inner))
        return children


@dataclass(frozen=True)
class Listing:
    """What `reader.listing()` gives.

    Attributes:
        path, format: Those of the checkpoint.
        tensors: The lazy tensors, in order.
        variables: The variables' own names by key, in an object-based checkpoint.
        optimizer: The keys of optimizer state.

    Example:
        >>> found = tfckpt.load_checkpoint("sample_checkpoints/v2").listing()
        >>> "embedding/Adam" in found.optimizer
        True
    """

    path: str
    format: str
    tensors: list[StoredTensor]
    variables: dict[str, str]
    optimizer: set[str]

    def __repr__(self) -> str:
        return f"<Listing of {self.path!r}: {self.format}, {len(self.tensors):,} tensors>"

    def role(self, tensor: StoredTensor) -> str:
        """Tell what one of its tensors is for.

        Args:
            tensor: One of `tensors`.

        Returns:
            "weight", "optimizer", "average" for a moving average, or "other" for counters and text.
        """
        return role_of(tensor, self.optimizer)

    def faults(self) -> list[Fault]:
        """Look for the damage that shows without reading values, such as a file that is too short.

        A V2 checkpoint at a URL is not looked at, since each data file would cost a request.

        Returns:
            The first fault of each file. `verify` finds all, and tells their causes.
        """
        if is_url(self.path) and self.format == BUNDLE.name:
            return []
        faults: dict[str, Fault] = {}
        for part in (part for tensor in self.tensors for part in tensor.slices):
            try:
                part.check()
            except CheckpointError as error:
                if fault := fault_of(error):
                    faults.setdefault(fault.file, fault)
        return list(faults.values())

    def scopes(self) -> Scope:
        """Group the tensors by the parts of their names, as `tfckpt ls --tree` does.

        Returns:
            The scope that holds all others.
        """
        root = Scope("")
        for tensor in self.tensors:
            scope = root
            name = tensor.name.removesuffix(VARIABLE_VALUE)
            separator = separator_in(name)
            for label in name.split(separator, _MOST_DEPTH):
                scope = scope.inner.setdefault(label, Scope(label, separator=separator))
                scope.nbytes += tensor.nbytes
                scope.count += 1
        return root


def listing(checkpoint: Checkpoint, selection: Selection, *, by_size: bool = False) -> Listing:
    tensors, optimizer = selection.chosen(checkpoint)
    if by_size:
        tensors.sort(key=lambda tensor: -tensor.nbytes)
    variables = variable_names_if_readable(checkpoint) if selection.names == "key" else {}
    return Listing(checkpoint.path, checkpoint.format, tensors, variables, optimizer)


def edges_of(tensor: StoredTensor) -> Array:
    """Its corners, as a small array that NumPy abridges to the same text as the whole."""
    shape = tuple(min(size, 2 * _EDGE + 1) for size in tensor.shape)
    # By axis: where a piece starts in the tensor, where in the result, and its length.
    pieces = [
        [(0, 0, size)] if size == kept else [(0, 0, _EDGE + 1), (size - _EDGE, _EDGE + 1, _EDGE)]
        for size, kept in zip(tensor.shape, shape, strict=True)
    ]
    out, plan = allocate(shape, tensor.dtype, tensor.name), ReadPlan()
    for corner in product(*pieces):
        start, place, lengths = (tuple(piece[i] for piece in corner) for i in range(3))
        tensor.plan_read_into(plan, Box(place, lengths).view_of(out), Box(start, lengths))
    plan.run()
    return out
