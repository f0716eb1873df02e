"""Opening one file of any of these formats as a checkpoint."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.impostors import impostor
from tfckpt_formats.core.process_state import collector_paused
from tfckpt_formats.errors import LimitError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange.common.contents import Contents
from tfckpt_formats.interchange.common.unpack import unpack
from tfckpt_formats.storage import File, Location
from tfckpt_formats.storage.local import LocalLocation

# Lists a file. The flag says whether reads are to be checksummed.
Lister: TypeAlias = Callable[[File, bool], Contents]

_SAMPLE_BYTES = 16 << 10


def read_file(location: Location, format: str, lister: Lister, verify: bool) -> Checkpoint:
    file = location.open()
    with parsing(file):
        return checkpoint_in(location, file, format, lister(file, verify))


def checkpoint_in(location: Location, file: File, format: str, contents: Contents) -> Checkpoint:
    with collector_paused():
        tensors, shard_count = unpack(contents, file.path)
    fingerprint = contents.fingerprint
    if fingerprint is None:
        fingerprint = _stand_in_fingerprint(location, file)
    return Checkpoint(
        tensors, file.path, format, shard_count, [], [file], fingerprint, contents.extras
    )


@contextmanager
def parsing(file: File) -> Iterator[None]:
    """On failure, close the file, and name it in the errors of parsers, which know no names."""
    try:
        try:
            yield
        except MalformedError as error:
            found = impostor(file)
            # Three of these formats are zip archives by right.
            fault = found if found and found.kind != "archive" else None
            raise (fault or Fault("index", file.path, str(error))).error() from None
        except LimitError as error:
            raise LimitError(f"{file.path}: {error}") from None
    except BaseException:
        file.close()
        raise


def _stand_in_fingerprint(location: Location, file: File) -> int:
    """With no checksums, two steps of one run have the same header. So look at more than that."""
    written = 0
    with suppress(FileNotFoundError):  # A writer has removed it, and the open file is still whole.
        if isinstance(location, LocalLocation):
            written = os.stat(location.system_path).st_mtime_ns
    crc = zlib.crc32(f"{file.size} {written}".encode())
    size = min(file.size, _SAMPLE_BYTES)
    for offset in sorted({0, (file.size - size) // 2, file.size - size}):
        crc = zlib.crc32(file.read(offset, size), crc)
    return crc
