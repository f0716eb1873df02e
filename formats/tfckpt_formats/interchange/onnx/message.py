"""Protobuf messages that stay in their file. Parsing one whole would load every weight."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tfckpt_formats import limits
from tfckpt_formats.core.slice_messages import decode_name
from tfckpt_formats.encoding.wire import decode_varint, signed
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.pages import Pages

_VARINT, _SIZED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_MOST_HEAD_BYTES = 20  # A tag, and a length or a varint.


class Span(NamedTuple):
    """The bytes of a field, without its tag and length. They may be a message."""

    pages: Pages
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def read(self) -> bytes:
        return self.pages.read(self.start, self.size)

    def text(self) -> str:
        limits.require_within(self.size, limits.MAX_KEY_BYTES, "the length of a name")
        return decode_name(self.read())

    def number(self) -> int:
        return signed(decode_varint(self.pages.read(self.start, min(self.size, 10)), 0)[0])

    def numbers(self) -> Iterator[int]:
        """Those of a short repeated field, which may be packed or not."""
        limits.require_within(self.size, 10 * limits.MAX_RANK, "the size of a shape")
        data, at = self.read(), 0
        while at < len(data):
            number, at = decode_varint(data, at)
            yield signed(number)

    def fields(self) -> Iterator[tuple[int, Span]]:
        pages, at = self.pages, self.start
        while at < self.stop:
            head = pages.read(at, min(_MOST_HEAD_BYTES, self.stop - at))
            tag, start = decode_varint(head, 0)
            if tag & 7 == _SIZED:
                size, start = decode_varint(head, start)
            elif tag & 7 == _VARINT and tag:
                size = decode_varint(head, start)[1] - start
            elif tag & 7 in _FIXED_WIDTHS:
                size = _FIXED_WIDTHS[tag & 7]
            else:
                raise MalformedError(f"it is corrupt: byte {at:,} starts no protobuf field")
            start += at
            at = start + size
            if at > self.stop:
                if self.stop == pages.file.size:
                    pages.file.require(at)
                raise MalformedError("it is corrupt: a field runs past the end of its message")
            yield tag >> 3, Span(pages, start, at)

    def entry(self) -> tuple[str, Span]:
        """The key and the value of a `StringStringEntryProto`."""
        found, empty = dict(self.fields()), Span(self.pages, 0, 0)
        return found.get(1, empty).text(), found.get(2, empty)
