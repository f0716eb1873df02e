"""Fourier transforms, spectrograms and MFCCs."""

from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.export.onnx.complex_pairs import Pair, as_pair
from tfckpt.eager.export.onnx.converters.table import COMPLEX_CONVERTERS, converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import node, transposed
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    constant,
    dim,
    dims,
    joined,
    like,
    long,
    rank_of,
    reshape,
    shaped,
    size_of,
    take,
)
from tfckpt.eager.export.onnx.symbols import is_constant
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.media.audio import cosine_transform, fft_length, mel_filters
from tfckpt_formats import dtypes

_complex = partial(converts, into=COMPLEX_CONVERTERS)
_LONGEST_BY_MATRIX = 1024  # Up to here a product is faster than ONNX's DFT, and its matrix small.


def _along_last(z: Tensor, length: Tensor, bins: Tensor, inverse: bool) -> Pair:
    """The first bins of the transform of a real or complex signal."""
    parts = as_pair(z).parts if z.dtype.is_complex else [z]
    dtype = parts[0].dtype
    if (
        is_constant(length)
        and is_constant(bins)
        and 0 < (count := int(length)) <= _LONGEST_BY_MATRIX
    ):
        turns = np.outer(np.arange(count), np.arange(int(bins))) % count * (2 * np.pi / count)
        waves = np.exp(1j * turns) / count if inverse else np.exp(-1j * turns)
        cosines, sines = (wrap(each.astype(dtype.numpy)) for each in (waves.real, waves.imag))
        real, imaginary = (node("MatMul", parts[0], each) for each in (cosines, sines))
        if parts[1:]:
            real = real - node("MatMul", parts[1], sines)
            imaginary = imaginary + node("MatMul", parts[1], cosines)
        return Pair(real, imaginary)
    # In float32, onnxruntime is not exact enough at lengths that are no power of two.
    signal = cast(reshape(run("Pack", parts, axis=-1), -1, length, len(parts)), dtypes.float64)
    spectrum = cast(node("DFT", signal, axis=1, inverse=int(inverse)), dtype)
    return Pair(*(reshape(spectrum[:, :bins, at], dims(z)[:-1], bins) for at in (0, 1)))


def _along(z: Tensor, axis: int, inverse: bool) -> Tensor:
    length = dim(z, axis)
    if axis == -1:
        return _along_last(z, length, length, inverse)
    order = list(range(rank_of(z)))
    order[axis], order[-1] = order[-1], order[axis]
    return run("Transpose", _along_last(run("Transpose", z, order), length, length, inverse), order)


def _transform(rank: int, inverse: bool, z: Tensor) -> Tensor:
    for axis in range(-rank, 0):
        z = _along(z, axis, inverse)
    return z


def _cropped(x: Tensor, lengths: list[Tensor]) -> Tensor:
    x = x[(..., *map(slice, lengths))]
    known = sizes_in(joined(*lengths)) or ()
    if x.dtype.is_complex or x.shape is None:
        return x
    return shaped(x, (*x.shape[: -len(known)], *known))


def _real_transform(rank: int, x: Tensor, lengths: Tensor) -> Tensor:
    sizes = [long(lengths)[axis] for axis in range(rank)]
    z: Tensor = _along_last(_cropped(x, sizes), sizes[-1], sizes[-1] // 2 + 1, inverse=False)
    for axis in range(-rank, -1):
        z = _along(z, axis, inverse=False)
    return z


def _real_inverse(rank: int, z: Tensor, lengths: Tensor) -> Tensor:
    *outer, length = [long(lengths)[axis] for axis in range(rank)]
    z = _cropped(z, [*outer, length // 2 + 1])
    for axis in range(-rank, -1):
        z = _along(z, axis, inverse=True)
    # The second half of a real signal's spectrum is the first, mirrored and conjugated.
    half, bins = as_pair(z), arange(length)
    places, signs = run("Minimum", bins, length - bins), cast(2 * bins <= length, half.real.dtype)
    whole = Pair(take(half.real, places, -1), take(half.imaginary, places, -1) * (2 * signs - 1))
    return _along_last(whole, length, length, inverse=True).real


for _rank, _suffix in enumerate(["", "2D", "3D"], 1):
    _complex(f"FFT{_suffix}")(partial(_transform, _rank, False))
    _complex(f"IFFT{_suffix}")(partial(_transform, _rank, True))
    _complex(f"RFFT{_suffix}")(partial(_real_transform, _rank))
    _complex(f"IRFFT{_suffix}")(partial(_real_inverse, _rank))


@converts("AudioSpectrogram")
def _spectrogram(
    audio: Tensor, *, window_size: int, stride: int, magnitude_squared: bool
) -> Tensor:
    room, length = run("Maximum", dim(audio, 0) - window_size + 1, 0), fft_length(window_size)
    places = run("Range", 0, room, stride)[:, None] + arange(window_size)
    frames = take(transposed(audio, [1, 0]), places, 1)
    frames *= like(np.hanning(window_size + 1)[:-1], audio)
    frames = run("Pad", frames, [[0, 0], [0, 0], [0, length - window_size]])
    magnitudes = abs(run("RFFT", frames, [length]))
    return magnitudes * magnitudes if magnitude_squared else magnitudes


@converts("Mfcc")
def _mfcc(power: Tensor, sample_rate: Tensor, **attrs: Any) -> Tensor:
    rate, bins = constant(sample_rate, "the sample rate"), size_of(power, 2, "the number of bins")
    low, high = attrs["lower_frequency_limit"], attrs["upper_frequency_limit"]
    bands = attrs["filterbank_channel_count"]
    check_size((max(bins, attrs["dct_coefficient_count"]), bands), dtypes.float64)
    energies = run("Sqrt", power) @ like(mel_filters(bins, rate, low, high, bands), power)
    cosines = like(cosine_transform(bands, attrs["dct_coefficient_count"]), power)
    return run("Log", run("Maximum", energies, 1e-12)) @ cosines
