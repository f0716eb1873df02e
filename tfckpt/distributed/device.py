"""An eager device on a Dask worker. A tensor there is a future, pinned to that worker."""

from __future__ import annotations

import operator
import uuid
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from tfckpt.distributed.cluster import ClusterError, PerProcess, losses_explained
from tfckpt.eager.core.context import inheriting
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.placement import Device, DeviceTensor
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.errors import DeviceError
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec, describe, is_known
from tfckpt.reading.reader import CheckpointReader
from tfckpt.reading.source import checkpoint_of
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import UnsupportedError, some_of

_SMALL_BYTES = 16 << 10  # Sent within a task, and remembered here for the shape rules.
_PATIENCE_SECONDS = 2  # Between looks at whether the awaited workers still live.


class _RemoteTensor(DeviceTensor):
    """Its payload is a future."""

    _device: RemoteDevice
    small_value: Array | None = None

    @property
    def shape(self) -> Shape:
        """Asked of the worker, if only the values tell it."""
        if not is_known(self._shape):
            self._shape = self._device._wait(self._device._submit(_shape_of, self))
        return self._shape

    def _summary(self) -> str:
        return describe(self._dtype, self._shape)


class RemoteDevice(Device):
    """Runs ops on one Dask worker, where their results stay until they are asked for.

    Ops return at once, so a failure may show only when a value is asked for. Those on variables,
    and others with state, wait for the worker.

    Args:
        client: A Dask client.
        worker: The worker's address or name.
        name: What to call the device, in place of a name of its own.

    Raises:
        DeviceError: The cluster has no such worker.

    Example:
        >>> from distributed import Client
        >>> local = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
        >>> client = Client(n_workers=1, host="127.0.0.1", **local)
        >>> with client, tfckpt.distributed.RemoteDevice(client, 0):
        ...     ops.add(1, 2).numpy().item()
        3
    """

    holds_resources = True

    def __init__(self, client: Any, worker: str | int, *, name: str | None = None) -> None:
        known = client.run_on_scheduler(_worker_names)
        found = [address for address, known_as in known.items() if worker in (address, known_as)]
        if not found:
            raise DeviceError(f"the cluster has no worker {worker!r}, only {some_of(known)}")
        # By address: a worker that restarts keeps its name, but has lost its variables.
        self.client, self.worker = client, found[0]
        self._checkpoints = weakref.WeakKeyDictionary[CheckpointReader, PerProcess[Checkpoint]]()
        super().__init__(name)

    def copy_in(self, tensor: Tensor) -> Tensor:
        dtype = tensor.dtype
        if isinstance(tensor, _RemoteTensor) and tensor._device.client is self.client:
            # As the input of a task here, Dask fetches it from the worker that has it.
            future = self._submit(partial(_held, dtype), tensor._device._portable(tensor))
            return _RemoteTensor(self, future, dtype, tensor._shape)
        value = unwrap(tensor)
        if dtype.is_numpy_compatible and value.nbytes > _SMALL_BYTES:
            # Running our task, the worker learns how to send every dtype on.
            future = self._submit(partial(_held, dtype), self._scatter(value))
            return _RemoteTensor(self, future, dtype, value.shape)
        copy = _RemoteTensor(self, self._submit(partial(_held, dtype, value)), dtype, tensor.shape)
        copy.small_value = value if dtype.is_numpy_compatible else None
        return copy

    def copy_out(self, tensor: _RemoteTensor) -> Tensor:
        return wrap(self._wait(self._portable(tensor)), tensor.dtype)

    def execute(self, operation: Operation, inputs: Sequence[_RemoteTensor]) -> list[Tensor]:
        shapes = operation.infer([TensorSpec(t._shape, t.dtype, t.small_value) for t in inputs])
        # A model's limits, and its confinement to its own files, hold on the worker too.
        results = self._submit(
            inheriting(partial(_compute, operation)), *inputs, label=operation.name
        )
        futures = [
            self._submit(operator.itemgetter(position), results, label=operation.name)
            for position in range(len(shapes))
        ]
        if operation.definition.stateful:  # Waiting keeps such ops in order, and in sight.
            shapes = self._wait(self._submit(_shapes_of, results))
        outputs = zip(futures, operation.output_dtypes, shapes, strict=True)
        return [_RemoteTensor(self, *output) for output in outputs]

    def read(self, stored: StoredTensor, box: Box, reader: CheckpointReader | None) -> Tensor:
        # The worker opens the checkpoint for itself, unless it exists only in this process.
        with suppress(UnsupportedError):
            if reader is not None:
                if reader not in self._checkpoints:
                    self._checkpoints[reader] = PerProcess(partial(checkpoint_of, reader))
                future = self._submit(partial(_read, self._checkpoints[reader], stored.name, box))
                return _RemoteTensor(self, future, stored.dtype, box.shape)
        return super().read(stored, box, reader)

    def _scatter(self, value: Array) -> Any:
        try:
            return self.client.scatter([value], workers=[self.worker], hash=False)[0]
        except (KeyError, OSError):
            if self.worker in self.client.run_on_scheduler(_worker_names):
                raise
            raise _gone(self.worker) from None

    def _portable(self, tensor: _RemoteTensor) -> Any:
        """A future of its value that may leave the worker."""
        return tensor.payload if tensor.dtype.is_numpy_compatible else self._submit(_bare, tensor)

    def _submit(self, function: Callable[..., Any], *inputs: Any, label: str = "tfckpt") -> Any:
        futures = [each.payload if isinstance(each, _RemoteTensor) else each for each in inputs]
        key = f"{label}-{uuid.uuid4().hex}"
        return self.client.submit(function, *futures, key=key, workers=[self.worker])

    def _wait(self, future: Any) -> Any:
        while True:
            with losses_explained(), suppress(TimeoutError):
                return future.result(timeout=_PATIENCE_SECONDS)
            if future.status == "error":
                raise future.exception()
            if lost := self.client.run_on_scheduler(_lost_worker, future.key):
                raise _gone(lost)


