"""`diff`: how two checkpoints differ, whatever their formats and partitionings."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, SupportsFloat

import numpy as np

from tfckpt.inspection.blocks import BATCH_BYTES, SMALL_BYTES
from tfckpt.inspection.diff.compare_values import (
    Mismatch,
    Tolerance,
    compare_arrays,
    compare_stored,
    transposition,
)
from tfckpt.inspection.diff.comparison import (
    Comparison,
    Derived,
    DTypeChange,
    ShapeChange,
    ValueChange,
    unexplained,
)
from tfckpt.inspection.diff.renames import Unmatched, suggest_renames
from tfckpt.names.globs import Globs, Names, matching, names_for, variable_names_if_readable
from tfckpt.names.optimizer_state import optimizer_keys
from tfckpt.names.selection import Selection
from tfckpt.reading.load import read_all
from tfckpt.reading.source import Source, opened
from tfckpt.support.arguments import require_kind
from tfckpt.support.batching import batched, require_bounded
from tfckpt.support.progress import Progress, counter
from tfckpt.tables.matching import comparable
from tfckpt.tables.strategies import Strategies, all_with_strategies
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.quantized import real_values
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.errors import InvalidArgumentError, MissingTensorError
from tfckpt_formats.registry import format_of
from tfckpt_formats.storage import StorageOptions


def diff(
    a: Source,
    b: Source,
    *,
    atol: float = 0.0,
    rtol: float = 0.0,
    include: Globs = None,
    exclude: Globs = None,
    strip_optimizer: bool = False,
    names: Names = "key",
    ignore_dtype: bool = False,
    dequantize: bool = False,
    strategies: Strategies | None = None,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Comparison:
    """Compare names, shapes, dtypes and values, and suggest what missing tensors became.

    Formats and partitionings do not matter. Numbers agree if |a - b| <= atol + rtol * |b|, and a
    NaN agrees with a NaN. Hash tables are compared by key. Quantized tensors are compared by
    the values that they stand for, unless the other side has plain integers.

    Args:
        a, b: Each a path or URL, a reader, or a mapping of names to arrays.
        atol: The absolute tolerance.
        rtol: The tolerance relative to the value in `b`.
        include: A glob, or several. Only the tensors that one matches are compared.
        exclude: A glob, or several, of tensors to leave out.
        strip_optimizer: Leave out optimizer state.
        names: Pair tensors by their stored "key", or by their "variable" names.
        ignore_dtype: Judge numbers by their values alone.
        dequantize: Give quantized tensors the values that they stand for.
        strategies: By glob, "mod" or "div", to compare tables by id where no graph tells how.
        progress: Called with the bytes done and the bytes in all.
        storage_options: Settings for the file system of a URL, as fsspec takes them.

    Returns:
        A `Comparison`. Its `.same` tells whether the two agree.

    Raises:
        NotFoundError: A checkpoint is not there, or an `include` matches no tensor of either.
        DataLossError: A checkpoint is damaged.
        InvalidArgumentError: An argument has the wrong form, or a tolerance is negative.

    Example:
        >>> tfckpt.diff("sample_checkpoints/v1", "sample_checkpoints/v2", include="*/kernel").same
        True
        >>> "hidden/kernel/Adam" in tfckpt.diff("sample_checkpoints/v1", "sample_checkpoints/v2")
        True
    """
    require_kind("atol", atol, SupportsFloat, "1e-6")
    require_kind("rtol", rtol, SupportsFloat, "1e-3")
    selection = Selection.of(None, include, exclude, strip_optimizer, names)
    if not (atol >= 0 and rtol >= 0):
        raise InvalidArgumentError(f"the tolerances must be 0 or more, not {atol} and {rtol}")
    with (
        np.errstate(all="ignore"),
        opened(a, dequantize=dequantize, storage_options=storage_options) as first,
        opened(b, dequantize=dequantize, storage_options=storage_options) as second,
    ):
        ours, theirs = _chosen((first, second), selection)
        told = all_with_strategies([first, second], strategies)
        aligned = comparable(told[0], told[1], {tensor.name for tensor in ours.values()})
        if aligned[0].tensors is not first.tensors or aligned[1].tensors is not second.tensors:
            ours, theirs = _chosen(aligned, selection)
        if all(format_of(each).is_one_array for each in (first, second)):
            theirs = dict(zip(ours, theirs.values(), strict=False))
        pairs = [_Pair(name, ours[name], theirs[name]) for name in sorted(ours.keys() & theirs)]
        tolerance = Tolerance(atol, rtol)
        values = _value_changes([pair.in_one_unit() for pair in pairs], tolerance, progress)
        shapes = [
            ShapeChange(name, x.shape, y.shape, transposition(x, y, tolerance) if both else None)
            for name, x, y, both in ((*pair, pair.are_numbers) for pair in pairs)
            if x.shape != y.shape
        ]
        dtypes = [
            DTypeChange(pair.name, pair.a.dtype.name, pair.b.dtype.name)
            for pair in pairs
            if pair.a.dtype is not pair.b.dtype and not (ignore_dtype and pair.are_numbers)
        ]
        missing, extra = sorted(ours.keys() - theirs), sorted(theirs.keys() - ours)
        reshaped = [change.name for change in shapes if not change.transposed]
        derived = _derived(
            _Side(first, ours, missing + reshaped),
            _Side(second, theirs, extra + reshaped),
            tolerance,
        )
        left, right = unexplained(missing, derived, "a"), unexplained(extra, derived, "b")
        renames = []
        if left and right:
            lost, gained = _Side(first, ours, left), _Side(second, theirs, right)
            renames = suggest_renames(_unmatched(lost), _unmatched(gained), tolerance)
    same = not (missing or extra or shapes or dtypes or values)
    changed = {each.name for each in shapes} | {each.name for each in dtypes}
    changed.update(each.name for each in values)
    unchanged = [name for name, x, _ in pairs if name not in changed and not is_bookkeeping(x)]
    found = missing, extra, shapes, dtypes, values, renames, derived, unchanged
    return Comparison(first.path, second.path, same, len(pairs), *found)


class _Pair(NamedTuple):
    name: str
    a: StoredTensor
    b: StoredTensor

    @property
    def are_numbers(self) -> bool:
        return bool(self.a.dtype.size and self.b.dtype.size)

    @property
    def is_small(self) -> bool:
        return self.are_numbers and self.a.nbytes <= SMALL_BYTES

    def in_one_unit(self) -> "_Pair":
        """Equal integers with other scales are other values. A plain copy has only the integers."""
        if not (self.a.quantization or self.b.quantization):
            return self
        if all(_can_be_real(each) for each in (self.a, self.b)):
            return _Pair(self.name, real_values(self.a), real_values(self.b))
        return self


class _Side(NamedTuple):
    checkpoint: Checkpoint
    tensors: dict[str, StoredTensor]
    unpaired: list[str]


def _can_be_real(tensor: StoredTensor) -> bool:
    if tensor.quantization:
        return tensor.quantization.scheme != "unknown"
    return tensor.dtype.is_floating and tensor.dtype.size > 1


def _derived(a: _Side, b: _Side, tolerance: Tolerance) -> list[Derived]:
    is_a, is_b = (format_of(side.checkpoint).is_converted for side in (a, b))
    if not (a.unpaired and b.unpaired and (is_a or is_b)):
        return []
    from tfckpt.inspection.diff.converted.explain import explain  # Late, for start-up time.

    if is_b:
        return explain(_unmatched(a), _unmatched(b), "b", tolerance)
    return explain(_unmatched(b), _unmatched(a), "a", tolerance)


def _chosen(
    checkpoints: tuple[Checkpoint, Checkpoint], selection: Selection
) -> Iterator[dict[str, StoredTensor]]:
    """The tensors to compare of each side. A key that a glob matches on one counts on both."""

    def matched(glob: str) -> set[str]:
        return {key for each in checkpoints for key in matching(each, glob, required=False)}

    include, exclude, names = selection.include, selection.exclude, selection.names
    wanted = {glob: matched(glob) for glob in include}
    if idle := [glob for glob, keys in wanted.items() if not keys]:
        raise MissingTensorError(f"{idle[0]!r} matches no tensor of either checkpoint.")
    included, excluded = set().union(*wanted.values()), set().union(*map(matched, exclude))
    if selection.strip_optimizer:
        excluded.update(*map(optimizer_keys, checkpoints))
    for checkpoint in checkpoints:
        tensors = checkpoint.tensors
        keys = (tensors.keys() & included if include else tensors.keys()) - excluded
        if names == "variable":  # These differ whenever the keys do.
            keys = {key for key in keys if not is_bookkeeping(tensors[key])}
        require_bounded(tensors[key] for key in keys)
        yield {name: tensors[key] for key, name in names_for(checkpoint, keys, names).items()}


def _unmatched(side: _Side) -> Unmatched:
    checkpoint, tensors, names = side
    alone = {name: tensors[name] for name in names if not is_bookkeeping(tensors[name])}
    return Unmatched(alone, variable_names_if_readable(checkpoint))


def _value_changes(
    pairs: list[_Pair], tolerance: Tolerance, progress: Progress
) -> list[ValueChange]:
    pairs = [
        pair
        for pair in pairs
        if pair.a.shape == pair.b.shape and (pair.are_numbers or pair.a.dtype is pair.b.dtype)
    ]
    advance = counter(progress, sum(pair.a.nbytes for pair in pairs) if progress else 0)
    # The largest first, so that the threads finish together.
    large = sorted((pair for pair in pairs if not pair.is_small), key=lambda pair: -pair.a.nbytes)
    small = batched((pair for pair in pairs if pair.is_small), lambda p: p.a.nbytes, BATCH_BYTES)
    work = [*([pair] for pair in large), *small]
    found = parallel_map(lambda batch: list(_compare(batch, tolerance, advance)), work)
    return sorted((change for batch in found for change in batch), key=lambda change: change.name)


def _compare(
    batch: list[_Pair], tolerance: Tolerance, advance: Callable[[int], None]
) -> Iterator[ValueChange]:
    name, a, b = batch[0]
    if not batch[0].is_small:
        if (mismatch := compare_stored(a, b, tolerance, advance)).count:
            axes = transposition(a, b, tolerance) if batch[0].are_numbers else None
            yield _change(name, a.size, mismatch, axes)
        return
    ours, theirs = read_all(pair.a for pair in batch), read_all(pair.b for pair in batch)
    for pair, x, y in zip(batch, ours, theirs, strict=True):
        if (mismatch := compare_arrays(x, y, tolerance)).count:
            yield _change(pair.name, x.size, mismatch, transposition(x, y, tolerance))
    advance(sum(x.nbytes for x in ours))


def _change(name: str, size: int, mismatch: Mismatch, axes: Shape | None) -> ValueChange:
    worst = mismatch.largest, mismatch.index, mismatch.a, mismatch.b
    if mismatch.largest is None:
        return ValueChange(name, mismatch.count, size, *worst, axes)
    whole = mismatch.distance
    figures = whole.norm_a, whole.norm_b, whole.apart, whole.relative, whole.cosine
    return ValueChange(name, mismatch.count, size, *worst, axes, *figures)
