"""What lies behind a URL. A store remembers what it has been told, since each answer is slow."""

import posixpath
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, Literal, NamedTuple

from tfckpt_formats.errors import CheckpointError, StorageError, option
from tfckpt_formats.faults import Fault
from tfckpt_formats.storage.remote.read_ahead import Fetcher
from tfckpt_formats.storage.remote.urls import Url, scrubbed

_NUMBERED = re.compile(r"(.*-)(\d{5})(-of-(\d{5})[^/]*)", re.DOTALL)


def _check_access() -> str:
    credentials = option("--storage-option KEY=VALUE", "storage_options=")
    return f"Check the credentials ({credentials}); a public bucket needs anon=true"


class Entry(NamedTuple):
    kind: Literal["file", "folder"]
    size: int = 0


FOLDER = Entry("folder")


class DeniedError(StorageError, PermissionError):
    """The store refused the credentials. Many also answer so for a file that is not there."""


def key_of(path: str) -> str:
    """The one spelling of a path. Stores take `.` and a final slash literally."""
    return re.sub(r"/\.(?=/|$)", "", path).rstrip("/")


class Store(ABC):
    """One opened URL and its neighbours. Methods take paths as `key_of` spells them."""

    concurrency = 8
    lists_all = True  # Whether a name that a listing lacks is surely absent.

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        self.url, self.options = url, options
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.options)

    def forget(self) -> None:
        """Drop what is remembered, because something has been written."""
        self.fetcher = Fetcher(self._fetch_checked)
        self._entries: dict[str, Entry | None] = {}
        self._listings: dict[str, dict[str, Entry | None] | None] = {}
        self._denials: dict[str, str] = {}
        self._shards_asked = Counter[str]()

    @abstractmethod
    def _stat(self, path: str) -> Entry: ...

    @abstractmethod
    def _list(self, folder: str) -> dict[str, Entry | None]:
        """The names in a folder, with their entries where the listing tells them."""

    @abstractmethod
    def _fetch(self, path: str, buffer: memoryview, offset: int) -> int:
        """Read a range in one request, and return how many bytes came."""

    def entry(self, path: str) -> Entry | None:
        if path not in self._entries:
            self._entries[path] = self._look_up(path)
        return self._entries[path]

    def _look_up(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        if name and self.lists_all and folder in self._entries and folder not in self._denials:
            # Whoever asked about a folder will ask about several names in it.
            listing = self.listing(folder) if self._entries[folder] == FOLDER else {}
            if listing is not None and (name not in listing or listing[name]):
                return listing.get(name)
        with self._asking(path):
            return self._stat(path)
        return None

    def listing(self, folder: str) -> dict[str, Entry | None] | None:
        """What a folder holds, or None if the store will not say."""
        if folder not in self._listings:
            found = None
            with self._asking(folder):
                found = self._list(folder)
            self._listings[folder] = found
            for name, entry in (found or {}).items():
                if entry:
                    self._entries.setdefault(posixpath.join(folder, name), entry)
        return self._listings[folder]

    @contextmanager
    def _asking(self, path: str) -> Iterator[None]:
        """Locating tries names that need not exist, so a denial waits until one is needed."""
        try:
            with self.translating(path, "reach"), suppress(FileNotFoundError, NotADirectoryError):
                yield
        except DeniedError as denial:
            self._denials[path] = str(denial)

    def _ask_about_shards(self, path: str) -> None:
        """Whoever needs a third shard of a set will need the next ones too, so ask at once."""
        if shard := _NUMBERED.fullmatch(path):
            head, first, tail, count = shard.groups()
            self._shards_asked[head + tail] += 1
            if self._shards_asked[head + tail] > 2:
                numbers = range(int(first), min(int(first) + self.concurrency, int(count)))
                with ThreadPoolExecutor(self.concurrency) as pool:
                    list(pool.map(self.entry, (f"{head}{n:05d}{tail}" for n in numbers)))

    def size(self, path: str) -> int:
        if path not in self._entries:
            self._ask_about_shards(path)
        entry = self.entry(path)
        if entry is None and path in self._denials:
            raise DeniedError(self._denials[path])
        if entry is None or entry.kind != "file":
            raise self.missing(path)
        return entry.size

    def _fetch_checked(self, path: str, buffer: memoryview, offset: int) -> None:
        with self.translating(path, "read"):
            count = self._fetch(path, buffer, offset)
        if count != len(buffer):
            needed = offset + len(buffer)
            cause = f"the object is truncated: it now ends before byte {needed:,}"
            raise Fault("truncated", self.shown(path), cause).error()

    def shown(self, path: str) -> str:
        return repr(self.url.at(path))

    def missing(self, path: str) -> CheckpointError:
        remedy = "Upload it too; a checkpoint's files belong together"
        return Fault("missing", self.shown(path), "the file is missing", remedy=remedy).error()

    def changed(self, path: str) -> CheckpointError:
        cause = "the object was replaced or truncated after the checkpoint was opened"
        return Fault("changed", self.shown(path), cause, remedy="Open it again").error()

    @contextmanager
    def translating(self, path: str, verb: str) -> Iterator[None]:
        """Make our errors of a file system's, whose own text may quote credentials."""
        try:
            yield
        except (CheckpointError, MemoryError):
            raise
        except Exception as error:
            if isinstance(error, FileNotFoundError) and verb == "read":
                raise self.missing(path) from None
            detail = scrubbed(str(error), self.url, self.options).rstrip(". ")[:500]
            where, detail = self.shown(path), detail or type(error).__name__
            if isinstance(error, PermissionError):
                denial = f"{where}: access is denied ({detail}). {_check_access()}."
                raise DeniedError(denial) from None
            remedy = f" {_check_access()}." if "credentials" in detail.lower() else ""
            raise StorageError(f"{where}: cannot {verb} it: {detail}.{remedy}") from None
