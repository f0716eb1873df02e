"""Variables: a handle to a buffer, with a known shape and dtype."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tfckpt.eager.core import context
from tfckpt.eager.core.constant import constant
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.indexed_slices import IndexedSlices
from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.tensor import OpaqueTensor, Tensor, unwrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.opdef.specs import Array, Shape, describe
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

Origin = tuple[Any, str] | None  # The checkpoint that a variable was loaded from, and its key.


class Variable(Operators):
    """A tensor that can be assigned to.

    Any op reads it. An assignment never changes a tensor that was read earlier. It lives on the
    device of the open scope, or of its value.

    Args:
        initial_value: Anything that `eager.constant` takes, or a function that gives it.
        dtype: Its dtype, which never changes. By default that of the value.
        name: What messages call it.
        trainable: Whether tapes watch it as it is used. Only real and complex ones can be.

    Attributes:
        shape: A tuple of sizes.
        dtype: The `DType` of the elements.
        device: The name of the device that holds it.
        handle: The resource tensor that ops such as AssignVariableOp take.
        origin: The checkpoint and key that it was loaded from, or None.

    Example:
        >>> w = eager.Variable([1.0, 2.0])
        >>> w.assign_sub(0.5 * w).numpy()
        array([0.5, 1. ], dtype=float32)
    """

    __slots__ = ("__weakref__", "_dtype", "_shape", "handle", "name", "origin", "trainable")
    handle: Tensor
    name: str
    origin: Origin
    trainable: bool

    def __init__(
        self,
        initial_value: Any,
        dtype: object = None,
        *,
        name: str = "Variable",
        trainable: bool = True,
    ) -> None:
        with context.Scope(recorders=(), tracer=None):
            initial = constant(initial_value() if callable(initial_value) else initial_value, dtype)
        with context.isolated(), context.Scope(device=initial._device):
            handle = execute("VarHandleOp", dtype=initial.dtype, shape=None, shared_name=name)
            execute("AssignVariableOp", handle, initial)
        self._adopt(handle, initial.shape, initial.dtype, name, trainable, None)

    @classmethod
    def _from_handle(
        cls,
        handle: Tensor,
        shape: Shape,
        dtype: DType,
        *,
        name: str = "Variable",
        trainable: bool = True,
        origin: Origin = None,
    ) -> Self:
        """The variable for a handle that `VarHandleOp` made."""
        variable = cls.__new__(cls)
        variable._adopt(handle, shape, dtype, name, trainable, origin)
        return variable

    @classmethod
    def deferred(
        cls,
        read: Callable[[], Array],
        shape: Shape,
        dtype: DType,
        *,
        name: str = "Variable",
        trainable: bool = True,
        origin: Origin = None,
    ) -> Self:
        """Make a variable whose first value is fetched only when it is needed.

        Args:
            read: Gives the array. It is not copied.
            shape, dtype: Those of that array.
            name, trainable, origin: The attributes of those names.

        Returns:
            The variable, on the default device.
        """
        handle = OpaqueTensor(Buffer(dtype, name, read), dtypes.resource)
        return cls._from_handle(handle, shape, dtype, name=name, trainable=trainable, origin=origin)

    def _adopt(
        self, handle: Any, shape: Shape, dtype: DType, name: str, trainable: bool, origin: Origin
    ) -> None:
        handle._owner = weakref.ref(self)
        self.handle = handle
        self._shape = shape
        self._dtype = dtype
        self.name = name
        self.trainable = trainable and (dtype.is_floating or dtype.is_complex)
        self.origin = origin

    @property
    def shape(self) -> Any:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def device(self) -> str:
        return self.handle.device

    def read_value(self) -> Tensor:
        """Read the variable. Nothing is copied.

        Returns:
            The value now, which later assignments leave alone.
        """
        value: Tensor = execute("ReadVariableOp", self.handle, dtype=self._dtype)
        return value

    value = read_value

    def sparse_read(self, indices: Any) -> Tensor:
        """Read some rows, with a sparse gradient. `variable[ids]` is the same.

        Args:
            indices: The numbers of the rows.

        Returns:
            A tensor of the shape of `indices`, followed by that of a row.
        """
        rows: Tensor = execute("ResourceGather", self.handle, indices, dtype=self._dtype)
        return rows

    gather = sparse_read

    def assign(self, value: Any) -> Self:
        """Replace the value.

        Args:
            value: The new one.

        Returns:
            This variable.

        Raises:
            OpError: The value has another shape or dtype.
        """
        return self._update("AssignVariableOp", value, validate_shape=True)

    def assign_add(self, delta: Any) -> Self:
        """Add to the value.

        Args:
            delta: A value of the same shape and dtype, or an `IndexedSlices`.

        Returns:
            This variable.
        """
        if isinstance(delta, IndexedSlices):
            return self.scatter_add(delta)
        return self._update("AssignAddVariableOp", delta)

    def assign_sub(self, delta: Any) -> Self:
        """Subtract from the value.

        Args:
            delta: A value of the same shape and dtype, or an `IndexedSlices`.

        Returns:
            This variable.
        """
        if isinstance(delta, IndexedSlices):
            return self.scatter_sub(delta)
        return self._update("AssignSubVariableOp", delta)

    def scatter_update(self, indices: Any, updates: Any = None) -> Self:
        """Replace some rows.

        Args:
            indices: The numbers of the rows; or, alone, an `IndexedSlices`.
            updates: A row for each index.

        Returns:
            This variable.
        """
        return self._scatter("ResourceScatterUpdate", indices, updates)

    def scatter_add(self, indices: Any, updates: Any = None) -> Self:
        """Add to some rows. A row that is named twice is added to twice.

        Args:
            indices: The numbers of the rows; or, alone, an `IndexedSlices`.
            updates: A row for each index.

        Returns:
            This variable.
        """
        return self._scatter("ResourceScatterAdd", indices, updates)

    def scatter_sub(self, indices: Any, updates: Any = None) -> Self:
        """Subtract from some rows. A row that is named twice is subtracted from twice.

        Args:
            indices: The numbers of the rows; or, alone, an `IndexedSlices`.
            updates: A row for each index.

        Returns:
            This variable.
        """
        return self._scatter("ResourceScatterSub", indices, updates)

    def _scatter(self, op_name: str, indices: Any, updates: Any) -> Self:
        if isinstance(indices, IndexedSlices):
            indices, updates = indices.indices, indices.values
        return self._update(op_name, indices, updates)

    def _update(self, op_name: str, *inputs: Any, **attrs: Any) -> Self:
        execute(op_name, self.handle, *inputs, dtype=self._dtype, **attrs)
        return self

    def _as_tensor(self, dtype: DType | None) -> Tensor:
        return self.handle if dtype is dtypes.resource else self.read_value()

    def _resolve(self) -> Any:
        with context.Scope(recorders=(), device=None):
            return unwrap(self.read_value())

    def __dlpack__(self, **options: Any) -> Any:
        return self.read_value().__dlpack__(**options)

    __dlpack_device__ = Tensor.__dlpack_device__

    def __copy__(self) -> Self:
        """A separate variable, on the same device and to be saved with the same layout."""
        with context.Scope(device=None):
            twin = type(self)(self, name=self.name, trainable=self.trainable)
        twin.origin = self.origin
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (np.asarray(self), self._dtype, self.name, self.trainable)

    def __repr__(self) -> str:
        return f"<Variable {self.name!r} {describe(self.dtype, self.shape)} on {self.device}>"


def _restored(value: Array, dtype: DType, name: str, trainable: bool) -> Variable:
    return Variable(value, dtype, name=name, trainable=trainable)


def variable_of(handle: Tensor) -> Variable | None:
    """The variable whose handle this is, if any."""
    return None if handle._owner is None else handle._owner()
