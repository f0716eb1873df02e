"""Google Cloud Storage, through gcsfs."""

from collections.abc import Mapping
from typing import Any

from tfckpt_formats.errors import option
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore
from tfckpt_formats.storage.remote.proxies import with_proxies
from tfckpt_formats.storage.remote.sink import Sink


class GcsStore(FsspecStore):
    client = "gcsfs"
    pins_versions = True

    def _way_in(self) -> str:
        anonymous = option("token=anon", "token='anon'")
        return f"{super()._way_in()}; a public bucket needs {anonymous}"

    def _client_options(self) -> Mapping[str, Any]:
        options = dict(self.options)
        options |= options.pop(self.url.scheme, {})
        return options | {"session_kwargs": with_proxies(options.get("session_kwargs") or {})}

    def _cat(self, path: str, sink: Sink, **options: object) -> memoryview:
        """A generation that has been replaced is not found, unless the bucket keeps versions."""
        return super()._cat(path, sink, generation=self.version(path))

    def rename(self, source: str, target: str) -> bool:
        self.fs.mv_file(self.address(source), self.address(target))  # `mv` takes patterns.
        return True
