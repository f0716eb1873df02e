"""A nameless temporary file, for bytes that come in order and are needed again."""

import tempfile
import threading
import weakref

from tfckpt_formats.errors import StorageError
from tfckpt_formats.storage.interface import File


class Spool(File):
    """It grows at its end, and is gone with its last user."""

    def __init__(self, path: str, folder: str | None = None) -> None:
        self.path, self.size = path, 0
        self._folder = folder or tempfile.gettempdir()
        self._remedy = "Make room there" if folder else "Set TMPDIR to a folder with room"
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, content: bytes | memoryview) -> None:
        with self._lock:
            try:
                self._file.seek(self.size)
                self._file.write(content)
                self._file.flush()
            except OSError as error:
                raise StorageError(
                    f"{self.path}: cannot keep a copy in {self._folder}: "
                    f"{error.strerror}. {self._remedy}."
                ) from None
            self.size += len(content)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(buffer)

    def discard(self) -> None:
        self._file.close()
