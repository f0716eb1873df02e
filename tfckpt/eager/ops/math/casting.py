"""From one dtype to another, and between complex numbers and their parts."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import COMPLEX, NUMBER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common.derivatives import cast_like, run, sum_to
from tfckpt.eager.ops.common.shape_rules import broadcast_shape, merge_dim, require_rank
from tfckpt_formats.dtypes import DType

_PARTS = "float32 float64"
_MANTISSA_BITS = {"float64": 52, "float32": 23, "float16": 10, "bfloat16": 7}


def _truncate(x: Array, to: DType) -> Array:
    """Clear the bits of the mantissa that `to` lacks, so that the cast has nothing to round."""
    surplus = _MANTISSA_BITS.get(x.dtype.name, 0) - _MANTISSA_BITS.get(to.name, 64)
    if surplus <= 0:
        return x
    bits = np.asarray(x.view(f"u{x.itemsize}") >> surplus << surplus)
    return np.where(np.isnan(x), x, bits.view(x.dtype))


def _cast_grad(call: Call, g: Tensor) -> Tensor:
    return cast_like(g, call.inputs[0])


@define("Cast(x: SrcT) -> y: DstT", shape=same_shape, grad=_cast_grad)
def _cast(x: Array, *, SrcT: DType, DstT: DType, Truncate: bool = False) -> Array:
    if SrcT is DstT:
        return x
    if not (SrcT.size and DstT.size):
        raise ValueError(f"there is no cast from {SrcT} to {DstT}")
    if SrcT.is_complex and not (DstT.is_complex or DstT.is_bool):
        x = x.real
    if Truncate:
        x = _truncate(x, DstT)
    if SrcT.extended and DstT.extended:  # ml_dtypes has no casts among most of its own types.
        x = x.astype(np.float32)
    return x.astype(DstT.numpy)


def _bitcast_shape(x: TensorSpec, *, T: DType, type: DType) -> Shape:
    if x.shape is None or T.size == type.size:
        return x.shape
    if T.size > type.size:
        return (*x.shape, T.size // type.size)
    require_rank(x.shape, 1, "the input")
    merge_dim(x.shape[-1], type.size // T.size, "the last dimension and the ratio of the sizes")
    return x.shape[:-1]


@define(
    "Bitcast(input: T) -> output: type",
    T=f"{NUMBER} quantized",
    type=f"{NUMBER} quantized",
    shape=_bitcast_shape,
    grad=None,
    checked=True,
)
def _bitcast(x: Array, *, type: DType) -> Array:
    flat = x.ravel().view(type.numpy)
    if x.itemsize > type.size:
        return flat.reshape(*x.shape, x.itemsize // type.size)
    return flat.reshape(x.shape if x.itemsize == type.size else x.shape[:-1])


def _complex_grad(call: Call, g: Tensor) -> Any:
    real, imag = call.inputs
    return (
        lambda: sum_to(run("Real", g, Tout=real.dtype), real),
        lambda: sum_to(run("Imag", g, Tout=imag.dtype), imag),
    )


@define(
    "Complex(real: T=float32, imag: T) -> out: Tout=complex64",
    T=_PARTS,
    Tout=COMPLEX,
    shape=broadcast_shape,
    grad=_complex_grad,
)
def _complex(real: Array, imag: Array, *, Tout: DType) -> Array:
    result = np.empty(np.broadcast(real, imag).shape, Tout.numpy)
    result.real, result.imag = real, imag
    return result


def _part(head: str, kernel: Callable[[Array], Any], slope: Callable[[Tensor], Any]) -> None:
    """Define a real function of a complex tensor."""
    define(
        f"{head}: Tout=float32",
        kernel,
        T=COMPLEX,
        Tout=_PARTS,
        shape=same_shape,
        grad=lambda call, g: cast_like(g, call.inputs[0]) * slope(call.inputs[0]),
    )


def _direction(z: Tensor) -> Tensor:
    size = run("ComplexAbs", z, Tout="float32" if z.dtype == "complex64" else "float64")
    return run("DivNoNan", z, cast_like(size, z))


_part("Real(input: T=complex64) -> output", lambda z: z.real, lambda z: 1)
_part("Imag(input: T=complex64) -> output", lambda z: z.imag, lambda z: 1j)
_part("Angle(input: T=complex64) -> output", lambda z: np.angle(z), lambda z: 1j / run("Conj", z))
_part("ComplexAbs(x: T=complex64) -> y", np.abs, _direction)
define(
    "Conj(input: T=complex64) -> output: T",
    np.conjugate,
    T=COMPLEX,
    shape=same_shape,
    grad=lambda call, g: run("Conj", g),
)
