"""`salvage`: write what still checks out, and account for the rest."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from tfckpt.integrity.check_slices import open_remains
from tfckpt.integrity.explain import Examination
from tfckpt.integrity.patching import Damage, assess, fragments, patched, usable
from tfckpt.integrity.verify import choice_of, examined
from tfckpt.names.graph_rewriting import keeping
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.batching import stage
from tfckpt.support.progress import Progress
from tfckpt.writing.save import Destination
from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import DataLossError, InvalidArgumentError, UnsupportedError, some_of
from tfckpt_formats.faults import Fault
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of
from tfckpt_formats.v1 import SHARD_NAME
from tfckpt_formats.v2 import INDEX_SUFFIX, prefix_of_member


@dataclass(frozen=True)
class Salvage:
    """What `salvage` wrote, and what it could not."""

    source: str
    path: str
    format: str
    complete: bool  # Whether every tensor was written, from the source or from the older one.
    saved: list[str]
    filled: list[str]  # With older values: whole, or in the boxes that `parts` gives.
    lost: list[str]  # Those whose names are known.
    parts: dict[str, list[str]]  # The damaged boxes of tensors that have sound slices too.
    faults: list[Fault]
    notes: list[str]


def salvage(
    src: Source,
    dst: PathLike,
    *,
    older: Source | None = None,
    keep_slices: bool = False,
    format: str | None = None,
    force: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Salvage:
    """Write everything that still checks out. The source is never changed.

        result = tfckpt.salvage("model.ckpt-300", "saved/model.ckpt", older="model.ckpt-200")

    `older` fills the gaps. A partitioned tensor that stays incomplete is left out, unless
    `keep_slices` writes its sound slices as tensors of their own.
    """
    destination = Destination(location_of(dst, storage_options), format)
    choice = choice_of(src, storage_options)
    with ExitStack() as stack:
        spare = Checkpoint({})
        if older is not None:
            spare = _open_older(older, destination, storage_options, stack)
        _require_apart(destination, choice.found)
        if not force:
            destination.require_free()
        examination = stack.enter_context(
            examined(src, choice, progress=stage(progress, 0, 2), witnesses=spare.tensors)
        )
        source, faults = examination.checkpoint, choice.faults + examination.faults()
        _require_apart(destination, choice.found, source)
        rescue = _Rescue(examination, spare.tensors, keep_slices)
        rescue.run()
        if faults and not rescue.kept.keys() - {OBJECT_GRAPH_KEY}:
            raise DataLossError(f"nothing can be salvaged, so nothing was written. {faults[0]}")
        result = _with_true_graph(source.holding(rescue.kept.values()))
        if refused := destination.refusals(result):
            raise UnsupportedError(
                f"{destination.target}: {destination.format.name} cannot hold {some_of(refused)}. "
                "Salvage to a V2 prefix, and convert that."
            )
        path = destination.write(result, overwrite=force, progress=stage(progress, 1, 2))
    notes = examination.notes() + rescue.notes()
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

    def notes(self) -> list[str]:
        notes = []
        if OBJECT_GRAPH_KEY in self.lost:
            notes.append("The object graph is lost, so tf.train.Checkpoint cannot restore this.")
        if self.lost & self.parts.keys() and not self.keep_slices:
            notes.append("Some lost tensors have sound slices, which --keep-slices would write.")
        return notes


def _with_true_graph(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with an object graph that names only what is there."""
    graph = checkpoint.object_graph
    stored = graph.stored_keys(checkpoint.tensors) if graph else ()
    absent = [StoredTensor(a.key, dtypes.string, (), ()) for _, a, keys in stored if not keys]
    present = list(checkpoint.tensors.values())
    return keeping(checkpoint.holding([*present, *absent]), present)


def _require_apart(
    destination: Destination, found: Found | None, checkpoint: Checkpoint | None = None
) -> None:
    if found is None:
        return
    files: Iterable[str] = (file.path for file in checkpoint.files) if checkpoint else ()
    places = [found.location, found.location.plus(INDEX_SUFFIX)]
    places += map(found.location.at, files if found.location.is_local else ())
    if _identity(destination.target) in map(_identity, places):
        raise InvalidArgumentError(
            f"{destination.target}: this would replace {found.location}, which salvage only "
            "reads. Write to another name."
        )


def _identity(location: Location) -> str:
    """What all the files of one checkpoint have in common, through links and letter case too."""
    path = os.path.realpath(location.path) if location.is_local else str(location)
    shards = SHARD_NAME.fullmatch(path)
    return (prefix_of_member(path) or (shards["stem"] if shards else path)).casefold()
