"""A checkpoint as variables."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager import context
from tfckpt.eager.devices import HOST, Cpu, Device, find_device
from tfckpt.eager.errors import DeviceError
from tfckpt.eager.parallel import ParallelDevice
from tfckpt.eager.specs import Array
from tfckpt.eager.tensor import Tensor, unwrap, wrap
from tfckpt.eager.variables import Variable
from tfckpt.loading import loadable, read_all
from tfckpt.naming import Globs, Names
from tfckpt.opening import Source, checkpoint_of
from tfckpt_formats.boxes import Box
from tfckpt_formats.checkpoint import Checkpoint, collector_paused
from tfckpt_formats.errors import MissingTensorError, suggest
from tfckpt_formats.storage import StorageOptions
from tfckpt_formats.stored import StoredTensor


class Variables(dict[str, Variable]):
    """Variables by name. `tfckpt.save` keeps the layout and object graph of their `checkpoint`."""

    def __init__(self, variables: Mapping[str, Variable], checkpoint: Checkpoint | None) -> None:
        super().__init__(variables)
        self.checkpoint = checkpoint

    def __missing__(self, name: str) -> Variable:
        raise MissingTensorError(f"there is no variable {name!r}.{suggest(str(name), self)}")

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # The checkpoint holds open files.


class ShardedVariable(Variable):
    """A partitioned variable on a parallel device: `slices[i]` of it is on component `i`.

    Ops and `shape` see each component's own slice. `numpy()` and `tfckpt.save` see the whole.
    """

    slices: list[Box]
    full_shape: tuple[int, ...]

    def _resolve(self) -> Array:
        whole = np.empty(self.full_shape, self.dtype.numpy)
        with context.Scope(recorders=(), device=None):
            value: Any = self.read_value()
        for box, part in zip(self.slices, value.payload, strict=True):
            whole[box.index] = unwrap(part)
        return whole


def load(
    path: Source,
    *,
    include: Globs = None,
    exclude: Globs = None,
    names: Names = "key",
    mmap: bool = False,
    verify: bool = True,
    device: str | Device | None = None,
    storage_options: StorageOptions = None,
) -> Variables:
    """Read a checkpoint into variables, with no further copy. The options are `tfckpt.load`'s.

        weights = eager.load("model.ckpt")
        weights["output/bias"].assign_add([0.0, 0.1, 0.0])
        tfckpt.save("tuned.ckpt", weights)

    They go on `device`, or on that of the open scope. On a `ParallelDevice`, each component reads
    its own slices of a partitioned variable, and gets a copy of the others.
    """
    target = find_device(device or context.current().device or HOST)
    with collector_paused(), context.isolated():
        # It stays open, since saving reads from it whatever was not loaded.
        checkpoint = checkpoint_of(path, verify=verify, storage_options=storage_options)
        tensors = loadable(checkpoint, include, exclude, names)
        variables: dict[str, Variable] = {}
        if isinstance(target, ParallelDevice):
            partitioned = {name: each for name, each in tensors.items() if len(each.slices) > 1}
            variables = {n: _sharded(n, each, target, mmap) for n, each in partitioned.items()}
        whole = {name: stored for name, stored in tensors.items() if name not in variables}
        for name, array in zip(whole, read_all(whole.values(), mmap=mmap), strict=True):
            variables[name] = _variable(name, whole[name], array, target)
        for name, stored in tensors.items():
            variables[name].origin = (checkpoint, stored.name)
        return Variables({name: variables[name] for name in tensors}, checkpoint)


def _variable(name: str, stored: StoredTensor, array: Array, device: Device) -> Variable:
    if device is HOST:  # Without the two ops, which 100,000 variables would feel.
        return Variable.deferred(partial(np.asarray, array), stored.shape, stored.dtype, name=name)
    return Variable(device.receive(wrap(array, stored.dtype)), name=name)


def _sharded(name: str, stored: StoredTensor, device: ParallelDevice, mmap: bool) -> Variable:
    stored.require_covered()
    boxes = _shares(stored, len(device.components))

    def read(number: int, component: Device) -> Tensor:
        if mmap and isinstance(component, Cpu) and (alone := _slice_alone(stored, boxes[number])):
            return wrap(read_all([alone], mmap=True)[0], stored.dtype)
        return component.read(stored, boxes[number])

    variable = ShardedVariable(device.pack(device.on_each(read)), name=name)
    variable.slices, variable.full_shape = boxes, stored.shape
    return variable


def _slice_alone(stored: StoredTensor, box: Box) -> StoredTensor | None:
    """The stored slice that is exactly this box, if there is one, as a tensor of its own."""
    for part in stored.slices:
        if part.box == box:
            return StoredTensor(stored.name, stored.dtype, part.shape, [part], stored.path)
    return None


def _shares(stored: StoredTensor, count: int) -> list[Box]:
    """A box for each component: a slice, a run of neighbouring slices, or a part of one."""
    boxes = sorted(part.box for part in stored.slices)
    if len(boxes) == count:
        return boxes
    axes = {axis for box in boxes for axis, start in enumerate(box.start) if start}
    if len(axes) != 1:
        raise DeviceError(
            f"{stored.path}: {stored.name!r} is in {len(boxes)} slices along several axes, so it "
            f"needs {len(boxes)} devices, not {count}. `tfckpt partition` cuts it anew."
        )
    [axis] = axes
    size = stored.shape[axis]
    if len(boxes) > count:
        starts = [boxes[len(boxes) * number // count].start[axis] for number in range(count)]
    else:
        starts = [size * number // count for number in range(count)]
    return [
        Box(
            tuple(start if at == axis else 0 for at in range(stored.ndim)),
            (*stored.shape[:axis], stop - start, *stored.shape[axis + 1 :]),
        )
        for start, stop in zip(starts, [*starts[1:], size], strict=True)
    ]
