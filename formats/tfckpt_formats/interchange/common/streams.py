"""What the writers share: their input as chunks, and their output as other libraries need it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import Location


def existing_file(target: Location) -> Location | None:
    return target if target.is_file() else None


def counted_chunks(tensor: StoredTensor, advance: Callable[[int], None]) -> Iterator[Array]:
    for chunk in tensor.chunks():
        yield chunk
        if tensor.dtype.size:
            advance(chunk.nbytes)
    if not tensor.dtype.size:
        advance(tensor.nbytes)


class ShieldedStream:
    """A stream that keeps its first failure to itself, and then does nothing.

    When a write fails inside them, libhdf5 can crash and torch reports something else.
    """

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._failure: BaseException | None = None

    def _call(self, method: str, *arguments: object) -> Any:
        if self._failure is None:
            try:
                return getattr(self._stream, method)(*arguments)
            except BaseException as error:
                self._failure = error
        return 0

    def write(self, data: Any) -> int:
        self._call("write", data)
        return memoryview(data).nbytes

    def read(self, size: int) -> bytes:
        return self._call("read", size) or b""

    def readinto(self, buffer: Any) -> Any:
        return self._call("readinto", buffer)

    def seek(self, offset: int, whence: int = 0) -> Any:
        return self._call("seek", offset, whence)

    def tell(self) -> Any:
        return self._call("tell")

    def truncate(self, size: int) -> None:
        self._call("truncate", size)

    def flush(self) -> None:
        self._call("flush")

    def raise_failure(self) -> None:
        if self._failure is not None:
            raise self._failure


@contextmanager
def shielded(stream: BinaryIO) -> Iterator[ShieldedStream]:
    """At the end, the stream's failure is raised, in place of whatever followed from it."""
    shield = ShieldedStream(stream)
    try:
        yield shield
    finally:
        shield.raise_failure()
