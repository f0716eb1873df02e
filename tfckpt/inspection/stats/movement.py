"""One step of a training run: each tensor's norm, and its distance from an earlier step."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfckpt.inspection.blocks import (
    abreast,
    chunks_of,
    computable,
    counterparts,
    norms,
    pieces,
    widened,
)
from tfckpt.inspection.stats.scanning import Group
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor


class Movement(NamedTuple):
    nan: int
    inf: int
    norm: float
    distance: float | None  # None without an earlier tensor to compare with.
    value: float | None  # Of a single real number.


def movements(earlier: Mapping[str, StoredTensor], group: Group) -> Iterator[Movement]:
    """`earlier` has only tensors of the same shape and dtype as now."""
    count = len(group.tensors)
    nan, inf = np.zeros((2, count), np.int64)
    norm, distance = np.zeros((2, count))
    values = [None] * count
    for stored, before in _blocks(group, earlier):
        block = computable(stored)
        wide = widened(block)
        found = norms(wide)
        if not np.isfinite(found).all():
            is_nan = np.isnan(block)
            nan += is_nan.sum(axis=1)
            inf += (np.isinf(block) & ~is_nan).sum(axis=1)
        norm = np.hypot(norm, found)
        if before is not None:
            wide -= widened(computable(before))
            distance = np.hypot(distance, norms(wide))
        if group.tensors[0].size == 1 and block.dtype.kind != "c":
            values = block[:, 0].tolist()
        group.advance(stored.nbytes)
    norm[nan > 0] = np.nan  # `hypot` lets an infinity win.
    columns = nan.tolist(), inf.tolist(), norm.tolist(), distance.tolist(), values
    for tensor, *row in zip(group.tensors, *columns, strict=True):
        movement = Movement(*row)
        yield movement if tensor.name in earlier else movement._replace(distance=None)


def _blocks(
    group: Group, earlier: Mapping[str, StoredTensor]
) -> Iterator[tuple[Array, Array | None]]:
    """Blocks with a row for each tensor: as they are now, and as they were."""
    tensors = group.tensors
    if not any(tensor.name in earlier for tensor in tensors):
        yield from ((block, None) for block in group.stored_blocks())
    elif len(tensors) > 1:  # One that is new stands in for itself.
        before = Group([earlier.get(each.name, each) for each in tensors], group.advance)
        yield from zip(group.stored_blocks(), before.stored_blocks(), strict=True)
    else:
        for _, now, then in counterparts(tensors[0], earlier[tensors[0].name]):
            for ours, theirs in abreast(pieces(chunks_of(now)), pieces(chunks_of(then))):
                yield ours[None], theirs[None]
