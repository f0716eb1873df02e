"""A store on any fsspec file system: S3, GCS, Hugging Face, memory, or a plug-in."""

import errno
import posixpath
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import fsspec

from tfckpt_formats.errors import UnsupportedError, import_extra, suggest
from tfckpt_formats.storage.remote.store import FOLDER, Entry, Store
from tfckpt_formats.storage.remote.urls import Url

S3_SCHEMES = ("s3", "s3a")
_EXTRAS = {
    **dict.fromkeys(S3_SCHEMES, ("s3fs", "s3")),
    **dict.fromkeys(("gs", "gcs"), ("gcsfs", "gcs")),
    **dict.fromkeys(("http", "https"), ("aiohttp", "http")),
}
_ONE_CONNECTION = ("ftp", "sftp", "ssh")


class FsspecStore(Store):
    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._lock = threading.Lock()
        self._openings: dict[str, threading.Lock] = {}
        # Caches and archives keep a position or a file of their own, which threads cannot share.
        if url.scheme in _ONE_CONNECTION or url.wrappers or url.container:
            self.concurrency = 1

    def forget(self) -> None:
        super().forget()
        self._pinned: dict[str, Any] = {}
        if "fs" in vars(self):
            self.fs.invalidate_cache()

    @cached_property
    def fs(self) -> Any:
        require_file_system(self.url)
        chain = self.url.revealed()
        options = {
            key: value
            for key, value in self.options.items()
            if not is_for_a_protocol(key, value) or f"{key}:" in chain
        }
        with self.translating(self.url.path, "reach"):
            fs = fsspec.url_to_fs(chain, **options)[0]
            fs.invalidate_cache()  # fsspec shares instances, with listings of any age.
        return fs

    def address(self, path: str) -> str:
        """A path as the file system spells it."""
        return str(self.fs._strip_protocol(self.url.at(path).revealed(chained=False)))

    def _turn(self) -> AbstractContextManager[object]:
        return self._lock if self.concurrency == 1 else nullcontext()

    def _stat(self, path: str) -> Entry:
        with self._turn():
            info = self.fs.info(self.address(path))
        return FOLDER if info["type"] == "directory" else Entry("file", int(info["size"]))

    def _list(self, folder: str) -> dict[str, Entry | None]:
        address = self.address(folder)
        try:
            with self._turn():
                infos = self.fs.ls(address, detail=True)
        except NotImplementedError:
            raise FileNotFoundError from None
        inside = (info for info in infos if info["name"].strip("/") != address.strip("/"))
        # An object may have the name of a folder. Sorted last, it wins, as it does for `info`.
        ordered = sorted(inside, key=lambda info: info["type"] == "file")
        return {posixpath.basename(info["name"].rstrip("/")): _entry(info) for info in ordered}

    def _fetch(self, path: str, buffer: memoryview, offset: int) -> int:
        stop = offset + len(buffer)
        if self.url.scheme in S3_SCHEMES and self.concurrency > 1:
            content = self._fetch_pinned(path, offset, stop)
        else:
            with self._turn():
                content = self.fs.cat_file(self.address(path), start=offset, end=stop)
        if len(content) > len(buffer) and len(content) == self.size(path):  # It knows no ranges.
            content = memoryview(content)[offset:stop]
        if len(content) == len(buffer):
            buffer[:] = content
        return len(content)

    def _fetch_pinned(self, path: str, start: int, stop: int) -> Any:
        """An open S3 file sends its ETag along, so that no read mixes two versions."""
        with self._openings.setdefault(path, threading.Lock()):
            if path not in self._pinned:
                self._pinned[path] = self.fs.open(self.address(path), "rb", cache_type="none")
            file = self._pinned[path]
        if file.size != self.size(path):
            raise self.changed(path)
        try:
            return file._fetch_range(start, stop)  # Unlike `read`, it has no position to share.
        except OSError as error:
            # s3fs gives EBUSY for another ETag, and EINVAL for a range past the end.
            expired = error.errno in (errno.EBUSY, errno.EINVAL)
            raise self.changed(path) if expired else error from None


def _entry(info: Mapping[str, Any]) -> Entry | None:
    if info["type"] == "directory":
        return FOLDER
    is_plain = info["type"] == "file" and not info.get("islink") and info["size"] is not None
    return Entry("file", int(info["size"])) if is_plain else None


def is_for_a_protocol(key: str, value: object) -> bool:
    """Whether an option is a group such as `s3={...}`, which other file systems pass over."""
    return isinstance(value, Mapping) and key in (*fsspec.available_protocols(), *fsspec.registry)


def require_file_system(url: Url) -> None:
    if url.scheme in _EXTRAS and url.scheme not in fsspec.registry:
        import_extra(*_EXTRAS[url.scheme], f"{url}: a URL with {url.scheme}://")
    try:
        fsspec.get_filesystem_class(url.scheme)
    except ImportError as error:
        raise UnsupportedError(f"{url}: {url.scheme}:// needs a package. {error}") from None
    except ValueError:
        hint = suggest(url.scheme, fsspec.available_protocols())
        raise UnsupportedError(f"{url}: no file system serves {url.scheme}://.{hint}") from None
