"""A nameless temporary file, for bytes that come in order and are needed again."""

import os
import tempfile
import weakref
from collections.abc import Iterable

from tfckpt_formats.errors import StorageError
from tfckpt_formats.storage.forks import new_lock
from tfckpt_formats.storage.interface import File


class Spool(File):
    """It grows at its end, and is gone with its last user. A forked child may only read it."""

    def __init__(self, path: str, folder: str | None = None) -> None:
        self.path, self.size = path, 0
        self._folder = folder or tempfile.gettempdir()
        self._remedy = "Make room there" if folder else "Set TMPDIR to a folder with room"
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._lock = new_lock()
        weakref.finalize(self, self._file.close)

    def append(self, content: bytes | memoryview) -> None:
        with self._lock:
            try:
                self._file.seek(self.size)
                rest = memoryview(content)
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise StorageError(
                    f"{self.path}: cannot keep a copy in {self._folder}: "
                    f"{error.strerror}. {self._remedy}."
                ) from None
            self.size += len(content)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        while buffer:
            count = self._read_some(buffer, offset)
            if not count:
                raise self.truncation(offset + len(buffer), offset).error()
            buffer, offset = buffer[count:], offset + count

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        if hasattr(os, "preadv"):  # Forked processes share the file's position, and not the lock.
            return os.preadv(self._file.fileno(), [buffer], offset)
        with self._lock:
            self._file.seek(offset)
            return self._file.readinto(buffer) or 0

    def discard(self) -> None:
        self._file.close()


class Shelf:
    """Keeps what was decompressed from one file. Each process adds to a spool of its own."""

    def __init__(self, path: str) -> None:
        self.path, self.size = path, 0
        self._lock = new_lock()
        self._spools: dict[int, Spool] = {}

    def put(self, pieces: Iterable[bytes | memoryview]) -> tuple[File, int]:
        """The file that now holds these bytes, and where they start in it."""
        with self._lock:
            if os.getpid() not in self._spools:
                self._spools = {os.getpid(): Spool(self.path)}
            spool = self._spools[os.getpid()]
            start = spool.size
            for piece in pieces:
                spool.append(piece)
                self.size += len(piece)
        return spool, start
