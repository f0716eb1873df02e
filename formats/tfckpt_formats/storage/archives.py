"""The inside of a zip or tar archive, as a place to read. Nothing is unpacked under its own name.

Members that are stored plainly are read in place, by range. Compressed ones go to one nameless
temporary file: a zip's on first use, and a tar's all at once, since it has no list of members.
"""

import bz2
import gzip
import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

from tfckpt_formats import limits
from tfckpt_formats.errors import CheckpointError, LimitError, UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError, fault_of
from tfckpt_formats.storage.interface import File, Location, Staging
from tfckpt_formats.storage.spool import Shelf, Spool
from tfckpt_formats.storage.zip import Member, directory_of, open_member, starts_as_zip

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)
_MOST_DEPTH = 64  # Of folders in a member's name.


def root_of(location: Location) -> Location | None:
    """The top folder in a file, if that is an archive."""
    file = location.open()
    try:
        kind = _kind_of(file)
    finally:
        file.close()
    return ArchiveLocation(Archive(location, kind), "") if kind else None


def _kind_of(file: File) -> Literal["zip", "tar"] | None:
    if starts_as_zip(file):
        return "zip"
    with suppress(*_DAMAGE):
        decompress = _decompressor(file)
        head = (decompress(file.stream()) if decompress else file.stream()).read(262)
        return "tar" if head[257:] == b"ustar" else None
    return None


def _decompressor(file: File) -> Callable[..., Any] | None:
    head = file.read(0, min(file.size, 8))
    return next(
        (opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), None
    )


class _Member(NamedTuple):
    size: int
    place: Callable[[], tuple[File, int]]  # The file that holds its plain bytes, and where.


class Archive:
    """Read when it is first asked about."""

    def __init__(self, location: Location, kind: str) -> None:
        self.location, self.kind = location, kind
        self._opened: dict[zipfile.ZipInfo, Member] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Archive, (self.location, self.kind)

    @cached_property
    def file(self) -> File:
        return self.location.open()

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf(self.file.path)

    @cached_property
    def members(self) -> dict[str, _Member]:
        with self._reading():
            listed = self._zip_members() if self.kind == "zip" else self._tar_members()
            return {key: member for name, member in listed if (key := _key_of(name))}

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = defaultdict(set, {"": set()})
        for path in self.members:
            limits.require_within(path.count("/"), _MOST_DEPTH, f"{self.location}: a name's depth")
            while path:
                path, _, name = path.rpartition("/")
                folders[path].add(name)
        return dict(folders)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MalformedError as error:
            raise self._damage(str(error)) from None
        except CheckpointError as error:
            # To a checkpoint's reader, an "entry" would be one of its own index.
            if (fault := fault_of(error)) and fault.kind == "entry":
                raise self._damage(fault.cause) from None
            raise
        except (*_DAMAGE, ValueError, struct.error) as error:
            raise self._damage(str(error)) from None
        except (NotImplementedError, RuntimeError):
            raise UnsupportedError(
                f"{self.location}: this {self.kind} archive is encrypted, or compressed in a way "
                "that Python cannot read. Unpack it first."
            ) from None

    def _damage(self, detail: str) -> CheckpointError:
        cause = f"the {self.kind} archive is truncated or corrupt ({detail[:200]})"
        return Fault("archive", str(self.location), cause, (), "Download it again").error()

    def _zip_members(self) -> Iterator[tuple[str, _Member]]:
        for info in directory_of(self.file):
            if info.compress_type == zipfile.ZIP_STORED:
                self.file.require(info.header_offset + info.file_size)
            else:
                self._require_modest(info.file_size)
            yield info.filename, _Member(info.file_size, partial(self._place_in_zip, info))

    def _place_in_zip(self, info: zipfile.ZipInfo) -> tuple[File, int]:
        with self._reading():
            if info not in self._opened:
                member = open_member(self.file, info, self._shelf)
                if member.is_compressed:
                    self._require_modest(self._shelf.size + member.size)
                self._opened.setdefault(info, member)
            member = self._opened[info]
            place = member.place()
            if member.is_compressed and not member.is_sound():
                raise MalformedError(f"the checksum of {info.filename!r} does not match")
            return place

    def _tar_members(self) -> Iterator[tuple[str, _Member]]:
        plain = self.file
        if decompress := _decompressor(plain):
            with decompress(plain.stream()) as source:
                plain = Spool(plain.path)
                while piece := source.read(1 << 20):
                    self._require_modest(plain.size + len(piece))
                    plain.append(piece)
        with tarfile.open(fileobj=plain.stream(), mode="r:") as archive:
            infos = {_key_of(info.name): info for info in archive}
        for name, info in infos.items():
            if info.islnk() or info.issym():  # Followed once, and only to another member.
                above = posixpath.dirname(name) if info.issym() else ""
                info = infos.get(_key_of(posixpath.join(above, info.linkname)), info)
            if info.isreg() and not info.issparse():
                plain.require(info.offset_data + info.size)
                yield name, _Member(info.size, partial(_at, plain, info.offset_data))

    def _require_modest(self, expanded: int) -> None:
        most = limits.most_expanded(self.file.size)
        if expanded > most:
            raise LimitError(
                f"{self.location}: this archive expands past tfckpt's limit of {most:,} bytes for "
                "one of its size. If you trust it, unpack it first."
            )


def _at(file: File, offset: int) -> tuple[File, int]:
    return file, offset


def _key_of(name: str) -> str:
    """A member's name from the root, which `..` cannot leave."""
    return posixpath.normpath("/" + name.replace("\\", "/").lstrip("/")).lstrip("/")


class ArchiveLocation(Location):
    def __init__(self, archive: Archive, path: str) -> None:
        super().__init__(path)
        self._archive, self._key = archive, _key_of(path)

    def at(self, path: str) -> Self:
        return type(self)(self._archive, path)

    def __str__(self) -> str:
        return f"{self._archive.kind}://{self.path}::{self._archive.location}"

    def as_data(self) -> dict[str, Any]:
        container = self._archive.location.as_data()
        return {"path": self.path, "archive": self._archive.kind, "container": container}

    def absolute(self) -> Self:
        return type(self)(Archive(self._archive.location.absolute(), self._archive.kind), self.path)

    def kind(self) -> Literal["file", "folder"] | None:
        if self._key in self._archive.members:
            return "file"
        return "folder" if self._key in self._archive.folders else None

    def names(self) -> list[str]:
        return sorted(self._archive.folders.get(self._key, ()))

    def open(self, *, hold: bool = True) -> File:
        if not self.is_file():
            remedy = "Pack it too; a checkpoint's files belong together"
            raise Fault("missing", str(self), "the file is missing", remedy=remedy).error()
        return _MemberFile(str(self), self._archive.members[self._key], self._archive.file)

    def staging(self, *, sync: bool) -> AbstractContextManager[Staging]:
        raise UnsupportedError(
            f"{self}: an archive can only be read. Write to a folder, and pack that."
        )


class _MemberFile(File):
    def __init__(self, path: str, member: _Member, archive: File) -> None:
        self.path, self.size, self._member = path, member.size, member
        self.step_bytes, self.gap_bytes = archive.step_bytes, archive.gap_bytes
        self.concurrency = archive.concurrency

    @cached_property
    def _place(self) -> tuple[File, int]:
        return self._member.place()

    def place(self) -> tuple[File, int]:
        return self._place

    def read_into(self, buffer: memoryview, offset: int) -> None:
        self.require(offset + len(buffer))
        file, start = self._place
        file.read_into(buffer, start + offset)
