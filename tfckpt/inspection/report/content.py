"""The data of a report's page. Tensors are rows and not objects, which would triple its size."""

from collections.abc import Iterator, Sequence
from typing import Any

from tfckpt.inspection.diff.comparison import Comparison
from tfckpt.inspection.diff.wording import differences
from tfckpt.inspection.stats.summary import TensorStatistics
from tfckpt.names.optimizer_state import EMA_SUFFIX
from tfckpt.reading.listing import Listing
from tfckpt.support.text import printable
from tfckpt_formats.core.checkpoint import is_bookkeeping
from tfckpt_formats.core.stored_tensor import StoredTensor

_FIGURES = ("min", "max", "mean", "std", "norm")


def overview(found: Listing, shard_count: int, comparison: Comparison | None) -> dict[str, Any]:
    return {
        "path": printable(found.path),
        "format": found.format,
        "shards": shard_count,
        "comparison": None if comparison is None else _compared(comparison),
    }


def _compared(comparison: Comparison) -> dict[str, Any]:
    rows = [[printable(cell) for cell in row] for row in differences(comparison)]
    return {"against": printable(comparison.b), "common": comparison.common, "rows": rows}


def tensor_rows(found: Listing, measured: Sequence[TensorStatistics]) -> Iterator[list[Any]]:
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
            _role(tensor, found),
            [[part.start, part.shape, part.shard] for part in slices],
            _values(measured[position]) if measured else None,
        ]


def _role(tensor: StoredTensor, found: Listing) -> str:
    if tensor.name in found.optimizer:
        return "optimizer"
    if tensor.name.endswith(EMA_SUFFIX):
        return "average"
    return "other" if is_bookkeeping(tensor) or not tensor.dtype.is_numpy_compatible else "weight"


def _values(each: TensorStatistics) -> list[Any] | None:
    """Figures go as text: JavaScript would round large integers, and JSON has no infinity."""
    if not (each.histogram or each.nan or each.inf):
        return None
    figures = [getattr(each, name) for name in _FIGURES]
    texts = [f"{n:.7g}" if isinstance(n, float) else "" if n is None else str(n) for n in figures]
    # As text too, so that the page parses only the histograms that it shows.
    histogram = " ".join(map(str, each.histogram)) if each.min != each.max else ""
    return [*texts, each.zeros, each.nan, each.inf, histogram]
