"""Azure Blob Storage, through adlfs and the client that it holds."""

import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from tfckpt_formats.errors import option
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.waiting import on_loop

Result = TypeVar("Result")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0  # Seconds between two looks at a pending copy.


class AzureStore(FsspecStore):
    client = "adlfs"
    pins_versions = True
    copies_in_one_step = False  # A copy may be pending, and its target is empty until it is done.

    def _way_in(self) -> str:
        return f"{super()._way_in()}; a public container needs {option('anon=true', 'anon=True')}"

    def _ask(self, path: str, request: Callable[[Any], Coroutine[Any, Any, Result]]) -> Result:
        container, name, _ = self.fs.split_path(self.address(path))
        return on_loop(self.fs, request(self.fs.service_client.get_blob_client(container, name)))

    def _fetch(self, path: str, sink: Sink) -> None:
        """Unlike `cat_file`, this sees the answer's ETag."""
        etag, version_id = self.version(path), self.fs.split_path(self.address(path))[2]

        async def download(blob: Any) -> None:
            answer = await blob.download_blob(
                sink.offset, sink.room, version_id=version_id, **self.fs._timeout_kwargs
            )
            if etag and answer.properties.etag.strip('"') != etag:
                raise self.changed(path)
            sink.take(await answer.readall(), sink.offset)

        self._ask(path, download)

    def copy(self, source: str, target: str) -> None:
        """To a name that is free. Unlike `cp_file`, this waits until the copy is done."""
        container, name, _ = self.fs.split_path(self.address(source))
        url = self.fs.service_client.get_blob_client(container, name).url
        status = self._ask(target, lambda blob: blob.start_copy_from_url(url))["copy_status"]
        pause, reason = _FIRST_PAUSE, None
        while status == "pending":
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            copy = self._ask(target, lambda blob: blob.get_blob_properties()).copy
            status, reason = copy.status, copy.status_description
        if status != "success":
            with suppress(Exception):
                self.fs.rm_file(self.address(target))
            raise OSError(f"the store's copy did not succeed ({reason or status})")
