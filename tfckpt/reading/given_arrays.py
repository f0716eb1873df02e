"""Reading into arrays and torch tensors that the caller has already."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tfckpt.names.globs import NameFinder
from tfckpt.reading.from_arrays import is_torch_tensor, view_of_torch
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, WrongKindError
from tfckpt_formats.registry import read_many


def read_into(checkpoint: Checkpoint, out: Mapping[str, Any]) -> None:
    """Nothing is written until every name, dtype and shape is known to fit."""
    finder = NameFinder(checkpoint)
    tensors = {name: finder.tensor(name) for name in out}
    arrays = {name: _writable_view(name, out[name], tensor) for name, tensor in tensors.items()}
    # Tied weights are one array under two names. Two reads into it would spoil each other.
    tied = _sharing_memory(arrays)
    direct = [name for name in arrays if name not in tied]
    plan = ReadPlan()
    second_values = {name: tensors[name].plan_read(plan) for name in tied}
    for name, value in zip(direct, read_many([tensors[name] for name in direct]), strict=True):
        if value is None:
            tensors[name].plan_read_into(plan, arrays[name], Box.whole(tensors[name].shape))
        else:
            arrays[name][...] = value
    plan.run()
    for name, value in second_values.items():
        if arrays[name].tobytes() != value.tobytes():
            raise InvalidArgumentError(
                f"{checkpoint.path}: out[{name!r}] shares its memory with out[{tied[name]!r}], "
                "but the two tensors differ. Leave one of them out."
            )


def _writable_view(name: str, target: Any, tensor: StoredTensor) -> Array:
    tensor.check()
    place = f"{tensor.path}: out[{name!r}]"
    if isinstance(target, np.ndarray):
        array = np.asarray(target)
    elif is_torch_tensor(target):
        try:
            array = view_of_torch(target.detach())
        except (TypeError, RuntimeError, UnsupportedError, InvalidArgumentError) as error:
            raise WrongKindError(f"{place} is not a plain tensor on the CPU: {error}") from None
    else:
        raise WrongKindError(
            f"{place} is a {type(target).__name__}. Give a NumPy array or a torch tensor."
        )
    if (array.dtype, array.shape) != (tensor.dtype.numpy, tensor.shape):
        raise InvalidArgumentError(
            f"{place} is {array.dtype} {list(array.shape)}, but the tensor is {tensor.dtype} "
            f"{list(tensor.shape)}. Give an array that fits, or load from `tfckpt.cast(...)` to "
            "change a dtype."
        )
    axes = zip(array.shape, array.strides, strict=True)
    is_broadcast = array.size and any(size > 1 and not stride for size, stride in axes)
    if is_broadcast or not array.flags.writeable:
        raise InvalidArgumentError(f"{place} is read-only or broadcast. Give a copy of it.")
    return array


def _sharing_memory(arrays: dict[str, Array]) -> dict[str, str]:
    """For each array that overlaps another one, which is not itself listed, that one's name."""
    spans = sorted((*byte_bounds(array), name) for name, array in arrays.items() if array.size)
    tied: dict[str, str] = {}
    near: list[tuple[int, str]] = []
    for start, end, name in spans:
        near = [(stop, other) for stop, other in near if stop > start]
        overlapped = [other for _, other in near if np.shares_memory(arrays[name], arrays[other])]
        if overlapped:
            tied[name] = overlapped[0]
        else:
            near.append((end, name))
    return tied
