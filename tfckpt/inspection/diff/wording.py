"""The differences between two checkpoints as rows of words, for a terminal or a page."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tfckpt.inspection.diff.comparison import (
    Comparison,
    Derived,
    Rename,
    ValueChange,
    unexplained as unexplained,
)
from tfckpt_formats.core.boxes import Shape

_MOST_SHOWN_BYTES = 40
_MOST_DEPTH = 32


class Difference(NamedTuple):
    name: str
    kind: str
    detail: str


def differences(comparison: Comparison) -> Iterator[Difference]:
    became = {rename.a: rename for rename in comparison.renames}
    was = {rename.b: rename.a for rename in comparison.renames}
    for derived in comparison.derived:
        yield Difference(derived.sources[0], "converted", _conversion(derived))
    for name in unexplained(comparison.missing, comparison.derived, "a"):
        yield Difference(name, "missing", "only in A" + _suggestion(became.get(name)))
    for name in unexplained(comparison.extra, comparison.derived, "b"):
        yield Difference(name, "extra", "only in B" + (f"; see {was[name]}" if name in was else ""))
    for shape in comparison.shapes:
        detail = f"{list(shape.a)} in A, {list(shape.b)} in B{_twin(shape.transposed)}"
        yield Difference(shape.name, "shape", detail)
    for dtype in comparison.dtypes:
        yield Difference(dtype.name, "dtype", f"{dtype.a} in A, {dtype.b} in B")
    for change in comparison.values:
        yield Difference(change.name, "values", value_detail(change) + _as_a_whole(change))


def value_detail(change: ValueChange) -> str:
    return _values(change) + _twin(change.transposed)


def _as_a_whole(change: ValueChange) -> str:
    if change.relative_change is None:
        return ""
    cosine = f", cosine {change.cosine:.6g}" if change.index and change.cosine is not None else ""
    return f"; relative change {change.relative_change:.4g}{cosine}"


def _conversion(derived: Derived) -> str:
    detail = f"to {derived.name}: {', '.join(derived.steps) or 'equal contents'}"
    if derived.largest:
        detail += f"; largest difference {derived.largest:.3g}"
    return f"{detail}; with {_briefly(derived.sources[1:])}" if derived.sources[1:] else detail


def _briefly(names: list[str]) -> str:
    """As a shell spells names that start and end alike: `bn/{beta,gamma}`."""
    paths = [name.split("/") for name in names]
    columns = [list(dict.fromkeys(parts)) for parts in zip(*paths, strict=False)]
    if len(set(map(len, paths))) > 1 or sum(len(parts) > 1 for parts in columns) > 1:
        return ", ".join(names)
    return "/".join(f"{{{','.join(parts)}}}" if parts[1:] else parts[0] for parts in columns)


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


def unchanged_scopes(comparison: Comparison) -> list[tuple[str, int]]:
    """A glob for each scope in which nothing changed, or else a name; with how many it covers."""
    changed = {scope for name in comparison for scope in _scopes_of(name)}
    groups = defaultdict(list)
    for name in comparison.unchanged:
        widest = next((scope for scope in _scopes_of(name) if scope not in changed), None)
        groups[name if widest is None else f"{widest}*"].append(name)
    found = [(glob if names[1:] else names[0], len(names)) for glob, names in groups.items()]
    return sorted(found, key=lambda group: group[1] == 1)


def _scopes_of(name: str) -> Iterator[str]:
    """The outermost first, each with its separator. PyTorch's names have dots."""
    separators = re.finditer("/" if "/" in name else r"\.", name)
    return (name[: found.end()] for found, _ in zip(separators, range(_MOST_DEPTH), strict=False))
