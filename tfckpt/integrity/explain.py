"""From the slices that fail to the accidents that explain them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from tfckpt.integrity.check_slices import as_fault
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import CheckpointError, StorageError, option
from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery.remains import Failures, Remains
from tfckpt_formats.registry import format_of


@dataclass
class Examination:
    """A checkpoint whose slices have all been checked. `found` is None if it has no files."""

    found: Found | None
    remains: Remains
    failures: Failures

    def __post_init__(self) -> None:
        self.checkpoint = self.remains.checkpoint
        self.graph_faults: list[Fault] = []
        self.absent = self._absent_keys()

    def faults(self) -> list[Fault]:
        faults = self.remains.explain(self.failures, self.absent)
        faults += [*self._layout_faults(), *self.graph_faults]
        if absent := [key for key in self.absent if not self.remains.has_lost_entry(key)]:
            cause = "its object graph names tensors that are not there"
            remedy = "TensorFlow cannot restore them; `tfckpt salvage` writes a copy that agrees"
            faults.append(Fault("object-graph", self.checkpoint.path, cause, tuple(absent), remedy))
        return _united(faults)

    def notes(self) -> list[str]:
        format = format_of(self.checkpoint)
        if format.has_checksums or not (self.found and self.checkpoint.tensors):
            return self.remains.notes
        stats = option("`tfckpt stats --check`", "tfckpt.stats")
        return [
            f"The {format.name} format has no checksum for each tensor, so a changed value cannot "
            f"be noticed. {stats} finds NaNs and infinities."
        ]

    def _absent_keys(self) -> list[str]:
        """The keys that the object graph names in vain."""
        if any(piece.name == OBJECT_GRAPH_KEY for piece in self.failures):
            return []
        try:
            graph = self.checkpoint.object_graph
        except StorageError:
            raise
        except CheckpointError as error:
            self.graph_faults.append(as_fault(error, self.checkpoint.path, (OBJECT_GRAPH_KEY,)))
            return []
        stored = graph.stored_keys(self.checkpoint.tensors) if graph else ()
        return list(dict.fromkeys(attribute.key for _, attribute, keys in stored if not keys))

    def _layout_faults(self) -> Iterator[Fault]:
        holes_are_explained = self.remains.may_hide_slices
        for name, tensor in self.checkpoint.tensors.items():
            try:
                tensor.require_covered()
            except CheckpointError as error:
                fault = as_fault(error, self.checkpoint.path, (name,))
                if not (holes_are_explained and fault.kind == "hole"):
                    yield fault


def _united(faults: Iterable[Fault]) -> list[Fault]:
    """One fault for each cause, with all the tensors that it hits."""
    tensors: dict[Fault, dict[str, None]] = defaultdict(dict)
    for fault in faults:
        tensors[replace(fault, tensors=())].update(dict.fromkeys(fault.tensors))
    return [replace(fault, tensors=tuple(names)) for fault, names in tensors.items()]
