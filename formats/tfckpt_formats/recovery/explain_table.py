"""Why a table is damaged: a bundle's index, or a V1 file."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.core.slice_messages import decode_name, slice_key_owner
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery.surviving_table import Gap, SurvivingTable
from tfckpt_formats.recovery.zeros import Span, joined, zero_runs, zeros_fault
from tfckpt_formats.table.table import FOOTER_BYTES, is_table
from tfckpt_formats.v1.tensor_proto import least_stored_bytes

_SALVAGE_ALL = "Every tensor's entry is still sound, so `tfckpt salvage` writes a whole copy"
_SLACK_BYTES = 40  # By which a run may differ from a slice or a row that is zero by right.


class Casualty(NamedTuple):
    """An entry that a table has lost."""

    name: str
    values: StoredSlice | None = None  # What it held, in a V1 file.

    @property
    def least_bytes(self) -> int:
        return least_stored_bytes(self.values.dtype, self.values.box.size) if self.values else 0


def diagnose_table(
    table: SurvivingTable, casualties: Mapping[bytes, Casualty], is_index: bool
) -> list[Fault]:
    """A fault for each gap, and one for a lost end. `casualties` are by key."""
    file = table.file
    if table.fault and not table.handles and (fault := impostor(file)):
        return [replace(fault, tensors=tuple(each.name for each in casualties.values()))]
    in_gap = defaultdict(list)
    for key, casualty in casualties.items():
        in_gap[table.gap_holding(key)].append(casualty)
    faults = []
    for gap in table.gaps:
        if table.fault and gap.end == file.size:
            least_size = gap.start + sum(each.least_bytes for each in in_gap[gap])
            fault = _lost_end(table, gap.start, max(least_size, table.least_size))
        else:
            fault = _damaged_blocks(table, gap, in_gap[gap], is_index)
        unnamed = f"; {_held_by(gap)} are lost" if is_index or gap.after is None else ""
        names = tuple(each.name for each in in_gap[gap])
        faults.append(replace(fault, cause=fault.cause + unnamed, tensors=names))
    if table.fault and not any(gap.end == file.size for gap in table.gaps):
        fault = _lost_end(table, table.handles[-1].end if table.handles else 0, table.least_size)
        faults.append(fault if table.gaps else replace(fault, remedy=_SALVAGE_ALL))
    return faults


def _damaged_blocks(
    table: SurvivingTable, gap: Gap, casualties: Sequence[Casualty], is_index: bool
) -> Fault:
    if runs := _wrongful(zero_runs(table.file, (gap.start, gap.end)), casualties):
        return zeros_fault(table.file.path, runs, ())
    what = "an index block" if is_index else "a block"
    cause = f"{what} is damaged: bytes {gap.start:,} to {gap.end:,} do not match their checksum"
    return Fault("index" if is_index or gap.after is None else "checksum", table.file.path, cause)


def _wrongful(runs: list[Span], casualties: Sequence[Casualty]) -> list[Span]:
    """The runs that are not as long as a slice or a row, even across a few damaged bytes."""
    rightful = set()
    for each in casualties:
        if each.values and each.least_bytes:
            rows = each.values.shape[0] if len(each.values.shape) > 1 else 1
            rightful |= {each.least_bytes, each.least_bytes // rows}
    bridged = ((start, end - 8) for start, end in joined((start, end + 8) for start, end in runs))
    return [
        (start, end)
        for start, end in bridged
        if all(abs(end - start - length) > _SLACK_BYTES for length in rightful)
    ]


def _lost_end(table: SurvivingTable, start: int, least_size: int) -> Fault:
    """The fault of a table whose footer or list of blocks is gone."""
    file = table.file
    runs = zero_runs(file, (start, file.size))
    if runs and runs[-1][1] == file.size and runs[-1][1] - runs[-1][0] >= FOOTER_BYTES:
        return zeros_fault(file.path, runs[-1:], ())
    if is_table(file):
        return Fault("index", file.path, "the index block that lists its other blocks is damaged")
    if 0 < table.least_size <= file.size:
        return Fault("index", file.path, "its footer is damaged, or other bytes were added to it")
    cause = f"it is truncated: it ends after {file.size:,} bytes, without a table footer"
    if least_size > file.size:
        cause += f", and lacks at least {least_size - file.size:,} bytes"
    return Fault("truncated", file.path, cause)


def _held_by(gap: Gap) -> str:
    sides = [
        f"{side} {slice_key_owner(key) or decode_name(key)!r}"
        for side, key in (("after", gap.after), ("before", gap.before))
        if key
    ]
    return f"the entries {' and '.join(sides)}" if sides else "all its entries"
