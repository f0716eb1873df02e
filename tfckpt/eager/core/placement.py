"""Devices: logical CPUs, the protocol for custom ones, and the choice of where an op runs."""

from __future__ import annotations

import itertools
import re
import weakref
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from tfckpt.eager.core import context
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.recorded_step import record_gradient
from tfckpt.eager.core.tensor import DEFAULT_DEVICE, Tensor, unwrap, wrap
from tfckpt.eager.errors import DeviceError
from tfckpt.eager.opdef.specs import Array, Shape
from tfckpt.reading.reader import CheckpointReader
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import suggest

if TYPE_CHECKING:
    from tfckpt.eager.core.indexed_slices import Gradient

# Also as TensorFlow spells it: /job:localhost/replica:0/task:0/device:CPU:1
_CPU_NAME = re.compile(r"(?:.*/)?(?:device:)?cpu(?::([0-9]{1,6}))?", re.IGNORECASE)
_numbers = itertools.count()
_unregistered: weakref.WeakValueDictionary[str, Device] = weakref.WeakValueDictionary()


class DeviceTensor(Tensor):
    """A tensor on a custom device. Its `payload` is whatever that device keeps for it."""

    _device: Device

    def __init__(self, device: Device, payload: Any, dtype: DType, shape: Shape) -> None:
        self._device = device
        self._dtype = dtype
        self._shape = shape
        self.payload = payload

    @property
    def shape(self) -> Shape:
        return self._shape

    def _resolve(self) -> Any:
        with context.isolated():
            return unwrap(self._device.copy_out(self))


