"""A store on a web server, through the session of fsspec's HTTP file system.

The requests are our own. That file system takes a denial for a missing file, retries nothing, and
hands over a whole file as if it were the range when a server ignores `Range`.
"""

import html
import inspect
import re
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property, partial
from string import punctuation
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp
import fsspec
from fsspec.asyn import sync
from yarl import URL

from tfckpt_formats.limits import MAX_STATE_FILE_BYTES
from tfckpt_formats.storage.remote.store import FOLDER, Entry, Store
from tfckpt_formats.storage.remote.urls import WEB_SCHEMES
from tfckpt_formats.storage.spool import Spool

Result = TypeVar("Result")

_PAUSES = (0.1, 0.4, 1.6)  # Seconds before each further attempt.
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_ERRORS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
_SESSION_OPTIONS = ("client_kwargs", "get_client", "skip_instance_cache")
_REQUEST_OPTIONS = (
    *("allow_redirects", "auth", "cookies", "headers", "params"),
    *("proxy", "proxy_auth", "proxy_headers", "ssl", "timeout"),
)
_LINK = re.compile(r"""href=["']?([^"'\s>?#]+)""", re.IGNORECASE)


class _BusyError(OSError):
    """A status that may be gone at the next attempt."""


class _WholeFileError(Exception):
    """The server answers with the whole file, whatever range is asked for."""


