"""The sound blocks of a damaged table, and the gaps between them."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tfckpt_formats.errors import DataLossError
from tfckpt_formats.faults import Fault, MalformedError, fault_of
from tfckpt_formats.recovery.scanning import block_at, likely_starts
from tfckpt_formats.storage import File
from tfckpt_formats.table import block
from tfckpt_formats.table.table import FOOTER_BYTES, Handle, Table

_MOST_FALSE_STARTS = 256  # Bounds the search in data that is made to look like blocks.


class Gap(NamedTuple):
    """A stretch of bytes in which no block checks out."""

    start: int
    end: int
    after: bytes | None  # The sound keys on either side; None at an end of the table.
    before: bytes | None

    def held(self, key: bytes) -> bool:
        return (self.after is None or self.after < key) and (
            self.before is None or key < self.before
        )


class SurvivingTable(Table):
    """A table of only those blocks that check out. Making one reads the whole file."""

    def __init__(self, file: File) -> None:
        self.gaps: list[Gap] = []
        self.fault: Fault | None = None  # Why the blocks had to be searched for.
        self.least_size = 0  # What the file's size was at least, as far as that shows.
        try:
            super().__init__(file)
        except DataLossError as error:
            self.fault = fault_of(error)
        listed, self.handles, self.last_keys = self.handles, [], []
        if self.fault:
            self._close(self._scan())
        elif listed:
            for handle in listed:
                with suppress(MalformedError):
                    self._keep(handle, self.read_block(handle))
            self._close(listed[-1].end)

    @property
    def _kept_end(self) -> int:
        return self.handles[-1].end if self.handles else 0

    def _keep(self, handle: Handle, data: bytes) -> None:
        keys = [key for key, _, _ in block.entries(data)]
        if not keys or (self.last_keys and keys[0] <= self.last_keys[-1]):
            raise MalformedError("its keys are out of order")
        if handle.offset > self._kept_end:
            self._add_gap(handle.offset, keys[0])
        self.handles.append(handle)
        self.last_keys.append(keys[-1])

    def _add_gap(self, end: int, before: bytes | None) -> None:
        after = self.last_keys[-1] if self.last_keys else None
        self.gaps.append(Gap(self._kept_end, end, after, before))

    def _close(self, data_end: int | None) -> None:
        """Note what is lost after the last sound block, given where the blocks end, if known."""
        if data_end is None or data_end > self._kept_end:
            self._add_gap(self.file.size if data_end is None else data_end, None)

    def _scan(self) -> int | None:
        """Keep the sound data blocks, and return where they end if that is in the file."""
        at, false_starts, starts = 0, 0, likely_starts(self.file, 0)
        while at < self.file.size and false_starts < _MOST_FALSE_STARTS:
            handle = block_at(self.file, at)
            if handle is None:
                at = next((start for start in starts if start > at), self.file.size)
                false_starts += 1
                continue
            with suppress(MalformedError):
                data = self.read_block(handle)
                first = next(block.entries(data), None)
                # The meta-index block is empty, and the list of blocks starts with the offset 0.
                if first is None or data.startswith(b"\0", first[1]):
                    listing = handle if first else block_at(self.file, handle.end)
                    self.least_size = (listing or handle).end + FOOTER_BYTES
                    return at
                self._keep(handle, data)
            at = handle.end
        return None

    def gap_holding(self, key: bytes) -> Gap | None:
        """The gap in which an entry with this key would have lain."""
        position = bisect_left(self.gaps, key, key=lambda gap: gap.after or b"")
        near = self.gaps[max(0, position - 1) : position + 1]
        return next((gap for gap in near if gap.held(key)), None)

    def lost(self, key: bytes) -> bool:
        return self.gap_holding(key) is not None

    def rows(self) -> Iterator[tuple[bytes, memoryview]]:
        """Each sound key and value, holding one block at a time."""
        for handle in self.handles:
            data = self.read_block(handle)
            yield from ((key, memoryview(data)[a:b]) for key, a, b in block.entries(data))

    def unchecked_first_value(self, most_bytes: int) -> bytes:
        """What stands where the value of the empty key should, sound or not."""
        head = self.file.read(0, min(self.file.size, 16))
        with suppress(MalformedError):
            shared, key_bytes, size, at = block.entry_head(head, 0)
            if not (shared or key_bytes) and size <= min(most_bytes, self.file.size - at):
                return self.file.read(at, size)
        return b""
