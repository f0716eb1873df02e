"""What the status and headers of an aiohttp response mean, by RFC 9110."""

import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from tfckpt_formats.storage.remote.waiting import BusyError

_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def require_success(response: Any) -> None:
    status = f"HTTP {response.status} {response.reason}"
    if response.status in (404, 410):
        raise FileNotFoundError(status)
    if response.status == 407:
        raise PermissionError(f"{status}; put the login into the proxy variable's URL")
    if response.status in (400, 401, 403):  # 400 is for a signature that does not fit.
        raise PermissionError(status)
    if response.status in _PASSING_STATUSES:
        raise BusyError(status, _retry_after(response))
    if response.status not in (200, 203, 206, 416):
        raise OSError(status)


def _retry_after(response: Any) -> float | None:
    """It is seconds or a date. The date is by the server's clock, which may not be ours."""
    if (asked := response.headers.get("Retry-After", "").strip()).isdecimal():
        return float(asked)
    then = _time(response, "Retry-After")
    return None if then is None else then - (_time(response, "Date") or time.time())


def _time(response: Any, header: str) -> int | None:
    parts = parsedate_tz(response.headers.get(header, ""))
    return mktime_tz(parts) if parts and parts[0] < 10_000 else None


def is_encoded(response: Any) -> bool:
    return bool(response.headers.get("Content-Encoding", "identity").lower() != "identity")


class Extent(NamedTuple):
    start: int | None  # Where in the file the content starts.
    file_size: int | None


def extent_of(response: Any) -> Extent:
    if is_encoded(response):  # Then all numbers count compressed bytes.
        return Extent(None, None)
    if response.status != 206:
        return Extent(0, response.content_length)
    header = response.headers.get("Content-Range", "")
    given = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", header, re.IGNORECASE)
    if given is None:
        return Extent(None, None)
    return Extent(int(given[1]), int(given[2]) if given[2] else None)


class Version(NamedTuple):
    """What tells one content of a URL from the next."""

    tag: str
    is_weak: bool
    modified: int | None
    is_settled: bool  # That second was over, so any later change gets another date.
    origin: str  # Where the redirects led.

    @classmethod
    def of(cls, response: Any) -> "Version":
        tag = response.headers.get("ETag", "")
        modified, now = _time(response, "Last-Modified"), _time(response, "Date")
        is_settled = modified is not None and modified < (now or time.time() - 1)
        origin = str(response.url.origin())
        return cls(tag.removeprefix("W/"), tag.startswith("W/"), modified, is_settled, origin)

    def matches(self, later: "Version") -> bool:
        if not (self.tag and later.tag):
            return None in (self.modified, later.modified) or self.modified == later.modified
        if self.tag == later.tag:
            return True
        # Weak tags, and those of another mirror, may differ for the same bytes. The date decides.
        is_comparable = not (self.is_weak or later.is_weak) and self.origin == later.origin
        return not is_comparable and self.is_settled and self.modified == later.modified
