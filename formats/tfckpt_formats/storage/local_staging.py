"""Writing on a disk, so that a crash leaves nothing half-written in sight.

Beside the path NAME, for the time of a write:

    .tfckpt-HASH.lock     held by the one writer; the system frees it if that writer dies
    .tfckpt-HASH.N.tmp    files being written; N is random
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
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tfckpt_formats.errors import CheckpointError, StorageError
from tfckpt_formats.storage.interface import Location, StagedFile, Staging, staging_stem
from tfckpt_formats.storage.locks import locked
from tfckpt_formats.storage.syncing import UNSUPPORTED, sync_file, sync_folder

if sys.platform == "win32":
    from tfckpt_formats.storage import windows_files

_EARLY_SYNC_BYTES = 32 << 20


@contextmanager
def local_staging(target: Location, folder: str, sync: bool) -> Iterator[Staging]:
    """`folder` is that of the target, as an absolute path that the system takes."""
    stem = staging_stem(target.name)
    staging = _LocalStaging(target.parent.absolute(), Path(folder), stem, sync)
    try:
        with locked(staging.folder / f"{stem}.lock") as made:
            staging.discard_unpublished()
            try:
                yield staging
                staging.barrier()
                for new_folder in made if sync else ():
                    sync_folder(new_folder.parent)
            finally:
                staging.discard_unpublished()
    except OSError as error:
        if isinstance(error, CheckpointError) or error.errno is None:
            raise
        failure = StorageError(f"{target}: cannot write it: {error.strerror}")
        failure.errno = error.errno
        raise failure from error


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
            self._failure = None if error.errno in UNSUPPORTED else error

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
                sync_file(self.stream.fileno(), self.path.parent)
            self.stream.close()


class _AdoptedFile(StagedFile):
    def __init__(self, path: Path) -> None:
        self.path = path

    def finish(self) -> None:
        pass


class _LocalStaging(Staging):
    def __init__(self, place: Location, folder: Path, stem: str, sync: bool) -> None:
        self._place, self._stem, self._sync = place, stem, sync
        self.folder = folder
        self._claims = self.folder / f"{stem}.claims"
        self._workspace = self.folder / f"{stem}.parts"
        self._staged: list[_LocalStagedFile] = []

    def create(self, name: str | None, *, seekable: bool = False) -> StagedFile:
        self._staged.append(_LocalStagedFile(self._temporary(), self._sync))
        return self._staged[-1]

    def _temporary(self) -> Path:
        """Where there are no locks, a second writer must not come to the same name."""
        return self.folder / f"{self._stem}.{os.urandom(6).hex()}.tmp"

    def workspace(self) -> Location:
        self._workspace.mkdir(exist_ok=True)
        return self._place.child(self._workspace.name)

    def adopt(self, name: str) -> StagedFile:
        return _AdoptedFile(self._workspace / name)

    def publish(self, staged: StagedFile, name: str) -> None:
        path = self._finished(staged)
        if sys.platform == "win32":
            windows_files.replace(path, self.folder / name, aside=self._temporary())
        else:
            with suppress(OSError):  # A private file stays private, where there is one to replace.
                path.chmod((self.folder / name).stat().st_mode & 0o777)
            os.replace(path, self.folder / name)

    def link(self, staged: StagedFile, name: str) -> bool:
        path = self._finished(staged)
        try:
            os.link(path, self.folder / name)
        except OSError as error:
            if error.errno in (*UNSUPPORTED, errno.EPERM):
                return False
            raise
        return True

    def _finished(self, staged: StagedFile) -> Path:
        assert isinstance(staged, _LocalStagedFile | _AdoptedFile)
        staged.finish()
        return staged.path

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            if sys.platform == "win32":
                windows_files.remove(self.folder / name, aside=self._temporary())
            else:
                os.unlink(self.folder / name)

    def require_replaceable(self, names: Iterable[str]) -> None:
        if sys.platform == "win32":
            for name in names:
                windows_files.require_movable(self.folder / name)

    def barrier(self) -> None:
        if self._sync:
            sync_folder(self.folder)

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
                    os.unlink(self.folder / name)
