"""Where a download goes."""

from collections import deque
from collections.abc import Iterable


class Sink:
    """Buffers that together take one range of a file, filled in order as its bytes arrive."""

    def __init__(self, buffers: Iterable[memoryview], offset: int) -> None:
        self._buffers = deque(buffers)
        self.offset = offset  # Of the next byte that is wanted.
        self.stop = offset + sum(map(len, self._buffers))

    @property
    def room(self) -> int:
        return self.stop - self.offset

    @property
    def byte_range(self) -> str:
        """What is still wanted, as HTTP's `Range` header spells it."""
        return f"bytes={self.offset}-{self.stop - 1}"

    def take(self, content: bytes | memoryview, start: int) -> None:
        """Store bytes that start at `offset` or before it. What is not wanted is dropped."""
        rest = memoryview(content)[self.offset - start :]
        while rest and self._buffers:
            buffer = self._buffers.popleft()
            count = min(len(buffer), len(rest))
            buffer[:count] = rest[:count]
            rest, self.offset = rest[count:], self.offset + count
            if count < len(buffer):
                self._buffers.appendleft(buffer[count:])
