"""Opening an HDF5 file and walking its links, without following any that leaves the file."""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, cast

import h5py
from h5py import h5d, h5g, h5l, h5o

from tfckpt_formats import limits
from tfckpt_formats.errors import CheckpointError, LimitError, UnsupportedError
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.storage import File

MOST_DEPTH = 100  # Of groups.
_MOST_OPEN_GROUPS = 2000  # Opening one again takes as long as listing it.
_CHUNK_CACHE_BYTES = 64 << 20
_METADATA_CACHE_BYTES = 1 << 20  # As stored. In memory it takes many times that.
_HEAP_MAGIC = b"GCOL\x01\0\0\0"
_HEAP_HEADER = struct.Struct("<H6xQ")  # Of a heap and of each object in it: a number, and a size.


class _HeapCheckingStream:
    """A file for h5py. Strings lie in heaps, and on a damaged one libhdf5 can loop for ever."""

    def __init__(self, file: File) -> None:
        self._file, self._stream = file, cast(io.BufferedReader, file.stream())
        self.read, self.seek, self.tell = self._stream.read, self._stream.seek, self._stream.tell
        self._sound: set[int] = set()

    def readinto(self, buffer: Any) -> int:
        offset, count = self.tell(), self._stream.readinto(buffer)
        if bytes(memoryview(buffer)[:8]) == _HEAP_MAGIC and offset not in self._sound:
            self._check_heap(offset)
            self._sound.add(offset)
        return count

    def _check_heap(self, offset: int) -> None:
        at = step = _HEAP_HEADER.size
        heap = self._file.read(offset, _HEAP_HEADER.unpack(self._file.read(offset, step))[1])
        while at + step <= len(heap):
            number, size = _HEAP_HEADER.unpack_from(heap, at)
            taken = step + size + -size % 8 if number else size  # Object 0 is the free space.
            if not 0 < taken <= len(heap) - at:
                raise MalformedError(f"it is corrupt: its string heap at byte {offset:,} is broken")
            at += taken


def opened(file: File) -> Any:
    try:
        root = h5py.File(
            _HeapCheckingStream(file), "r", rdcc_nbytes=_CHUNK_CACHE_BYTES, rdcc_nslots=10_007
        )
    except OSError as error:
        if saved_size := re.search(r"truncated file.*stored_eof = (\d+)", str(error)):
            file.require(int(saved_size[1]))
        raise
    bound_metadata_cache(root)
    return root


def bound_metadata_cache(root: Any) -> None:
    config = root.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = _METADATA_CACHE_BYTES
    root.id.set_mdc_config(config)


@contextmanager
def library_errors() -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except Exception as error:  # h5py maps libhdf5's errors to most of the built-in ones.
        if isinstance(error, MemoryError) or re.search("memory alloc|allocate memory", str(error)):
            raise LimitError(f"reading it ran out of memory (HDF5: {error!s:.200})") from None
        raise MalformedError(f"it is truncated or corrupt (HDF5: {error!s:.200})") from None


def walk(root: Any, file: File) -> Iterator[tuple[str, Any]]:
    """The paths and h5py ids of datasets and groups. A group is entered by its first path alone."""
    waiting: list[tuple[bytes, Any]] = [(b"", None)]  # Each group, and its id if it is kept open.
    entered, aliases = {h5o.get_info(root.id).addr}, []
    while waiting:
        prefix, group = waiting.pop()
        limits.require_within(prefix.count(b"/"), MOST_DEPTH, "the depth of its groups")
        if group is None:
            group = h5g.open(root.id, b"/" + prefix)
        inner: list[tuple[bytes, Any]] = []
        for name, kind, address in _links(group):
            path = prefix + name
            if kind == h5l.TYPE_SOFT:
                aliases.append(path)
            elif kind != h5l.TYPE_HARD:
                raise UnsupportedError(
                    f"{file.path}: {_text(path)!r} is an external link, and tfckpt opens no file "
                    "that another names. Copy the data into this file."
                )
            elif isinstance(node := h5o.open(group, name), h5d.DatasetID):
                yield _text(path), node
            elif isinstance(node, h5g.GroupID) and address not in entered:
                entered.add(address)
                stays_open = len(waiting) + len(inner) < _MOST_OPEN_GROUPS
                inner.append((path + b"/", node if stays_open else None))
                yield _text(path), node
        waiting += reversed(inner)
    # Only now is it known that no soft link leads through an external one.
    for path in aliases:
        if isinstance(target := root.get(path), h5py.Dataset):
            yield _text(path), target.id


def is_dataset(node: Any) -> bool:
    return isinstance(node, h5d.DatasetID)


def _links(group: Any) -> list[tuple[bytes, int, int]]:
    links: list[tuple[bytes, int, int]] = []
    group.links.iterate(lambda name, info: links.append((name, info.type, info.u)), info=True)
    if any(b"/" in name for name, _, _ in links):  # Opening it would walk through unseen links.
        raise MalformedError("it is corrupt: the name of a link holds a slash")
    return links


def _text(path: bytes) -> str:
    return path.decode("utf-8", "surrogateescape")


def groups_of(path: str) -> Iterator[str]:
    """The groups that a path lies in, from the outermost."""
    return accumulate(path.split("/")[:-1], "{}/{}".format)


def groups_of_all(paths: Iterable[str]) -> set[str]:
    """The groups that any of these paths lies in."""
    groups: set[str] = set()
    for path in paths:
        while "/" in path and (path := path.rpartition("/")[0]) not in groups:
            groups.add(path)
    return groups
