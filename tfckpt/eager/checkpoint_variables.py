"""A checkpoint as variables."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from tfckpt.eager.backends.parallel_device import ParallelDevice
from tfckpt.eager.core import context
from tfckpt.eager.core.placement import HOST, Cpu, Device, find_device
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import DeviceError
from tfckpt.eager.opdef.specs import Array
from tfckpt.names.globs import Globs, NameFinder, Names, variable_names_if_readable
from tfckpt.reading.load import loadable, read_all
from tfckpt.reading.reader import CheckpointReader, load_checkpoint
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import MissingTensorError, suggest
from tfckpt_formats.storage import StorageOptions

_MOST_SHOWN = 20  # Variables in a repr.


class Variables(dict[str, Variable]):
    """A dict of variables, by their keys in a checkpoint.

    `[]` and `get` also take a variable's own name, such as `hidden/kernel`, where only one has
    it. `[]` raises `NotFoundError` for an unknown name, and `InvalidArgumentError` for one
    that several share.

    Attributes:
        checkpoint: Where they came from. `tfckpt.save` keeps its layout and object graph.

    Example:
        >>> weights = eager.load("sample_checkpoints/object")
        >>> weights["hidden/kernel"].shape
        (16, 32)
    """

    def __init__(self, variables: Mapping[str, Variable], checkpoint: Checkpoint | None) -> None:
        super().__init__(variables)
        self.checkpoint = checkpoint

    def __missing__(self, name: str) -> Variable:
        variable: Variable | None = self.get(name)
        if variable is not None:
            return variable
        own = variable_names_if_readable(self.checkpoint) if self.checkpoint else {}
        known = [*self, *(own[key] for key in self if key in own)]
        raise MissingTensorError(f"there is no variable {name!r}.{suggest(str(name), known)}")

    def get(self, name: str, default: Any = None, /) -> Any:
        """Look a variable up.

        Args:
            name: Its key, or its own name.
            default: What to give if there is no such variable.

        Returns:
            The variable, or `default`.

        Raises:
            InvalidArgumentError: Several variables have that name.
        """
        if name not in self and self.checkpoint and isinstance(name, str):
            finder = NameFinder(self.checkpoint)
            if finder.keys(name):
                name = finder.tensor(name).name
        return super().get(name, default)

    def __repr__(self) -> str:
        lines = [f"  {name!r}: {each!r}" for name, each in islice(self.items(), _MOST_SHOWN)]
        if len(self) > _MOST_SHOWN:
            lines.append(f"  and {len(self) - _MOST_SHOWN:,} more")
        return "\n".join([f"<Variables: {len(self):,}", *lines]) + ">"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # The checkpoint holds open files.

    def copy(self) -> Variables:
        """Copy the dict.

        Returns:
            The same variables, with the same `checkpoint`.
        """
        return Variables(self, self.checkpoint)

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Variables:
        return Variables(deepcopy(dict(self), memo), self.checkpoint)


class ShardedVariable(Variable):
    """A partitioned variable that `eager.load` put on a parallel device.

    Ops and `shape` see each component's own slice. `numpy()` and `tfckpt.save` see the whole.

    Attributes:
        slices: For each component, the `Box` of the whole that it holds.
        full_shape: The shape of the whole.

    Example:
        >>> parallel = eager.ParallelDevice(["CPU:0", "CPU:1"])
        >>> embedding = eager.load("sample_checkpoints/v2", device=parallel)["embedding"]
        >>> embedding.shape, embedding.full_shape
        ((50, 16), (100, 16))
    """

    slices: list[Box]
    full_shape: tuple[int, ...]

    def __copy__(self) -> Self:
        twin = super().__copy__()
        twin.slices, twin.full_shape = self.slices, self.full_shape
        return twin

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
    """Read a checkpoint into variables, with no further copy.

    Args:
        path: Anything that `tfckpt.load` takes: a path or URL, a reader, or a dict of arrays.
        include: A glob or a list of globs. Only the tensors that match are read.
        exclude: Globs of the tensors to leave out.
        names: "key" for the checkpoint's keys, or "variable" for the variables' own names.
        mmap: Whether to map the files into memory, so that only what is used is read.
        verify: Whether to check the checksums.
        device: Where the variables go; by default the device of the open scope. On a
            `ParallelDevice`, each component reads its own slices of a partitioned variable,
            and gets a copy of the others.
        storage_options: Settings for a remote store, as fsspec takes them.

    Returns:
        The variables by name.

    Raises:
        NotFoundError: There is no such checkpoint, or an `include` matches nothing.
        DataLossError: The checkpoint is damaged.
        DeviceError: There is no such device, or the slices cannot be shared among its parts.

    Example:
        >>> weights = eager.load("sample_checkpoints/v2")
        >>> bias = weights["output/bias"].assign_add([0.0, 0.1, 0.0])
        >>> tfckpt.save("tuned.ckpt", weights)
        'tuned.ckpt'
    """
    target = find_device(device or context.current().device or HOST)
    with context.isolated():
        # It stays open, since saving copies its object graph and its variants.
        if not isinstance(path, Mapping | Checkpoint):
            path = load_checkpoint(path, verify=verify, storage_options=storage_options)
        checkpoint = checkpoint_of(path)
        tensors = loadable(checkpoint, include, exclude, names)
        loader = _Loader(target, path if isinstance(path, CheckpointReader) else None, mmap)
        variables = loader.variables(tensors)
        for name, stored in tensors.items():
            variables[name].origin = (checkpoint, stored.name)
        return Variables(variables, checkpoint)


@dataclass(frozen=True)
class _Loader:
    device: Device
    reader: CheckpointReader | None
    mmap: bool

    def variables(self, tensors: Mapping[str, StoredTensor]) -> dict[str, Variable]:
        # Those that this process needs whole are read together, which is much faster.
        local = isinstance(self.device, Cpu | ParallelDevice)
        whole = {n: each for n, each in tensors.items() if local and not self._in_parts(each)}
        arrays = dict(zip(whole, read_all(whole.values(), mmap=self.mmap), strict=True))
        return {
            name: self._variable(name, stored, arrays.get(name)) for name, stored in tensors.items()
        }

    def _in_parts(self, stored: StoredTensor) -> bool:
        by_rows = self.mmap and self.device is HOST
        return len(stored.slices) > 1 and (by_rows or isinstance(self.device, ParallelDevice))

    def _variable(self, name: str, stored: StoredTensor, array: Array | None) -> Variable:
        if self.device is HOST:  # Without the two ops, which 100,000 variables would feel.
            read = stored.read if array is None else partial(np.asarray, array)
            variable = Variable.deferred(read, stored.shape, stored.dtype, name=name)
            if array is None:  # No one view can span its slices.
                stored.check()
                unwrap(variable.handle).stored = stored
            return variable
        if array is not None:
            return Variable(self.device.receive(wrap(array, stored.dtype)), name=name)
        if isinstance(self.device, ParallelDevice):
            return self._sharded(name, stored, self.device)
        return Variable(self.device.read(stored, Box.whole(stored.shape), self.reader), name=name)

    def _sharded(self, name: str, stored: StoredTensor, device: ParallelDevice) -> Variable:
        stored.require_covered()
        boxes = _shares(stored, len(device.components))

        def read(number: int, component: Device) -> Tensor:
            alone = _slice_alone(stored, boxes[number])
            if alone and self.mmap and isinstance(component, Cpu):
                return wrap(read_all([alone], mmap=True)[0], stored.dtype)
            return component.read(stored, boxes[number], self.reader)

        variable = ShardedVariable(device.pack(device._on_each(read)), name=name)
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
            f"needs {len(boxes)} devices, not {count}. "
            "`tfckpt convert --partition` cuts it anew."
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
