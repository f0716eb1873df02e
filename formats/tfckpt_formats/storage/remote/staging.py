"""Writing to a store, so that a failure leaves nothing half-written in sight.

A file gets there in the cheapest way that keeps it unseen until it is published:

    held back   on S3, a multipart upload to its own name, which publishing completes
    set aside   an object in the folder .tfckpt-HASH.parts, which the store itself moves or copies
    spooled     a local temporary file, if the writer must seek or the store's copies will not do

Stores have no locks. A write starts by emptying that folder, which fails any other under way.
"""

import io
import os
import posixpath
import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, cast

from fsspec.spec import AbstractBufferedFile

from tfckpt_formats.storage.interface import Location, StagedFile, Staging, staging_stem
from tfckpt_formats.storage.remote.client_errors import absence_suppressed
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore
from tfckpt_formats.storage.remote.store import key_of
from tfckpt_formats.storage.remote.urls import BUCKET_SCHEMES
from tfckpt_formats.storage.remote.waiting import in_background, result_of

_COPY_BYTES = 4 << 20
_PARTING_SECONDS = 0.5  # For tidying up after Ctrl-C. The next write removes what is left.


@contextmanager
def remote_staging(store: FsspecStore, target: Location) -> Iterator[Staging]:
    staging = _RemoteStaging(store, target)
    store.forget()
    staging.empty_workspace()
    patience = None
    try:
        yield staging
        staging.barrier()
    except KeyboardInterrupt:
        patience = _PARTING_SECONDS
        raise
    finally:
        staging.end(patience)


class _Upload(io.RawIOBase):
    """A store's file as a plain stream that raises our errors."""

    def __init__(self, file: Any, guard: Callable[[], AbstractContextManager[None]]) -> None:
        self.file, self._guard, self._position = file, guard, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, content: Any) -> int:
        view = memoryview(content).cast("B")
        with self._guard():
            for at in range(0, len(view), _COPY_BYTES):  # The file copies what it is given.
                self.file.write(view[at : at + _COPY_BYTES])
        self._position += len(view)
        return len(view)

    def finish(self) -> None:
        if not self.closed:
            with self._guard():
                self.file.close()
            self.close()

    def disarm(self) -> None:
        """Keep the file from finishing its upload when it is collected."""
        if isinstance(self.file, AbstractBufferedFile):
            self.file.closed = True

    def abandon(self) -> None:
        self.disarm()
        if isinstance(self.file, AbstractBufferedFile):
            self.file.discard()
        else:
            self.file.close()


class _Uploaded(StagedFile):
    """Held back or set aside at `path`."""

    def __init__(self, path: str, upload: _Upload, is_held_back: bool) -> None:
        self.path, self.upload, self.is_held_back = path, upload, is_held_back
        self.stream = cast(BinaryIO, upload)

    def finish(self) -> None:
        self.upload.finish()


class _Adopted(StagedFile):
    """Set aside at `path` by another process."""

    def __init__(self, path: str) -> None:
        self.path = path

    def finish(self) -> None:
        pass


class _Spooled(StagedFile):
    def __init__(self) -> None:
        self.stream = cast(BinaryIO, tempfile.TemporaryFile())  # noqa: SIM115

    def finish(self) -> None:
        self.stream.flush()


