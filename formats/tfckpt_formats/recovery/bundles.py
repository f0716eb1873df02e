"""What is left of a bundle, and which of its files is to blame."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tfckpt_formats import limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slice_messages import encode_name, slice_key_owner
from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery.claims import Claims, mended_table
from tfckpt_formats.recovery.explain_data_file import diagnose_shard
from tfckpt_formats.recovery.explain_table import Casualty, diagnose_table
from tfckpt_formats.recovery.remains import Failures, Remains, TableRemains
from tfckpt_formats.recovery.siblings import stray_index
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.storage import Location, MemoryFile
from tfckpt_formats.v2 import INDEX_SUFFIX, data_suffix
from tfckpt_formats.v2.read import Bundle

# The faults of a slice that say nothing about its data file.
_OF_THE_INDEX = ("entry", "unreadable")


def recover(prefix: Location, listing: Checkpoint, witnesses: object) -> Remains:
    """Search the index for sound blocks, if it is there and could not be listed whole."""
    if not listing.faults or listing.faults[0].kind == "missing":
        return BundleRemains(listing, location=prefix)
    listing.close()
    index = prefix.plus(INDEX_SUFFIX)
    table = SurvivingTable(MemoryFile(str(index), index.read_bytes(limits.MAX_INDEX_BYTES)))
    checkpoint = Bundle(prefix, True).listing(mended_table(prefix, table))
    owners = filter(None, (slice_key_owner(key) for key, _ in table.rows() if key < b"\x01"))
    unlisted = {name: str(index) for name in owners if name not in checkpoint.tensors}
    notes = []
    if table.lost(b"") and checkpoint.tensors:
        notes.append("The index's header is lost, so no checksum vouches for the byte order.")
    damaged = {str(index): table} if table.fault or table.gaps else {}
    return BundleRemains(checkpoint, unlisted, notes, location=prefix, tables=damaged)


class BundleRemains(TableRemains):
    @property
    def may_hide_names(self) -> bool:
        return super().may_hide_names or any(table.gaps for table in self.tables.values())

    def may_have_held(self, name: str) -> bool:
        return super().may_have_held(name) or self.has_lost_entry(name)

    def _accidents(self, unexplained: Failures, absent: Sequence[str]) -> Iterator[Fault]:
        yield from self._index_faults(unexplained, absent)
        yield from self._shard_faults(unexplained)

    def _index_faults(self, unexplained: Failures, absent: Sequence[str]) -> Iterator[Fault]:
        for table in self.tables.values():
            listed = [piece for piece, fault in unexplained.items() if fault.kind == "entry"]
            pieces = self._take_lost(table, listed, unexplained)
            lost = {key: Casualty(piece.name) for key, piece in pieces.items()}
            lost |= {encode_name(name): Casualty(name) for name in (*self.unlisted, *absent)}
            yield from diagnose_table(table, lost, is_index=True)
        for fault in self.checkpoint.faults:
            if fault.kind == "missing" and (stray := stray_index(self.location)):
                name = self.location.name + INDEX_SUFFIX
                remedy = f"{stray} has the checksums of its data: copy or rename it to {name}"
                fault = replace(fault, remedy=remedy, match=str(stray))
            yield fault

    def _shard_faults(self, unexplained: Failures) -> Iterator[Fault]:
        failed = defaultdict(set)
        for piece, fault in list(unexplained.items()):
            part = piece.within(self.checkpoint)
            if fault.kind not in _OF_THE_INDEX and part.box.size:
                failed[part.shard].add((piece.name, part.start))
                del unexplained[piece]
        claims = Claims(self.location).by_shard() if failed else {}
        for shard in sorted(failed):
            data = self.location.plus(data_suffix(shard, self.checkpoint.shard_count))
            yield from diagnose_shard(self.location, data, claims[shard], failed[shard])
