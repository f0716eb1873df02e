"""Python's operators and indexing, as ops. Tensors and variables share them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfckpt import eager  # Its `execute` needs Tensor, so it is looked up at each call.
from tfckpt.eager.core.python_values import read_only
from tfckpt.eager.errors import OpError
from tfckpt.eager.opdef.specs import Array, Shape
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

if TYPE_CHECKING:
    from tfckpt.eager.core.tensor import Tensor

Binary = Callable[[Any, Any], "eager.Tensor"]


def _binary(op_name: str) -> Binary:
    return lambda x, y: eager.execute(op_name, x, y)


def _reflected(operator: Binary) -> Binary:
    return lambda x, y: operator(y, x)


def _dtype_of(x: Any, y: Any) -> DType:
    return x.dtype if isinstance(x, Operators) else y.dtype


def _logical(for_bools: str, for_integers: str) -> Binary:
    return lambda x, y: eager.execute(for_bools if _dtype_of(x, y).is_bool else for_integers, x, y)


def _divide(x: Any, y: Any) -> Any:
    dtype = _dtype_of(x, y)
    if dtype.is_integer:  # As in Python and TensorFlow, `/` on integers gives floats.
        wide = dtypes.float32 if dtype.size <= 2 else dtypes.float64
        x, y = (eager.execute("Cast", eager.constant(side, dtype), DstT=wide) for side in (x, y))
    return eager.execute("RealDiv", x, y)


def _matmul(x: Any, y: Any) -> Any:
    shapes = (getattr(side, "shape", None) for side in (x, y))
    matrices = all(shape is not None and len(shape) == 2 for shape in shapes)
    return eager.execute("MatMul" if matrices else "BatchMatMulV2", x, y)


def _equality(op_name: str) -> Callable[[Any, Any], Any]:
    return lambda x, y: NotImplemented if y is None else eager.execute(op_name, x, y)


def stacked(items: list[Tensor]) -> Tensor:
    """What `[x, y]` means where one tensor is wanted."""
    return eager.execute("Pack", items)  # type: ignore[no-any-return]


class Operators:
    """What a value with a shape, a dtype and elements can do."""

    __slots__ = ()
    __array_priority__ = 100  # So that `array + tensor` is an op as well.

    if TYPE_CHECKING:

        @property
        def shape(self) -> Any: ...

        @property
        def dtype(self) -> DType: ...

    def _resolve(self) -> Any:
        """The elements as an array in this process, which nobody may write to."""
        raise NotImplementedError

    @property
    def ndim(self) -> int | None:
        """The number of axes, or None while that is unknown."""
        shape: Shape = self.shape
        return None if shape is None else len(shape)

    def numpy(self) -> Any:
        """The elements. Waits for them, and fetches them from their device.

        Returns:
            A read-only array, or at rank 0 a scalar.

        Raises:
            OpError: It is a resource or a variant, which has no elements.
        """
        array = self.__array__()
        return array if array.ndim else array[()]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if not self.dtype.is_numpy_compatible:
            raise OpError(f"a {self.dtype} tensor has no elements to give to NumPy")
        return np.array(read_only(self._resolve()), dtype=dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self._resolve())

    def __int__(self) -> int:
        return int(self._resolve().item())

    def __float__(self) -> float:
        return float(self._resolve().item())

    def __complex__(self) -> complex:
        return complex(self._resolve().item())

    def __index__(self) -> int:
        return self._resolve().__index__()  # type: ignore[no-any-return]

    def __format__(self, spec: str) -> str:
        return format(self._resolve().item(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"a tensor of shape {self.shape} has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        from tfckpt.eager.core.getitem import index

        return index(self, key)

    def __neg__(self) -> Tensor:
        return eager.execute("Neg", self)  # type: ignore[no-any-return]

    def __pos__(self) -> Tensor:
        return eager.constant(self)

    def __abs__(self) -> Tensor:
        if self.dtype.is_complex:
            real = dtypes.float32 if self.dtype is dtypes.complex64 else dtypes.float64
            return eager.execute("ComplexAbs", self, Tout=real)  # type: ignore[no-any-return]
        return eager.execute("Abs", self)  # type: ignore[no-any-return]

    def __invert__(self) -> Tensor:
        op_name = "LogicalNot" if self.dtype.is_bool else "Invert"
        return eager.execute(op_name, self)  # type: ignore[no-any-return]

    __add__ = _binary("AddV2")
    __sub__ = _binary("Sub")
    __mul__ = _binary("Mul")
    __truediv__: Binary = _divide
    __floordiv__ = _binary("FloorDiv")
    __mod__ = _binary("FloorMod")
    __pow__ = _binary("Pow")
    __matmul__: Binary = _matmul
    __and__ = _logical("LogicalAnd", "BitwiseAnd")
    __or__ = _logical("LogicalOr", "BitwiseOr")
    __xor__ = _logical("NotEqual", "BitwiseXor")
    __radd__ = _reflected(__add__)
    __rsub__ = _reflected(__sub__)
    __rmul__ = _reflected(__mul__)
    __rtruediv__ = _reflected(__truediv__)
    __rfloordiv__ = _reflected(__floordiv__)
    __rmod__ = _reflected(__mod__)
    __rpow__ = _reflected(__pow__)
    __rmatmul__ = _reflected(__matmul__)
    __rand__ = _reflected(__and__)
    __ror__ = _reflected(__or__)
    __rxor__ = _reflected(__xor__)
    __lt__ = _binary("Less")
    __le__ = _binary("LessEqual")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterEqual")
    __eq__ = _equality("Equal")
    __ne__ = _equality("NotEqual")
    __hash__ = object.__hash__
