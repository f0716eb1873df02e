"""The lock file that gives a path one writer at a time. The system frees it if that writer dies."""

import errno
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tfckpt_formats.storage.syncing import UNSUPPORTED

_holders: dict[Path, int] = {}  # The thread that holds each lock: waiting for itself would hang.


@contextmanager
def locked(path: Path) -> Iterator[list[Path]]:
    """Hold a lock file. Gives the folders made for it, which go again if they stay empty."""
    if _holders.get(path) == threading.get_ident():
        raise OSError(errno.EDEADLK, "another writer of this thread has it open; close that first")
    made = [folder for folder in path.parents if not folder.exists()]
    try:
        with _lock_in_folder(path):
            _holders[path] = threading.get_ident()
            try:
                yield made
            finally:
                _holders.pop(path, None)
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextmanager
def _lock_in_folder(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(_lock(path))
                break
            except FileNotFoundError:
                if path.parent.exists():  # Or else a writer that failed has removed its folder.
                    raise
        yield


if sys.platform == "win32":
    from tfckpt_formats.storage.windows_files import lock as _lock
else:
    import fcntl

    @contextmanager
    def _lock(path: Path) -> Iterator[None]:
        while True:
            with open(path, "ab") as file:
                is_held = _wait_for(file.fileno(), path.parent)
                if is_held and not _is_at(file.fileno(), path):
                    continue  # The last holder removed it, and a removed lock keeps nobody out.
                try:
                    yield
                    return
                finally:
                    with suppress(OSError):
                        os.unlink(path)
                    if is_held:  # Closing is not enough: a forked child has the file open too.
                        fcntl.flock(file.fileno(), fcntl.LOCK_UN)

    def _wait_for(descriptor: int, folder: Path) -> bool:
        """False where there are no locks: on Lustre without `-o flock`, or NFS without lockd."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in (*UNSUPPORTED, errno.ENOLCK):
                raise
            warnings.warn(
                f"{folder}: this file system has no locks, so give each path one writer at a time.",
                stacklevel=1,
            )
            return False
        return True

    def _is_at(descriptor: int, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(descriptor), path.stat())
        except FileNotFoundError:
            return False
