"""A device made of several: each op runs on all of them, and collectives join their values.

Packing and unpacking are each other's gradient, and the collectives are made of those two and of
ordinary ops. So gradients flow through all of it with no further rule.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent import futures
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from tfckpt.eager.core import context, nest
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.indexed_slices import IndexedSlices, densified
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.placement import HOST, Device, DeviceTensor, find_device
from tfckpt.eager.core.recorded_step import record_gradient
from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import DeviceError
from tfckpt.eager.opdef.specs import Shape
from tfckpt_formats.storage.forks import renew_in_children

Result = TypeVar("Result")

_REDUCTIONS = {"sum": "AddV2", "mean": "AddV2", "prod": "Mul", "min": "Minimum", "max": "Maximum"}


class _ParallelTensor(DeviceTensor):
    def __init__(self, device: Device, parts: Sequence[Tensor]) -> None:
        _require_one_dtype(parts)
        super().__init__(device, tuple(parts), parts[0].dtype, None)

    @property
    def shape(self) -> Shape:
        """Found only when asked for, since a distant component may have to wait for its own."""
        return _common_shape(self.payload)

    def _summary(self) -> str:
        return f"({', '.join(part._summary() for part in self.payload)})"


class ParallelDevice(Device):
    """Runs each op on several devices at once, with a value of its own on each.

    A tensor from elsewhere is given to every component, and its gradient is the sum of theirs.
    A variable made within `with parallel:` has a separate copy on each.

    Args:
        components: The devices, or their names.
        name: Its own name.

    Raises:
        DeviceError: `components` is not a list of devices.

    Example:
        >>> parallel = eager.ParallelDevice(["CPU:0", "CPU:1"])
        >>> x = parallel.pack([[1, 2], [3, 4]])
        >>> parallel.unpack(parallel.all_reduce(ops.reduce_sum(x)))
        [<Tensor int32[] on CPU:0: 10>, <Tensor int32[] on CPU:1: 10>]
    """

    holds_resources = True

    def __init__(self, components: Sequence[str | Device], *, name: str | None = None) -> None:
        if isinstance(components, str) or not components:
            raise DeviceError(f"a parallel device needs a list of devices, not {components!r}")
        super().__init__(name)
        self.components = tuple(map(find_device, components))
        self._after_fork()
        renew_in_children(self)

    def _after_fork(self) -> None:
        """Each process needs its own threads. The first component runs on the calling one."""
        self._threads = [futures.ThreadPoolExecutor(1, self.name) for _ in self.components[1:]]

    @property
    def device_ids(self) -> Tensor:
        """An int32 scalar that is 0 on the first component, 1 on the second, and so on."""
        return self.pack(range(len(self.components)))  # type: ignore[no-any-return]

    def _on_each(self, work: Callable[[int, Device], Result]) -> list[Result]:
        """Call `work(number, component)` for all components at once."""
        numbered = list(enumerate(self.components))
        started = [
            thread.submit(context.inheriting(work), *pair)
            for thread, pair in zip(self._threads, numbered[1:], strict=True)
        ]
        try:
            return [work(*numbered[0]), *(future.result() for future in started)]
        except BaseException:
            futures.wait(started)  # Nothing may still be assigning once the error is out.
            raise

    def execute(self, operation: Operation, inputs: Sequence[DeviceTensor]) -> list[Tensor]:
        def run(number: int, device: Device) -> list[Tensor]:
            return device.run(operation, [tensor.payload[number] for tensor in inputs])

        if operation.definition.stateful and "seed" in operation.attrs:
            # In turn: they draw from one stream, and a race would make a seeded run differ.
            outputs = [run(*pair) for pair in enumerate(self.components)]
        else:
            outputs = self._on_each(run)
        return [_ParallelTensor(self, parts) for parts in zip(*outputs, strict=True)]

    def copy_in(self, tensor: Tensor) -> Tensor:
        return self.pack([tensor] * len(self.components))  # type: ignore[no-any-return]

    _copied = copy_in  # `pack` tells the tapes for itself.

    def copy_out(self, tensor: Tensor) -> Tensor:
        return HOST.receive(tensor)

    def release(self, tensor: Any) -> Tensor:
        """Make one value of a parallel tensor, for another device.

        Args:
            tensor: One of this device's.

        Returns:
            Its value on the first component.

        Raises:
            DeviceError: The components have different values.
        """
        first, *others = map(unwrap, tensor.payload)
        nans = tensor.dtype.is_floating or tensor.dtype.is_complex
        if not all(other is first or np.array_equal(first, other, nans) for other in others):
            raise DeviceError(
                f"this tensor has different values on the components of {self.name}; "
                "get them with `unpack`, or join them with a collective such as `all_reduce`"
            )
        return self.unpack(tensor)[0]  # type: ignore[no-any-return]

    def pack(self, tensors: Sequence[Any]) -> Any:
        """Give each component a value of its own.

        Args:
            tensors: A value for each component. Their shapes may differ.

        Returns:
            One tensor. Variables give one variable, which assigns to them all.

        Raises:
            DeviceError: The count is wrong, or the dtypes differ.
        """
        if len(tensors) != len(self.components):
            raise DeviceError(
                f"{self.name} has {len(self.components)} components, "
                f"so it cannot pack {len(tensors)} values"
            )
        if all(isinstance(each, Variable) for each in tensors):
            return self._packed_variable(tensors)
        if all(isinstance(each, IndexedSlices) for each in tensors):
            values, indices = (
                [getattr(each, f) for each in tensors] for f in ("values", "indices")
            )
            shapes = [each.dense_shape for each in tensors]
            symbolic = any(isinstance(shape, Tensor) for shape in shapes)
            alike = not symbolic and len({each.shape for each in tensors}) == 1
            shape = shapes[0] if alike else self.pack(shapes)
            return IndexedSlices(self.pack(values), self.pack(indices), shape)
        with context.Scope(device=None):
            pairs = zip(self.components, tensors, strict=True)
            parts = [device.receive(as_tensor(value)) for device, value in pairs]
        packed = _ParallelTensor(self, parts)
        record_gradient("ParallelPack", parts, [packed], self.unpack, sparse=True)
        return packed

    def _packed_variable(self, variables: Sequence[Variable]) -> Variable:
        first = variables[0]
        _require_one_dtype(variables)
        return Variable._from_handle(
            self.pack([variable.handle for variable in variables]),
            _common_shape(variables),
            first.dtype,
            name=first.name,
            trainable=first.trainable,
        )

    def unpack(self, value: Any) -> list[Any]:
        """Take each component's value.

        Args:
            value: A tensor, a variable or a sparse gradient, or lists, tuples and dicts of them.

        Returns:
            A list with the value on each component.
        """
        count = len(self.components)
        if isinstance(value, IndexedSlices):
            shape = value.dense_shape
            shapes = self.unpack(shape) if isinstance(shape, Tensor) else [shape] * count
            fields = self.unpack(value.values), self.unpack(value.indices), shapes
            return list(map(IndexedSlices, *fields))
        if value is None:
            return [None] * count
        if not isinstance(value, Tensor | Variable) and nest.is_nested(value):
            columns = [self.unpack(leaf) for leaf in nest.leaves(value)]
            return [nest.shaped_like(value, [c[at] for c in columns]) for at in range(count)]
        packed: Any = self.receive(as_tensor(value))
        parts = [part._twin() for part in packed.payload]
        record_gradient("ParallelUnpack", [packed], parts, lambda *each: [self.pack(each)])
        return parts

    def all_reduce(self, value: Any, reduction: str = "sum") -> Any:
        """Combine the components' values, element by element.

        Args:
            value: Anything that `unpack` takes.
            reduction: "sum", "mean", "prod", "min" or "max".

        Returns:
            The result, on every component.

        Raises:
            DeviceError: The reduction is unknown, or the shapes differ.
        """
        if reduction not in _REDUCTIONS:
            raise DeviceError(f"a reduction is one of {', '.join(_REDUCTIONS)}, not {reduction!r}")

        def combine(parts: list[Any]) -> Any:
            if isinstance(parts[0], IndexedSlices) and reduction in ("sum", "mean"):
                total = reduce(IndexedSlices.__add__, parts)
            else:
                parts = list(map(densified, parts))
                if len({part.shape for part in parts}) > 1:
                    shapes = [part.shape for part in parts]
                    raise DeviceError(f"all_reduce needs one shape on all components, not {shapes}")
                total = reduce(partial(execute, _REDUCTIONS[reduction]), parts)
            return total / len(parts) if reduction == "mean" else total

        return self._collective(value, combine)

    def broadcast(self, value: Any, source: int = 0) -> Any:
        """Copy one component's value to the others.

        Args:
            value: Anything that `unpack` takes.
            source: The number of that component.

        Returns:
            Its value, on every component.

        Raises:
            DeviceError: There is no such component.
        """
        if source not in range(len(self.components)):
            raise DeviceError(f"{self.name} has no component {source!r} to broadcast from")
        return self._collective(value, lambda parts: parts[source], source)

    def all_gather(self, value: Any, axis: int = 0) -> Any:
        """Join the components' values. Scalars make a vector.

        Args:
            value: Anything that `unpack` takes.
            axis: The axis to join along.

        Returns:
            The result, on every component.
        """

        def combine(parts: list[Any]) -> Any:
            return execute("ConcatV2", parts, axis) if parts[0].shape else execute("Pack", parts)

        return self._collective(value, combine)

    gather = all_gather

    def _collective(self, value: Any, combine: Callable[[list[Any]], Any], hub: int = 0) -> Any:
        """Combine on one component and copy from there, so that all get the very same bits."""

        def run(leaf: Any) -> Any:
            if leaf is None:
                return None
            parts = self.unpack(leaf)
            with self.components[hub]:
                combined = combine(parts)
            return self.pack([combined] * len(parts))

        return nest.map_leaves(run, value)


def _require_one_dtype(parts: Sequence[Tensor | Variable]) -> None:
    if any(part.dtype is not parts[0].dtype for part in parts):
        found = ", ".join(part.dtype.name for part in parts)
        raise DeviceError(f"the components of a parallel tensor need one dtype, not {found}")


def _common_shape(parts: Sequence[Tensor | Variable]) -> Shape:
    shapes = [part.shape for part in parts]
    if None in shapes or len(set(map(len, shapes))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))
