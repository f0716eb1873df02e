"""Tensors in zip members, under their CRC32: .npz, .keras and PyTorch files are zips."""

import zipfile
import zlib
from collections.abc import Iterator

from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.file_slice import FileSlice, checksum_error
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.contents import require_modest_expansion
from tfckpt_formats.storage import File
from tfckpt_formats.storage.spool import Shelf
from tfckpt_formats.storage.zip import Member, directory_of, open_member, starts_as_zip


def members(archive: File) -> list[Member]:
    try:
        infos = directory_of(archive)
    except CheckpointError:
        raise
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError, OverflowError) as error:
        if starts_as_zip(archive) and not zipfile.is_zipfile(archive.stream()):
            cause = f"it is truncated: it ends after {archive.size:,} bytes, with no zip directory"
            raise Fault("truncated", archive.path, cause).error() from None
        raise MalformedError(f"its zip directory is truncated or corrupt ({error})") from None
    # Stored members count too, since a directory can list the same bytes many times.
    require_modest_expansion(archive, ((info.file_size, info.filename) for info in infos))
    shelf = Shelf(archive.path)
    return [open_member(archive, info, shelf) for info in infos]


def require_sound(member: Member, tensor: str) -> None:
    if not member.is_sound():
        raise checksum_error(member, tensor)


def fingerprint(listed: list[Member]) -> int:
    return zlib.crc32(ascii([(member.name, member.size, member.crc) for member in listed]).encode())


class CheckedSlice(StoredSlice):
    """A slice that lies in a member, whose first read takes all the member through its CRC32."""

    __slots__ = ("_inner", "_member", "_offset")

    def __init__(self, inner: StoredSlice, member: Member, offset: int = 0) -> None:
        """`offset` is where the slice starts in the member, if that is known."""
        super().__init__(inner.name, inner.dtype, inner.box)
        self._inner, self._member, self._offset = inner, member, offset

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def check(self) -> None:
        self._inner.check()

    def expect_rereading(self) -> None:
        self._member.may_stream = False

    def plan_read(self, plan: ReadPlan, out: Array, start: Shape) -> None:
        if out.shape == self.shape and out.flags.c_contiguous:
            plan.jobs.append(lambda: self._fill_in_one_pass(out.reshape(-1)))
        else:
            self._check_member()
            self._inner.plan_read(plan, out, start)

    def in_file(self) -> FileSlice | None:
        self._check_member()
        return self._inner.in_file()

    def _check_member(self) -> None:
        self._member.place()  # Checking a compressed one and its windows then share one pass.
        require_sound(self._member, self.name)

    def _fill_in_one_pass(self, flat: Array) -> None:
        filled = 0
        for chunk in self.chunks():
            flat[filled : filled + len(chunk)] = chunk
            filled += len(chunk)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        self._member.sum_up_to(self._offset)
        remaining = self.box.size
        for chunk in self._inner.chunks(most_bytes):
            remaining -= len(chunk)
            if not remaining:
                require_sound(self._member, self.name)
            yield chunk
