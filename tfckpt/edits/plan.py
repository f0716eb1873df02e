"""The edits that one `convert` asks for, applied in a fixed order, and what they changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfckpt.edits.assign import assign
from tfckpt.edits.cast import cast
from tfckpt.edits.partition import partition, with_parts_joined
from tfckpt.edits.rename import CheckedRenames, renamed, substituted
from tfckpt.edits.resize import resize
from tfckpt.edits.select import select, strip_optimizer
from tfckpt.edits.use_ema import use_ema
from tfckpt.edits.vocabulary import vocabulary
from tfckpt.names.globs import NameFinder, Names, Resolved, matcher, matching, names_for
from tfckpt.names.slots import moving_averages
from tfckpt.names.table_names import PART, part_families
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.tables.moved_rows import has_moved_rows
from tfckpt.tables.strategies import with_strategies
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.quantized import dequantized
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import StorageOptions


@dataclass(frozen=True)
class Change:
    """What `convert` did to one tensor.

    Attributes:
        name: Its name in the source.
        new_name: Its name in the result, or None if it is left out.
        edits: The changes in words.

    Example:
        >>> done = tfckpt.convert("sample_checkpoints/v2", "half.npz", cast="float16")
        >>> done["embedding"]
        Change(name='embedding', new_name='embedding', edits=['float32 -> float16'])
    """

    name: str
    new_name: str | None
    edits: list[str]


@dataclass(frozen=True)
class EditPlan:
    """It can be pickled, so that the workers of a cluster make the same edits."""

    dequantize: bool
    use_ema: bool
    strip_optimizer: bool
    include: list[str]
    exclude: list[str]
    resize: dict[str, int]
    cast: dict[str | None, Any]
    allow_overflow: bool
    partitions: dict[str, Any]
    names: Names
    rename: CheckedRenames
    strategies: dict[str, str]
    vocabulary: dict[str, Any]
    assign: dict[str, Any]
    storage_options: StorageOptions  # For the files of those two.

    def apply(self, source: Checkpoint) -> tuple[Checkpoint, dict[str, str]]:
        """The edited checkpoint, and the source key of each of its names."""
        values = dequantized(source) if self.dequantize else source
        joined = with_strategies(with_parts_joined(values, self.partitions), self.strategies)
        edited: Source = joined
        if self.use_ema:
            edited = use_ema(edited)
        if self.strip_optimizer:
            edited = strip_optimizer(edited)
        if self.include or self.exclude:
            # Globs are held against the source, where they may match what is gone by now.
            chosen = select(joined, include=self.include, exclude=self.exclude)
            others = [key for key in checkpoint_of(edited).tensors if key not in chosen]
            edited = select(edited, exclude=others)
        kept = checkpoint_of(edited)
        new_names, options = self._new_names(kept), self.storage_options
        if self.vocabulary:
            changes = _by_old_names(kept, self.vocabulary, new_names)
            edited = vocabulary(edited, changes, storage_options=options)
        if self.resize:
            edited = resize(edited, _by_old_names(kept, self.resize, new_names))
        if self.assign:
            given = _by_old_names(kept, self.assign, new_names)
            edited = assign(edited, given, storage_options=options)
        if self.cast:
            dtypes = _by_old_names(kept, self.cast, new_names)
            edited = cast(edited, dtypes, allow_overflow=self.allow_overflow)
        if self.partitions:
            edited = partition(edited, _by_old_names(kept, self.partitions, new_names))
        result = checkpoint_of(edited)
        # Some slots have a key for each partition.
        if result.tensors.keys() != kept.tensors.keys():
            new_names = self._new_names(result)
        families = part_families(source)
        keys = {
            name: key if key in source.tensors else families[PART.sub("", key, 1)][0]
            for key, name in new_names.items()
        }
        return renamed(result, new_names), keys

    def _new_names(self, checkpoint: Checkpoint) -> dict[str, str]:
        known = names_for(checkpoint, checkpoint.tensors, self.names)
        finals = substituted(renamed(checkpoint, known), self.rename)
        return {key: finals.get(name, name) for key, name in known.items()}

    def changes(
        self, source: Checkpoint, result: Checkpoint, keys: Mapping[str, str]
    ) -> list[Change]:
        outcomes = {keys[name]: tensor for name, tensor in reversed(result.tensors.items())}
        averaged = moving_averages(source) if self.use_ema else {}
        joined = _joined_keys(source, outcomes) if self.partitions else {}
        names = {keys[name]: name for name in result.tensors}
        assigned = {
            key
            for glob in _by_old_names(source, self.assign, names)
            for key in NameFinder(source).keys(glob) or matching(source, glob, required=False)
        }
        changes = []
        for key, old in source.tensors.items():
            new = outcomes.get(key)
            if key in joined:
                changes.append(Change(key, joined[key], [f"joined into {joined[key]}"]))
                continue
            if new is None:
                changes.append(Change(key, None, ["left out"]))
                continue
            edits = _differences(old, new)
            if self.dequantize and old.quantization:
                edits.insert(0, "dequantized")
            if key in averaged:
                edits.insert(0, "takes its moving average")
            if key in assigned:
                edits.insert(0, "is assigned")
            elif has_moved_rows(new):
                edits.append("rows move")
            if edits:
                changes.append(Change(key, new.name, edits))
        return changes


def _joined_keys(source: Checkpoint, outcomes: Mapping[str, StoredTensor]) -> dict[str, str]:
    """The new name of each key `NAME/part_N` that is now a part of one tensor."""
    return {
        key: whole.name
        for keys in part_families(source).values()
        if (whole := outcomes.get(keys[0])) and not any(key in outcomes for key in keys[1:])
        if whole.size > source.tensors[keys[0]].size
        for key in keys
    }


def _by_old_names(
    checkpoint: Checkpoint, by_glob: Mapping[Any, Any], new_names: Mapping[str, str]
) -> dict[Any, Any]:
    """Globs mean the source's names; one that matches none of those may mean the new names."""
    translated: dict[Any, Any] = {}
    for glob, value in by_glob.items():
        if glob is not None and not matching(checkpoint, glob, required=False):
            matches = matcher(glob)
            if keys := [key for key, name in new_names.items() if matches(name)]:
                glob = Resolved(glob)
                glob.keys = keys
        translated[glob] = value
    return translated


def _differences(old: StoredTensor, new: StoredTensor) -> list[str]:
    if new is old:
        return []
    edits = []
    if new.name != old.name:
        edits.append(f"renamed to {new.name}")
    if new.dtype is not old.dtype:
        edits.append(f"{old.dtype} -> {new.dtype}")
    if new.shape != old.shape:
        edits.append(f"{list(old.shape)} -> {list(new.shape)}")
    if len(new.slices) != len(old.slices) or (new.shape == old.shape and new.boxes != old.boxes):
        edits.append(f"{len(old.slices)} -> {len(new.slices)} slices")
    return edits
