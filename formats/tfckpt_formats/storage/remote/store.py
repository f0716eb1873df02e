"""What lies behind a URL. A store remembers what it has been told, since each answer is slow."""

import copy
import posixpath
import re
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from tfckpt_formats.errors import CheckpointError, DataLossError, StorageError, option
from tfckpt_formats.faults import Fault
from tfckpt_formats.storage.forks import renew_in_children
from tfckpt_formats.storage.interface import File
from tfckpt_formats.storage.remote.client_errors import (
    absence_suppressed,
    is_absence,
    is_denial,
    statuses_of,
)
from tfckpt_formats.storage.remote.read_ahead import Fetcher
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.urls import Url, scrubbed
from tfckpt_formats.storage.remote.waiting import in_background, result_of

_NUMBERED = re.compile(r"(.*-)(\d{5})(-of-(\d{5})[^/]*)", re.DOTALL)


class Entry(NamedTuple):
    kind: Literal["file", "folder"]
    size: int = 0
    version: str | None = None  # What tells this content from the next under the same name.


FOLDER = Entry("folder")


class DeniedError(StorageError, PermissionError):
    """The store refused the credentials. Many also answer so for a file that is not there."""


class StandInError(DataLossError):
    """The store answers with something else, as many web sites do for a file that is not there."""


def key_of(path: str) -> str:
    """The one spelling of a path. Stores take `.` and a final slash literally."""
    return re.sub(r"/\.(?=/|$)", "", path).rstrip("/")


