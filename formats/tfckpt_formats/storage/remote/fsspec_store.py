"""A store on any fsspec file system. Those of the large services add what their clients need."""

import glob
import posixpath
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fsspec.spec import AbstractFileSystem

from tfckpt_formats.storage.remote.file_systems import is_served_by, open_file_system
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.store import FOLDER, Entry, Store
from tfckpt_formats.storage.remote.urls import Url

_ONE_CONNECTION = ("ftp", "sftp", "ssh")
# What file systems call the thing that changes with a file's content, the surest first.
_VERSION_FIELDS = (
    *("generation", "ETag", "etag", "xet_hash"),
    *("mtime", "LastModified", "last_modified", "modified", "modify", "created"),
)


class FsspecStore(Store):
    client = ""  # The package whose file system a subclass is written for.
    pins_versions = False  # Whether `_fetch` itself keeps to the version that a listing gave.
    can_hold_back = False  # Whether an upload to its own name can be finished, yet stay unseen.
    copies_in_one_step = True  # Whether a copy leaves the old file there until the new is whole.

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._is_chained = bool(url.wrappers or url.container)
        # Caches and archives keep a position or a file of their own, which threads cannot share.
        if url.scheme in _ONE_CONNECTION or self._is_chained:
            self.concurrency = 1

    @classmethod
    def serves(cls, url: Url) -> bool:
        return is_served_by(url, cls.client)

    def disconnect(self) -> None:
        super().disconnect()
        self._lock = threading.Lock()
        self._fs: Any = None

    def forget(self) -> None:
        super().forget()
        if self._fs is not None:
            self._fs.invalidate_cache()

    @property
    def fs(self) -> Any:
        if self._fs is None:
            with self.translating(self.url.path, "reach"):
                self._fs = open_file_system(self.url, self._client_options())
        return self._fs

    def _client_options(self) -> Mapping[str, Any]:
        return self.options

    def address(self, path: str) -> str:
        """A path as the file system spells it."""
        return str(self.fs._strip_protocol(self.url.at(path).revealed(chained=False)))

    def _address_to_read(self, path: str) -> str:
        return self.address(path)

    def _turn(self) -> AbstractContextManager[object]:
        return self._lock if self.concurrency == 1 else nullcontext()

    def _has(self, method: str) -> bool:
        """Whether the file system brings its own way to do something."""
        return getattr(type(self.fs), method) is not getattr(AbstractFileSystem, method)

    def _stat(self, path: str) -> Entry:
        address = self._address_to_read(path)
        with self._turn():
            self._drop_cached_listings()
            return self._entry(self.fs.info(address))

    def _drop_cached_listings(self) -> None:
        """We ask only when we want a new answer. But no other thread may be using the cache."""
        if self.concurrency == 1:
            self.fs.invalidate_cache()
        elif self.fs.async_impl:
            self.fs.loop.call_soon_threadsafe(self.fs.invalidate_cache)

    def _entry(self, info: Mapping[str, Any]) -> Entry:
        if info["type"] == "directory":
            return FOLDER
        versions = (str(info[field]).strip('"') for field in _VERSION_FIELDS if info.get(field))
        # A cache answers with what it has kept, whatever the file has become.
        return Entry("file", int(info["size"]), None if self._is_chained else next(versions, None))

    def _listed_entry(self, info: Mapping[str, Any]) -> Entry | None:
        is_plain = info["type"] == "file" and not info.get("islink") and info["size"] is not None
        entry = self._entry(info) if is_plain or info["type"] == "directory" else None
        # A listing may spell a date otherwise than `info` does, which would look like a change.
        return None if entry and entry.version and not self.pins_versions else entry

    def _list(self, folder: str) -> dict[str, Entry | None]:
        address = self._address_to_read(folder)
        try:
            with self._turn():
                infos = self.fs.ls(address, detail=True)
        except NotImplementedError:
            raise FileNotFoundError from None
        inside = (info for info in infos if info["name"].strip("/") != address.strip("/"))
        # An object may have the name of a folder. Sorted last, it wins, as it does for `info`.
        ordered = sorted(inside, key=lambda info: info["type"] == "file")
        return {
            posixpath.basename(info["name"].rstrip("/")): self._listed_entry(info)
            for info in ordered
        }

    def _is_unchanged(self, path: str) -> bool:
        then, now = self.entry(path), self._stat(path)
        if then and then.version and now.version:
            return then == now
        return self.size(path) == now.size

    def _fetch(self, path: str, sink: Sink) -> None:
        content = self._cat(path, sink)
        if self.version(path) and not self.pins_versions:
            self.require_unchanged(path)
        if len(content) <= sink.room:
            sink.take(content, sink.offset)
        elif len(content) == self.size(path):  # It knows no ranges.
            sink.take(content, 0)
        else:
            raise self.changed(path)

    def _cat(self, path: str, sink: Sink, **options: object) -> memoryview:
        if not self.fs.async_impl and not self._has("cat_file") and not self._is_chained:
            options["cache_type"] = "none"  # Or it would read 5 MiB past the range.
        address = self._address_to_read(path)
        with self._turn():
            return memoryview(
                self.fs.cat_file(address, start=sink.offset, end=sink.stop, **options)
            )

    @property
    def can_copy(self) -> bool:
        return self._has("cp_file") or (self.fs.async_impl and hasattr(self.fs, "_cp_file"))

    def copy(self, source: str, target: str) -> None:
        self.fs.cp_file(self.address(source), self.address(target))

    def rename(self, source: str, target: str) -> bool:
        """Move a file. False if the store has no better way than to copy and delete it."""
        addresses = self.address(source), self.address(target)
        # `mv` may take a name for a pattern.
        if not self._has("mv") or any(map(glob.has_magic, addresses)):
            return False
        self.fs.mv(*addresses)
        return True
