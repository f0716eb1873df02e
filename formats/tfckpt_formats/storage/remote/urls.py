"""Taking a URL apart, so that its path can change and its credentials stay out of sight."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from urllib.parse import unquote

from tfckpt_formats.errors import InvalidArgumentError

_URL = re.compile(
    r"(?P<wrappers>(?:[\w+.-]+(?:://)?::)*)(?P<scheme>[\w+.-]+)://(?P<rest>.*)", re.DOTALL
)
_SECRET_OPTION = re.compile(
    "key|secret|token|pass|user|auth|cookie|credential|sig|header|param|proxy|connection", re.I
)
WEB_SCHEMES = ("http", "https")
S3_SCHEMES = ("s3", "s3a")
GCS_SCHEMES = ("gs", "gcs")
AZURE_SCHEMES = ("az", "abfs", "abfss")
BUCKET_SCHEMES = (*S3_SCHEMES, *GCS_SCHEMES, *AZURE_SCHEMES, "oss")


@dataclass(frozen=True, repr=False)
class Url:
    """`wrappers scheme://login path query ::container`. Only `revealed` shows the secrets."""

    wrappers: str  # Such as "simplecache::".
    scheme: str
    login: str  # With its "@".
    path: str  # From the host or bucket on.
    query: str  # With its "?".
    container: str  # The path or URL of what holds it, as in zip://path::container.

    @classmethod
    def parse(cls, text: str) -> "Url":
        parts = _URL.fullmatch(text)
        if parts is None:
            raise InvalidArgumentError(
                f"{shown(text.rpartition('::')[2])}: a chain of file systems needs a URL, "
                "as in zip://model.ckpt::model.zip"
            )
        scheme, rest, container = parts["scheme"], parts["rest"], ""
        is_web = scheme.lower() in WEB_SCHEMES
        if not is_web:
            rest, _, container = rest.partition("::")
        # Elsewhere, NAME@ with no password is a revision or an account, and "?" may be a glob's.
        login = re.match(r"([^/?]*@)?" if is_web else r"([^/]*:[^/]*@)?", rest)
        assert login is not None
        rest = rest[login.end() :].partition("#")[0] if is_web else rest[login.end() :]
        query = re.search(r"\?\w" if is_web else r"\?\w[^?/]*=", rest)
        cut = query.start() if query else len(rest)
        return cls(parts["wrappers"], scheme.lower(), login[0], rest[:cut], rest[cut:], container)

    def at(self, path: str) -> "Url":
        return replace(self, path=path)

    def revealed(self, *, chained: bool = True) -> str:
        own = f"{self.scheme}://{self.login}{self.path}{self.query}"
        container = self.container and f"::{self.container}"
        return f"{self.wrappers}{own}{container}" if chained else own

    def secrets(self) -> Iterator[str]:
        values = (pair.rpartition("=")[2] for pair in self.query[1:].split("&"))
        for secret in (self.query[1:], *self.login[:-1].split(":"), *values):
            yield from (secret, unquote(secret))
        if _URL.fullmatch(self.container):
            yield from Url.parse(self.container).secrets()

    def __repr__(self) -> str:
        container = self.container and f"::{shown(self.container)}"
        return f"{self.wrappers}{self.scheme}://{self.path}{container}"


def shown(path: str) -> str:
    """A path or URL without its credentials."""
    return repr(Url.parse(path)) if _URL.fullmatch(path) else path


def scrubbed(text: str, url: Url, options: Mapping[str, object]) -> str:
    """Another library's message, with any credentials that it repeats taken out."""
    text = re.sub(r"(://)[^/\s]*@", r"\1", text)
    text = re.sub(r"(://[^?\s]*)\?\w[^\s'\"]*", r"\1", text)
    for secret in sorted({*url.secrets(), *_secret_values(options)}, key=len, reverse=True):
        # A short one is hidden only as a whole word, or it would take bites out of others.
        pattern = re.escape(secret) if len(secret) > 7 else rf"\b{re.escape(secret)}\b"
        text = re.sub(pattern, "***", text) if secret else text
    return text


def _secret_values(value: object, is_secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _secret_values(inner, is_secret or bool(_SECRET_OPTION.search(str(key))))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _secret_values(inner, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
