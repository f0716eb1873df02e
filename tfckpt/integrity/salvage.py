"""`salvage`: write what still checks out, and account for the rest."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Literal

from tfckpt.integrity.check_slices import open_remains
from tfckpt.integrity.explain import Examination
from tfckpt.integrity.patching import Damage, assess, fragments, patched, usable
from tfckpt.integrity.verify import choice_of, examined
from tfckpt.names.graph_rewriting import with_true_graph
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.batching import stage
from tfckpt.support.progress import Progress
from tfckpt.support.results import ByName
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.extras import Extra, NotKept
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.discovery.own_source import would_replace
from tfckpt_formats.errors import (
    CheckpointError,
    DataLossError,
    InvalidArgumentError,
    UnsupportedError,
    option,
    some_of,
)
from tfckpt_formats.faults import Fault
from tfckpt_formats.storage import PathLike, StorageOptions, location_of

Fate = Literal["saved", "filled", "lost"]


@dataclass(frozen=True, repr=False)
class Salvage(ByName[Fate]):
    """What `salvage` wrote, and what it could not.

    `result[name]` is a tensor's fate: "saved", "filled" or "lost".

    Attributes:
        source: The checkpoint that was read.
        path: The path to open the new checkpoint by.
        format: Its format, such as "v2".
        complete: Whether every tensor was written, from the source or from the older one.
        saved: The names of the tensors written with the source's own values.
        filled: Those written with older values: whole, or in the boxes that `parts` gives.
        lost: Those left out, as far as their names are known.
        parts: The damaged boxes, as in "[0:25, 0:16]", of tensors that have sound slices too.
        faults: What is wrong with the source, as `verify` would report it.
        notes: Remarks that are no faults.

    Example:
        >>> import os
        >>> _ = tfckpt.save("model.ckpt", {"a": np.ones(100), "b": np.ones(100)})
        >>> os.truncate("model.ckpt.data-00000-of-00001", 1000)
        >>> result = tfckpt.salvage("model.ckpt", "saved/model.ckpt")
        >>> result.complete, result["a"], result["b"]
        (False, 'saved', 'lost')
    """

    source: str
    path: str
    format: str
    complete: bool
    saved: list[str]
    filled: list[str]
    lost: list[str]
    parts: dict[str, list[str]]
    faults: list[Fault]
    notes: list[str]

    def _rows_by_name(self) -> Mapping[str, Fate]:
        fates: dict[Fate, list[str]] = {
            "saved": self.saved,
            "filled": self.filled,
            "lost": self.lost,
        }
        return {name: fate for fate, names in fates.items() for name in names}


def salvage(
    src: Source,
    dst: PathLike,
    *,
    older: Source | None = None,
    keep_slices: bool = False,
    format: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    sync: bool = True,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Salvage:
    """Write everything that still checks out. The source is never changed.

    Args:
        src: The damaged checkpoint: a path, a URL or a reader.
        dst: The path or URL to write. It may not be one of the files that are read.
        older: An earlier checkpoint of the same model, whose sound values fill the gaps.
        keep_slices: Write the sound slices of a tensor that stays incomplete as tensors of their
            own, named as in "embedding[0:25, 0:16]". Otherwise such a tensor is left out.
        format: The format to write, as for `save`. By default the suffix of `dst` says.
        force: Replace a checkpoint that is at `dst` already.
        dry_run: Return what would be saved and lost, and write nothing.
        sync: Wait until the output is on the disk.
        progress: Called with the work done and the work in all.
        storage_options: Settings for the store behind a URL, such as credentials.

    Returns:
        A `Salvage`, which lists what was saved, filled and lost.

    Raises:
        NotFoundError: There is no checkpoint at `src` or `older`.
        DataLossError: No tensor is left, so nothing was written.
        AlreadyExistsError: `dst` exists, and `force` is false.
        InvalidArgumentError: `dst` would replace `src` or `older`.
        UnsupportedError: The format cannot hold some tensor.
        StorageError: The disk or the store refused.

    Example:
        >>> import os, shutil
        >>> _ = shutil.copytree("sample_checkpoints/v2", "run")
        >>> os.truncate("run/model.ckpt-300.data-00000-of-00002", 10_000)
        >>> result = tfckpt.salvage("run", "saved/model.ckpt", older="run/model.ckpt-100")
        >>> result.complete, result.lost
        (True, [])
    """
    destination = Destination(location_of(dst, storage_options), format, sync=sync)
    choice = choice_of(src, storage_options)
    with ExitStack() as stack:
        spare = Checkpoint({})
        if older is not None:
            spare = _open_older(older, destination, storage_options, stack)
        _require_apart(destination, choice.found)
        if not force:
            destination.require_free()
        examination = stack.enter_context(
            examined(
                src,
                choice,
                progress=stage(progress, 0, 1 if dry_run else 2),
                witnesses=spare.tensors,
            )
        )
        source, faults = examination.checkpoint, choice.faults + examination.faults()
        _require_apart(destination, choice.found, source)
        rescue = _Rescue(examination, spare.tensors, keep_slices)
        rescue.run()
        if faults and not rescue.kept.keys() - {OBJECT_GRAPH_KEY}:
            raise DataLossError(
                f"nothing can be salvaged, so nothing was written. {faults[0].file}: "
                f"{faults[0].cause}. `tfckpt verify` tells whether a neighbouring file can mend it."
            )
        result = source.holding(rescue.kept.values())
        result.extras = tuple(map(_if_sound, result.extras))
        result = destination.completed(with_true_graph(result))
        if refused := destination.refusals(result):
            raise UnsupportedError(
                f"{destination.target}: {destination.format.name} cannot hold {some_of(refused)}. "
                "Salvage to a V2 prefix, and convert that."
            )
        losses = destination.notes(result)
        path = str(destination.target)
        if not dry_run:
            path = destination.write(result, overwrite=force, progress=stage(progress, 1, 2))
    notes = examination.notes() + rescue.notes(result) + losses
    unknown_losses = older is None and examination.remains.may_hide_names
    return Salvage(
        source.path,
        path,
        destination.format.name,
        complete=not (rescue.lost or unknown_losses),
        saved=sorted(rescue.kept.keys() - rescue.filled),
        filled=sorted(rescue.filled),
        lost=sorted(rescue.lost),
        parts=rescue.parts,
        faults=faults,
        notes=notes + ["Tensors whose names were lost too are not listed."] * unknown_losses,
    )


def _open_older(
    older: Source, destination: Destination, storage_options: StorageOptions, stack: ExitStack
) -> Checkpoint:
    """It may be damaged too, in other places."""
    found = choice_of(older, storage_options).found
    if found is None:
        return checkpoint_of(older, storage_options=storage_options)
    checkpoint = stack.enter_context(closing(open_remains(found, {}).checkpoint))
    if checkpoint.faults and not checkpoint.tensors:
        raise checkpoint.faults[0].error()
    _require_apart(destination, found, checkpoint)
    return checkpoint


@dataclass
class _Rescue:
    """Decides the fate of each tensor."""

    examination: Examination
    older: Mapping[str, StoredTensor]
    keep_slices: bool
    kept: dict[str, StoredTensor] = field(default_factory=dict)
    filled: set[str] = field(default_factory=set)
    lost: set[str] = field(default_factory=set)
    parts: dict[str, list[str]] = field(default_factory=dict)

    def run(self) -> None:
        examination, remains = self.examination, self.examination.remains
        listed = examination.checkpoint.tensors
        failed = defaultdict(list)
        for piece in examination.failures:
            failed[piece.name].append(piece.position)
        if examination.graph_faults:
            failed[OBJECT_GRAPH_KEY] = [0]
        for name, tensor in listed.items():
            if name in failed or tensor.flaw():
                self._mend(assess(tensor, failed[name]))
            else:
                self.kept[name] = tensor
        unlisted = {*remains.unlisted, *examination.absent}
        unlisted.update(name for fault in remains.checkpoint.faults for name in fault.tensors)
        unlisted.update(name for name in self.older if remains.may_have_held(name))
        for name in sorted(unlisted - listed.keys()):
            self._settle(name, usable(self.older.get(name)))

    def _mend(self, damage: Damage) -> None:
        name = damage.tensor.name
        self._settle(name, patched(damage, self.older.get(name)))
        if damage.sound:
            self.parts[name] = [str(box) for box in damage.lost]
        if self.keep_slices and name in self.lost:
            listed = self.examination.checkpoint.tensors
            self.kept |= {new.name: new for new in fragments(damage) if new.name not in listed}

    def _settle(self, name: str, replacement: StoredTensor | None) -> None:
        if replacement is None:
            self.lost.add(name)
        else:
            self.kept[name] = replacement
            self.filled.add(name)

    def notes(self, result: Checkpoint) -> list[str]:
        notes = []
        if self.filled and not self.parts and self.filled == self.kept.keys():
            notes.append(
                "Nothing of the damaged checkpoint was sound: all values are the older ones."
            )
        if OBJECT_GRAPH_KEY in self.lost:
            is_rebuilt = OBJECT_GRAPH_KEY in result.tensors
            sequel = "A new one was built from the keys" if is_rebuilt else "Only the keys are left"
            notes.append(f"The object graph is lost, with the variables' own names. {sequel}.")
        if self.lost & self.parts.keys() and not self.keep_slices:
            keep_slices = option("--keep-slices", "keep_slices=True")
            notes.append(f"Some lost tensors have sound slices, which {keep_slices} would write.")
        return notes


def _if_sound(extra: Extra) -> Extra:
    try:
        extra.verify()
    except CheckpointError:
        return NotKept(f"{extra.describe()}, because of damage")
    return extra


def _require_apart(
    destination: Destination, found: Found | None, checkpoint: Checkpoint | None = None
) -> None:
    if found and would_replace(destination.target, found, checkpoint.files if checkpoint else ()):
        raise InvalidArgumentError(
            f"{destination.target}: this would replace {found.location}, which salvage only "
            "reads. Write to another name."
        )
