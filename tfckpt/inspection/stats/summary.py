"""`stats`: what the values of each tensor look like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, overload

from tfckpt.inspection.stats.all_steps import history_of
from tfckpt.inspection.stats.history import History
from tfckpt.inspection.stats.moments import Moments
from tfckpt.inspection.stats.saves import training_folder
from tfckpt.inspection.stats.scanning import Group, scan
from tfckpt.names.globs import Globs, Names
from tfckpt.names.selection import Selection
from tfckpt.reading.source import Source, opened
from tfckpt.support.progress import Progress
from tfckpt.support.results import ByName
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import StorageOptions


@dataclass(frozen=True, slots=True)
class TensorStatistics:
    """What the values of one tensor look like.

    `min`, `max`, `mean`, `std` and `norm` are of the finite values, and None where there are none,
    as for strings. Complex values count as their magnitudes.

    Attributes:
        name: The tensor's key.
        dtype: The name of its dtype.
        shape: Its shape.
        count: How many elements it has.
        zeros, nan, inf: How many of them are zero, NaN and infinite.
        min, max: The least and the greatest value.
        mean, std: The mean, and the standard deviation of the population, as NumPy's.
        norm: The Euclidean norm.
        histogram: Counts in 32 bins of equal width, from `min` to `max`.

    Example:
        >>> w = tfckpt.stats({"w": np.array([3.0, 4.0, np.nan])})["w"]
        >>> w.count, w.nan, w.mean, w.norm
        (3, 1, 3.5, 5.0)
    """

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
    std: float | None = None
    norm: float | None = None
    histogram: tuple[int, ...] = ()


@dataclass(frozen=True, repr=False)
class Statistics(ByName[TensorStatistics]):
    """What `stats` found. `statistics[key]` gives one `TensorStatistics`; iterating gives the keys.

    Attributes:
        path: The checkpoint that was read.
        format: Its format, such as "v2".
        finite: Whether no tensor has a NaN or an infinity.
        tensors: A row for each tensor, sorted by name.

    Example:
        >>> statistics = tfckpt.stats("sample_checkpoints/v2", "hidden/*")
        >>> statistics
        Statistics(path='...model.ckpt-300', format='v2', finite=True,
                   tensors=<'hidden/bias', 'hidden/bias/Adam', 'hidden/bias/Adam_1' and 5 more>)
        >>> statistics["hidden/kernel"].count
        512
    """

    path: str
    format: str
    finite: bool
    tensors: list[TensorStatistics]

    _absent = "no tensor with the key {!r} was measured. `reader[name].name` is a variable's key."

    def _rows_by_name(self) -> dict[str, TensorStatistics]:
        return {tensor.name: tensor for tensor in self.tensors}


@overload
def stats(
    path: Source,
    glob: Globs = None,
    *,
    include: Globs = None,
    exclude: Globs = None,
    strip_optimizer: bool = False,
    names: Names = "key",
    all_steps: Literal[False] = False,
    dequantize: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Statistics: ...


@overload
def stats(
    path: Source,
    glob: Globs = None,
    *,
    include: Globs = None,
    exclude: Globs = None,
    strip_optimizer: bool = False,
    names: Names = "key",
    all_steps: Literal[True],
    dequantize: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> History: ...


def stats(
    path: Source,
    glob: Globs = None,
    *,
    include: Globs = None,
    exclude: Globs = None,
    strip_optimizer: bool = False,
    names: Names = "key",
    all_steps: bool = False,
    dequantize: bool = False,
    progress: Progress = None,
    storage_options: StorageOptions = None,
) -> Statistics | History:
    """Measure each tensor: its range, mean, deviation, norm, histogram and non-finite values.

    Args:
        path: A path or URL, a reader, or a mapping of names to arrays.
        glob: The same as `include`, by position.
        include: A glob, or several. Only the tensors that one matches are measured.
        exclude: A glob, or several, of tensors to leave out.
        strip_optimizer: Leave out optimizer state.
        names: Call tensors by their stored "key", or by their "variable" names.
        all_steps: Go through a training folder, for each tensor's norm and change at each step,
            and for the step at which it blew up or got a NaN.
        dequantize: Give quantized tensors the values that they stand for.
        progress: Called with the bytes done and the bytes in all.
        storage_options: Settings for the file system of a URL, as fsspec takes them.

    Returns:
        `Statistics`, or with `all_steps` a `History`. The `.finite` of either tells whether all
        is free of NaN and infinity.

    Raises:
        NotFoundError: The checkpoint is not there, or a glob to include matches no tensor.
        DataLossError: The checkpoint is damaged; with `all_steps`, every step is.
        InvalidArgumentError: An argument has the wrong form.

    Example:
        >>> statistics = tfckpt.stats("sample_checkpoints/v2", include="*/kernel", exclude="out*")
        >>> statistics.finite, list(statistics)
        (True, ['hidden/kernel'])
        >>> statistics["hidden/kernel"].nan
        0
    """
    selection = Selection.of(glob, include, exclude, strip_optimizer, names)
    if all_steps:
        folder = training_folder(path, storage_options)
        return history_of(folder, selection, progress, dequantize=dequantize)
    with opened(path, dequantize=dequantize, storage_options=storage_options) as checkpoint:
        measured = measure_all(selection.chosen(checkpoint).tensors, progress)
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
