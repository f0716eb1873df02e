"""`verify`: check all of a checkpoint, and say what happened to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from tfckpt.integrity.check_slices import batches, check, open_remains, reopened
from tfckpt.integrity.explain import Examination
from tfckpt.integrity.keras_notes import keras_notes
from tfckpt.reading.reader import CheckpointReader
from tfckpt.reading.source import Source, checkpoint_of, is_path
from tfckpt.support.progress import Progress, counter
from tfckpt.support.results import ByName
from tfckpt.writing.runner import runner_for
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.faults import Fault
from tfckpt_formats.recovery.explain_state_file import Choice, choose
from tfckpt_formats.recovery.remains import Failures, Remains
from tfckpt_formats.storage import StorageOptions, location_of


@dataclass(frozen=True, repr=False)
class Verification(ByName[list[Fault]]):
    """What `verify` found. It is true if the checkpoint is sound, as `ok` is.

    `result[name]` is the list of faults that hit a tensor, which is empty for a sound one.

    Attributes:
        path: The checkpoint that was checked.
        format: Its format, such as "v2". It is empty if there is none, or none shows.
        ok: Whether there is no fault.
        tensors: How many tensors it lists.
        bytes: Their size.
        faults: One `Fault` for each cause of damage.
        notes: Remarks that are no faults.

    Example:
        >>> import os
        >>> _ = tfckpt.save("model.ckpt", {"a": np.ones(100), "b": np.ones(100)})
        >>> os.truncate("model.ckpt.data-00000-of-00001", 1000)
        >>> result = tfckpt.verify("model.ckpt")
        >>> result.ok, result["a"], [fault.kind for fault in result["b"]]
        (False, [], ['truncated'])
    """

    path: str
    format: str
    ok: bool
    tensors: int
    bytes: int
    faults: list[Fault]
    notes: list[str]
    _names = tuple[
        str, ...
    ]()  # Set by `verify`. It is no field, so that JSON and the repr leave it out.

    def _rows_by_name(self) -> Mapping[str, list[Fault]]:
        rows: dict[str, list[Fault]] = {name: [] for name in self._names}
        for fault in self.faults:
            for name in fault.tensors:
                rows.setdefault(name, []).append(fault)
        return rows

    def __bool__(self) -> bool:
        return self.ok


def verify(
    path: Source,
    *,
    scheduler: object = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Verification:
    """Check every checksum, slice and reference, and diagnose what fails.

    Damage is a result, not an error.

    Args:
        path: The checkpoint: a path, a URL, a reader, the result of an edit, or a dict of arrays.
        scheduler: A Dask address or client, whose workers then do the reading.
        progress: Called with the bytes checked and the bytes in all.
        storage_options: Settings for the store behind a URL, such as credentials.

    Returns:
        A `Verification`, with `ok` and a `Fault` for each cause of damage.

    Raises:
        NotFoundError: There is no checkpoint at `path`.
        InvalidArgumentError: `scheduler` was given for a checkpoint that is not in files.
        LimitError: The checkpoint is past one of tfckpt's limits.
        StorageError: The disk or the store refused.

    Example:
        >>> result = tfckpt.verify("sample_checkpoints/v2")
        >>> result.ok, result.tensors, result.faults
        (True, 22, [])
    """
    choice = choice_of(path, storage_options)
    with examined(path, choice, progress=progress, scheduler=scheduler) as examination:
        checkpoint = examination.checkpoint
        faults = choice.faults + examination.faults()
        nbytes = sum(tensor.nbytes for tensor in checkpoint.tensors.values())
        notes = choice.notes + examination.notes()
        if choice.found and not faults:
            notes += keras_notes(checkpoint, choice.found.location)
    names = tuple(checkpoint.tensors)
    result = Verification(
        checkpoint.path, checkpoint.format, not faults, len(names), nbytes, faults, notes
    )
    object.__setattr__(result, "_names", names)
    return result


def choice_of(source: Source, storage_options: StorageOptions) -> Choice:
    """The files behind a source. A reader's are opened afresh, since it trusts what it has read."""
    if isinstance(source, CheckpointReader) and source._reopening:
        return Choice(source._reopening[0], [], [])
    return choose(location_of(source, storage_options)) if is_path(source) else Choice(None, [], [])


@contextmanager
def examined(
    source: Source,
    choice: Choice,
    *,
    progress: Progress,
    scheduler: object = None,
    witnesses: Mapping[str, StoredTensor] | None = None,
) -> Iterator[Examination]:
    if choice.found:
        remains = open_remains(choice.found, witnesses or {})
    elif choice.faults:
        remains = Remains(Checkpoint({}, choice.faults[0].file))
    else:
        remains = Remains(checkpoint_of(source))
    try:
        failures = _failures(remains.checkpoint, choice.found, scheduler, progress)
        yield Examination(choice.found, remains, failures)
    finally:
        if choice.found:
            remains.checkpoint.close()


def _failures(
    checkpoint: Checkpoint, found: Found | None, scheduler: object, progress: Progress
) -> Failures:
    work = batches(checkpoint)
    anywhere = found and Found(found.location.absolute(), found.format)
    if scheduler is not None and work and not anywhere:
        raise InvalidArgumentError("only a checkpoint in files can be checked on a cluster")
    reopen = partial(reopened, anywhere, checkpoint.fingerprint) if anywhere else lambda: checkpoint
    results = runner_for(scheduler if work else None).map(checkpoint, reopen, check, work)
    advance = counter(progress, sum(batch.nbytes for batch in work))
    failures: Failures = {}
    for batch, failed in zip(work, results, strict=True):
        failures |= failed
        advance(batch.nbytes)
    return failures
