"""New values for the tensors of a checkpoint, in its layout and under its object graph."""

from collections.abc import Collection, Mapping

from tfckpt.names.graph_rewriting import keeping
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice


def updated(
    source: Checkpoint,
    values: Mapping[str, StoredTensor],
    keys: Mapping[str, str],
    *,
    going_back: Collection[str],
    whole: bool,
) -> Checkpoint:
    """`keys` gives the key that each value was loaded from.

    The values `going_back` are saved under those keys, and others under the names given.
    A `whole` load takes along the variants that no variable could hold.
    """
    tensors = {}
    for name, value in values.items():
        key = keys.get(name, name)
        old = source.tensors.get(key)
        new = in_layout_of(old, value) if old and old.shape == value.shape else value
        stored_name = key if name in going_back and key not in tensors else name
        tensors[stored_name] = new.renamed(stored_name)
    if not tensors.keys().isdisjoint(source.tensors):
        for key, tensor in source.tensors.items():
            if is_bookkeeping(tensor) or (whole and not tensor.dtype.is_numpy_compatible):
                tensors.setdefault(key, tensor)
    return keeping(source, tensors.values())


def in_layout_of(old: StoredTensor, values: StoredTensor, first_row: int = 0) -> StoredTensor:
    """New values, from one of their rows on, under the name and in the slices of an old tensor."""
    origin = (first_row, *(0,) * old.ndim)[: old.ndim]
    slices = [
        WindowSlice(values, part.box, part.box.moved_by(origin).start).laid_out_like(part)
        for part in old.slices
    ]
    return old.holding(slices, values.dtype)
