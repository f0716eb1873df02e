"""A nameless temporary file, where numbers wait until a writer knows all its tensors."""

import tempfile
import threading
from typing import IO, Self

from tfckpt_formats.engine import bytes_of
from tfckpt_formats.file_slice import FileSlice
from tfckpt_formats.slices import ArraySlice, StoredSlice
from tfckpt_formats.storage import File, Location


class Spool(File):
    def __init__(self, target: Location) -> None:
        self.path, self.size = f"the temporary file of {target}", 0
        # Beside the target, since the system's temporary folder is often in memory.
        self._folder = str(target.parent) if target.is_local else None
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def keep(self, part: StoredSlice) -> StoredSlice:
        """A slice with the present values of another, which may then change."""
        if not part.dtype.is_numpy_compatible:
            return part
        if not part.dtype.size:
            return ArraySlice(part.name, part.dtype, part.start, part.read())
        self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        offset = self._file.seek(self.size)
        for chunk in part.chunks():
            self.size += self._file.write(bytes_of(chunk))
        return FileSlice(part.name, part.dtype, part.box, self, offset)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            buffer[:] = self._file.read(len(buffer))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file is not None:
            self._file.close()
