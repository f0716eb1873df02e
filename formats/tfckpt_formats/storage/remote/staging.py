"""Writing to a store, so that a failure leaves nothing half-written in sight.

A file gets there in the cheapest way that keeps it unseen until it is published:

    held back   on S3, a multipart upload to its own name, which publishing completes
    set aside   an object in the folder .tfckpt-HASH.parts, which the store itself moves or copies
    spooled     a local temporary file, if the writer must seek or the store cannot copy

Stores have no locks. A write starts by emptying that folder, which fails any other under way.
"""

import io
import os
import posixpath
import shutil
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, cast

from fsspec.spec import AbstractBufferedFile, AbstractFileSystem

from tfckpt_formats.storage.interface import Location, StagedFile, Staging, staging_stem
from tfckpt_formats.storage.remote.fsspec_store import S3_SCHEMES, FsspecStore
from tfckpt_formats.storage.remote.store import key_of

# These have no folders, and asked to make one they would create a mistyped bucket.
_BUCKETS = (*S3_SCHEMES, "gs", "gcs", "abfs", "abfss", "az", "oss")
_COPY_BYTES = 4 << 20


@contextmanager
def remote_staging(store: FsspecStore, target: Location) -> Iterator[Staging]:
    staging = _RemoteStaging(store, target)
    store.forget()
    staging.empty_workspace()
    try:
        yield staging
        staging.barrier()
    finally:
        staging.discard_unpublished()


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

    def abandon(self) -> None:
        if isinstance(self.file, AbstractBufferedFile):
            self.file.closed = True  # Or it would finish the upload when it is collected.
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
        self._movers = ThreadPoolExecutor(store.concurrency, "tfckpt-publish")
        self._moves: list[Future[None]] = []

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)

    def _has(self, method: str) -> bool:
        """Whether the file system brings its own way to do something."""
        return getattr(type(self._fs), method) is not getattr(AbstractFileSystem, method)

    def _can_copy(self) -> bool:
        return self._has("cp_file") or (self._fs.async_impl and hasattr(self._fs, "_cp_file"))

    def _make_folder(self, path: str) -> None:
        if path not in self._made and self._store.url.scheme not in _BUCKETS:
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
            if seekable or not self._can_copy():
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
        url = self._store.url
        is_s3 = url.scheme in S3_SCHEMES and not url.wrappers
        return is_s3 and self._store.entry(self._path(name)) is None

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
            self._moves.append(self._movers.submit(run))
        else:
            self.barrier()
            run()
            self._store.forget()

    def barrier(self) -> None:
        if self._moves:
            for move in self._moves:
                move.result()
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
        if self._has("mv"):
            self._fs.mv(self._store.address(staged.path), self._store.address(path))
        else:  # fsspec's own `mv` would take the names for patterns.
            self._copy(staged, path)
            self._delete(staged.path)

    def _copy(self, staged: _Uploaded | _Adopted | _Spooled, path: str) -> None:
        if isinstance(staged, _Spooled):
            staged.stream.seek(0)
            self._upload(staged.stream, path)
        elif self._can_copy():
            self._fs.cp_file(self._store.address(staged.path), self._store.address(path))
        else:
            with self._fs.open(self._store.address(staged.path), "rb") as source:
                self._upload(source, path)

    def _upload(self, source: BinaryIO, path: str) -> None:
        upload = self._open(path)
        try:
            shutil.copyfileobj(source, upload, _COPY_BYTES)
            upload.finish()
        except BaseException:
            with suppress(Exception):
                upload.abandon()
            raise

    def remove(self, name: str) -> None:
        self.barrier()
        with self._guard():
            self._delete(self._path(name))
        self._store.forget()

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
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
        if self._store.url.scheme not in _BUCKETS:
            with suppress(OSError):
                self._fs.rmdir(self._store.address(folder))

    def discard_unpublished(self) -> None:
        """As far as the store still answers. The error that led here is the one to report."""
        self._movers.shutdown(cancel_futures=True)
        for staged in self._unpublished:
            with suppress(Exception):
                staged.upload.abandon() if isinstance(staged, _Uploaded) else staged.stream.close()
        self._store.forget()
        with suppress(Exception):
            for path in self._unused_links:
                self._delete(path)
            if self._workspace in self._made:
                self.empty_workspace()
