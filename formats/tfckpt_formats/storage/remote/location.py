"""Locations and files behind a URL."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Literal, Self

from tfckpt_formats.errors import MissingFileError, UnsupportedError
from tfckpt_formats.storage.interface import File, Location, Staging
from tfckpt_formats.storage.remote.azure_store import AzureStore
from tfckpt_formats.storage.remote.file_systems import require_file_system
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore
from tfckpt_formats.storage.remote.gcs_store import GcsStore
from tfckpt_formats.storage.remote.hub_store import HubStore
from tfckpt_formats.storage.remote.read_ahead import GAP_BYTES, STEP_BYTES
from tfckpt_formats.storage.remote.s3_store import S3Store
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.store import Store, key_of
from tfckpt_formats.storage.remote.urls import (
    AZURE_SCHEMES,
    GCS_SCHEMES,
    S3_SCHEMES,
    WEB_SCHEMES,
    Url,
)

_STORES: dict[str, type[FsspecStore]] = {
    **dict.fromkeys(S3_SCHEMES, S3Store),
    **dict.fromkeys(GCS_SCHEMES, GcsStore),
    **dict.fromkeys(AZURE_SCHEMES, AzureStore),
    "hf": HubStore,
}


def remote_location(url: Url, options: Mapping[str, Any]) -> Location:
    """No request is made yet."""
    return RemoteLocation(_kind_of_store(url)(url, options), url.path)


def _kind_of_store(url: Url) -> type[Store]:
    if url.scheme in WEB_SCHEMES and not url.wrappers:
        require_file_system(url)
        from tfckpt_formats.storage.remote.http_store import HttpStore

        return HttpStore
    kind = _STORES.get(url.scheme, FsspecStore)
    return kind if kind.serves(url) else FsspecStore


class RemoteLocation(Location):
    def __init__(self, store: Store, path: str) -> None:
        super().__init__(path)
        self._store, self._key = store, key_of(path)

    def at(self, path: str) -> Self:
        return type(self)(self._store, path)

    def __str__(self) -> str:
        return self._store.shown(self.path)

    def as_data(self) -> dict[str, Any]:
        store = self._store
        return {"path": self.path, "url": store.url.revealed(), "options": dict(store.options)}

    def kind(self) -> Literal["file", "folder"] | None:
        entry = self._store.entry(self._key)
        return entry.kind if entry else None

    def names(self) -> list[str]:
        return sorted(self._store.listing(self._key) or ())

    def open(self, *, hold: bool = True) -> File:
        self._store.size(self._key)
        return _RemoteFile(self._store, self._key)

    def open_later(self, *, hold: bool = True, index: File | None = None) -> File:
        if index is None:
            return _RemoteFile(self._store, self._key)
        return _IndexedFile(self._store, self._key, index)

    def staging(self, *, sync: bool) -> AbstractContextManager[Staging]:
        if not isinstance(self._store, FsspecStore):
            raise UnsupportedError(
                f"{self}: a web server can only be read. Write to a folder or a bucket."
            )
        from tfckpt_formats.storage.remote.staging import remote_staging

        return remote_staging(self._store, self)


class _RemoteFile(File):
    step_bytes = STEP_BYTES
    gap_bytes = GAP_BYTES
    scatters = True

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self.path, self.concurrency = store.shown(key), store.concurrency

    @property
    def size(self) -> int:  # type: ignore[override]
        return self._store.size(self._key)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.read_scattered([buffer], offset)

    def read_scattered(self, buffers: Sequence[memoryview], offset: int) -> None:
        sink = Sink(buffers, offset)
        self.require(sink.stop)
        self._store.fetcher.fill(self._key, self.size, sink)

    def require_unchanged(self) -> None:
        self._store.require_unchanged(self._key)

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset + size)
        self._store.fetcher.keep_pages(self._key, self.size, offset, size)
        return super().read(offset, size)


class _IndexedFile(_RemoteFile):
    """It is looked up long after its index was read, and may by then be that of a later save."""

    def __init__(self, store: Store, key: str, index: File) -> None:
        super().__init__(store, key)
        self._vouched_for = partial(store.vouched_for, key, index)

    @property
    def size(self) -> int:  # type: ignore[override]
        try:
            return super().size
        except MissingFileError:
            with self._vouched_for():
                raise

    def read_scattered(self, buffers: Sequence[memoryview], offset: int) -> None:
        with self._vouched_for():
            super().read_scattered(buffers, offset)
