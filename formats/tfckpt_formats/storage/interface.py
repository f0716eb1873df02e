"""The small interface behind which local files and URLs look alike."""

import io
import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, Literal, Self

from tfckpt_formats.faults import Fault
from tfckpt_formats.limits import require_within


class File(ABC):
    """An open file that many threads read at once, by offset."""

    path: str  # For messages: never holds credentials.
    size: int

    # How the read engine treats it. The defaults suit memory and disks.
    # One read is checksummed while still in cache. Below 1 MiB, that would hold the GIL.
    step_bytes = 1 << 20
    gap_bytes = 8 << 10  # Unwanted bytes worth reading to save a read.
    concurrency: int | None = None  # Reads under way at once; None is by the number of cores.
    scatters = False  # Whether `read_scattered` is one read, and so saves a copy.

    @abstractmethod
    def read_into(self, buffer: memoryview, offset: int) -> None:
        """Fill a byte buffer, or raise."""

    def read_scattered(self, buffers: Sequence[memoryview], offset: int) -> None:
        """Fill buffers with bytes that follow each other in the file."""
        for buffer in buffers:
            self.read_into(buffer, offset)
            offset += len(buffer)

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset + size)
        buffer = bytearray(size)
        self.read_into(memoryview(buffer), offset)
        return bytes(buffer)

    def read_spans(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        """Many short reads, one after the other."""
        return list(map(self.read, offsets, sizes))

    def place(self) -> "tuple[File, int]":
        """The file that holds its bytes as they are, such as its archive, and where they start."""
        return self, 0

    def mapped(self) -> memoryview | None:
        """The whole file as read-only memory, where that takes no copy."""
        return None

    def stream(self) -> BinaryIO:
        """A seekable view with a position of its own, for libraries that want a file object."""
        return io.BufferedReader(_Cursor(self))

    def require_unchanged(self) -> None:  # noqa: B027 - some cannot change.
        """Raise a "changed" fault if its path no longer leads to it. It may be closed by now."""

    def close(self) -> None:  # noqa: B027 - most files hold nothing.
        pass

    def require(self, end: int) -> None:
        if end > self.size:
            raise self.truncation(end, self.size).error()

    def truncation(self, needed: int, found: int, tensors: tuple[str, ...] = ()) -> Fault:
        cause = f"the file is truncated by at least {needed - found:,} bytes: it has {found:,}"
        return Fault("truncated", self.path, cause, tensors)


class MemoryFile(File):
    def __init__(self, path: str, content: bytes) -> None:
        self.path, self.size, self._content = path, len(content), content

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        buffer[:] = memoryview(self._content)[offset : offset + len(buffer)]


class _Cursor(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")[: max(0, self._file.size - self._position)]
        if view:
            self._file.read_into(view, self._position)
        self._position += len(view)
        return len(view)


class StagedFile(ABC):
    """A file being written, which readers cannot see until it is published."""

    stream: BinaryIO

    @abstractmethod
    def finish(self) -> None:
        """End the writing, and make the bytes durable if that was asked for."""


def staging_stem(name: str) -> str:
    """How the temporary files of a write to this name begin."""
    import hashlib

    return f".tfckpt-{hashlib.sha256(os.fsencode(name.casefold())).hexdigest()[:16]}"


class Staging(ABC):
    """One writer's hold on a path. Names are those of files in the same folder."""

    @abstractmethod
    def create(self, name: str | None, *, seekable: bool = False) -> StagedFile:
        """Start a file. `name` is what it will be published as, if that is known yet."""

    @abstractmethod
    def publish(self, staged: StagedFile, name: str) -> None:
        """Finish a file and put it in place in one step, replacing what is there."""

    @abstractmethod
    def link(self, staged: StagedFile, name: str) -> bool:
        """Show a finished file under a further, new name. False where that cannot be done."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """Remove a file, if it is there."""

    @abstractmethod
    def workspace(self) -> "Location":
        """A folder for other processes to write in. It goes when this write, or the next, ends."""

    @abstractmethod
    def adopt(self, name: str) -> StagedFile:
        """A file that another process has finished in the workspace, to be published."""

    def require_replaceable(self, names: Iterable[str]) -> None:  # noqa: B027
        """Raise now, and not halfway, if one of these files is in use in a way that keeps it."""

    def barrier(self) -> None:  # noqa: B027 - most stores keep the order anyway.
        """Make sure that no later change outlives the earlier ones in a power cut."""

    def claim(self, names: Iterable[str]) -> set[str]:
        """Note files that would be litter if this write died; add those noted by dead writes."""
        return set(names)

    def release(self) -> None:  # noqa: B027
        """Forget the claimed files: each is now in use or removed."""


class Location(ABC):
    """A path on some storage, with `/` between its parts. It need not exist.

    It is text and not a `Path`, which would drop the slash of the empty prefix `folder/./`.
    """

    is_local = False

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def at(self, path: str) -> Self:
        """Another path on the same storage."""

    @abstractmethod
    def __str__(self) -> str:
        """The path as a user would give it, without credentials."""

    @abstractmethod
    def kind(self) -> Literal["file", "folder"] | None: ...

    @abstractmethod
    def names(self) -> list[str]:
        """What this folder holds; nothing if it is none, or the storage cannot list."""

    @abstractmethod
    def open(self, *, hold: bool = True) -> File:
        """Open a file, or raise. A held one keeps its content even if it is replaced."""

    @abstractmethod
    def staging(self, *, sync: bool) -> AbstractContextManager[Staging]:
        """Begin to write this path. What is unpublished at the end is discarded."""

    @abstractmethod
    def as_data(self) -> dict[str, Any]:
        """Plain data for `location_from_data`, credentials included. Pickled readers store it."""

    def open_later(self, *, hold: bool = True, index: File | None = None) -> File:
        """As `open`. But where that costs a request, it waits, and may raise, at first use.

        With the `index` that names the file, it raises unless both are of one save. A writer
        replaces the index first, so the files opened till then belong to it.
        """
        try:
            return self.open(hold=hold)
        finally:
            if index:
                index.require_unchanged()

    def is_being_replaced(self) -> bool:
        """Whether a write to this path has begun to put its files in place, and has not ended."""
        return self.sibling(f"{staging_stem(self.name)}.claims").is_file()

    def require_valid_name(self) -> None:  # noqa: B027 - most storage takes any.
        """Raise if nothing can be written under this path, for the way that it is spelled."""

    def absolute(self) -> Self:
        """The same place, for another process: locations can be pickled."""
        return self

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Self:
        return self.at(posixpath.dirname(self.path))

    def child(self, name: str) -> Self:
        return self.at(posixpath.join(self.path, name))

    def sibling(self, name: str) -> Self:
        return self.parent.child(name)

    def plus(self, suffix: str) -> Self:
        return self.at(self.path + suffix)

    def is_file(self) -> bool:
        return self.kind() == "file"

    def read_bytes(self, most: int) -> bytes:
        """The whole of a file that may hold at most so many bytes."""
        file = self.open()
        try:
            require_within(file.size, most, f"{self}: its size in bytes")
            return file.read(0, file.size)
        finally:
            file.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"
