"""A bundle's slice of strings, variants, or a type that is not known yet."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.file_slice import checksum_error, require_range
from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, DecodedSlice, allocate
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import UnsupportedError, option
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.storage import File
from tfckpt_formats.v2.entries import Place

if TYPE_CHECKING:
    from tfckpt_formats.v2.strings import StoredStrings


class EncodedSlice(DecodedSlice):
    __slots__ = ("_verify", "big_endian", "crc", "file", "offset", "size")

    def __init__(
        self,
        name: str,
        dtype: DType,
        box: Box,
        file: File,
        place: Place,
        verify: bool,
        big_endian: bool,
    ) -> None:
        super().__init__(name, dtype, box)
        self.file, self.offset, self.size, self.crc = file, place.offset, place.size, place.crc
        self._verify, self.big_endian = verify, big_endian

    @property
    def nbytes(self) -> int:
        return self.size

    def _claim(self) -> tuple[File, int]:
        return self.file, self.size

    def check(self) -> None:
        if self.size:
            require_range(self.file, self.offset + self.size, self.name)

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        self.check()
        try:
            yield
        except MalformedError as error:
            fault = Fault("checksum", self.file.path, str(error), (self.name,))
            raise (impostor(self.file, fault.tensors) or fault).error() from None

    def _judge(self, crc: int) -> None:
        if self._verify and crc != self.crc:
            raise checksum_error(self.file, self.name)

    def decode(self) -> Array:
        self.check()
        out = allocate(self.shape, self.dtype, self.name)
        if out.size:
            self.decode_into(out)
        return out

    def decode_into(self, out: Array) -> None:
        from tfckpt_formats.v2.strings import decode_strings

        with self._parsing():
            data = self.file.read(self.offset, self.size)
            _, crc = decode_strings(data, out.size, self.big_endian, out.reshape(-1))
        self._judge(crc)

    def _sound_strings(self) -> StoredStrings:
        from tfckpt_formats.v2.strings import StoredStrings

        with self._parsing():
            strings = StoredStrings(
                self.file, self.offset, self.size, self.box.size, self.big_endian
            )
        self._judge(strings.checksum())
        return strings

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        if self.size <= most_bytes or not self.box.size:
            return super().chunks(most_bytes)
        return self._sound_strings().chunks(most_bytes)

    def encoded(self) -> tuple[bytes, int]:
        self.verify()
        return self.file.read(self.offset, self.size) if self.size else b"", self.crc

    def verify(self) -> None:
        from tfckpt_formats.v2.strings import plain_checksum, variants_checksum

        if self.dtype is dtypes.string:
            self.check()
            if self.box.size:
                self._sound_strings()
            return
        if self.big_endian:
            raise UnsupportedError(
                f"{self.file.path}: tensor {self.name!r}: a big-endian {self.dtype} cannot be "
                f"checked or copied. Leave it out with {option('--exclude', 'exclude=')}."
            )
        with self._parsing():
            if self.dtype is dtypes.variant:
                crc = variants_checksum(self.file, self.offset, self.size, self.box.size)
            else:
                crc = plain_checksum(self.file, self.offset, self.size)
        self._judge(crc)
