"""From the slices that fail to the accidents that explain them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from tfckpt.integrity.check_slices import Failures, Piece, as_fault
from tfckpt.integrity.explain_data_file import diagnose_shard
from tfckpt.integrity.explain_table import Casualty, diagnose_table
from tfckpt.integrity.siblings import needed_size, stray_index, stray_v1_file
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.slice_messages import encode_name, slice_key
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import CheckpointError, StorageError
from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery import Remains
from tfckpt_formats.recovery.bundles import Claims
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.v1.read import files_of
from tfckpt_formats.v2 import INDEX_SUFFIX, data_suffix

# The faults of a slice that say nothing about its data file.
_OF_THE_INDEX = ("entry", "unreadable")
_CHECKSUMMED_FORMATS = ("v1", "v2", "npz", "keras", "torch")


@dataclass
class Examination:
    """A checkpoint whose slices have all been checked. `found` is None if it has no files."""

    found: Found | None
    remains: Remains
    failures: Failures

    def __post_init__(self) -> None:
        self.checkpoint = self.remains.checkpoint
        self._unexplained: Failures = {}
        self.graph_faults: list[Fault] = []
        self.absent = self._absent_keys()

    def faults(self) -> list[Fault]:
        self._unexplained = dict(self.failures)
        if self.found and self.found.format == "v2":
            faults = [*self._index_faults(self.found), *self._shard_faults(self.found)]
        elif self.found and self.found.format == "v1":
            faults = list(self._v1_faults(self.found))
        else:
            faults = [*self.checkpoint.faults, *self._plain_file_faults()]
        faults += [*self._unexplained.values(), *self._layout_faults(), *self.graph_faults]
        tables = self.remains.tables.values()
        if absent := [k for k in self.absent if not any(t.lost(encode_name(k)) for t in tables)]:
            cause = "its object graph names tensors that are not there"
            remedy = "TensorFlow cannot restore them; `tfckpt salvage` writes a copy that agrees"
            faults.append(Fault("object-graph", self.checkpoint.path, cause, tuple(absent), remedy))
        return _united(faults)

    def notes(self) -> list[str]:
        format = self.checkpoint.format
        if format in _CHECKSUMMED_FORMATS or not (self.found and self.checkpoint.tensors):
            return self.remains.notes
        return [
            f"The {format} format has no checksum for each tensor, so a changed value cannot be "
            "noticed. `tfckpt stats --check` finds NaNs and infinities."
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

    def _key_of(self, piece: Piece) -> bytes:
        return slice_key(piece.name, piece.within(self.checkpoint).extents)

    def _claim_lost(self, table: SurvivingTable, pieces: Iterable[Piece]) -> dict[bytes, Piece]:
        """Count those failures as explained whose entries lay in a table's gaps."""
        lost = {key: piece for piece in pieces if table.lost(key := self._key_of(piece))}
        for piece in lost.values():
            del self._unexplained[piece]
        return lost

    def _index_faults(self, found: Found) -> Iterator[Fault]:
        for table in self.remains.tables.values():
            listed = [piece for piece, fault in self.failures.items() if fault.kind == "entry"]
            lost = {key: Casualty(p.name) for key, p in self._claim_lost(table, listed).items()}
            lost |= {encode_name(n): Casualty(n) for n in (*self.remains.unlisted, *self.absent)}
            yield from diagnose_table(table, lost, is_index=True)
        for fault in self.checkpoint.faults:
            if fault.kind == "missing" and (stray := stray_index(found.location)):
                name = found.location.name + INDEX_SUFFIX
                remedy = f"{stray} has the checksums of its data: copy or rename it to {name}"
                fault = replace(fault, remedy=remedy, match=str(stray))
            yield fault

    def _shard_faults(self, found: Found) -> Iterator[Fault]:
        failed = defaultdict(set)
        for piece, fault in list(self._unexplained.items()):
            part = piece.within(self.checkpoint)
            if fault.kind not in _OF_THE_INDEX and part.box.size:
                failed[part.shard].add((piece.name, part.start))
                del self._unexplained[piece]
        claims = Claims(found.location).by_shard() if failed else {}
        for shard in sorted(failed):
            location = found.location.plus(data_suffix(shard, self.checkpoint.shard_count))
            yield from diagnose_shard(found.location, location, claims[shard], failed[shard])

    def _v1_faults(self, found: Found) -> Iterator[Fault]:
        failed = defaultdict(list)
        for piece in self.failures:
            failed[piece.within(self.checkpoint).shard].append(piece)
        files = {str(location): location for location in files_of(found.location)}
        for shard, (path, location) in enumerate(files.items()):
            if table := self.remains.tables.get(path):
                yield from self._v1_file_faults(table, failed[shard])
            elif failed[shard]:
                with closing(location.open()) as file:
                    yield from self._v1_file_faults(SurvivingTable(file), failed[shard])
        for fault in self.checkpoint.faults:
            if fault.kind == "missing":
                holed = (name for name, tensor in self.checkpoint.tensors.items() if tensor.flaw())
                fault = replace(fault, tensors=tuple(holed))
                if stray := stray_v1_file(files[fault.file], self.checkpoint):
                    remedy = f"If {stray} is that shard, give it its name back"
                    fault = replace(fault, remedy=remedy, match=str(stray))
            yield fault

    def _v1_file_faults(self, table: SurvivingTable, failed: list[Piece]) -> list[Fault]:
        casualties = {
            key: Casualty(piece.name, piece.within(self.checkpoint))
            for key, piece in self._claim_lost(table, failed).items()
        }
        faults = diagnose_table(table, casualties, is_index=False)
        if table.lost(b""):
            unlisted = [n for n, path in self.remains.unlisted.items() if path == table.file.path]
            holed = [name for name, tensor in self.checkpoint.tensors.items() if tensor.flaw()]
            faults[0] = replace(faults[0], tensors=(*faults[0].tensors, *unlisted, *holed))
        return faults

    def _plain_file_faults(self) -> Iterator[Fault]:
        """Each tensor that a cut has hit tells of its own end; the last one's is the file's."""
        cut_off = defaultdict(list)
        for piece, fault in self.failures.items():
            part = piece.within(self.checkpoint)
            if fault.kind == "truncated" and isinstance(part, FileSlice):
                cut_off[part.file].append(part)
                del self._unexplained[piece]
            elif fault.kind == "checksum":
                cause = "a checksum failed, so some bytes are damaged"
                self._unexplained[piece] = Fault("checksum", fault.file, cause, fault.tensors)
        for file, parts in cut_off.items():
            yield file.truncation(needed_size(parts), file.size, tuple(p.name for p in parts))

    def _layout_faults(self) -> Iterator[Fault]:
        # A V1 file lists its own slices, so holes are to be expected where a listing is lost.
        partial = self.checkpoint.format == "v1" and not self.remains.is_fully_listed
        for name, tensor in self.checkpoint.tensors.items():
            try:
                tensor.require_covered()
            except CheckpointError as error:
                fault = as_fault(error, self.checkpoint.path, (name,))
                if not (partial and fault.kind == "hole"):
                    yield fault


def _united(faults: Iterable[Fault]) -> list[Fault]:
    """One fault for each cause, with all the tensors that it hits."""
    tensors: dict[Fault, dict[str, None]] = defaultdict(dict)
    for fault in faults:
        tensors[replace(fault, tensors=())].update(dict.fromkeys(fault.tensors))
    return [replace(fault, tensors=tuple(names)) for fault, names in tensors.items()]
