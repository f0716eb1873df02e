"""Fourier transforms over the last one, two or three dimensions."""

from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import COMPLEX, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common import allocate
from tfckpt.eager.ops.common.shape_rules import known

_REAL = "float32 float64"


def _product(sizes: Tensor, like: Tensor) -> Any:
    return execute("Cast", execute("Prod", sizes, 0), DstT=like.dtype)


def _pad_to(x: Tensor, shape: Tensor) -> Any:
    missing = shape - execute("Shape", x)
    return execute("Pad", x, execute("Pack", [execute("ZerosLike", missing), missing], axis=1))


def _half_spectrum(lengths: list[Any]) -> list[Any]:
    """The sizes of a real signal's spectrum, which leaves out the mirrored half."""
    return [*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1]


def _define_complex(rank: int, suffix: str) -> None:
    axes = tuple(range(-rank, 0))

    def count(g: Tensor) -> Any:
        return _product(execute("Shape", g)[-rank:], g)

    def register(name: str, transform: Any, grad: Any) -> None:
        @define(
            f"{name}{suffix}(input: Tcomplex=complex64) -> output: Tcomplex",
            Tcomplex=COMPLEX,
            shape=same_shape,
            grad=grad,
        )
        def kernel(x: Array) -> Any:
            return transform(x, axes=axes) if x.size else x

    register("FFT", np.fft.fftn, lambda call, g: execute(f"IFFT{suffix}", g) * count(g))
    register("IFFT", np.fft.ifftn, lambda call, g: execute(f"FFT{suffix}", g) / count(g))


def _real_shape(x: TensorSpec, lengths: TensorSpec, rank: int, inverse: bool) -> Shape:
    if x.shape is None:
        return None
    sizes = known(lengths) or [None] * rank
    return *x.shape[:-rank], *(sizes if inverse else _half_spectrum(sizes))


def _real_transform(x: Array, fft_length: Array, rank: int, inverse: bool) -> Any:
    if fft_length.shape != (rank,) or x.ndim < rank:
        raise ValueError(f"fft_length must have {rank} sizes, and the input as many dimensions")
    lengths = fft_length.tolist()
    spectrum = _half_spectrum(lengths)
    needed, made = (spectrum, lengths) if inverse else (lengths, spectrum)
    shape = allocate.require_room([*x.shape[:-rank], *made], x.dtype)
    if x.size == 0 or 0 in lengths:
        return np.zeros(shape, np.float32)
    if any(size < least for size, least in zip(x.shape[-rank:], needed, strict=True)):
        raise ValueError(f"the last dimensions of the input must be at least {needed}")
    transform = np.fft.irfftn if inverse else np.fft.rfftn
    return transform(x, lengths, axes=tuple(range(-rank, 0)))


def _define_real(rank: int, suffix: str) -> None:
    def forward_grad(call: Call, g: Tensor) -> Any:
        x, lengths = call.inputs
        whole = execute("ConcatV2", [execute("Shape", g)[:-rank], lengths], 0)
        signal = execute(f"IFFT{suffix}", _pad_to(g, whole)) * _product(lengths, g)
        return (_pad_to(execute("Real", signal, Tout=x.dtype), execute("Shape", x)),)

    def inverse_grad(call: Call, g: Tensor) -> Any:
        x, lengths = call.inputs
        # Every bin stands for its mirror image too, unless it is its own.
        bins = execute("Range", 0, lengths[-1] // 2 + 1, 1)
        mirrored = execute("Cast", (2 * bins) % lengths[-1] != 0, DstT="int32")
        weights = execute("Cast", mirrored + 1, DstT=x.dtype) / _product(lengths, x)
        spectrum = execute(f"RFFT{suffix}", g, lengths, Tcomplex=x.dtype)
        return (_pad_to(spectrum * weights, execute("Shape", x)),)

    def register(signature: str, inverse: bool) -> None:
        define(
            signature,
            lambda x, lengths: _real_transform(x, lengths, rank, inverse),
            Treal=_REAL,
            Tcomplex=COMPLEX,
            shape=lambda x, lengths: _real_shape(x, lengths, rank, inverse),
            grad=inverse_grad if inverse else forward_grad,
        )

    signal, spectrum = "Treal=float32", "Tcomplex=complex64"
    register(f"RFFT{suffix}(input: {signal}, fft_length: int32) -> output: {spectrum}", False)
    register(f"IRFFT{suffix}(input: {spectrum}, fft_length: int32) -> output: {signal}", True)


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    _define_complex(_rank, _suffix)
    _define_real(_rank, _suffix)
