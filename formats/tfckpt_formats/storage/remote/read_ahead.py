"""Saving requests for callers that read a little at a time, as parsers and writers do.

The read engine needs none of this: it joins its ranges and runs them at once.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.waiting import in_background, result_of

STEP_BYTES = 8 << 20  # One request's worth: long against its latency, small against memory.
GAP_BYTES = 256 << 10
_PAGE_BYTES = 16 << 10
_SMALL_FILE_BYTES = 128 << 10  # Fetched whole: an index, most likely, of which all is needed.
_MOST_KEPT_BYTES = 512 << 10  # Of one read of metadata.
_MOST_PIECE_BYTES = 4 << 20
_PIECES_AHEAD = 8
_STREAK = 3  # Reads in a row that make a scan.


class _Span(NamedTuple):
    path: str
    start: int
    stop: int
    content: "Future[memoryview]"


class Fetcher:
    """Reads ahead of a scan, and keeps the latest pages of metadata: under 64 MB in all."""

    def __init__(self, fetch: Callable[[str, Sink], None]) -> None:
        self._fetch = fetch
        self._lock = threading.Lock()
        self._pages: deque[_Span] = deque(maxlen=32)
        self._ahead: deque[_Span] = deque(maxlen=_PIECES_AHEAD + 3)
        self._readers = self._streak = 0
        self._path, self._scan_start, self._scan_stop, self._frontier = "", 0, 0, 0

    def fill(self, path: str, file_size: int, sink: Sink) -> None:
        with self._lock:
            self._follow(path, file_size, sink.offset, sink.stop)
            self._readers += 1
        try:
            while sink.room and (held := self._held(path, sink.offset)):
                sink.take(held, sink.offset)
            self._fetch(path, sink)
        finally:
            with self._lock:
                self._readers -= 1

    def keep_pages(self, path: str, file_size: int, offset: int, size: int) -> None:
        """Have the pages around a small read at hand, since its neighbours come next."""
        if size > _MOST_KEPT_BYTES or len(self._held(path, offset)) >= size:
            return
        start = offset - offset % _PAGE_BYTES
        stop = min(file_size, offset + size + _PAGE_BYTES)
        if file_size <= _SMALL_FILE_BYTES:
            start, stop = 0, file_size
        content: Future[memoryview] = Future()
        content.set_result(self._download(path, start, stop))
        with self._lock:
            self._pages.append(_Span(path, start, stop, content))

    def _held(self, path: str, offset: int) -> memoryview:
        """The longest stretch from an offset on that is here, or on its way."""
        with self._lock:
            spans = [*self._ahead, *self._pages]
        holding = [s for s in spans if s.path == path and s.start <= offset < s.stop]
        span = max(holding, key=lambda span: span.stop, default=None)
        try:
            return result_of(span.content)[offset - span.start :] if span else memoryview(b"")
        except CheckpointError:  # Asked again, the store says what is wrong.
            return memoryview(b"")

    def _follow(self, path: str, file_size: int, start: int, stop: int) -> None:
        continues = path == self._path and 0 <= start - self._scan_stop <= GAP_BYTES
        if self._readers or not continues:
            self._path, self._scan_start, self._frontier, self._streak = path, start, stop, 0
        self._scan_stop, self._streak = stop, self._streak + 1
        self._frontier = max(self._frontier, stop)
        # Never much further ahead than the scan has come, so that a short one wastes little.
        scanned = stop - self._scan_start
        piece = min(_MOST_PIECE_BYTES, max(_PAGE_BYTES, scanned))
        reach = min(3 * scanned, _PIECES_AHEAD * _MOST_PIECE_BYTES)
        horizon = min(file_size, stop + reach) if self._streak >= _STREAK else 0
        while self._frontier < (end := min(file_size, self._frontier + piece)) <= horizon:
            content = in_background(self._download, path, self._frontier, end)
            self._ahead.append(_Span(path, self._frontier, end, content))
            self._frontier = end

    def _download(self, path: str, start: int, stop: int) -> memoryview:
        content = memoryview(bytearray(stop - start))
        self._fetch(path, Sink([content], start))
        return content
