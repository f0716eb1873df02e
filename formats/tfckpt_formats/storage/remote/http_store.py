"""A store on a web server, through the session of fsspec's HTTP file system.

The requests are our own. That file system takes a denial for a missing file, retries nothing, and
hands over a whole file as if it were the range when a server ignores `Range`.
"""

import html
import inspect
import re
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from string import punctuation
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urljoin, urlsplit

import aiohttp
import fsspec
from yarl import URL

from tfckpt_formats.faults import Fault
from tfckpt_formats.limits import MAX_STATE_FILE_BYTES
from tfckpt_formats.storage.remote.http_answers import Version, extent_of, require_success
from tfckpt_formats.storage.remote.inherited import keep_open_in_children
from tfckpt_formats.storage.remote.proxies import with_proxies
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.store import FOLDER, Entry, StandInError, Store
from tfckpt_formats.storage.remote.urls import WEB_SCHEMES
from tfckpt_formats.storage.remote.waiting import BusyError, on_loop, with_retries
from tfckpt_formats.storage.spool import Spool

Result = TypeVar("Result")

_PASSING_ERRORS = (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError)
# Mirrors behind one address may each have an ETag of their own. Nothing tells that from a
# replacement, except that asking again brings the first one back.
_MIRROR_TRIES = 32
_SESSION_OPTIONS = ("client_kwargs", "get_client", "skip_instance_cache")
_REQUEST_OPTIONS = (
    *("allow_redirects", "auth", "cookies", "headers", "params"),
    *("proxy", "proxy_auth", "proxy_headers", "ssl", "timeout"),
)
_FIRST_BYTE = "bytes=0-0"
_LINK = re.compile(r"""href=["']?([^"'\s>?#]+)""", re.IGNORECASE)
_PAGE_START = re.compile(r"\ufeff?\s*<[!?a-z][-a-z\d]*[\s>]", re.IGNORECASE)


class _WholeFileError(Exception):
    """The server does not answer with the range that is asked for."""


class _OtherVersionError(Exception):
    """The answer is of another version of the file than the first answer was."""


