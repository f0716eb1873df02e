"""The data of a report's page, which `assets/data.js` reads.

Tensors are rows and not objects, which would triple its size. Figures go as text: JavaScript would
round large integers, and JSON has no infinity.
"""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tfckpt.inspection.diff.compare_values import Tolerance
from tfckpt.inspection.diff.comparison import Comparison, ValueChange
from tfckpt.inspection.diff.wording import differences, unchanged_scopes, value_detail
from tfckpt.inspection.stats.history import History
from tfckpt.inspection.stats.summary import TensorStatistics
from tfckpt.names.roles import role_of
from tfckpt.reading.listing import Listing
from tfckpt.support.text import printable
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slices import DecodedSlice, StoredSlice
from tfckpt_formats.errors import CheckpointError


def _text(number: float | None, digits: int = 7) -> str:
    if number is None:
        return ""
    return f"{number:.{digits}g}" if isinstance(number, float) else str(number)


class SliceFiles:
    """Numbers the files that hold the slices of partitioned variables."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        tensors = (tensor for tensor in checkpoint.tensors.values() if tensor.partitioned)
        paths = sorted({self._path(part) for tensor in tensors for part in tensor.slices})
        self._numbers = {path: number for number, path in enumerate(paths)}
        self.names = [printable(os.path.basename(path)) for path in paths]

    def number_of(self, part: StoredSlice) -> int:
        return self._numbers[self._path(part)]

    def _path(self, part: StoredSlice) -> str:
        with suppress(CheckpointError):
            if claim := part._claim():
                return claim[0].path
            part.check()
            files = self._checkpoint.files
            is_own_shard = len(files) == self._checkpoint.shard_count > part.shard
            if isinstance(part, DecodedSlice) and is_own_shard:
                return files[part.shard].path
            return self._checkpoint.path
        return f"shard {part.shard}, which cannot be read"


def tensor_rows(
    found: Listing, measured: Sequence[TensorStatistics], files: SliceFiles
) -> Iterator[list[Any]]:
    """`measured` is empty if the values were not read."""
    for position, tensor in enumerate(found.tensors):
        slices = tensor.slices if tensor.partitioned else ()
        yield [
            printable(tensor.name),
            printable(found.variables.get(tensor.name, "")),
            tensor.dtype.name,
            tensor.shape,
            tensor.size,
            tensor.nbytes,
            role_of(tensor, found.optimizer),
            [[part.start, part.shape, files.number_of(part)] for part in slices],
            _values(measured[position]) if measured else None,
        ]


def _values(each: TensorStatistics) -> list[Any] | None:
    if not (each.histogram or each.nan or each.inf):
        return None
    digits = _digits_between(each.min or 0, each.max or 0)
    places = [_text(figure, digits) for figure in (each.min, each.max, each.mean)]
    # As text too, so that the page parses only the histograms that it shows.
    histogram = " ".join(map(str, each.histogram)) if each.min != each.max else ""
    return [*places, _text(each.std), _text(each.norm), each.zeros, each.nan, each.inf, histogram]


def _digits_between(low: float, high: float) -> int:
    """Enough to tell apart the values of a narrow range."""
    size, span = max(abs(low), abs(high)), high - low
    return min(17, 3 + math.ceil(math.log10(size / span))) if 0 < span < size / 1e4 else 7


def comparison_data(comparison: Comparison, tolerance: Tolerance) -> dict[str, Any]:
    rows: list[list[Any]] = [
        [printable(cell) for cell in row] for row in differences(comparison) if row.kind != "values"
    ]
    rows += map(_value_row, comparison.values)
    if not comparison.same:
        rows += ([printable(name), "unchanged", ""] for name in comparison.unchanged)
    scopes = [] if comparison.same else unchanged_scopes(comparison)
    return {
        "against": printable(comparison.b) or "in memory",
        "common": comparison.common,
        "atol": _text(float(tolerance.atol)),
        "rtol": _text(float(tolerance.rtol)),
        "rows": rows,
        "unchanged": [[printable(name), count] for name, count in scopes],
    }


def _value_row(change: ValueChange) -> list[Any]:
    """The page is about A, so its change is relative to B, which it is held against."""
    relative = change.distance
    if change.distance is not None:
        relative = change.distance / change.norm_b if change.norm_b else math.inf
    figures = relative, change.cosine, change.largest, change.norm_a, change.norm_b
    words = printable(change.name), "values", printable(value_detail(change))
    return [*words, change.count, change.size, *map(_text, figures)]


def history_data(history: History) -> dict[str, Any]:
    position = {step.path: at for at, step in enumerate(history.steps)}
    blew_up = {each.name: position[each.path] for each in history.blow_ups}
    went_bad = {each.name: position[each.path] for each in history.tensors}

    def joined(figures: Iterable[float | None], digits: int) -> str:
        return " ".join(_text(figure, digits) for figure in figures)

    return {
        "steps": [
            {"step": each.step, "path": printable(each.path), "error": printable(each.error or "")}
            for each in history.steps
        ],
        "lastGood": history.last_good and printable(history.last_good),
        "series": [
            [
                printable(name),
                series.values is not None,
                joined(series.values or series.norms, 7),
                joined(series.changes, 4),
                blew_up.get(name),
                went_bad.get(name),
            ]
            for name, series in history.series.items()
        ],
    }
