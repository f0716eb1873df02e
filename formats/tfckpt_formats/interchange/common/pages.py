"""Small reads all over a file, for formats whose descriptions lie between their tensors."""

from functools import lru_cache

from tfckpt_formats.storage import File

_MOST_PAGES = 64


class Pages:
    """A file, with the pages that were read last kept at hand. Threads may share it."""

    def __init__(self, file: File) -> None:
        self.file = file
        self._page_bytes = page_bytes = file.gap_bytes

        @lru_cache(_MOST_PAGES)
        def page(number: int) -> bytes:
            start = number * page_bytes
            return file.read(start, min(page_bytes, file.size - start))

        self._page = page

    def read(self, offset: int, size: int) -> bytes:
        self.file.require(offset + size)
        if size > self._page_bytes:
            return self.file.read(offset, size)
        number, start = divmod(offset, self._page_bytes)
        found = self._page(number)[start : start + size] if size else b""
        return found if len(found) == size else found + self._page(number + 1)[: size - len(found)]

    def number(self, offset: int, size: int, signed: bool = False) -> int:
        return int.from_bytes(self.read(offset, size), "little", signed=signed)
