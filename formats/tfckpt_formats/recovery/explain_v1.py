"""Which of a set of V1 files is to blame for the slices that fail."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace

from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery.explain_table import Casualty, diagnose_table
from tfckpt_formats.recovery.remains import Failures, Piece, TableRemains
from tfckpt_formats.recovery.siblings import stray_v1_file
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.v1.read import files_of


class V1Remains(TableRemains):
    """Each file lists its own slices, in its first entry."""

    @property
    def _has_lost_a_listing(self) -> bool:
        return any(table.lost(b"") for table in self.tables.values())

    @property
    def may_hide_names(self) -> bool:
        return super().may_hide_names or self._has_lost_a_listing

    @property
    def may_hide_slices(self) -> bool:
        return self._has_lost_a_listing or bool(self.checkpoint.faults)

    def may_have_held(self, name: str) -> bool:
        return super().may_have_held(name) or self._has_lost_a_listing

    def _accidents(self, unexplained: Failures, absent: Sequence[str]) -> Iterator[Fault]:
        failed = defaultdict(list)
        for piece in unexplained:
            failed[piece.within(self.checkpoint).shard].append(piece)
        files = {str(location): location for location in files_of(self.location)}
        for shard, (path, location) in enumerate(files.items()):
            if table := self.tables.get(path):
                yield from self._file_faults(table, failed[shard], unexplained)
            elif failed[shard]:
                with closing(location.open()) as file:
                    yield from self._file_faults(SurvivingTable(file), failed[shard], unexplained)
        for fault in self.checkpoint.faults:
            if fault.kind == "missing":
                fault = replace(fault, tensors=self._holed())
                if stray := stray_v1_file(files[fault.file], self.checkpoint):
                    remedy = f"If {stray} is that shard, give it its name back"
                    fault = replace(fault, remedy=remedy, match=str(stray))
            yield fault

    def _file_faults(
        self, table: SurvivingTable, failed: list[Piece], unexplained: Failures
    ) -> list[Fault]:
        casualties = {
            key: Casualty(piece.name, piece.within(self.checkpoint))
            for key, piece in self._take_lost(table, failed, unexplained).items()
        }
        faults = diagnose_table(table, casualties, is_index=False)
        if table.lost(b""):
            unlisted = [name for name, path in self.unlisted.items() if path == table.file.path]
            faults[0] = replace(faults[0], tensors=(*faults[0].tensors, *unlisted, *self._holed()))
        return faults

    def _holed(self) -> tuple[str, ...]:
        return tuple(name for name, tensor in self.checkpoint.tensors.items() if tensor.flaw())
