"""TensorFlow's data types. NumPy and ml_dtypes are imported only when a value needs them."""

from __future__ import annotations

from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from tfckpt_formats.errors import UnsupportedError, suggest

if TYPE_CHECKING:
    import numpy as np

    NumpyDType: TypeAlias = np.dtype[Any]
else:
    NumpyDType = Any

Kind = Literal["float", "complex", "int", "uint", "quantized", "bool", "string", "opaque"]
_REF_OFFSET = 100  # TF1 graphs add this to the type of a reference to a variable.
_OLD_ENUM_NAMES = {"float32": "DT_FLOAT", "float64": "DT_DOUBLE", "float16": "DT_HALF"}


class DType:
    """A data type. There is one instance of each, equal to its name and to its NumPy type.

    Attributes:
        name: TensorFlow's name for it, such as "float32".
        size: Bytes per element; 0 where that varies.
        kind: "float", "complex", "int", "uint", "quantized", "bool", "string" or "opaque".
        is_floating, is_complex, is_integer, is_quantized, is_bool: As on `tf.DType`.
        is_numpy_compatible: Whether its values can be read. A variant's or a resource's cannot.
        extended: Whether its NumPy type comes from ml_dtypes.
        as_datatype_enum: Its number in TensorFlow's `DataType`.
        enum_name: Its name there, such as "DT_FLOAT".

    Example:
        >>> dtype = tfckpt.load_checkpoint("sample_checkpoints/v2")["global_step"].dtype
        >>> dtype, dtype.size, dtype == "int64", dtype == np.int64
        (DType('int64'), 8, True, True)
    """

    def __init__(self, enum: int, name: str, size: int, kind: Kind, extended: bool = False) -> None:
        self.as_datatype_enum = enum
        self.name = name
        self.size = size
        self.kind = kind
        self.extended = extended
        self.is_floating = kind == "float"
        self.is_complex = kind == "complex"
        self.is_integer = kind in ("int", "uint")
        self.is_quantized = kind == "quantized"
        self.is_bool = kind == "bool"
        self.is_numpy_compatible = kind != "opaque"

    @cached_property
    def numpy(self) -> NumpyDType:
        """The dtype of arrays of this type: strings are objects, quantized types integers."""
        import numpy as np

        if not self.is_numpy_compatible:
            raise UnsupportedError(f"the dtype {self.name} has no NumPy equivalent")
        if self.extended:
            import ml_dtypes

            return np.dtype(getattr(ml_dtypes, self.name))  # type: ignore[no-any-return]
        return np.dtype(object if self.kind == "string" else self.name.removeprefix("q"))

    @property
    def as_numpy_dtype(self) -> type[Any]:
        """The NumPy scalar type, as `tf.DType` gives it."""
        return object if self.kind == "string" else self.numpy.type

    @property
    def enum_name(self) -> str:
        return _OLD_ENUM_NAMES.get(self.name, f"DT_{self.name.upper()}")

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        try:
            return as_dtype(other) is self
        except UnsupportedError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_enum, (self.as_datatype_enum,)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"DType({self.name!r})"


ALL = (
    float32 := DType(1, "float32", 4, "float"),
    float64 := DType(2, "float64", 8, "float"),
    int32 := DType(3, "int32", 4, "int"),
    uint8 := DType(4, "uint8", 1, "uint"),
    int16 := DType(5, "int16", 2, "int"),
    int8 := DType(6, "int8", 1, "int"),
    string := DType(7, "string", 0, "string"),
    complex64 := DType(8, "complex64", 8, "complex"),
    int64 := DType(9, "int64", 8, "int"),
    bool_ := DType(10, "bool", 1, "bool"),
    DType(11, "qint8", 1, "quantized"),
    DType(12, "quint8", 1, "quantized"),
    DType(13, "qint32", 4, "quantized"),
    bfloat16 := DType(14, "bfloat16", 2, "float", extended=True),
    DType(15, "qint16", 2, "quantized"),
    DType(16, "quint16", 2, "quantized"),
    uint16 := DType(17, "uint16", 2, "uint"),
    complex128 := DType(18, "complex128", 16, "complex"),
    float16 := DType(19, "float16", 2, "float"),
    resource := DType(20, "resource", 0, "opaque"),
    variant := DType(21, "variant", 0, "opaque"),
    uint32 := DType(22, "uint32", 4, "uint"),
    uint64 := DType(23, "uint64", 8, "uint"),
    DType(24, "float8_e5m2", 1, "float", extended=True),
    DType(25, "float8_e4m3fn", 1, "float", extended=True),
    DType(26, "float8_e4m3fnuz", 1, "float", extended=True),
    DType(27, "float8_e4m3b11fnuz", 1, "float", extended=True),
    DType(28, "float8_e5m2fnuz", 1, "float", extended=True),
    DType(29, "int4", 1, "int", extended=True),
    DType(30, "uint4", 1, "uint", extended=True),
    DType(31, "int2", 1, "int", extended=True),
    DType(32, "uint2", 1, "uint", extended=True),
    DType(33, "float4_e2m1fn", 1, "float", extended=True),
)
_BY_NAME = {dtype.name: dtype for dtype in ALL}
_NICKNAMES = {"fp16": float16, "bf16": bfloat16, "fp32": float32, "fp64": float64}
_BY_ENUM = {dtype.as_datatype_enum: dtype for dtype in ALL}


@cache
def from_enum(enum: int) -> DType:
    """The type of a `DataType` number. One from a later TensorFlow can be listed, not read."""
    known = _BY_ENUM.get(enum) or _BY_ENUM.get(enum - _REF_OFFSET)
    return known or DType(enum, f"unknown_{enum}", 0, "opaque")


@cache
def from_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OSUT":
        return string
    if dtype.name not in _BY_NAME:
        raise UnsupportedError(f"NumPy's {dtype} has no TensorFlow equivalent")
    return _BY_NAME[dtype.name]


def as_dtype(spec: object) -> DType:
    """The type that a `DType`, a name such as "float32", or a NumPy dtype or type stands for."""
    if isinstance(spec, DType):
        return spec
    if isinstance(spec, str):
        if not (found := _BY_NAME.get(spec.lower()) or _NICKNAMES.get(spec.lower())):
            raise UnsupportedError(f"there is no dtype {spec!r}.{suggest(spec, _BY_NAME)}")
        return found
    import numpy as np

    if not isinstance(spec, np.dtype | type):
        raise UnsupportedError(f"{spec!r} is not a dtype")
    return from_numpy(np.dtype(spec))
