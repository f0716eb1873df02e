"""Locations and files behind a URL."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Literal, Self

from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.storage.interface import File, Location, Staging
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore, require_file_system
from tfckpt_formats.storage.remote.read_ahead import GAP_BYTES, STEP_BYTES
from tfckpt_formats.storage.remote.store import Store, key_of
from tfckpt_formats.storage.remote.urls import WEB_SCHEMES, Url


def remote_location(url: Url, options: Mapping[str, Any]) -> Location:
    """No request is made yet."""
    if url.scheme in WEB_SCHEMES and not url.wrappers:
        require_file_system(url)
        from tfckpt_formats.storage.remote.http_store import HttpStore

        return RemoteLocation(HttpStore(url, options), url.path)
    return RemoteLocation(FsspecStore(url, options), url.path)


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
        return self.open_later()

    def open_later(self, *, hold: bool = True) -> File:
        return _RemoteFile(self._store, self._key)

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

    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self.path, self.concurrency = store.shown(key), store.concurrency

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        return self._store.size(self._key)

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        self._store.fetcher.read_into(self._key, self.size, buffer, offset)

    def read(self, offset: int, size: int) -> bytes:
        self.require(offset + size)
        self._store.fetcher.keep_pages(self._key, self.size, offset, size)
        return super().read(offset, size)
