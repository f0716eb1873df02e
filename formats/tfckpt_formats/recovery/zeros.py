"""Finding the zeros that an interrupted download leaves where data should be."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeAlias

from tfckpt_formats.faults import Fault
from tfckpt_formats.storage import File

Span: TypeAlias = tuple[int, int]  # A start and an end, in bytes.

_LEAST_RUN = 32
_RUN = re.compile(bytes(_LEAST_RUN) + b"\0*")
_STEP_BYTES = 4 << 20
_MOST_RUNS = 10_000
_FEW_RUNS = 8
_DOWNLOAD_PART_BYTES = 1 << 20  # A download in many parts leaves many holes, but large ones.


def joined(spans: Iterable[Span]) -> Iterator[Span]:
    """Sorted spans, with those that touch as one."""
    open_span: Span | None = None
    for start, end in spans:
        if open_span and start <= open_span[1]:
            open_span = open_span[0], max(end, open_span[1])
            continue
        if open_span:
            yield open_span
        open_span = start, end
    if open_span:
        yield open_span


def zero_runs(file: File, span: Span) -> list[Span]:
    """The runs of zeros in a span. Among many, as in sparse data, only those that stand out."""

    def pieces() -> Iterator[Span]:
        start, end = span[0], min(span[1], file.size)
        for at in range(start, end, _STEP_BYTES):
            data = file.read(at, min(_STEP_BYTES + _LEAST_RUN, end - at))
            yield from ((at + run.start(), at + run.end()) for run in _RUN.finditer(data))

    runs = list(islice(joined(pieces()), _MOST_RUNS))
    if len(runs) <= _FEW_RUNS:
        return runs
    usual = sorted(end - start for start, end in runs)[len(runs) // 2]
    if usual >= _DOWNLOAD_PART_BYTES:
        return runs
    return [(start, end) for start, end in runs if end - start > 32 * usual]


def zeros_fault(path: str, runs: list[Span], tensors: Iterable[str]) -> Fault:
    total = sum(end - start for start, end in runs)
    regions = "a region of zeros" if len(runs) == 1 else f"{len(runs):,} regions of zeros"
    cause = (
        f"it has {regions} where data should be ({total:,} bytes, from byte {runs[0][0]:,} to "
        f"{runs[-1][1]:,}), as an interrupted download or copy leaves"
    )
    return Fault("zeros", path, cause, tuple(dict.fromkeys(tensors)))
