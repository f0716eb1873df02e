"""Checking stored slices. Batches and their failures can be pickled, for other processes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tfckpt.support.batching import batched, require_bounded
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import ReadPlan
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import CheckpointError, DataLossError, StorageError
from tfckpt_formats.faults import Fault, fault_of
from tfckpt_formats.recovery.remains import Failures, Piece, Remains

_BATCH_BYTES = 256 << 20


class Batch(NamedTuple):
    pieces: list[Piece]
    nbytes: int


def open_remains(found: Found, witnesses: Mapping[str, StoredTensor]) -> Remains:
    """Open a checkpoint however damaged it is. Its `faults` say what could not be listed."""
    checkpoint = _listing(found)
    return found.kind.recover(found.location, checkpoint, witnesses) or Remains(checkpoint)


def _listing(found: Found) -> Checkpoint:
    try:
        return found.open()
    except CheckpointError as error:
        path = str(found.location)
        if not (fault_of(error) or isinstance(error, DataLossError)):
            raise
        return Checkpoint({}, path, found.format, faults=[as_fault(error, path)])


def as_fault(error: CheckpointError, path: str, tensors: tuple[str, ...] = ()) -> Fault:
    if fault := fault_of(error):
        return replace(fault, tensors=tensors or fault.tensors)
    cause = str(error).removeprefix(f"{path}: ").rstrip(".")
    if isinstance(error, DataLossError):
        return Fault("corrupt", path, cause, tensors)
    return Fault("unreadable", path, cause, tensors, "It could not be checked")


def batches(checkpoint: Checkpoint) -> list[Batch]:
    """All its slices, in the order in which they lie in their files."""
    require_bounded(checkpoint.tensors.values())
    placed = [
        (part.shard, part.order, part.nbytes, Piece(name, position))
        for name, tensor in checkpoint.tensors.items()
        for position, part in enumerate(tensor.slices)
    ]
    placed.sort(key=lambda place: place[:2])
    return [
        Batch([place[3] for place in batch], sum(place[2] for place in batch))
        for batch in batched(placed, lambda place: place[2], _BATCH_BYTES)
    ]


def check(checkpoint: Checkpoint, batch: Batch) -> Failures:
    """Why each slice of a batch does not check out. A disk or store that refuses raises."""
    parts = {piece: piece.within(checkpoint) for piece in batch.pieces}
    plan = ReadPlan()
    for part in parts.values():
        if isinstance(part, FileSlice) and not part.trusted:
            with suppress(CheckpointError):
                part.plan_verify(plan)
    with suppress(DataLossError):
        plan.run()
    # That settles sound ranges in one sweep. What is left is tried alone, for a verdict of its own.
    unsettled = [piece for piece, part in parts.items() if not _settled(part)]
    verdicts = parallel_map(partial(_fault_in, checkpoint), unsettled)
    return {piece: fault for piece, fault in zip(unsettled, verdicts, strict=True) if fault}


def _fault_in(checkpoint: Checkpoint, piece: Piece) -> Fault | None:
    try:
        piece.within(checkpoint).verify()
    except StorageError:
        raise
    except CheckpointError as error:
        return as_fault(error, checkpoint.path, (piece.name,))
    return None


def _settled(part: StoredSlice) -> bool:
    return isinstance(part, FileSlice) and part.trusted and part.crc is not None


def reopened(found: Found, fingerprint: int | None) -> Checkpoint:
    """The checkpoint that is being checked, for a process that has not opened it."""
    checkpoint = open_remains(found, {}).checkpoint
    if checkpoint.fingerprint != fingerprint:
        checkpoint.close()
        cause = "the checkpoint was replaced while it was being checked"
        raise Fault("changed", checkpoint.path, cause, remedy="Check it again").error()
    return checkpoint