def _gone(worker: str) -> ClusterError:
    return ClusterError(
        f"the worker {worker} is gone, and its tensors with it. "
        "Make a new RemoteDevice, and load them again."
    )


def _worker_names(dask_scheduler: Any) -> dict[str, object]:
    return {address: worker.name for address, worker in dask_scheduler.workers.items()}


def _lost_worker(key: str, dask_scheduler: Any) -> str | None:
    """The worker that a task would wait for for ever, since it or an input is pinned there."""
    waiting = [dask_scheduler.tasks[key]] if key in dask_scheduler.tasks else []
    seen: set[Any] = set()
    while waiting:
        task = waiting.pop()
        if lost := set(task.worker_restrictions or ()).difference(dask_scheduler.workers):
            return str(lost.pop())
        waiting += set(task.waiting_on or ()) - seen
        seen.update(task.waiting_on or ())
    return None


class _Pinned:
    """A resource, such as a variable's buffer. Dask must neither spill it nor copy it."""

    def __init__(self, resource: object) -> None:
        self.resource = resource

    def __reduce__(self) -> NoReturn:
        raise TypeError("a variable stays in the memory of its worker")


def _held(dtype: DType, value: Any) -> Any:
    return value if dtype.is_numpy_compatible else _Pinned(value)


def _bare(value: Any) -> Any:
    return value.resource if isinstance(value, _Pinned) else value


def _compute(operation: Operation, *inputs: Any) -> list[Any]:
    outputs = operation.compute(list(map(_bare, inputs)))
    return list(map(_held, operation.output_dtypes, outputs))


def _shape_of(value: Any) -> Shape:
    return getattr(_bare(value), "shape", ())


def _shapes_of(values: list[Any]) -> list[Shape]:
    return list(map(_shape_of, values))


def _read(checkpoint: PerProcess[Checkpoint], name: str, box: Box) -> Array:
    return checkpoint.get().tensor(name).read(box)
