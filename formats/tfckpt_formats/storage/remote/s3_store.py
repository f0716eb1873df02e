"""Amazon S3 and its likes, through s3fs."""

from functools import partial
from typing import Any

from tfckpt_formats.errors import option
from tfckpt_formats.storage.remote.fsspec_store import FsspecStore
from tfckpt_formats.storage.remote.sink import Sink
from tfckpt_formats.storage.remote.waiting import BusyError, on_loop, with_retries

_MOST_PARTS = 10_000  # Of one object.
_PIECE_BYTES = 1 << 20


class S3Store(FsspecStore):
    client = "s3fs"
    pins_versions = True
    can_hold_back = True

    def forget(self) -> None:
        super().forget()
        self._version_ids: dict[str, str | None] = {}

    def _way_in(self) -> str:
        return f"{super()._way_in()}; a public bucket needs {option('anon=true', 'anon=True')}"

    def _fetch(self, path: str, sink: Sink) -> None:
        bucket, key, version_id = self.fs.split_path(self.address(path))
        request = {"Bucket": bucket, "Key": key, "Range": sink.byte_range, **self.fs.req_kw}
        if version_id := version_id or self._version_id(path):
            request["VersionId"] = version_id
        download = partial(self._download, path, self.version(path), request, sink)
        with_retries(lambda: on_loop(self.fs, download()))

    def _version_id(self, path: str) -> str | None:
        """With the option `version_aware`, a reader keeps its version when another is written."""
        if self.fs.version_aware and path not in self._version_ids:
            info = self.fs.info(self.address(path), refresh=True)
            self._version_ids[path] = info.get("VersionId")
        return self._version_ids.get(path)

    async def _download(
        self, path: str, etag: str | None, request: dict[str, Any], sink: Sink
    ) -> None:
        """Unlike `cat_file`, this sees the answer's ETag, and gathers no copy of the range."""
        response = await self.fs._call_s3("get_object", **request)
        body, start = response["Body"], sink.offset
        try:
            if etag and response.get("ETag", etag).strip('"') != etag:
                raise self.changed(path)
            at = start if response.get("ContentRange") else 0
            try:
                while sink.room and (piece := await body.read(_PIECE_BYTES)):
                    sink.take(piece, at)
                    at += len(piece)
            except Exception as error:
                if sink.offset == start:  # Otherwise the next request takes it up from here.
                    raise BusyError(error) from None
        finally:
            body.close()

    def copy(self, source: str, target: str) -> None:
        # Left to itself, s3fs copies in parts of 50 MiB, whatever their number.
        part_bytes = max(self.fs.default_block_size, -(-self._stat(source).size // _MOST_PARTS))
        self.fs.cp_file(self.address(source), self.address(target), block=part_bytes)
