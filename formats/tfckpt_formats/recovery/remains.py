"""What is left of a checkpoint of any format, and why its slices fail."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.slice_messages import encode_name, slice_key
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.storage import Location


class Piece(NamedTuple):
    """A slice, by its tensor's name and its position among that tensor's slices."""

    name: str
    position: int

    def within(self, checkpoint: Checkpoint) -> StoredSlice:
        return checkpoint.tensors[self.name].slices[self.position]


Failures = dict[Piece, Fault]


@dataclass(frozen=True)
class Remains:
    """A checkpoint as far as it can still be listed. Its tensors' data is yet to be checked."""

    checkpoint: Checkpoint
    unlisted: dict[str, str] = field(default_factory=dict)  # Names with no listing, to their file.
    notes: list[str] = field(default_factory=list)  # What had to be assumed.

    @property
    def may_hide_names(self) -> bool:
        """Whether tensors may be lost of which not even the names are known."""
        return any(not fault.tensors for fault in self.checkpoint.faults)

    @property
    def may_hide_slices(self) -> bool:
        """Whether a hole in a tensor is only the result of a lost listing."""
        return False

    def may_have_held(self, name: str) -> bool:
        """Whether a name that is not listed could have been lost with a part of the listing."""
        return any(name in fault.tensors or not fault.tensors for fault in self.checkpoint.faults)

    def has_lost_entry(self, name: str) -> bool:
        """Whether a name's entry would have lain in a damaged part of the listing."""
        return False

    def explain(self, failures: Failures, absent: Sequence[str]) -> list[Fault]:
        """The accidents behind the failures, and then the failures that none explains.

        `absent` are names that the object graph expects in vain.
        """
        unexplained = dict(failures)
        accidents = list(self._accidents(unexplained, absent))
        return [*accidents, *unexplained.values()]

    def _accidents(self, unexplained: Failures, absent: Sequence[str]) -> Iterator[Fault]:
        """Each one takes the failures that it explains out of `unexplained`."""
        yield from self.checkpoint.faults
        # Each tensor that a cut has hit tells of its own end; the last one's is the file's.
        cut_off = defaultdict(list)
        for piece, fault in list(unexplained.items()):
            part = piece.within(self.checkpoint)
            if fault.kind == "truncated" and isinstance(part, FileSlice):
                cut_off[part.file].append(part)
                del unexplained[piece]
            elif fault.kind == "checksum":
                cause = "a checksum failed, so some bytes are damaged"
                unexplained[piece] = Fault("checksum", fault.file, cause, fault.tensors)
        for file, parts in cut_off.items():
            needed = max(part.offset + part.size for part in parts)
            yield file.truncation(needed, file.size, tuple(part.name for part in parts))


@dataclass(frozen=True, kw_only=True)
class TableRemains(Remains):
    """The remains of a format that lists its tensors in sorted tables."""

    location: Location
    tables: dict[str, SurvivingTable] = field(default_factory=dict)  # The damaged ones, by path.

    def has_lost_entry(self, name: str) -> bool:
        return any(table.lost(encode_name(name)) for table in self.tables.values())

    def _take_lost(
        self, table: SurvivingTable, pieces: Iterable[Piece], unexplained: Failures
    ) -> dict[bytes, Piece]:
        """Count those failures as explained whose entries lay in a table's gaps."""
        keyed = {slice_key(p.name, p.within(self.checkpoint).extents): p for p in pieces}
        lost = {key: piece for key, piece in keyed.items() if table.lost(key)}
        for piece in lost.values():
            del unexplained[piece]
        return lost
