"""Why a table is damaged: a bundle's index, or a V1 file."""

from collections.abc import Mapping
from dataclasses import replace

from tfckpt.diagnosis.zeros import zero_runs, zeros_fault
from tfckpt_formats.faults import Fault
from tfckpt_formats.impostors import impostor
from tfckpt_formats.messages import decode_name, slice_key_owner
from tfckpt_formats.recovery.surviving_table import Gap, SurvivingTable
from tfckpt_formats.table import FOOTER_BYTES, is_table

_SALVAGE_ALL = "Every tensor's entry is still sound, so `tfckpt salvage` writes a whole copy"


def diagnose_table(
    table: SurvivingTable, hit: Mapping[bytes, str], is_index: bool, least_size: int = 0
) -> list[Fault]:
    """`hit` gives the names of tensors by the keys that they lack."""
    file, names = table.file, tuple(dict.fromkeys(hit.values()))
    if table.fault and not table.handles and (fault := impostor(file, names)):
        return [fault]
    faults = []
    for gap in table.gaps:
        lost = tuple(dict.fromkeys(name for key, name in hit.items() if gap.held(key)))
        if table.fault and gap.end == file.size:
            fault = _lost_end(table, gap.start, max(least_size, table.least_size))
        else:
            fault = _damaged_blocks(table, gap, is_index)
        unnamed = f"; {_held_by(gap)} are lost" if is_index or gap.after is None else ""
        faults.append(replace(fault, cause=fault.cause + unnamed, tensors=lost))
    if table.fault and not any(gap.end == file.size for gap in table.gaps):
        start = table.handles[-1].end if table.handles else 0
        fault = _lost_end(table, start, table.least_size)
        faults.append(fault if table.gaps else replace(fault, remedy=_SALVAGE_ALL))
    return faults


def _damaged_blocks(table: SurvivingTable, gap: Gap, is_index: bool) -> Fault:
    runs = zero_runs(table.file, (gap.start, gap.end))
    # Values can be zero by right, but no sound block ends in zeros.
    if runs and (is_index or any(table.ends_a_block(*run) for run in runs)):
        return zeros_fault(table.file.path, runs, ())
    what = "an index block" if is_index else "a block"
    cause = f"{what} is damaged: bytes {gap.start:,} to {gap.end:,} do not match their checksum"
    if runs:
        longest = max(end - start for start, end in runs)
        cause += f", and have a run of {longest:,} zeros, which an interrupted download may leave"
    return Fault("index" if is_index or gap.after is None else "checksum", table.file.path, cause)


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