class HttpStore(Store):
    lists_all = False  # A folder's page is whatever its author wrote.

    def forget(self) -> None:
        super().forget()
        self._versions: dict[str, str | None] = {}
        self._copies: dict[str, Spool] = {}
        self._without_ranges: set[str] = set()
        self._lock = threading.Lock()

    @cached_property
    def _fs(self) -> Any:
        options = dict(self.options)
        for scheme in (*WEB_SCHEMES, self.url.scheme):
            options |= self.options.get(scheme, {})
        # The rest may be meant for the other end of a conversion, and must not be sent here.
        known = {key: options[key] for key in _SESSION_OPTIONS + _REQUEST_OPTIONS if key in options}
        if "client_kwargs" in known and "get_client" not in known:  # S3 has an option of this name.
            taken = inspect.signature(aiohttp.ClientSession).parameters
            known["client_kwargs"] = {k: v for k, v in known["client_kwargs"].items() if k in taken}
        return fsspec.filesystem("http", **known)

    def _get(
        self, path: str, byte_range: str | None, take: Callable[[Any], Awaitable[Result]]
    ) -> Result:
        attempt = partial(sync, self._fs.loop, self._attempt, path, byte_range, take)
        for pause in _PAUSES:
            try:
                return attempt()  # type: ignore[no-any-return]
            except (_BusyError, *_PASSING_ERRORS):
                time.sleep(pause)
        return attempt()  # type: ignore[no-any-return]

    async def _attempt(
        self, path: str, byte_range: str | None, take: Callable[[Any], Awaitable[Result]]
    ) -> Result:
        options = {key: value for key, value in self._fs.kwargs.items() if key in _REQUEST_OPTIONS}
        options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
        if byte_range:
            options["headers"]["Range"] = f"bytes={byte_range}"
        if "timeout" not in self._fs.client_kwargs:  # The usual one ends any long download.
            options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=120))
        session = await self._fs.set_session()
        async with session.get(self._address(path), read_bufsize=1 << 20, **options) as response:
            _require_success(response)
            return await take(response)

    def _address(self, path: str) -> URL:
        """What was typed stays as it is spelled, since a signature may cover the spelling."""
        host, _, rest = path.partition("/")
        rest = quote(rest, safe="/%:@!$&'()*+,;=", errors="surrogateescape")
        origin = URL(f"{self.url.scheme}://{self.url.login}{host}")
        query = quote(self.url.query, safe=punctuation)
        return URL(f"{str(origin).rstrip('/')}/{rest}{query}", encoded=True)

    def _stat(self, path: str) -> Entry:
        if "/" not in path:
            return FOLDER
        # Not HEAD, which a URL signed for GET refuses.
        entry = self._get(path, "0-0", partial(self._describe, path))
        return entry or Entry("file", self._copy(path).size)

    async def _describe(self, path: str, response: Any) -> Entry | None:
        if response.history and response.url.path == f"{self._address(path).path}/":
            return FOLDER
        self._versions[path] = _version(response)
        if response.status == 416:
            return Entry("file", 0)
        size = _content_range(response)[1] if response.status == 206 else response.content_length
        if size is None or _is_encoded(response):
            size = None
        elif response.status == 206:
            await response.read()  # Frees the connection for the next request.
            return Entry("file", size)
        self._without_ranges.add(path)
        return None if size is None else Entry("file", size)

    def _list(self, folder: str) -> dict[str, Entry | None]:
        page = self._get(f"{folder}/", None, _page_text) if folder else ""
        base = urlsplit(f"{self.url.scheme}://{folder}/")
        found: dict[str, Entry | None] = {}
        for link in _LINK.findall(page):
            target = urlsplit(urljoin(base.geturl(), html.unescape(link).replace("[", "%5B")))
            above, _, name = target.path.rstrip("/").rpartition("/")
            is_inside = unquote(f"{above}/") == unquote(base.path)
            if target.netloc == base.netloc and is_inside and unquote(name).strip("."):
                found[name] = FOLDER if target.path.endswith("/") else None
        return found

    def _fetch(self, path: str, buffer: memoryview, offset: int) -> int:
        if path not in self._without_ranges:
            try:
                take = partial(self._fill, path, self.size(path), buffer, offset)
                return self._get(path, f"{offset}-{offset + len(buffer) - 1}", take)
            except _WholeFileError:
                self._without_ranges.add(path)
        copy = self._copy(path)
        if copy.size != self.size(path):
            raise self.changed(path)
        copy.read_into(buffer, offset)
        return len(buffer)

    async def _fill(
        self, path: str, file_size: int, buffer: memoryview, offset: int, response: Any
    ) -> int:
        start, size = _content_range(response)
        if response.status == 416 or size not in (None, file_size) or self._is_new(path, response):
            raise self.changed(path)
        wanted_all = response.status == 200 and len(buffer) == file_size
        if _is_encoded(response) or not (wanted_all or start == offset):
            raise _WholeFileError
        filled = 0
        async for piece in response.content.iter_any():
            if filled + len(piece) > len(buffer):
                raise _WholeFileError
            buffer[filled : filled + len(piece)] = piece
            filled += len(piece)
        return filled

    def _is_new(self, path: str, response: Any) -> bool:
        then, now = self._versions.get(path), _version(response)
        return bool(then and now and then != now)

    def _copy(self, path: str) -> Spool:
        """The file, downloaded once, for a server that knows no ranges."""
        with self._lock:
            if path not in self._copies:
                self._copies[path] = self._get(path, None, partial(self._download, path))
            return self._copies[path]

    async def _download(self, path: str, response: Any) -> Spool:
        copy = Spool(self.shown(path))
        async for piece in response.content.iter_any():
            copy.append(piece)
        return copy


def _require_success(response: Any) -> None:
    status = f"HTTP {response.status} {response.reason}"
    if response.status in (404, 410):
        raise FileNotFoundError(status)
    if response.status in (400, 401, 403, 407):  # 400 is for a signature that does not fit.
        raise PermissionError(status)
    if response.status not in (200, 203, 206, 416):
        raise (_BusyError if response.status in _PASSING_STATUSES else OSError)(status)


def _content_range(response: Any) -> tuple[int | None, int | None]:
    """Where the answer starts in the file, and the file's size, if it says."""
    given = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    return (int(given[1]), int(given[2])) if given else (None, None)


def _version(response: Any) -> str | None:
    headers: Mapping[str, str] = response.headers
    return headers.get("ETag") or headers.get("Last-Modified")


def _is_encoded(response: Any) -> bool:
    return bool(response.headers.get("Content-Encoding", "identity") != "identity")


async def _page_text(response: Any) -> str:
    page = bytearray()
    while response.content_type == "text/html" and len(page) < MAX_STATE_FILE_BYTES:
        if not (piece := await response.content.readany()):
            break
        page += piece
    return page.decode(errors="replace")
