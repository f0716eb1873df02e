"""A group of TF.js shards, which are one run of bytes cut at any places."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, takewhile

from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.faults import COPY_TOO, Fault
from tfckpt_formats.storage import File, Location

_SAME_SAVE = "Copy or download the model's JSON and all its shards again, from one conversion"


class Shards(File):
    """Those up to the first that is missing, as one file."""

    def __init__(
        self, model: str, places: Sequence[Location], files: Sequence[File | None]
    ) -> None:
        self._files = [file for file in takewhile(bool, files) if file]
        self._missing = next(iter(places[len(self._files) :]), None)
        self._starts = [0, *accumulate(file.size for file in self._files)]
        self.path, self.size = str(places[0]) if len(places) == 1 else model, self._starts[-1]
        for file in self._files[:1]:
            self.step_bytes, self.gap_bytes = file.step_bytes, file.gap_bytes
            self.concurrency = file.concurrency

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        while buffer:
            number = bisect_right(self._starts, offset) - 1
            size = min(len(buffer), self._starts[number + 1] - offset)
            self._files[number].read_into(buffer[:size], offset - self._starts[number])
            buffer, offset = buffer[size:], offset + size

    def mapped(self) -> memoryview | None:
        return self._files[0].mapped() if len(self._files) == 1 else None

    def damage(self, needed: int) -> tuple[Fault, int] | None:
        """What is wrong if the weights take so many bytes, and how many can still be trusted.

        Nothing records a shard's size, so one that is short moves all the bytes after it.
        Converters make all but the last of one size.
        """
        if self.size == needed and not self._missing:
            return None
        even = list(takewhile(lambda file: file.size == self._files[0].size, self._files))
        for number, file in enumerate(self._files):
            if fault := impostor(file):
                return fault, self._starts[min(number, len(even))]
        if self._missing:
            fault = Fault("missing", str(self._missing), "this shard is missing", (), COPY_TOO)
            return fault, self._starts[len(even)]
        cause = f"the manifest describes {needed:,} bytes of weights, and there are {self.size:,}"
        if self.size > needed:
            return Fault("entry", self.path, cause, (), _SAME_SAVE), 0
        return Fault("truncated", self.path, cause, (), _SAME_SAVE), self._starts[len(even)]
