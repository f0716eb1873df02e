"""Files on a disk."""

import io
import mmap
import os
import stat
import sys
import weakref
from contextlib import AbstractContextManager, suppress
from itertools import repeat
from typing import Any, Literal, Self

from tfckpt_formats.errors import CheckpointError, InvalidArgumentError, StorageError
from tfckpt_formats.faults import COPY_TOO, Fault
from tfckpt_formats.storage.interface import File, Location, Staging
from tfckpt_formats.storage.windows_paths import extended, why_reserved

if sys.platform == "win32":
    from tfckpt_formats.storage.windows_files import open_to_read
else:
    open_to_read = io.FileIO

# Windows has no preadv, and cannot replace an open file. There each read opens the file anew.
_CAN_HOLD = hasattr(os, "preadv")
_holding: weakref.WeakSet[object] = weakref.WeakSet()  # Files and mappings: a descriptor each.


def _can_spare_descriptor() -> bool:
    """All open checkpoints together take half of what the process may have."""
    most = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return most < 0 or len(_holding) < most // 2


class LocalLocation(Location):
    is_local = True

    def __init__(self, path: str) -> None:
        super().__init__(path.replace(os.sep, "/"))

    def at(self, path: str) -> Self:
        return type(self)(path)

    def __str__(self) -> str:
        return self.path.replace("/", os.sep) or "."

    def as_data(self) -> dict[str, Any]:
        return {"path": self.path}

    def absolute(self) -> Self:
        # Each drive has a current folder. The rest stays as it is, since `..` may follow a link.
        current = os.path.abspath(os.path.splitdrive(self.path)[0])
        return self.at(os.path.join(current, self.path))

    # By the platform's rules, under which `C:/` and `//host/share/` are roots.
    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def parent(self) -> Self:
        return self.at(os.path.dirname(self.path))

    def child(self, name: str) -> Self:
        return self.at(os.path.join(self.path, name))

    @property
    def system_path(self) -> str:
        """What to hand to the system: on Windows, a form that has no limit on its length."""
        return extended(str(self)) if sys.platform == "win32" else str(self)

    def require_valid_name(self) -> None:
        # A set of V1 shards goes by a pattern, and its files have digits there.
        if sys.platform == "win32" and (why := why_reserved(self.path.replace("-?????-", "-0-"))):
            raise InvalidArgumentError(f"{self}: {why}. Choose another name.")

    def kind(self) -> Literal["file", "folder"] | None:
        try:
            mode = os.stat(self.system_path).st_mode
        except PermissionError as error:
            raise _refusal(str(self), error) from None
        except (OSError, ValueError):
            return None
        return "file" if stat.S_ISREG(mode) else "folder" if stat.S_ISDIR(mode) else None

    def names(self) -> list[str]:
        try:
            return sorted(os.listdir(self.system_path)) if self.kind() == "folder" else []
        except OSError as error:
            raise _refusal(str(self), error) from None

    def open(self, *, hold: bool = True) -> File:
        # Opening a pipe or a device, which an archive can bring along, might never return.
        if not self.is_file():
            raise self._missing()
        try:
            if hold and _CAN_HOLD and _can_spare_descriptor():
                return _HeldFile(str(self))
            absolute = self.absolute().system_path
            return _ReopenedFile(str(self), absolute, os.stat(absolute))
        except FileNotFoundError:
            raise self._missing() from None
        except OSError as error:
            raise _refusal(str(self), error) from None

    def _missing(self) -> CheckpointError:
        return Fault("missing", str(self), "the file is missing", remedy=COPY_TOO).error()

    def staging(self, *, sync: bool) -> AbstractContextManager[Staging]:
        from tfckpt_formats.storage.local_staging import local_staging

        self.require_valid_name()
        return local_staging(self, self.parent.absolute().system_path, sync)


def _refusal(path: str, error: OSError) -> CheckpointError:
    return StorageError(f"{path}: cannot read it: {error.strerror or error}")


class _LocalFile(File):
    _mapping: memoryview | None = None

    def __init__(self, path: str, absolute: str, opened: os.stat_result) -> None:
        self.path, self.size = path, opened.st_size
        self._absolute, self._opened = absolute, opened

    def __reduce__(self) -> tuple[Any, ...]:
        """A descriptor means nothing in another process."""
        return _ReopenedFile, (self.path, self._absolute, self._opened)

    def require_unchanged(self) -> None:
        try:
            self._require_same(os.stat(self._absolute))
        except FileNotFoundError:
            raise self._changed() from None

    def _require_same(self, now: os.stat_result) -> None:
        then = self._opened
        if (now.st_ino, now.st_mtime_ns) != (then.st_ino, then.st_mtime_ns):
            raise self._changed()

    def _changed(self) -> CheckpointError:
        cause = "the file was replaced or removed after the checkpoint was opened"
        return Fault("changed", self.path, cause, remedy="Open it again").error()

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        raise NotImplementedError

    def _map(self) -> mmap.mmap:
        raise NotImplementedError

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            try:
                count = self._read_some(buffer, offset)
            except CheckpointError:
                raise
            except FileNotFoundError:
                raise self._changed() from None
            except OSError as error:
                raise _refusal(self.path, error) from None
            if not count:
                raise self.truncation(offset + len(buffer), min(offset, self.size)).error()
            buffer, offset = buffer[count:], offset + count

    def mapped(self) -> memoryview | None:
        if self._mapping is None and self.size and _can_spare_descriptor():
            _holding.add(mapping := self._map())
            self._mapping = memoryview(mapping)
        return self._mapping


class _HeldFile(_LocalFile):
    def __init__(self, path: str) -> None:
        self._number = os.open(path, os.O_RDONLY)
        self._closer = weakref.finalize(self, os.close, self._number)
        self._closer.atexit = False
        super().__init__(path, os.path.abspath(path), os.fstat(self._number))
        _holding.add(self)

    def _descriptor(self) -> int:
        if not self._closer.alive:
            raise InvalidArgumentError(f"{self.path}: its reader was closed. Open it again.")
        return self._number

    def _read_some(self, buffer: memoryview, offset: int) -> int:
        return os.preadv(self._descriptor(), [buffer], offset)

    def read_spans(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        with suppress(OSError):
            pieces = list(map(os.pread, repeat(self._descriptor()), sizes, offsets))
            if sum(map(len, pieces)) == sum(sizes):
                return pieces
        return super().read_spans(offsets, sizes)  # It says what is wrong.

    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._descriptor(), 0, access=mmap.ACCESS_READ)

    def close(self) -> None:
        self._mapping = None
        self._closer()
        _holding.discard(self)


class _ReopenedFile(_LocalFile):
    def _read_some(self, buffer: memoryview, offset: int) -> int:
        with open_to_read(self._absolute) as file:
            self._require_same(os.fstat(file.fileno()))
            file.seek(offset)
            return file.readinto(buffer) or 0

    def read_spans(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        with suppress(OSError), open_to_read(self._absolute) as file:
            self._require_same(os.fstat(file.fileno()))
            pieces = []
            for offset, size in zip(offsets, sizes, strict=True):
                file.seek(offset)
                pieces.append(file.read(size))
            if sum(map(len, pieces)) == sum(sizes):
                return pieces
        return super().read_spans(offsets, sizes)

    def _map(self) -> mmap.mmap:
        with open_to_read(self._absolute) as file:
            self._require_same(os.fstat(file.fileno()))
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
