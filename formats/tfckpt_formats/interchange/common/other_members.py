"""The members of a zip that hold no tensors."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.slices import CHUNK_BYTES
from tfckpt_formats.errors import some_of
from tfckpt_formats.interchange.common.zip_members import fingerprint, require_sound
from tfckpt_formats.storage.zip import Member


@dataclass(frozen=True)
class OtherMembers(Extra):
    """Each format has a subclass, so that it keeps only its own."""

    members: Sequence[Member]

    @classmethod
    def among(cls, members: Sequence[Member]) -> tuple[Self, ...]:
        """Without folders, and what the macOS archiver adds."""
        files = [m for m in members if not m.name.endswith("/") and "__MACOSX/" not in m.name]
        return (cls(files),) if files else ()

    def describe(self) -> str:
        return f"the archive's members {some_of(member.name for member in self.members)}"

    def verify(self) -> None:
        for member in self.members:
            require_sound(member, member.name)

    def united(self, other: Self) -> list[Extra]:
        is_same = fingerprint(list(self.members)) == fingerprint(list(other.members))
        return [self] if is_same else super().united(other)

    def copy_to(self, archive: zipfile.ZipFile) -> None:
        for member in self.members:
            info = zipfile.ZipInfo(member.name)
            info.file_size = member.size  # It decides on zip64.
            with archive.open(info, "w") as copy:
                for offset in range(0, member.size, CHUNK_BYTES):
                    copy.write(member.read(offset, min(CHUNK_BYTES, member.size - offset)))
        self.verify()
