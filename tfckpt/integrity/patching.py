"""Putting a tensor together from its sound slices and those of an older checkpoint."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tfckpt_formats.core.boxes import Box, find_flaw
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import CheckpointError, StorageError

_MOST_HOLES = 256  # Each takes a search. With more, the whole tensor is given up.


class Damage(NamedTuple):
    """A tensor as the slices that can be kept and the boxes that cannot. Together they cover it."""

    tensor: StoredTensor
    sound: list[StoredSlice]
    lost: list[Box]


def assess(tensor: StoredTensor, failed: Sequence[int]) -> Damage:
    """`failed` are the positions of the slices that do not check out."""
    whole, boxes = Box.whole(tensor.shape), [part.box for part in tensor.slices]
    lost = [boxes[position] for position in failed]
    for _ in range(_MOST_HOLES):
        flaw = find_flaw(whole, boxes)
        if flaw is None:
            unsound = set(failed)
            sound = [part for at, part in enumerate(tensor.slices) if at not in unsound]
            return Damage(tensor, sound, lost)
        if flaw.covering:  # Nothing tells which of two overlapping slices is right.
            break
        boxes.append(flaw.place)
        lost.append(flaw.place)
    return Damage(tensor, [], [whole])


def is_sound(slices: Iterable[StoredSlice]) -> bool:
    try:
        for part in slices:
            part.verify()
    except StorageError:
        raise
    except CheckpointError:
        return False
    return True


def usable(older: StoredTensor | None) -> StoredTensor | None:
    """The tensor, if all of it checks out."""
    return older if older and not older.flaw() and is_sound(older.slices) else None


def patched(damage: Damage, older: StoredTensor | None) -> StoredTensor | None:
    """The tensor with its lost boxes read from an older one, if that fits and is sound there."""
    tensor = damage.tensor
    if older is None or (older.dtype, older.shape) != (tensor.dtype, tensor.shape):
        return None
    if not damage.sound:
        return usable(older)
    patches = [WindowSlice(older, box).laid_out_like(damage.sound[0]) for box in damage.lost]
    if not is_sound(patches):
        return None
    slices = sorted([*damage.sound, *patches], key=lambda part: part.start)
    return StoredTensor(tensor.name, tensor.dtype, tensor.shape, slices, tensor.path)


def fragments(damage: Damage) -> Iterator[StoredTensor]:
    """Each sound slice as a tensor of its own, named as in `embedding[0:25, 0:16]`."""
    for part in damage.sound:
        moved = WindowSlice(damage.tensor, Box.whole(part.shape), part.start)
        yield StoredTensor(f"{damage.tensor.name}{part.box}", part.dtype, part.shape, [moved])
