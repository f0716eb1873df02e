"""A device that wraps another, and keeps a record of the ops that it runs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.backends.parallel_device import ParallelDevice
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.placement import (
    HOST,
    Device,
    DeviceTensor,
    device_of,
    find_device,
    recorded_copy,
)
from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.errors import NumericsError
from tfckpt.eager.opdef.specs import Shape


class LoggedOp(NamedTuple):
    """One op that a `LoggingDevice` ran.

    Attributes:
        name: The op's name.
        input_shapes, output_shapes: The shape of each flat input and output.
        seconds: How long it took.

    Example:
        >>> with eager.LoggingDevice() as log:
        ...     y = ops.exp([1.0, 2.0])
        >>> log.records[0]
        LoggedOp(name='Exp', input_shapes=((2,),), output_shapes=((2,),), seconds=...)
    """

    name: str
    input_shapes: tuple[Shape, ...]
    output_shapes: tuple[Shape, ...]
    seconds: float


class LoggingDevice(Device):
    """Runs ops on another device, and lists each with its shapes and time.

    Args:
        device: The device that does the work, or its name.
        stop_on_nan: Whether the first op that makes a NaN, of inputs without one, raises
            `NumericsError`.
        name: Its own name.

    Attributes:
        records: A `LoggedOp` for each op, in the order that they ran.

    Example:
        >>> with eager.LoggingDevice(stop_on_nan=True) as log:
        ...     y = ops.exp(1.0) + 1
        >>> [op.name for op in log.records]
        ['Exp', 'AddV2']
    """

    holds_resources = True

    def __init__(
        self, device: str | Device = HOST, *, stop_on_nan: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name)
        self.wrapped = find_device(device)
        self.shares_memory = self.wrapped.shares_memory
        self.stop_on_nan = stop_on_nan
        self.records: list[LoggedOp] = []

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self.handle(self.wrapped.receive(tensor), tensor.dtype, tensor.shape)

    def copy_out(self, tensor: DeviceTensor) -> Tensor:
        return HOST.receive(tensor.payload)

    def receive(self, tensor: Tensor) -> Tensor:
        return tensor if device_of(tensor) is self else self._copied(self.wrapped.receive(tensor))

    def release(self, tensor: Any) -> Tensor:
        return recorded_copy(tensor, tensor.payload._twin())

    def pack(self, tensors: Sequence[Any]) -> Tensor:
        return self.receive(self.wrapped.pack(tensors))

    def execute(self, operation: Operation, inputs: Sequence[DeviceTensor]) -> list[Tensor]:
        given = [tensor.payload for tensor in inputs]
        start = time.perf_counter()
        outputs = self.wrapped.run(operation, given)
        seconds = time.perf_counter() - start
        shapes = (tuple(tensor.shape for tensor in side) for side in (given, outputs))
        self.records.append(LoggedOp(operation.name, next(shapes), next(shapes), seconds))
        if self.stop_on_nan and any(map(_has_nan, outputs)) and not any(map(_has_nan, given)):
            error = NumericsError(f"made a NaN, as op {len(self.records)} on {self.name}")
            raise operation.fault(error, given)
        return [self.handle(tensor, tensor.dtype, tensor.shape) for tensor in outputs]


def _has_nan(tensor: Any) -> bool:
    if not (tensor.dtype.is_floating or tensor.dtype.is_complex):
        return False
    if isinstance(device_of(tensor), ParallelDevice):
        return any(map(_has_nan, tensor.payload))
    return bool(np.isnan(unwrap(tensor)).any())
