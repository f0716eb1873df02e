"""`convert`: open, edit, write."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tfckpt.edits.assign import checked_values
from tfckpt.edits.cast import Casts, notes_on_casts
from tfckpt.edits.partition import Partitions, checked_partitions
from tfckpt.edits.plan import Change, EditPlan
from tfckpt.edits.rename import Renames, checked_renames
from tfckpt.edits.resize import checked_rows
from tfckpt.edits.select import select
from tfckpt.edits.vocabulary import Vocabularies, checked_vocabularies
from tfckpt.names.globs import Globs, Names, listed
from tfckpt.reading.reader import load_checkpoint
from tfckpt.reading.source import Source, checkpoint_of, is_path
from tfckpt.support.progress import Progress
from tfckpt.support.results import ByName
from tfckpt.tables.strategies import Strategies, checked_strategies, notes_on_order
from tfckpt.writing.restorability import cautions, require_saved_model_loads
from tfckpt.writing.runner import runner_for
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.discovery.locate import Found, locate
from tfckpt_formats.discovery.own_source import require_source_survives
from tfckpt_formats.discovery.state_notes import notes_on_write
from tfckpt_formats.errors import CheckpointError, InvalidArgumentError
from tfckpt_formats.registry import WRITABLE
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of


@dataclass(frozen=True, repr=False)
class Conversion(ByName[Change]):
    """What `convert` did or, in a dry run, would do. `done[name]` is a source tensor's `Change`.

    Attributes:
        source: The checkpoint that was read.
        path, format: The path to open the result by, and its format.
        written: False for a dry run.
        tensors: How many the result has.
        bytes_before, bytes_after: The size of the tensors in the source and in the result.
        changes: One for each tensor that was changed or left out.
        skipped: The tensors that the format cannot hold, each with the reason.
        notes: What else to know of the result, such as metadata that it does not keep.

    Example:
        >>> done = tfckpt.convert("sample_checkpoints/v2", "model.npz", strip_optimizer=True)
        >>> done.tensors, done["embedding/Adam"].edits
        (10, ['left out'])
    """

    source: str
    path: str
    format: str
    written: bool
    tensors: int
    bytes_before: int
    bytes_after: int
    changes: list[Change]
    skipped: dict[str, str]
    notes: list[str]

    _absent = "no tensor {!r} was changed or left out."

    def _rows_by_name(self) -> dict[str, Change]:
        return {change.name: change for change in self.changes}


def convert(
    src: Source,
    dst: PathLike,
    *,
    format: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    names: Names = "key",
    rename: Renames | None = None,
    strip_optimizer: bool = False,
    use_ema: bool = False,
    dequantize: bool = False,
    cast: Casts | None = None,
    allow_overflow: bool = False,
    partitions: Partitions | None = None,
    resize: Mapping[str, int] | None = None,
    vocabulary: Vocabularies | None = None,
    assign: Mapping[str, Any] | None = None,
    strategies: Strategies | None = None,
    max_shard_size: int | str | None = None,
    skip_unsupported: bool = False,
    force: bool = False,
    dry_run: bool = False,
    sync: bool = True,
    update_state: bool = False,
    keep_last: int | None = None,
    scheduler: Any = None,
    storage_options: StorageOptions = None,
    progress: Progress = None,
) -> Conversion:
    """Write a checkpoint in another format, or edited. It streams, and appears in one step.

    Each edit is also a function of its own, whose help says more.

    Args:
        src: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        dst: The path or URL to write. With `force`, it may be the source itself.
        format: "v2", "v1", "safetensors", "npz", "hdf5" or "torch". By default the suffix chooses,
            and a path with no known suffix is a V2 prefix.
        max_shard_size: The most that one file holds, in bytes or as in "2GB".
        include, exclude: Globs of the tensors to keep, and to leave out.
        names: "key" for the stored keys, or "variable" for the variables' own names.
        rename: Regular expressions with their replacements.
        strip_optimizer: Leave out optimizer state.
        use_ema: Give weights the values of their moving averages.
        dequantize: Give quantized tensors the values that they stand for.
        cast: One dtype for all floats, or a dtype by glob.
        allow_overflow: Cast even values that the new dtype cannot hold.
        partitions: By glob, a count of slices along axis 0, or a count and an axis. 1 joins.
        resize: By glob, the number of rows to grow to.
        vocabulary: By glob, a table's old vocabulary and the new one to move its rows to.
        assign: By name, a tensor's new value, or the path of a file that holds it.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
        skip_unsupported: Leave out the tensors that the format cannot hold, in place of refusing.
        force: Replace a checkpoint that is at `dst`.
        dry_run: Check everything and write nothing.
        sync: Whether to wait until the files are on the disk, so that they survive a power cut.
        update_state: Make this the latest checkpoint in its folder's state file.
        keep_last: Update the state file, and delete all but so many of the checkpoints it lists.
        scheduler: The address or the client of a Dask cluster, to do the work there.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.
        progress: Called with the bytes done and the bytes in all.

    Returns:
        What was done.

    Raises:
        NotFoundError: There is no checkpoint at `src`, or a glob matches nothing.
        DataLossError: The source is damaged.
        AlreadyExistsError: `dst` exists, and `force` is not given.
        UnsupportedError: The format cannot hold a tensor.
        InvalidArgumentError: An edit does not fit the checkpoint.

    Example:
        >>> tfckpt.convert("sample_checkpoints/v2", "model.safetensors", cast="bfloat16").path
        'model.safetensors'
    """
    edits = EditPlan(
        include=listed(include),
        exclude=listed(exclude, "exclude"),
        dequantize=dequantize,
        use_ema=use_ema,
        strip_optimizer=strip_optimizer,
        resize=checked_rows("resize", resize),
        cast=dict(cast) if isinstance(cast, Mapping) else {} if cast is None else {None: cast},
        allow_overflow=allow_overflow,
        partitions=checked_partitions(partitions),
        names=names,
        rename=checked_renames("rename", rename),
        strategies=checked_strategies(strategies),
        vocabulary=checked_vocabularies("vocabulary", vocabulary),
        assign=checked_values("assign", assign),
        storage_options=storage_options,
    )
    with ExitStack() as stack:
        reader = src
        if is_path(src):  # As a reader, which pickles as this very step for a cluster's workers.
            reader = stack.enter_context(load_checkpoint(src, storage_options=storage_options))
        source = checkpoint_of(reader)
        target = location_of(dst, storage_options)
        if found := _in_place(source, target):
            target, format = (
                found.location,
                format or (found.format if found.format in WRITABLE else None),
            )
        destination = Destination(target, format, max_shard_size, sync, update_state, keep_last)
        require_source_survives(destination.target, destination.format, source)
        result, keys = edits.apply(source)
        for file in set(result.files).difference(source.files):  # Those of assigned values.
            stack.callback(file.close)
        skipped = destination.refusals(result) if skip_unsupported else {}
        result = _without(result, list(skipped))
        _require_something_left(source, result)
        destination.require_holds(result)
        require_saved_model_loads(destination, result)
        if not force:
            destination.require_free()
        notes = cautions(destination, source, result, keys)
        completed = destination.completed(result)
        if completed is not result:
            notes.append("The object graph was built from the keys, for TensorFlow to restore by.")
        notes += destination.notes(completed)
        notes += notes_on_order(result, is_tensorflow=destination.format.is_tensorflow)
        if edits.cast:
            notes += notes_on_casts(
                [(source.tensors[keys[n]], t) for n, t in result.tensors.items()]
            )
        if dry_run:
            path = str(destination.target)
            _read_casts(source, result, keys)
        else:
            rebuild = partial(_rebuilt, reader, edits, list(skipped), destination)
            path = runner_for(scheduler).write(
                completed, rebuild, destination, overwrite=force, progress=progress
            )
            if target.is_local:
                notes += notes_on_write(Found(location_of(path), destination.format.name))
        return Conversion(
            source.path,
            path,
            destination.format.name,
            written=not dry_run,
            tensors=len(completed.tensors),
            bytes_before=source.nbytes,
            bytes_after=completed.nbytes,
            changes=edits.changes(source, result, keys),
            skipped=skipped,
            notes=notes,
        )


def _in_place(source: Checkpoint, target: Location) -> Found | None:
    """The source itself, if the target is another way to name it, such as its folder."""
    with suppress(CheckpointError):
        found = locate(target)
        # A new prefix such as `model` also leads to `model-300`, but does not mean it.
        if _is_at(found.location, source) and (target.kind() or _is_at(target, source)):
            return found
    return None


def _is_at(place: Location, source: Checkpoint) -> bool:
    if not place.is_local:
        return str(place) == source.path
    folder, name = os.path.split(source.path)
    return name == place.name and os.path.realpath(folder) == os.path.realpath(str(place.parent))


def _require_something_left(source: Checkpoint, result: Checkpoint) -> None:
    had, has = (not all(map(is_bookkeeping, c.tensors.values())) for c in (source, result))
    if had and not has:
        raise InvalidArgumentError(f"{source.path}: no tensor would be left. Leave out fewer.")


def _without(checkpoint: Checkpoint, keys: list[str]) -> Checkpoint:
    return checkpoint_of(select(checkpoint, exclude=keys)) if keys else checkpoint


def _rebuilt(
    source: Source, edits: EditPlan, skipped: list[str], destination: Destination
) -> Checkpoint:
    return destination.completed(_without(edits.apply(checkpoint_of(source))[0], skipped))


def _read_casts(source: Checkpoint, result: Checkpoint, keys: Mapping[str, str]) -> None:
    """Only the values tell whether a cast overflows."""
    for name, tensor in result.tensors.items():
        if tensor.dtype is not source.tensors[keys[name]].dtype:
            for part in tensor.slices:
                part.verify()
