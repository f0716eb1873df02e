"""The front end of TensorFlow's speech models: WAV files, spectrograms and MFCCs."""

import io
import wave
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, as_shape
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.shape_rules import dim


@define(
    "DecodeWav(contents: string) -> audio: float32, sample_rate: int32",
    shape=lambda contents, *, desired_samples, desired_channels: [
        as_shape([desired_samples, desired_channels]),
        (),
    ],
    grad=None,
)
def _decode_wav(
    contents: Array, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Array, int]:
    try:
        with wave.open(io.BytesIO(checks.scalar(contents, "contents"))) as file:
            channels, width, rate, count, *_ = file.getparams()
            data = file.readframes(count)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise ValueError(f"this is not a PCM WAV file: {error or 'it ends early'}") from None
    if width != 2 or len(data) != 2 * channels * count:
        raise ValueError("the WAV file must be whole, with samples of 16 bits")
    length = count if desired_samples == -1 else desired_samples
    wanted = channels if desired_channels == -1 else desired_channels
    audio = allocate.filled([length, wanted], np.float32)
    samples = np.frombuffer(data, "<i2").reshape(count, channels)[:length]
    audio[:count] = samples.take(np.arange(wanted), axis=1, mode="clip") / 2**15
    return audio, rate


def fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


def _spectrogram_shape(audio: TensorSpec, *, window_size: int, stride: int) -> Shape:
    if window_size < 2 or stride < 1:
        raise ValueError("window_size must be at least 2, and stride at least 1")
    checks.require_rank(audio, 2, "the audio")
    length = dim(audio, 0)
    frames = None if length is None else max(0, (length - window_size) // stride + 1)
    return dim(audio, 1), frames, fft_length(window_size) // 2 + 1


@define(
    "AudioSpectrogram(input: float32) -> spectrogram: float32",
    shape=_spectrogram_shape,
    checked=True,
)
def _spectrogram(
    audio: Array, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Any:
    length = fft_length(window_size)
    if len(audio) < window_size:
        return np.zeros((audio.shape[1], 0, length // 2 + 1))
    frames = np.lib.stride_tricks.sliding_window_view(audio.T, window_size, axis=1)[:, ::stride]
    allocate.require_room([*frames.shape[:2], length], np.float64)
    magnitudes = np.abs(np.fft.rfft(frames * np.hanning(window_size + 1)[:-1], length))
    return magnitudes**2 if magnitude_squared else magnitudes


def _mel(hertz: Any) -> Any:
    return 1127 * np.log1p(hertz / 700)


def mel_filters(bins: int, rate: int, low: float, high: float, count: int) -> Any:
    """Triangles, evenly spaced in mels, as a matrix [bins, count]."""
    bin_width = rate / 2 / (bins - 1)
    first, last = int(1.5 + low / bin_width), int(high / bin_width)
    if last >= bins:
        raise ValueError("upper_frequency_limit is above half of the sample rate")
    edges, spacing = np.linspace(_mel(low), _mel(high), count + 2, retstep=True)
    distances = np.abs(_mel(np.arange(bins) * bin_width)[:, None] - edges[1:-1])
    filters = (1 - distances / spacing).clip(0)
    filters[:first] = filters[last + 1 :] = 0
    return filters


def cosine_transform(bands: int, count: int) -> Any:
    """The matrix that gives the first coefficients of a DCT-II."""
    angles = np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands
    return np.cos(angles) * np.sqrt(2 / bands)


@define(
    "Mfcc(spectrogram: float32, sample_rate: int32) -> output: float32",
    shape=lambda power, rate, *, dct_coefficient_count: (
        dim(power, 0),
        dim(power, 1),
        dct_coefficient_count,
    ),
)
def _mfcc(
    power: Array,
    sample_rate: Array,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Any:
    checks.require_rank(power, 3, "the spectrogram")
    rate, bands = checks.scalar(sample_rate, "sample_rate"), filterbank_channel_count
    if rate < 1 or not 0 <= lower_frequency_limit < upper_frequency_limit:
        raise ValueError("the sample rate must be positive, and the frequency limits rise from 0")
    if not 1 <= dct_coefficient_count <= bands:
        raise ValueError("dct_coefficient_count must be from 1 to filterbank_channel_count")
    frames, bins = power.shape[0] * power.shape[1], power.shape[2]
    allocate.require_room([max(frames, bins, dct_coefficient_count), bands], np.float64)
    filters = mel_filters(bins, rate, lower_frequency_limit, upper_frequency_limit, bands)
    energies = np.log(np.maximum(np.sqrt(power) @ filters, 1e-12))
    return energies @ cosine_transform(bands, dct_coefficient_count)
