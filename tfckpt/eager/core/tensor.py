"""Tensor handles. The base class holds an array on the default device; subclasses vary that."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.python_values import to_array
from tfckpt.eager.opdef.specs import Array, TensorSpec, describe
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

if TYPE_CHECKING:
    import weakref

    from tfckpt.eager.core.placement import Device
    from tfckpt.eager.core.variables import Variable

DEFAULT_DEVICE = "CPU:0"
_MOST_SHOWN = 32  # Elements in a repr. More might touch pages of a mapped file.


class Tensor(Operators):
    """An immutable array on some device. Make one with `eager.constant`.

    Python's operators and indexing run ops on it. NumPy and DLPack take it without a copy.

    Args:
        value: An array, a number, a string, or nested lists of them. It is copied.
        dtype: Its dtype. By default Python floats become float32, and integers int32.

    Attributes:
        dtype: The `DType` of the elements.
        device: The name of the device that holds it.

    Example:
        >>> x = eager.constant([[1.0, 2.0]])
        >>> x[0] * 2
        <Tensor float32[2] on CPU:0: [2., 4.]>
        >>> x.numpy()
        array([[1., 2.]], dtype=float32)
    """

    __slots__ = ("__weakref__", "_dtype", "_value")
    _value: Any
    _dtype: DType
    if TYPE_CHECKING:  # Their types import this module, and `get_type_hints` would not find them.
        _device: Device | None
        _owner: weakref.ref[Variable] | None
    _device = None  # None is the default device.
    _owner = None  # Set on the handle of a variable.
    _direct = True  # Whether `_value` is ready for a kernel on the default device.

    def __init__(self, value: Any, dtype: object = None) -> None:
        self._value, self._dtype = to_array(
            value, None if dtype is None else dtypes.as_dtype(dtype)
        )

    def __init_subclass__(cls, direct: bool = False) -> None:
        cls._direct = direct

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def shape(self) -> Any:
        """A tuple of sizes. While tracing, and across parallel devices, a size can be None."""
        return self._value.shape if isinstance(self._value, np.ndarray) else ()

    @property
    def device(self) -> str:
        return DEFAULT_DEVICE if self._device is None else self._device.name

    def _resolve(self) -> Any:
        return self._value

    def _peek(self) -> Array | None:
        """The elements, if they are at hand without waiting or copying."""
        return self._value if self._direct and self._dtype.is_numpy_compatible else None

    def _twin(self) -> Tensor:
        """The same value under a new identity, which no tape knows."""
        if type(self) is Tensor:
            return wrap(self._value, self._dtype)
        twin: Any = copy.copy(self)
        twin._owner = None
        return twin  # type: ignore[no-any-return]

    def _summary(self) -> str:
        """The dtype and shape, without waiting for either."""
        return describe(self._dtype, self.shape)

    def debug_info(self) -> dict[str, Any]:
        """Where and how the value is held. Never waits for it or fetches it.

        Returns:
            Its "type", its "device", and whether it is "resolved". If it is, also its "bytes",
            "strides", "address" and "read_only_memory".
        """
        array = self._peek()
        info = {"type": self._summary(), "device": self.device, "resolved": array is not None}
        if array is None:
            return info
        return info | {
            "bytes": array.nbytes,
            "strides": array.strides,
            "address": array.ctypes.data,
            "read_only_memory": not array.flags.writeable,
        }

    def __repr__(self) -> str:
        array = self._peek()
        text = f"<Tensor {self._summary()} on {self.device}"
        if array is None or array.size > _MOST_SHOWN:
            return text + ">"
        elements = np.array2string(array, separator=", ", formatter={"object": _shortened})
        return f"{text}: {' '.join(elements.split())}>"

    def __dlpack__(self, **options: Any) -> Any:
        from tfckpt.eager.interop.dlpack import export

        return export(self, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)  # DLPack's number for the CPU.


class OpaqueTensor(Tensor, direct=True):
    """A resource or variant: a Python object, such as a variable's buffer, or an array of them."""

    def __init__(self, value: Any, dtype: DType) -> None:
        self._value = value
        self._dtype = dtype


def _shortened(text: object) -> str:
    shown = repr(text)
    return shown if len(shown) <= 40 else shown[:37] + "..."


def wrap(value: Any, dtype: DType | None = None) -> Tensor:
    """A tensor over an array that nobody will write to, or over a resource. Nothing is copied."""
    if dtype is None:
        dtype = dtypes.from_numpy(value.dtype)
    elif not dtype.is_numpy_compatible:
        return OpaqueTensor(value, dtype)
    tensor = object.__new__(Tensor)
    tensor._value = value if type(value) is np.ndarray else np.asarray(value, dtype.numpy)
    tensor._dtype = dtype
    return tensor


def unwrap(tensor: Tensor) -> Any:
    """The array or resource behind a tensor, waited for and fetched. Do not write to it."""
    return tensor._resolve()


def static_value(tensor: Tensor) -> Array | None:
    """The elements of a tensor if they are known now, also while tracing."""
    return tensor._peek()


def spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape, tensor.dtype, tensor._peek())