class Store(ABC):
    """One opened URL and its neighbours. Methods take paths as `key_of` spells them."""

    concurrency = 8
    lists_all = True  # Whether a name that a listing lacks is surely absent.

    def __init__(self, url: Url, options: Mapping[str, Any]) -> None:
        self.url, self.options = url, options
        self.disconnect()
        self.forget()
        renew_in_children(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.url, self.options)

    def disconnect(self) -> None:
        """Drop connections, locks and reads under way. What the store has told us stays."""
        self.fetcher = Fetcher(self._fetch_all)
        self._recheck_lock = threading.Lock()
        self._rechecks: dict[str, dict[str, Future[None]]] = {}

    def _after_fork(self) -> None:
        self.disconnect()

    def forget(self) -> None:
        """Drop what is remembered, because something has been written."""
        self.fetcher = Fetcher(self._fetch_all)
        self._entries: dict[str, Entry | None] = {}
        self._listings: dict[str, dict[str, Entry | None] | None] = {}
        self._refusals: dict[str, CheckpointError] = {}
        self._shards_asked = Counter[str]()

    @abstractmethod
    def _stat(self, path: str) -> Entry: ...

    @abstractmethod
    def _list(self, folder: str) -> dict[str, Entry | None]:
        """The names in a folder, with their entries where the listing tells them."""

    @abstractmethod
    def _fetch(self, path: str, sink: Sink) -> None:
        """Read as much of a range as one request brings, of the version that `entry` saw."""

    @abstractmethod
    def _is_unchanged(self, path: str) -> bool:
        """Ask again, past every cache, whether a file is the one that `entry` saw."""

    def entry(self, path: str) -> Entry | None:
        if path not in self._entries:
            # Of two threads that ask at once, the first one's version is the one for both.
            self._entries.setdefault(path, self._look_up(path))
        return self._entries[path]

    def _look_up(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        if name and self.lists_all and folder in self._entries and folder not in self._refusals:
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
        """Locating tries names that need not exist, so a refusal waits until one is needed."""
        try:
            with self.translating(path, "reach"), absence_suppressed():
                yield
        except (DeniedError, StandInError) as refusal:
            self._refusals[path] = copy.copy(refusal)  # Without its traceback.

    def _ask_about_shards(self, path: str) -> None:
        """Whoever needs a third shard of a set will need the next ones too, so ask at once."""
        if shard := _NUMBERED.fullmatch(path):
            head, first, tail, count = shard.groups()
            self._shards_asked[head + tail] += 1
            if self._shards_asked[head + tail] > 2:
                numbers = range(int(first), min(int(first) + self.concurrency, int(count)))
                for asked in [in_background(self.entry, f"{head}{n:05d}{tail}") for n in numbers]:
                    result_of(asked)

    def size(self, path: str) -> int:
        if path not in self._entries:
            self._ask_about_shards(path)
        entry = self.entry(path)
        if entry is None and path in self._refusals:
            raise copy.copy(self._refusals[path])
        if entry is None or entry.kind != "file":
            raise self.missing(path)
        return entry.size

    def version(self, path: str) -> str | None:
        entry = self.entry(path)
        return entry.version if entry else None

    def require_unchanged(self, path: str) -> None:
        with self._reading(path):
            if not self._is_unchanged(path):
                raise self.changed(path)

    @contextmanager
    def vouched_for(self, path: str, index: File) -> Iterator[None]:
        """Around a use of a file, ask whether the index that names it is still the same.

        If it is, after the file was looked up, then both are of one save. One answer serves all
        the files that were known by then.
        """
        rechecks = self._rechecks.setdefault(index.path, {})
        self.entry(path)
        with self._recheck_lock:
            if path not in rechecks:
                known = self._entries.copy().keys() - rechecks.keys()
                rechecks |= dict.fromkeys(known, in_background(index.require_unchanged))
            recheck = rechecks[path]
        try:
            yield
        except CheckpointError:
            self._await_recheck(recheck, index)  # A replacement would be the true cause.
            raise
        self._await_recheck(recheck, index)

    def _await_recheck(self, recheck: Future[None], index: File) -> None:
        try:
            result_of(recheck)
        except StorageError:
            self._rechecks.pop(index.path, None)  # The next use asks again.
            raise

    def _fetch_all(self, path: str, sink: Sink) -> None:
        while wanted := sink.room:
            with self._reading(path):
                self._fetch(path, sink)
            if sink.room == wanted:
                cause = f"the object is truncated: it now ends before byte {sink.stop:,}"
                raise Fault("truncated", self.shown(path), cause).error()

    @contextmanager
    def _reading(self, path: str) -> Iterator[None]:
        with self.translating(path, "read"):
            try:
                yield
            except Exception as error:
                # The file was there, and the range within it.
                if is_absence(error) or 416 in statuses_of(error):
                    raise self.changed(path) from None
                raise

    def shown(self, path: str) -> str:
        return repr(self.url.at(path))

    def missing(self, path: str) -> CheckpointError:
        remedy = "Upload it too; a checkpoint's files belong together"
        return Fault("missing", self.shown(path), "the file is missing", remedy=remedy).error()

    def changed(self, path: str) -> CheckpointError:
        cause = "the object was removed, replaced or truncated after the checkpoint was opened"
        return Fault("changed", self.shown(path), cause, remedy="Open it again").error()

    @contextmanager
    def translating(self, path: str, verb: str) -> Iterator[None]:
        """Make our errors of a file system's, whose own text may quote credentials."""
        try:
            yield
        except (CheckpointError, MemoryError):
            raise
        except Exception as error:
            detail = scrubbed(str(error), self.url, self.options).split("\nRequestId:")[0]
            detail = " ".join(detail.split()).rstrip(". ")[:500] or type(error).__name__
            where, remedy = self.shown(path), self._way_in()
            if is_denial(error):
                raise DeniedError(f"{where}: access is denied ({detail}). {remedy}.") from None
            remedy = f" {remedy}." if "credentials" in detail.lower() else ""
            raise StorageError(f"{where}: cannot {verb} it: {detail}.{remedy}") from None

    def _way_in(self) -> str:
        """What to do about a denial."""
        return f"Check the credentials ({option('--storage-option KEY=VALUE', 'storage_options=')})"
