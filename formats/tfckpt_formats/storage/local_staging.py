"""Writing on a disk, so that a crash leaves nothing half-written in sight.

Beside the path NAME, for the time of a write:

    .tfckpt-HASH.lock     held by the one writer; the system frees it if that writer dies
    .tfckpt-HASH.N.tmp    files being written
    .tfckpt-HASH.claims   JSON: the visible files that are litter if this write dies
    .tfckpt-HASH.parts    a folder for the files of a cluster's workers

HASH stands for NAME, which may be as long as a name can be.
"""

import errno
import json
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfckpt_formats.errors import CheckpointError, StorageError
from tfckpt_formats.storage.interface import Location, StagedFile, Staging, staging_stem

# How FAT, network and FUSE file systems say that they have no hard links.
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
_EARLY_SYNC_BYTES = 32 << 20
_holders: dict[Path, int] = {}  # The thread that holds each lock: waiting for itself would hang.


@contextmanager
def local_staging(folder: Location, name: str, sync: bool) -> Iterator[Staging]:
    stem = staging_stem(name)
    staging = _LocalStaging(folder, stem, sync)
    try:
        with _locked(staging.folder / f"{stem}.lock") as made:
            staging.discard_unpublished()
            try:
                yield staging
                staging.barrier()
                for new_folder in made if sync else ():
                    _sync_folder(new_folder.parent)
            finally:
                staging.discard_unpublished()
    except OSError as error:
        if isinstance(error, CheckpointError) or error.errno is None:
            raise
        path = os.path.join(folder.path or ".", name)
        failure = StorageError(f"{path}: cannot write it: {error.strerror}")
        failure.errno = error.errno
        raise failure from error


@contextmanager
def _locked(path: Path) -> Iterator[list[Path]]:
    """Hold a lock file. Gives the folders made for it, which go again if they stay empty."""
    if _holders.get(path) == threading.get_ident():
        raise OSError(errno.EDEADLK, "another writer of this thread has it open; close that first")
    made = [folder for folder in path.parents if not folder.exists()]
    while True:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as lock:
            _wait_for(lock.fileno())
            if not _is_at(lock.fileno(), path):
                continue  # The last holder removed it, and a removed lock keeps nobody out.
            _holders[path] = threading.get_ident()
            try:
                yield made
                return
            finally:
                del _holders[path]
                with suppress(OSError):  # Windows keeps an open file; it does no harm.
                    os.unlink(path)
                    for folder in made:
                        folder.rmdir()
                _unlock(lock.fileno())


def _sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def _wait_for(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        while True:
            with suppress(PermissionError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                break
            time.sleep(0.05)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _unlock(descriptor: int) -> None:
    """Closing is not enough: a child that was forked meanwhile has the file open too."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_UN)


class _LocalStagedFile(StagedFile):
    def __init__(self, path: Path, sync: bool) -> None:
        self.path, self._sync = path, sync
        self.stream = open(path, "x+b", buffering=256 << 10)  # noqa: SIM115 - `finish` closes it.
        self._ended = threading.Event()
        self._failure: OSError | None = None
        self._syncer = threading.Thread(target=self._sync_early, daemon=True)
        if sync:
            self._syncer.start()

    def _sync_early(self) -> None:
        """Keep the disk busy while a large file is written, so that little is left at its end."""
        synced = 0
        try:
            while not self._ended.wait(0.02):
                if (size := os.fstat(self.stream.fileno()).st_size) > synced + _EARLY_SYNC_BYTES:
                    os.fsync(self.stream.fileno())
                    synced = size
        except OSError as error:  # The system reports a lost write only once.
            self._failure = error

    def stop_syncing(self) -> None:
        self._ended.set()
        if self._sync:
            self._syncer.join()

    def finish(self) -> None:
        if not self.stream.closed:
            self.stream.flush()
            self.stop_syncing()
            if self._failure:
                raise self._failure
            if self._sync:
                os.fsync(self.stream.fileno())
            self.stream.close()


class _AdoptedFile(StagedFile):
    def __init__(self, path: Path) -> None:
        self.path = path

    def finish(self) -> None:
        pass


class _LocalStaging(Staging):
    def __init__(self, place: Location, stem: str, sync: bool) -> None:
        self._place, self._stem, self._sync = place, stem, sync
        self.folder = Path(place.path).absolute()
        self._claims = self.folder / f"{stem}.claims"
        self._workspace = self.folder / f"{stem}.parts"
        self._staged: list[_LocalStagedFile] = []

    def create(self, name: str | None, *, seekable: bool = False) -> StagedFile:
        path = self.folder / f"{self._stem}.{len(self._staged)}.tmp"
        self._staged.append(_LocalStagedFile(path, self._sync))
        return self._staged[-1]

    def workspace(self) -> Location:
        self._workspace.mkdir(exist_ok=True)
        return self._place.at(str(self._workspace))

    def adopt(self, name: str) -> StagedFile:
        return _AdoptedFile(self._workspace / name)

    def publish(self, staged: StagedFile, name: str) -> None:
        path = self._finished(staged)
        with suppress(OSError):  # A private file stays private, where there is one to replace.
            path.chmod((self.folder / name).stat().st_mode & 0o777)
        os.replace(path, self.folder / name)

    def link(self, staged: StagedFile, name: str) -> bool:
        path = self._finished(staged)
        try:
            os.link(path, self.folder / name)
        except OSError as error:
            if error.errno in _NO_HARD_LINKS:
                return False
            raise
        return True

    def _finished(self, staged: StagedFile) -> Path:
        assert isinstance(staged, _LocalStagedFile | _AdoptedFile)
        staged.finish()
        return staged.path

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.folder / name)

    def barrier(self) -> None:
        if self._sync:
            _sync_folder(self.folder)

    def claim(self, names: Iterable[str]) -> set[str]:
        claimed = set(names)
        with suppress(FileNotFoundError, ValueError, TypeError, KeyError):
            claimed.update(map(str, json.loads(self._claims.read_bytes())["files"]))
        staged = self.create(self._claims.name)
        staged.stream.write(json.dumps({"version": 1, "files": sorted(claimed)}).encode())
        self.publish(staged, self._claims.name)
        return claimed

    def release(self) -> None:
        self.remove(self._claims.name)

    def discard_unpublished(self) -> None:
        for staged in self._staged:
            staged.stop_syncing()
            with suppress(OSError):  # Closing flushes, which fails again on a full disk.
                staged.stream.close()
        for name in os.listdir(self.folder):
            if name == self._workspace.name:
                shutil.rmtree(self._workspace, ignore_errors=True)
            if name.startswith(f"{self._stem}.") and name.endswith(".tmp"):
                with suppress(OSError):
                    self.remove(name)
