"""A bundle's slice of strings, variants, or a type that is not known yet."""

from collections.abc import Callable
from math import prod
from typing import TypeVar

from tfckpt_formats import checksum, dtypes
from tfckpt_formats.boxes import Box
from tfckpt_formats.bundle.entries import Place
from tfckpt_formats.dtypes import DType
from tfckpt_formats.engine import Array
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.file_slice import checksum_error, require_range
from tfckpt_formats.impostors import impostor
from tfckpt_formats.slices import DecodedSlice, allocate
from tfckpt_formats.storage import File

Value = TypeVar("Value")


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

    def check(self) -> None:
        if self.size:
            require_range(self.file, self.offset + self.size, self.name)

    def _checked(self, parse: Callable[[bytes], tuple[Value, int]]) -> Value:
        """What `parse` makes of the stored bytes, if the checksum that it finds is right."""
        self.check()
        try:
            value, crc = parse(self.file.read(self.offset, self.size) if self.size else b"")
        except MalformedError as error:
            fault = Fault("checksum", self.file.path, str(error), (self.name,))
            raise (impostor(self.file, fault.tensors) or fault).error() from None
        if self._verify and crc != self.crc:
            raise checksum_error(self.file, self.name)
        return value

    def decode(self) -> Array:
        from tfckpt_formats.bundle.strings import decode_strings

        count = prod(self.shape)
        if not count:
            return allocate(self.shape, self.dtype, self.name)
        strings = self._checked(lambda data: decode_strings(data, count, self.big_endian))
        return strings.reshape(self.shape)

    def encoded(self) -> tuple[bytes, int]:
        if self.big_endian:
            raise UnsupportedError(
                f"{self.file.path}: tensor {self.name!r}: a big-endian {self.dtype} cannot be "
                "copied. Leave it out with --exclude."
            )
        return self._checked(lambda data: (data, self._opaque_checksum(data))), self.crc

    def _opaque_checksum(self, data: bytes) -> int:
        from tfckpt_formats.bundle.strings import variants_checksum

        if self.dtype is dtypes.variant:
            return variants_checksum(data, prod(self.shape))
        return checksum.mask(checksum.extend(0, data))

    def verify(self) -> None:
        if self.dtype is dtypes.string:
            self.decode()
        else:
            self.encoded()