class Device:
    """Base of custom devices, which define `copy_in`, `copy_out`, `execute` and maybe `pack`.

    Those four run out of sight of tapes and scopes. `with device:` runs ops on it.

    Args:
        name: What tensors and `eager.device` call it. By default its class and a number.

    Attributes:
        holds_resources: Whether it is given variables' handles and variants. If not, the host
            runs the ops on them.
        shares_memory: Whether a variable of the host that is copied in is still that variable.

    Example:
        >>> class Printing(eager.Device):
        ...     def copy_in(self, tensor):
        ...         return self.handle(tensor.numpy(), tensor.dtype, tensor.shape)
        ...
        ...     def copy_out(self, tensor):
        ...         return eager.constant(tensor.payload)
        ...
        ...     def execute(self, operation, inputs):
        ...         print(operation.name)
        ...         arrays = operation.compute([tensor.payload for tensor in inputs])
        ...         return [self.copy_in(eager.constant(array)) for array in arrays]
        >>> with Printing():
        ...     total = ops.add(1, 2)
        AddV2
        >>> int(total)
        3
    """

    # Whether it is given variables' handles and variants. If not, the host runs the ops on them.
    holds_resources = False
    # Whether a variable of the host that is copied in is still that one variable.
    shares_memory = False

    def __init__(self, name: str | None = None) -> None:
        self.name = name or f"{type(self).__name__}:{next(_numbers)}"
        _unregistered[self.name] = self

    def copy_in(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to this device.

        Args:
            tensor: A tensor on any other.

        Returns:
            A tensor on this device with its value.
        """
        raise NotImplementedError

    def copy_out(self, tensor: Any) -> Tensor:
        """Copy a tensor from this device.

        Args:
            tensor: One of this device's.

        Returns:
            A tensor on a CPU with its value.
        """
        raise NotImplementedError

    def execute(self, operation: Operation, inputs: Sequence[Any]) -> list[Tensor]:
        """Run an op.

        Args:
            operation: The op, with its attributes.
            inputs: A flat list of tensors, which are all on this device.

        Returns:
            A flat list of its outputs, on this device.
        """
        raise NotImplementedError

    def pack(self, tensors: Sequence[Any]) -> Tensor:
        """Make one tensor stand for several.

        Args:
            tensors: The values.

        Returns:
            A tensor on this device.

        Raises:
            DeviceError: This device does not pack.
        """
        raise DeviceError(f"the device {self.name} cannot pack tensors")

    def handle(self, payload: Any, dtype: DType, shape: Shape) -> Tensor:
        """Make one of this device's tensors.

        Args:
            payload: Whatever the device keeps for it.
            dtype, shape: Those of its value.

        Returns:
            A tensor with `payload` as its attribute of that name.
        """
        return DeviceTensor(self, payload, dtype, shape)

    def receive(self, tensor: Tensor) -> Tensor:
        """Bring a tensor to this device, in a way that gradients follow.

        Args:
            tensor: A tensor on any device.

        Returns:
            The tensor itself if it is here already, or else a copy.
        """
        if device_of(tensor) is self:
            return tensor
        if not (self.holds_resources or tensor._dtype.is_numpy_compatible):
            return HOST.receive(tensor)
        released = device_of(tensor).release(tensor)
        return self._copied(tensor) if released is tensor else self.receive(released)

    def _copied(self, tensor: Tensor) -> Tensor:
        with context.isolated():
            copy = self.copy_in(tensor)
        return recorded_copy(tensor, copy)

    def release(self, tensor: Tensor) -> Tensor:
        """Prepare a tensor for another device. One that wraps others unwraps it here.

        Args:
            tensor: One of this device's.

        Returns:
            What the other device is to copy in.
        """
        return tensor

    def read(self, stored: StoredTensor, box: Box, reader: CheckpointReader | None) -> Tensor:
        """Read from a checkpoint onto this device, for `eager.load`.

        Args:
            stored: The tensor in the checkpoint.
            box: The part of it to read.
            reader: Its reader, or None. A distant device may rather send this, which pickles,
                and read `reader[stored.name]` there.

        Returns:
            A tensor on this device.
        """
        return self.receive(wrap(stored.read(box), stored.dtype))

    def run(self, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
        """`execute`, or the host in its stead. A device that wraps others calls this on them.

        Args:
            operation: The op, with its attributes.
            inputs: A flat list of tensors on any devices.

        Returns:
            A flat list of its outputs.
        """
        inputs = [self.receive(tensor) for tensor in inputs]
        if self.holds_resources or (operation.takes_arrays and operation.gives_arrays):
            return self.execute(operation, inputs)
        return [self.receive(tensor) for tensor in HOST.execute(operation, inputs)]

    def __enter__(self) -> Self:
        context.open_scope(device=self)
        return self

    def __exit__(self, *_: object) -> None:
        context.close_scope()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class CpuTensor(Tensor):
    """A tensor on a logical CPU other than the first."""

    def __init__(self, value: Any, dtype: DType, device: Device) -> None:
        self._value = value
        self._dtype = dtype
        self._device = device

    def _peek(self) -> Array | None:
        return self._value if self._dtype.is_numpy_compatible else None


class Cpu(Device):
    """A logical CPU. All share this process's memory, so a copy between them costs nothing."""

    holds_resources = True
    shares_memory = True

    def hold(self, value: Any, dtype: DType) -> Tensor:
        return wrap(value, dtype) if self is HOST else CpuTensor(value, dtype, self)

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self.hold(unwrap(tensor), tensor.dtype)

    def copy_out(self, tensor: Tensor) -> Tensor:
        return tensor

    def execute(self, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
        values = operation.compute([unwrap(tensor) for tensor in inputs])
        return list(map(self.hold, values, operation.output_dtypes))

    def __reduce__(self) -> tuple[Any, ...]:
        return find_device, (self.name,)


HOST = Cpu(DEFAULT_DEVICE)
_devices: dict[str, Device] = {HOST.name: HOST}


def device_of(tensor: Tensor) -> Device:
    return tensor._device or HOST


def recorded_copy(original: Tensor, copy: Tensor) -> Tensor:
    """Tell the tapes that a gradient of `copy` goes back to the device of `original`."""
    move = device_of(original).receive

    def move_back(gradient: Gradient) -> list[Gradient]:
        if isinstance(gradient, Tensor):
            return [move(gradient)]
        return [replace(gradient, values=move(gradient.values), indices=move(gradient.indices))]

    record_gradient("Copy", [original], [copy], move_back, sparse=True)
    return copy


def find_device(name: str | Device) -> Device:
    """The device of a name. Logical CPUs come into being as they are named."""
    if isinstance(name, Device):
        return name
    if name in _devices:
        return _devices[name]
    if match := _CPU_NAME.fullmatch(str(name)):
        name = f"CPU:{int(match[1] or 0)}"
        return _devices.setdefault(name, Cpu(name))
    if (found := _unregistered.get(name)) is not None:
        return found
    hint = suggest(str(name), _devices) or " There are CPU:0, CPU:1 and so on, and custom devices."
    raise DeviceError(f"there is no device {name!r}.{hint}")


def register_device(device: Device) -> Device:
    """Keep a custom device for good, and reserve its name for `eager.device(name)`.

    Args:
        device: An instance of a subclass of `Device`.

    Returns:
        The same device.

    Raises:
        DeviceError: It is no `Device`, or its name is taken.

    Example:
        >>> log = eager.register_device(eager.LoggingDevice(name="my-log"))
        >>> with eager.device("my-log"):
        ...     ops.add(1, 2).device
        'my-log'
    """
    if not isinstance(device, Device):
        raise DeviceError(f"a custom device derives from eager.Device, unlike {device!r}")
    if _CPU_NAME.fullmatch(device.name) or _devices.setdefault(device.name, device) is not device:
        raise DeviceError(f"the device name {device.name!r} is taken")
    return device


def list_devices() -> list[str]:
    """List the logical CPUs used so far, and the registered custom devices.

    Returns:
        Their names.

    Example:
        >>> eager.list_devices()[0]
        'CPU:0'
    """
    return list(_devices)


def device(name: str | Device | None) -> AbstractContextManager[None]:
    """Run this thread's ops on a device.

    Args:
        name: "CPU:0", "CPU:1" and so on, or a custom device or its name. With None, as outside
            any scope, an op runs where its inputs are.

    Returns:
        A context manager.

    Raises:
        DeviceError: No device has that name.

    Example:
        >>> with eager.device("CPU:1"):
        ...     ops.add(1, 2)
        <Tensor int32[] on CPU:1: 3>
    """
    return context.Scope(device=None if name is None else find_device(name))


def _placement(scope: Device | None, operation: Operation, inputs: Sequence[Tensor]) -> Device:
    held = [tensor._device for tensor in inputs if tensor._device is not None]
    chosen = scope or min(held, key=lambda device: isinstance(device, Cpu), default=HOST)
    for tensor in inputs:
        if tensor._dtype is dtypes.resource:
            home = device_of(tensor)
            # An op without outputs changes its resource, so it must not be given a copy.
            copied = not (operation.output_dtypes or chosen.shares_memory)
            if copied or not isinstance(home, Cpu):
                return home
    return chosen


def run_placed(
    state: context.State, operation: Operation, inputs: Sequence[Tensor]
) -> tuple[Sequence[Tensor], list[Tensor]]:
    """Run an op on the device that it belongs on. Gives the inputs as they were there, too."""
    target = _placement(state.device, operation, inputs)
    if isinstance(target, Cpu):
        inputs = [t if isinstance(device_of(t), Cpu) else target.receive(t) for t in inputs]
        if state.executor is not None:
            return inputs, state.executor._submit(target, operation, inputs)
        return inputs, target.execute(operation, inputs)
    if state.executor is not None:
        state.executor.drain()  # Earlier assignments come first.
    inputs = [target.receive(tensor) for tensor in inputs]
    with context.isolated():
        return inputs, target.run(operation, inputs)
