"""Figures about tensors, for `stats` and `diff`: short numbers and sparklines."""

import math
from collections.abc import Sequence

BARS = "▁▂▃▄▅▆▇█"
_LOG_FROM = 100  # Figures that span a larger factor are drawn on a log scale.


def figure(number: float | None, digits: int) -> str:
    if number is None:
        return "-"
    return str(number) if isinstance(number, int) else f"{number:.{digits}g}"


def change_text(change: float | None) -> str:
    """A relative change: a percentage, and from ten times on a factor."""
    if change is None or not math.isfinite(change):
        return figure(change, 3)
    return f"{100 * change:.3g}%" if change < 9.995 else f"{change:.3g}x"


def trend(figures: Sequence[float | None], width: int, *, from_zero: bool = False) -> str:
    """A bar for each figure, or for the largest of each run of them. `!` is a NaN or infinity."""
    count = min(width, len(figures))
    edges = [len(figures) * at // count for at in range(count + 1)]
    peaks = [largest(figures[edges[at] : edges[at + 1]]) for at in range(count)]
    finite = [peak for peak in peaks if peak is not None and math.isfinite(peak)]
    low, high = min(finite, default=0), max(finite, default=0)
    least_positive = min((peak for peak in finite if peak > 0), default=math.inf)
    is_log = low >= 0 and high > _LOG_FROM * least_positive

    def place(peak: float) -> float:
        return math.log(max(peak, least_positive)) if is_log else peak / 2

    start = place(0 if from_zero else low)
    span = place(high) - start

    def bar(peak: float | None) -> str:
        if peak is None or not math.isfinite(peak):
            return " " if peak is None else "!"
        return BARS[round((place(peak) - start) / span * (len(BARS) - 1)) if span else 0]

    return "".join(map(bar, peaks))


def largest(figures: Sequence[float | None]) -> float | None:
    """A NaN counts as the largest."""
    present = (each for each in figures if each is not None)
    return max(present, key=lambda each: (math.isnan(each), each), default=None)
