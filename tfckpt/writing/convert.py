"""`convert`: open, edit, write."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from tfckpt.edits.plan import Change, EditPlan
from tfckpt.edits.select import select
from tfckpt.names.globs import Globs, Names, listed
from tfckpt.reading.reader import load_checkpoint
from tfckpt.reading.source import Source, checkpoint_of, is_path
from tfckpt.support.progress import Progress
from tfckpt.writing.restorability import cautions, require_saved_model_loads
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.discovery.locate import Found, locate
from tfckpt_formats.errors import CheckpointError, InvalidArgumentError
from tfckpt_formats.registry import WRITABLE
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of

if TYPE_CHECKING:
    from tfckpt.edits.cast import Casts
    from tfckpt.edits.partition import Partitions
    from tfckpt.edits.rename import Renames


@dataclass(frozen=True)
class Conversion:
    """What `convert` did or, in a dry run, would do."""

    source: str
    path: str
    format: str
    written: bool
    tensors: int
    bytes_before: int
    bytes_after: int
    changes: list[Change]
    skipped: dict[str, str]  # The tensors that the format cannot hold, and why.
    notes: list[str]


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
    cast: Casts | None = None,
    allow_overflow: bool = False,
    partitions: Partitions | None = None,
    resize: Mapping[str, int] | None = None,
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

        tfckpt.convert("runs/bert", "bert.safetensors", strip_optimizer=True, cast="bfloat16")

    The options are the flags of `tfckpt convert`; each edit is also a function of its own.
    """
    edits = EditPlan(
        include=listed(include),
        exclude=listed(exclude),
        use_ema=use_ema,
        strip_optimizer=strip_optimizer,
        resize=dict(resize or {}),
        cast=dict(cast) if isinstance(cast, Mapping) else {} if cast is None else {None: cast},
        allow_overflow=allow_overflow,
        partitions=dict(partitions or {}),
        names=names,
        rename=list(rename.items() if isinstance(rename, Mapping) else rename or ()),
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
        result, keys = edits.apply(source)
        skipped = destination.refusals(result) if skip_unsupported else {}
        result = _without(result, list(skipped))
        _require_something_left(source, result)
        destination.require_holds(result)
        require_saved_model_loads(destination, result)
        if not force:
            destination.require_free()
        notes = cautions(destination, source, result, keys)
        if dry_run:
            path = str(destination.target)
            _read_casts(source, result, keys)
        elif scheduler is None:
            path = destination.write(result, overwrite=force, progress=progress)
        else:
            from tfckpt.distributed.cluster_convert import write_on_cluster

            build = partial(_rebuilt, reader, edits, list(skipped))
            path = write_on_cluster(
                scheduler, build, destination, overwrite=force, progress=progress
            )
        return Conversion(
            source.path,
            path,
            destination.format.name,
            written=not dry_run,
            tensors=len(result.tensors),
            bytes_before=source.nbytes,
            bytes_after=result.nbytes,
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


def _rebuilt(source: Source, edits: EditPlan, skipped: list[str]) -> Checkpoint:
    return _without(edits.apply(checkpoint_of(source))[0], skipped)


def _read_casts(source: Checkpoint, result: Checkpoint, keys: Mapping[str, str]) -> None:
    """Only the values tell whether a cast overflows."""
    for name, tensor in result.tensors.items():
        if tensor.dtype is not source.tensors[keys[name]].dtype:
            for part in tensor.slices:
                part.verify()
