"""Reading what is left of a damaged checkpoint. Only bytes under a matching checksum count."""

from dataclasses import dataclass, field

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slice_messages import encode_name
from tfckpt_formats.recovery.surviving_table import SurvivingTable


@dataclass(frozen=True)
class Remains:
    """A checkpoint as far as it can still be listed. Its tensors' data is yet to be checked."""

    checkpoint: Checkpoint
    tables: dict[str, SurvivingTable] = field(default_factory=dict)  # The damaged ones, by path.
    unlisted: dict[str, str] = field(default_factory=dict)  # Names with no listing, to their file.
    notes: list[str] = field(default_factory=list)  # What had to be assumed.

    @property
    def is_fully_listed(self) -> bool:
        """Whether no file and no first block of a table is lost."""
        headless = any(table.lost(b"") for table in self.tables.values())
        return not (headless or self.checkpoint.faults)

    @property
    def may_hide_names(self) -> bool:
        """Whether tensors may be lost of which not even the names are known."""
        if any(not fault.tensors for fault in self.checkpoint.faults):
            return True
        is_index = self.checkpoint.format == "v2"
        return any(table.gaps if is_index else table.lost(b"") for table in self.tables.values())

    def may_have_held(self, name: str) -> bool:
        """Whether a name that is not listed could have been lost with a part of the listing."""
        if any(name in fault.tensors or not fault.tensors for fault in self.checkpoint.faults):
            return True
        key = encode_name(name) if self.checkpoint.format == "v2" else b""
        return any(table.lost(key) for table in self.tables.values())