class HttpStore(Store):
    lists_all = False  # A folder's page is whatever its author wrote.

    def disconnect(self) -> None:
        super().disconnect()
        self._lock = threading.Lock()
        self._fs: Any = None

    def forget(self) -> None:
        super().forget()
        self._versions: dict[str, Version] = {}
        self._copies: dict[str, Spool] = {}
        self._without_ranges: set[str] = set()

    def _connect(self) -> Any:
        options = dict(self.options)
        for scheme in (*WEB_SCHEMES, self.url.scheme):
            options |= self.options.get(scheme, {})
        # The rest may be meant for the other end of a conversion, and must not be sent here.
        known = {key: options[key] for key in _SESSION_OPTIONS + _REQUEST_OPTIONS if key in options}
        session = known.get("client_kwargs") or {}
        if "get_client" not in known:  # S3 has an option `client_kwargs` too.
            taken = inspect.signature(aiohttp.ClientSession).parameters
            session = with_proxies({key: session[key] for key in session if key in taken})
            # A signature may cover the spelling of the URL that a redirect gives.
            session.setdefault("requote_redirect_url", False)
            session["middlewares"] = (_quote_what_is_illegal, *session.get("middlewares", ()))
        fs = fsspec.filesystem("http", **known | {"client_kwargs": session})
        keep_open_in_children(fs)
        return fs

    def _get(
        self, path: str, byte_range: str | None, take: Callable[[Any], Awaitable[Result]]
    ) -> Result:
        fs = self._fs = self._fs or self._connect()
        for _ in range(_MIRROR_TRIES):
            with suppress(_OtherVersionError):
                return with_retries(lambda: on_loop(fs, self._attempt(path, byte_range, take)))
        raise self.changed(path)

    async def _attempt(
        self, path: str, byte_range: str | None, take: Callable[[Any], Awaitable[Result]]
    ) -> Result:
        options = {key: value for key, value in self._fs.kwargs.items() if key in _REQUEST_OPTIONS}
        options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
        if byte_range:
            options["headers"]["Range"] = byte_range
        if "timeout" not in self._fs.client_kwargs:  # The usual one ends any long download.
            options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=30, sock_read=120))
        session = await self._fs.set_session()
        try:
            async with session.get(self._address(path), read_bufsize=1 << 20, **options) as answer:
                require_success(answer)
                return await take(answer)
        except _PASSING_ERRORS as error:
            raise BusyError(error) from None
        except aiohttp.TooManyRedirects:
            raise OSError("the server redirects too often, perhaps in a circle") from None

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
        entry, says_html = self._get(path, _FIRST_BYTE, partial(self._describe, path))
        # Some servers call every file HTML, so the content decides.
        if says_html and _PAGE_START.match(self._get(path, "bytes=0-511", _page_text)):
            cause = "the server answers with an HTML page, not the real file"
            remedy = "It may be an error or login page; give the URL of the raw file"
            raise StandInError(Fault("html-page", self.shown(path), cause, remedy=remedy))
        return entry or Entry("file", self._copy(path).size)

    async def _describe(self, path: str, response: Any) -> tuple[Entry | None, bool]:
        """The entry, if the answer tells it, and whether the server calls the file HTML."""
        if response.history and response.url.path == f"{self._address(path).path}/":
            return FOLDER, False
        if response.status == 416:
            return Entry("file", 0), False
        self._versions.setdefault(path, Version.of(response))
        size = extent_of(response).file_size
        if size is None or response.status != 206:
            self._without_ranges.add(path)
        elif response.content_length == 1:
            await response.read()  # Frees the connection for the next request.
        return None if size is None else Entry("file", size), response.content_type == "text/html"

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

    def _require_same(self, path: str, response: Any) -> None:
        entry, size = self._entries.get(path), extent_of(response).file_size
        if response.status == 416 or (entry and size not in (None, entry.size)):
            raise self.changed(path)
        if path in self._versions and not self._versions[path].matches(Version.of(response)):
            response.close()  # A balancer may keep each connection with one mirror.
            raise _OtherVersionError

    def _is_unchanged(self, path: str) -> bool:
        async def check(response: Any) -> bool:
            self._require_same(path, response)
            return True

        return not self.size(path) or self._get(path, _FIRST_BYTE, check)

    def _fetch(self, path: str, sink: Sink) -> None:
        size = self.size(path)
        if path not in self._without_ranges:
            try:
                return self._get(path, sink.byte_range, partial(self._fill, path, size, sink))
            except _WholeFileError:
                self._without_ranges.add(path)
        copy = self._copy(path)
        if copy.size != size:
            raise self.changed(path)
        return sink.take(copy.read(sink.offset, sink.room), sink.offset)

    async def _fill(self, path: str, file_size: int, sink: Sink, response: Any) -> None:
        """A 206 may hold less than the range, or start before it, at a block's edge."""
        self._require_same(path, response)
        at, start = extent_of(response).start, sink.offset
        if at is None or at > start or (response.status != 206 and sink.room != file_size):
            raise _WholeFileError
        try:
            while sink.room and (piece := await response.content.readany()):
                sink.take(piece, at)
                at += len(piece)
        except _PASSING_ERRORS:
            if sink.offset == start:  # Otherwise the next request takes it up from here.
                raise

    def _copy(self, path: str) -> Spool:
        """The file, downloaded once, for a server that knows no ranges."""
        with self._lock:
            if path not in self._copies:
                self._copies[path] = self._get(path, None, partial(self._download, path))
            return self._copies[path]

    async def _download(self, path: str, response: Any) -> Spool:
        self._require_same(path, response)
        copy = Spool(self.shown(path))
        async for piece in response.content.iter_any():
            copy.append(piece)
        return copy


async def _quote_what_is_illegal(request: Any, send: Any) -> Any:
    """Some servers redirect to a name with its spaces and accents bare."""
    address = quote(str(request.url), safe=punctuation, errors="surrogateescape")
    request.url = URL(address, encoded=True)
    return await send(request)


async def _page_text(response: Any) -> str:
    page = bytearray()
    while response.content_type == "text/html" and len(page) < MAX_STATE_FILE_BYTES:
        if not (piece := await response.content.readany()):
            break
        page += piece
    return page.decode(errors="replace")
