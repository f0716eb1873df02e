"""Cutting tensors into slices, and joining them."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfckpt.names.globs import matcher, matching
from tfckpt.names.optimizer_state import EMA_SUFFIX, slot_owner
from tfckpt.names.table_names import PART, part_families
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt.support.arguments import by_name
from tfckpt.tables.moved_rows import respread
from tfckpt.tables.parts import joined_parts, replacing
from tfckpt.tables.strategies import Strategies, row_cuts, with_strategies
from tfckpt.tables.table_edit import TableEdit
from tfckpt_formats.core.boxes import Box, split_evenly
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import InvalidArgumentError, some_of
from tfckpt_formats.limits import MAX_SLICES, require_within
from tfckpt_formats.storage import StorageOptions

# By glob: a count of slices along axis 0, a count and an axis, or the text "N[:AXIS]".
Partitions: TypeAlias = Mapping[str, int | str | tuple[int, int]]


def partition(
    source: Source,
    partitions: Partitions,
    *,
    strategies: Strategies | None = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Cut tensors into slices, sized as TensorFlow's partitioners do, or join them.

    In a table whose ids are spread by "mod", the rows move so that each id keeps its vector, and
    the optimizer's slots follow. `NAME` also joins the keys `NAME/part_0`, `NAME/part_1` and so on.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        partitions: By glob, a count of slices along axis 0, or a count and an axis. 1 joins.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A glob matches nothing.
        InvalidArgumentError: No tensor that a glob matches has that axis.

    Example:
        >>> cut = tfckpt.partition("sample_checkpoints/v2", {"embedding*": 8, "*/kernel": (2, 1)})
        >>> len(cut["embedding"].slices)
        8
    """
    checkpoint = with_parts_joined(
        checkpoint_of(source, storage_options=storage_options), partitions
    )
    checkpoint = with_strategies(checkpoint, strategies)
    cuts: dict[str, StoredTensor] = {}
    for glob, spec in checked_partitions(partitions).items():
        count, axis = _parsed(glob, spec)
        matched = [checkpoint.tensors[key] for key in matching(checkpoint, glob)]
        fitting = [
            tensor
            for tensor in matched
            if tensor.dtype.is_numpy_compatible
            and (count == 1 or -tensor.ndim <= axis < tensor.ndim)
        ]
        if not fitting:
            names = some_of(tensor.name for tensor in matched)
            raise InvalidArgumentError(
                f"{checkpoint.path}: there is no axis {axis} to cut in {names}"
            )
        cuts |= {tensor.name: _cut(tensor, count, axis) for tensor in fitting}
    edit = TableEdit(checkpoint, cuts)
    before = edit.checkpoint.tensors
    edit.tensors |= {key: tensor for key, tensor in cuts.items() if key in before}
    for key, new in cuts.items():
        is_recut = key in before and row_cuts(new) != row_cuts(before[key])
        if is_recut and key not in edit.hashed and edit.finder.weight_of(key) == key:
            _keep_ids(edit, key, cuts)
    return reader_of(edit.result())


def _keep_ids(edit: TableEdit, weight: str, cuts: Mapping[str, StoredTensor]) -> None:
    """Deal the rows of a weight and its slots anew, if its ids are spread by "mod"."""
    old = edit.finder.of(weight)
    if old is None:
        edit.assumed.append(weight)
    if old is None or old.strategy != "mod":
        return
    new = old.over(len(row_cuts(cuts[weight])))
    for key in (weight, *edit.finder.slots_of(weight)):
        tensor = edit.checkpoint.tensors[key]
        if key in cuts or tensor.shape == cuts[weight].shape:
            boxes = cuts.get(key, cuts[weight]).boxes
        else:
            boxes = split_evenly(Box.whole(tensor.shape), new.ways, 0)
        edit.tensors[key], edit.spreads[key] = respread(tensor, old, new, boxes), new


def with_parts_joined(checkpoint: Checkpoint, partitions: Partitions) -> Checkpoint:
    """With one sliced tensor for the keys `NAME/part_N` that a glob means, and for their slots.

    A glob that matches the parts themselves means those.
    """
    families = part_families(checkpoint)
    axes: dict[str, int] = {}
    for glob, spec in checked_partitions(partitions).items() if families else ():
        matches, (count, axis) = matcher(glob), _parsed(glob, spec)
        names = (name for name, keys in families.items() if matches(name) and not matches(keys[0]))
        axes |= dict.fromkeys(names, axis if count == 1 else 0)
    for name, keys in families.items() if axes else ():
        weight = slot_owner(checkpoint, keys[0]) or keys[0].removesuffix(EMA_SUFFIX)
        if (joined := PART.sub("", weight, 1)) in axes:
            axes.setdefault(name, axes[joined])
    new = {
        tuple(families[name]): [joined_parts(checkpoint, name, families[name], axis)]
        for name, axis in axes.items()
    }
    return replacing(checkpoint, new) if new else checkpoint


def checked_partitions(partitions: object) -> dict[str, object]:
    return by_name("partitions", partitions, "{'embedding': 4}, or {'kernel': (4, 1)} for axis 1")


def _parsed(glob: str, spec: object) -> tuple[int, int]:
    text = ":".join(map(str, spec)) if isinstance(spec, tuple | list) else str(spec)
    typed = re.fullmatch(r"\s*(\d+)\s*(?::\s*(-?\d+)\s*)?", text)
    if not typed or not int(typed[1]):
        raise InvalidArgumentError(
            f"cannot partition {glob!r} as {spec!r}. Give a count of 1 or more, as in 4, "
            "or a count and an axis, as in 4:1."
        )
    require_within(int(typed[1]), MAX_SLICES, f"the number of slices asked for {glob!r}")
    return int(typed[1]), int(typed[2] or 0)


def _cut(tensor: StoredTensor, count: int, axis: int) -> StoredTensor:
    whole = Box.whole(tensor.shape)
    count = min(count, tensor.shape[axis]) if count > 1 else 1
    return in_boxes(
        tensor, split_evenly(whole, count, axis % tensor.ndim) if count > 1 else [whole]
    )


def in_boxes(tensor: StoredTensor, boxes: Sequence[Box]) -> StoredTensor:
    """The same values in other slices, spread over the files that held the old ones."""
    old = tensor.slices
    slices = [WindowSlice(tensor, box) for box in boxes]
    for position, part in enumerate(slices if old else ()):
        part.laid_out_like(old[position * len(old) // len(slices)])
    return StoredTensor(tensor.name, tensor.dtype, tensor.shape, slices, tensor.path)
