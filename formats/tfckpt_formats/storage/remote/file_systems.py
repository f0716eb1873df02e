"""Getting the fsspec file system of a URL."""

import logging
from collections.abc import Mapping
from typing import Any

import fsspec

from tfckpt_formats.errors import UnsupportedError, import_extra, suggest
from tfckpt_formats.storage.remote.inherited import keep_open_in_children
from tfckpt_formats.storage.remote.urls import (
    AZURE_SCHEMES,
    GCS_SCHEMES,
    S3_SCHEMES,
    WEB_SCHEMES,
    Url,
)

# The module that serves each scheme, and our extra that installs it.
_EXTRAS = {
    **dict.fromkeys(S3_SCHEMES, ("s3fs", "s3")),
    **dict.fromkeys(GCS_SCHEMES, ("gcsfs", "gcs")),
    **dict.fromkeys(AZURE_SCHEMES, ("adlfs", "azure")),
    **dict.fromkeys(WEB_SCHEMES, ("aiohttp", "http")),
    "hf": ("huggingface_hub", "hf"),
}

# gcsfs logs a traceback for an error that it also raises. With no handler, Python would print it.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def open_file_system(url: Url, options: Mapping[str, Any]) -> Any:
    require_file_system(url)
    chain = url.revealed()
    own = {
        key: value
        for key, value in options.items()
        if not _is_for_a_protocol(key, value) or f"{key}:" in chain
    }
    fs = fsspec.url_to_fs(chain, **own)[0]
    keep_open_in_children(fs)
    fs.invalidate_cache()  # fsspec shares instances, with listings of any age.
    return fs


def _is_for_a_protocol(key: str, value: object) -> bool:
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


def is_served_by(url: Url, package: str) -> bool:
    """Whether a package's own file system gets the requests, and no cache or plug-in."""
    if url.wrappers or url.container:
        return False
    registered = fsspec.registry.get(url.scheme)
    return registered is None or registered.__module__.partition(".")[0] == package
