"""`stats`: what the values of each tensor look like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, overload

from tfckpt.inspection.stats.history import History, history_of
from tfckpt.inspection.stats.moments import Moments
from tfckpt.inspection.stats.scanning import Group, scan
from tfckpt.names.globs import Globs, selected
from tfckpt.reading.source import Source, is_path, opened
from tfckpt.support.progress import Progress
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.storage import StorageOptions, location_of


@dataclass(frozen=True, slots=True)
class TensorStatistics:
    """The figures are of the finite values, and None where there are none, as for strings."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    count: int
    zeros: int = 0
    nan: int = 0
    inf: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None  # Of the population, as NumPy's.
    norm: float | None = None  # Euclidean.
    histogram: tuple[int, ...] = ()  # Counts in bins of equal width, from `min` to `max`.


@dataclass(frozen=True)
class Statistics:
    path: str
    format: str
    finite: bool  # Whether no tensor has a NaN or an infinity.
    tensors: list[TensorStatistics]


@overload
def stats(
    path: Source,
    glob: Globs = None,
    *,
    all_steps: Literal[False] = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Statistics: ...


@overload
def stats(
    path: Source,
    glob: Globs = None,
    *,
    all_steps: Literal[True],
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> History: ...


def stats(
    path: Source,
    glob: Globs = None,
    *,
    all_steps: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Statistics | History:
    """Measure each tensor, or those that a glob matches. Complex values count as magnitudes.

        spoiled = [tensor.name for tensor in tfckpt.stats("model.ckpt").tensors if tensor.nan]

    With `all_steps`, go through a training folder for the step at which each tensor went bad.
    """
    if all_steps:
        if not is_path(path):
            raise InvalidArgumentError("all_steps needs the path of a training folder")
        return history_of(location_of(path, storage_options), glob, progress)
    with opened(path, storage_options=storage_options) as checkpoint:
        tensors = sorted(selected(checkpoint, glob, None), key=lambda tensor: tensor.name)
        measured = measure_all(tensors, progress)
    finite = not any(each.nan or each.inf for each in measured)
    return Statistics(checkpoint.path, checkpoint.format, finite, measured)


def measure_all(tensors: Sequence[StoredTensor], progress: Progress) -> list[TensorStatistics]:
    measured = scan(tensors, _measure, 2, progress)
    return [measured.get(each.name) or TensorStatistics(*_identity(each)) for each in tensors]


def _identity(tensor: StoredTensor) -> tuple[str, str, tuple[int, ...], int]:
    return tensor.name, tensor.dtype.name, tensor.shape, tensor.size


def _measure(group: Group) -> Iterator[TensorStatistics]:
    extremes = group.extremes()
    moments = Moments(extremes)
    for block in group.blocks():
        moments.add(block)
    columns = [extremes.zeros, extremes.nan, extremes.inf, extremes.low, extremes.high]
    columns += [*moments.mean_std_norm(), moments.histograms()]
    for tensor, *row in zip(group.tensors, *(column.tolist() for column in columns), strict=True):
        zeros, nan, inf, low, high, mean, std, norm, histogram = row
        if nan + inf == tensor.size:
            yield TensorStatistics(*_identity(tensor), zeros, nan, inf)
        else:
            yield TensorStatistics(
                *_identity(tensor), zeros, nan, inf, low, high, mean, std, norm, tuple(histogram)
            )
