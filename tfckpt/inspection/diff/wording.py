"""The differences between two checkpoints as rows of words, for a terminal or a page."""

from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.inspection.diff.comparison import Comparison, Rename, ValueChange
from tfckpt_formats.core.boxes import Shape

_MOST_SHOWN_BYTES = 40


class Difference(NamedTuple):
    name: str
    kind: str
    detail: str


def differences(comparison: Comparison) -> Iterator[Difference]:
    became = {rename.a: rename for rename in comparison.renames}
    was = {rename.b: rename.a for rename in comparison.renames}
    for name in comparison.missing:
        yield Difference(name, "missing", "only in A" + _suggestion(became.get(name)))
    for name in comparison.extra:
        yield Difference(name, "extra", "only in B" + (f"; see {was[name]}" if name in was else ""))
    for shape in comparison.shapes:
        detail = f"{list(shape.a)} in A, {list(shape.b)} in B{_twin(shape.transposed)}"
        yield Difference(shape.name, "shape", detail)
    for dtype in comparison.dtypes:
        yield Difference(dtype.name, "dtype", f"{dtype.a} in A, {dtype.b} in B")
    for change in comparison.values:
        yield Difference(change.name, "values", _values(change) + _twin(change.transposed))


def _suggestion(rename: Rename | None) -> str:
    if rename is None:
        return ""
    if rename.evidence == "name":
        return f"; perhaps renamed to {rename.b} (like name, same shape)"
    evidence = _transposed(rename.axes) if rename.axes else "equal contents"
    return f"; renamed to {rename.b} ({evidence})"


def _transposed(axes: Shape) -> str:
    return "transposed" if len(axes) == 2 else f"transposed by the axes {list(axes)}"


def _twin(axes: Shape | None) -> str:
    return f"; B is A {_transposed(axes)}" if axes else ""


def _values(change: ValueChange) -> str:
    share = f"{change.count:,} of {change.size:,} differ"
    if change.a is None:
        return share
    both = f"{_shown(change.a)} vs {_shown(change.b)}"
    worst = "first" if change.largest is None else f"largest difference {change.largest:.6g}"
    if not change.index:
        return both if change.largest is None else f"difference {change.largest:.6g}: {both}"
    return f"{share}, {worst} at {list(change.index)}: {both}"


def _shown(value: object) -> str:
    if isinstance(value, bytes):
        start = repr(value[:_MOST_SHOWN_BYTES])
        return f"{start}..." if len(value) > _MOST_SHOWN_BYTES else start
    return f"{value:.9g}" if isinstance(value, float | complex) else str(value)