class _RemoteStaging(Staging):
    def __init__(self, store: FsspecStore, target: Location) -> None:
        self._store, self._fs, self._target = store, store.fs, target
        self._folder = key_of(target.parent.path)
        self._workspace = self._path(f"{staging_stem(target.name)}.parts")
        self._guard = partial(store.translating, target.path, "write")
        self._unpublished: list[StagedFile] = []
        self._unused_links: list[str] = []
        self._made: set[str] = set()
        # A cluster leaves many shards to move, and the store can move them all at once.
        self._moves: deque[Future[None]] = deque()
        self._has_ended = False

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)

    def _can_copy_to(self, name: str | None) -> bool:
        """Whether the store itself can put a file there, with no harm to one that it replaces."""
        store = self._store
        if store.can_copy and not store.copies_in_one_step and name:
            return store.entry(self._path(name)) is None
        return store.can_copy

    def _make_folder(self, path: str) -> None:
        # A bucket has no folders, and asked to make one it would create a mistyped bucket.
        if path not in self._made and self._store.url.scheme not in BUCKET_SCHEMES:
            with suppress(FileExistsError, NotImplementedError):
                self._fs.makedirs(self._store.address(path), exist_ok=True)
        self._made.add(path)

    def _open(self, path: str, **options: bool) -> _Upload:
        self._make_folder(posixpath.dirname(path))
        # Not `open`, which would also enlist a held-back file in the instance's transaction.
        opener = self._fs._open if options else self._fs.open
        return _Upload(opener(self._store.address(path), "wb", **options), self._guard)

    def create(self, name: str | None, *, seekable: bool = False) -> StagedFile:
        staged: StagedFile
        with self._guard():
            if seekable or not self._can_copy_to(name):
                staged = _Spooled()
            elif name and self._can_hold_back(name):
                path = self._path(name)
                staged = _Uploaded(path, self._open(path, autocommit=False), is_held_back=True)
            else:
                path = f"{self._workspace}/{os.urandom(8).hex()}"
                staged = _Uploaded(path, self._open(path), is_held_back=False)
        self._unpublished.append(staged)
        return staged

    def _can_hold_back(self, name: str) -> bool:
        """A file that replaces another may have to be linked, which takes a finished object."""
        return self._store.can_hold_back and self._store.entry(self._path(name)) is None

    def workspace(self) -> Location:
        with self._guard():
            self._make_folder(self._workspace)
        return self._target.at(self._workspace)

    def adopt(self, name: str) -> StagedFile:
        return _Adopted(f"{self._workspace}/{name}")

    def publish(self, staged: StagedFile, name: str) -> None:
        staged.finish()
        self._unused_links.clear()  # From here on an index may name them.
        self._in_turn(staged, self._put_in_place, self._path(name))
        if staged in self._unpublished:
            self._unpublished.remove(staged)

    def link(self, staged: StagedFile, name: str) -> bool:
        if isinstance(staged, _Uploaded) and staged.is_held_back:
            return False
        staged.finish()
        self._unused_links.append(self._path(name))
        self._in_turn(staged, self._copy, self._path(name))
        return True

    def _in_turn(self, staged: StagedFile, step: Callable[[Any, str], None], path: str) -> None:
        def run() -> None:
            with self._guard():
                step(staged, path)

        if isinstance(staged, _Adopted):
            if len(self._moves) >= self._store.concurrency:
                result_of(self._moves.popleft())
            self._moves.append(in_background(run))
        else:
            self.barrier()
            run()
            self._store.forget()

    def barrier(self) -> None:
        if self._moves:
            for move in self._moves:
                result_of(move)
            self._moves.clear()
            self._store.forget()

    def _put_in_place(self, staged: _Uploaded | _Adopted | _Spooled, path: str) -> None:
        if isinstance(staged, _Spooled):
            self._copy(staged, path)
            staged.stream.close()
            return
        if isinstance(staged, _Uploaded) and staged.is_held_back:
            staged.upload.file.commit()
        if staged.path == path:
            return
        if not self._store.rename(staged.path, path):
            self._copy(staged, path)
            self._delete(staged.path)

    def _copy(self, staged: _Uploaded | _Adopted | _Spooled, path: str) -> None:
        if isinstance(staged, _Spooled):
            staged.stream.seek(0)
            self._upload(staged.stream, path)
        elif self._can_copy_to(posixpath.basename(path)):
            self._store.copy(staged.path, path)
        else:
            with self._fs.open(self._store.address(staged.path), "rb") as source:
                self._upload(source, path)

    def _upload(self, source: BinaryIO, path: str) -> None:
        upload = self._open(path)
        unfinished = _Uploaded(path, upload, is_held_back=False)
        self._unpublished.append(unfinished)
        shutil.copyfileobj(source, upload, _COPY_BYTES)
        upload.finish()
        self._unpublished.remove(unfinished)

    def remove(self, name: str) -> None:
        self.barrier()
        with self._guard():
            self._delete(self._path(name))
        self._store.forget()

    def _delete(self, path: str) -> None:
        if self._has_ended:  # The path may be the next write's by now.
            raise InterruptedError
        with absence_suppressed():
            self._fs.rm_file(self._store.address(path))

    def empty_workspace(self) -> None:
        if self._store.entry(self._workspace):
            with self._guard(), suppress(FileNotFoundError):
                self._empty(self._workspace)
            self._store.forget()

    def _empty(self, folder: str) -> None:
        for name, entry in (self._store.listing(folder) or {}).items():
            remove = self._empty if entry and entry.kind == "folder" else self._delete
            remove(f"{folder}/{name}")
        if self._store.url.scheme not in BUCKET_SCHEMES:
            with suppress(OSError):
                self._fs.rmdir(self._store.address(folder))

    def end(self, patience: float | None) -> None:
        """Discard what is unpublished, waiting for the store at most so many seconds."""
        for staged in self._unpublished:
            if isinstance(staged, _Uploaded):
                staged.upload.disarm()
        try:
            if patience is None:
                self._discard_unpublished()
            else:
                wait([in_background(self._discard_unpublished)], patience)
        finally:
            self._has_ended = True

    def _discard_unpublished(self) -> None:
        """As far as the store still answers. The error that led here is the one to report."""
        wait(self._moves)
        for staged in self._unpublished:
            with suppress(Exception):
                staged.upload.abandon() if isinstance(staged, _Uploaded) else staged.stream.close()
        self._store.forget()
        with suppress(Exception):
            for path in self._unused_links:
                self._delete(path)
            if self._workspace in self._made:
                self.empty_workspace()
