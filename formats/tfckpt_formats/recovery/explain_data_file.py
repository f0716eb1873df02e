"""Why a bundle's data file fails its checksums. Several accidents look alike to a checksum."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache

from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.encoding import checksum
from tfckpt_formats.faults import COPY_TOO, Fault
from tfckpt_formats.recovery.claims import Claim, needed_size
from tfckpt_formats.recovery.siblings import right_file, right_index
from tfckpt_formats.recovery.zeros import Span, joined, zero_runs, zeros_fault
from tfckpt_formats.storage import File, Location
from tfckpt_formats.v2 import INDEX_SUFFIX, prefix_of_member

_USE_ONE_SAVE = "Copy the index and the data files of one and the same save"


def diagnose_shard(
    prefix: Location, shard: Location, claims: list[Claim], failed: Collection[tuple[str, Shape]]
) -> list[Fault]:
    """`claims` are all that the shard should hold; `failed` names slices by tensor and start."""
    hit = [claim for claim in claims if (claim.name, claim.start) in failed]
    if shard.is_file():
        with closing(shard.open()) as file:
            faults = _diagnose_file(prefix, file, claims, hit)
    else:
        cause = f"the file is missing; it should have {needed_size(claims):,} bytes"
        faults = [Fault("missing", str(shard), cause, _names(hit), COPY_TOO)]
    if right := right_file(shard, claims):
        remedy = _take_instead(right, prefix, shard, faults)
        return [replace(fault, remedy=remedy, match=str(right)) for fault in faults]
    return faults


def _take_instead(right: Location, prefix: Location, shard: Location, faults: list[Fault]) -> str:
    fits, owner = f"{right} has the right size and checksums", prefix_of_member(right.name)
    if owner in (None, prefix.name) or not prefix.sibling(f"{owner}{INDEX_SUFFIX}").is_file():
        return f"{fits}: copy or rename it to {shard.name}"
    if not any(fault.kind == "other-step" for fault in faults):
        return f"{fits}: copy it to {shard.name}"
    # The data may be the only copy of this step, and the index the stranger.
    return (
        f"{fits}, so the index may be {owner}'s. Keep this data file and fetch its own index or, "
        "if the index is the right one, copy that file here"
    )


def _names(claims: Iterable[Claim]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(claim.name for claim in claims))


def _diagnose_file(
    prefix: Location, file: File, claims: list[Claim], hit: list[Claim]
) -> list[Fault]:
    if file.size and claims[0] in hit[:1] and (fault := impostor(file, _names(hit))):
        return [fault]
    if owner := right_index(prefix, file, _names(hit)):
        cause = f"it comes from another step or save: its checksums are those of {owner}"
        return [Fault("other-step", file.path, cause, _names(hit), _USE_ONE_SAVE, str(owner))]
    faults = []
    if cut_off := [claim for claim in hit if claim.offset + claim.size > file.size]:
        missing = needed_size(claims) - file.size
        cause = f"it is truncated by {missing:,} bytes: it has {file.size:,}"
        cause += f" of {needed_size(claims):,}"
        faults.append(Fault("truncated", file.path, cause, _names(cut_off)))
    wrong = [claim for claim in hit if claim.offset + claim.size <= file.size]
    runs, zeroed = _zeroed(file, wrong)
    damaged = [claim for claim in wrong if claim not in zeroed]
    present = sum(claim.offset + claim.size <= file.size for claim in claims)
    if len(damaged) > max(2, 0.6 * present) or 1 < len(damaged) == present:
        return [_foreign(file, claims, hit)]
    if zeroed:
        faults.append(zeros_fault(file.path, runs, _names(c for c in wrong if c in zeroed)))
    if damaged:
        cause = f"{len(damaged):,} of the {len(claims):,} checksums in it failed"
        cause += ", so some bytes are damaged" if present > 1 else ": it is damaged, or was swapped"
        faults.append(Fault("checksum", file.path, cause, _names(damaged)))
    return faults


def _foreign(file: File, claims: list[Claim], hit: list[Claim]) -> Fault:
    cause = f"{len(hit):,} of the {len(claims):,} checksums in it failed"
    if file.size == needed_size(claims):
        cause += " though its size is right, so it most likely comes from another step or save"
    else:
        cause += (
            f", and it has {file.size:,} bytes in place of {needed_size(claims):,}, so it comes "
            "from another save, or its bytes were shifted, as by a transfer in text mode"
        )
    return Fault("other-step", file.path, cause, _names(hit), _USE_ONE_SAVE)


def _zeroed(file: File, wrong: Sequence[Claim]) -> tuple[list[Span], set[Claim]]:
    """The runs of zeros that explain failures, and the slices that they spoil."""
    suspects = [claim for claim in wrong if claim.crc != _checksum_of_zeros(claim.size)]
    starts = [claim.offset for claim in suspects]
    runs, zeroed = [], set()
    for span in joined((claim.offset, claim.offset + claim.size) for claim in suspects):
        for start, end in zero_runs(file, span):
            met = suspects[bisect_right(starts, start) - 1 : bisect_right(starts, end - 1)]
            if len(met) > 1 or not _is_one_row(met[0], (start, end)):
                runs.append((start, end))
                zeroed.update(met)
    return runs, zeroed


@lru_cache(maxsize=256)
def _checksum_of_zeros(size: int) -> int:
    """Zeros only shift the CRC's register, which is inverted before and after."""
    return checksum.mask(checksum.join(0xFFFFFFFF, 0xFFFFFFFF, size))


def _is_one_row(claim: Claim, run: Span) -> bool:
    """An embedding's padding row is zero by design."""
    if len(claim.shape) < 2 or claim.shape[0] < 3 or not claim.dtype.size:
        return False
    row = claim.size // claim.shape[0]
    slack = claim.dtype.size  # The neighbouring values may end or start in zero bytes.
    return row <= run[1] - run[0] < row + 2 * slack and (claim.offset - run[0]) % row < slack
