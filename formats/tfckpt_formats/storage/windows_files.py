"""Reading, locking, replacing and removing files on Windows, where an open file stands in the way.

A file that is open or mapped cannot be replaced there. It can be renamed, but only if all who have
it open agreed to that, which Python's `open` does not. So our readers agree, and our writers move
such a file aside. For any other program, they wait a little and then refuse.
"""

import ctypes
import errno
import io
import msvcrt
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID
from pathlib import Path

assert sys.platform == "win32"  # So that mypy passes over the rest elsewhere.

_READ, _DELETE = 0x80000000, 0x00010000
_SHARE_NOTHING, _SHARE_ALL = 0, 7
_OPEN_EXISTING, _OPEN_OR_CREATE = 3, 4
_DELETE_ON_CLOSE = 0x04000000
_SHARING_VIOLATION = 32
_PATIENCE = 2.0  # Seconds. Virus scanners and indexers open each new file for a moment.
_PAUSE = 0.01

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_create_file.restype = HANDLE


def _open(
    path: str | Path,
    access: int,
    share: int = _SHARE_ALL,
    how: int = _OPEN_EXISTING,
    flags: int = 0,
) -> io.FileIO:
    handle = _create_file(str(path), access, share, None, how, flags, None)
    if handle == HANDLE(-1).value:
        raise ctypes.WinError(ctypes.get_last_error())
    return io.FileIO(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT))


def open_to_read(path: str) -> io.FileIO:
    """Open a file so that a writer can still rename it."""
    return _open(path, _READ)


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Wait to be the only one who has this file open. Windows deletes it, even if we are killed."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            file = _open(path, _READ | _DELETE, _SHARE_NOTHING, _OPEN_OR_CREATE, _DELETE_ON_CLOSE)
            break
        except PermissionError as error:
            if error.winerror == _SHARING_VIOLATION:
                deadline = time.monotonic() + _PATIENCE
            elif time.monotonic() > deadline:  # Access is denied to a file being deleted, too.
                raise
            time.sleep(_PAUSE)
    with file:
        yield


def require_movable(path: Path) -> None:
    """Raise unless the file, if there is one, can be replaced or removed."""
    if path.is_file() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, f"{path.name!r} is read-only. Clear that mark first")
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            with suppress(FileNotFoundError):
                _open(path, _READ | _DELETE).close()
            return
        except PermissionError as error:
            if error.winerror != _SHARING_VIOLATION:
                raise
            if time.monotonic() > deadline:
                cause = f"{path.name!r} is open in a program. Close it there first"
                raise OSError(errno.EBUSY, cause) from None
            time.sleep(_PAUSE)


def replace(source: Path, target: Path, aside: Path) -> None:
    """As `os.replace`. If one of our readers keeps the target open, it takes two renames."""
    for _ in range(10):
        with suppress(PermissionError):
            return os.replace(source, target)
        require_movable(source)
        require_movable(target)
        time.sleep(_PAUSE)
    os.replace(target, aside)
    try:
        os.replace(source, target)
    except BaseException:
        os.replace(aside, target)
        raise
    return _delete_once_closed(aside)


def remove(path: Path, aside: Path) -> None:
    """As `os.unlink`. A deleted file would keep its name until it is closed."""
    require_movable(path)
    os.replace(path, aside)
    _delete_once_closed(aside)


def _delete_once_closed(path: Path) -> None:
    with suppress(OSError):  # Then the next write to that checkpoint removes it.
        _open(path, _READ | _DELETE, flags=_DELETE_ON_CLOSE).close()
