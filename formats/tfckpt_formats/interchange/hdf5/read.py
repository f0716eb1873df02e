"""Reading HDF5, Keras's `.h5` and `.weights.h5` too. Each dataset is a tensor, named by its path.

h5py lists the file. Contiguous numbers are then read by byte range like any others, and only
chunked data and strings go through h5py. Nothing that points outside the file is followed.
"""

import threading
import weakref
from collections.abc import Iterator
from functools import cache, partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5t

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box, Shape, cut_in_order
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice, StoredSlice
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.contents import (
    Contents,
    of_foreign_dtype,
    require_modest_expansion,
    unreadable,
)
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.hdf5.walk import is_dataset, library_errors, opened, walk
from tfckpt_formats.storage import File, Location

MOST_CHUNK_BYTES = 1 << 30
# deflate, shuffle, fletcher32, szip, n-bit, scale-offset and h5py's LZF. Others are plug-ins.
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}
_EXTENDED = {dtype.name: dtype for dtype in dtypes.ALL if dtype.extended}
_HEAP_POINTER = np.dtype([("length", "<u4"), ("place", "V12")])  # A string of variable length.


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    return read_file(location, "hdf5", contents, verify)


def contents(file: File, verify: bool) -> Contents:
    decoder = _Decoder(file)
    with library_errors(), opened(file) as root:
        arrays = [_array(decoder, key, node) for key, node in walk(root, file) if is_dataset(node)]
        manifest = root.attrs.get(MANIFEST_NAME)
    require_modest_expansion(file, decoder.decoded_sizes)
    if not isinstance(manifest, str | bytes | None):
        raise MalformedError("its tfckpt manifest is corrupt: it is not text")
    return Contents(arrays, manifest)


def _array(decoder: "_Decoder", key: str, dataset: Any) -> StoredSlice:
    file, properties = decoder.file, dataset.get_create_plist()
    if properties.get_layout() == h5d.VIRTUAL:  # Asking for its shape could open its sources.
        raise UnsupportedError(
            f"{file.path}: {key!r} is a virtual dataset, made of external data, and tfckpt opens "
            "no file that another names. Copy the data into this file."
        )
    shape, stored_type = dataset.shape, dataset.get_type()
    shape = (0,) if shape is None else shape
    dtype, stored = _dtype(dataset, stored_type)
    if dtype is None:
        return of_foreign_dtype(file, key, stored.name, shape)
    if cause := _storage_refusal(properties, stored):
        return unreadable(file, key, dtype, shape, cause)
    box, offset = Box.whole(shape), dataset.get_offset()
    size = dataset.get_storage_size()
    is_contiguous = offset is not None and size > 0
    is_plain = dtype.size and (dtype.extended or stored_type == _usual_type(stored))
    if is_contiguous and is_plain:
        if size != box.size * dtype.size:
            raise MalformedError(f"{size:,} bytes cannot hold {key!r}, {dtype} {list(shape)}")
        return FileSlice(key, dtype, box, file, offset, None, stored.str[0] == ">")
    decoder.decoded_sizes.append((box.size * stored.itemsize, key))
    has_pointers = is_contiguous and stored.hasobject and size == box.size * _HEAP_POINTER.itemsize
    return _LibrarySlice(key, dtype, box, decoder, size, offset if has_pointers else None)


def _dtype(dataset: Any, stored_type: Any) -> tuple[DType | None, np.dtype[Any]]:
    """What a dataset is read as, if it can be, and what h5py takes it for."""
    try:
        stored = stored_type.dtype
    except (TypeError, ValueError):
        return None, np.dtype(f"V{stored_type.get_size()}")
    if stored.hasobject:
        element = h5py.check_vlen_dtype(stored)
        return (dtypes.string if element in (bytes, str, np.uint8) else None), stored
    if stored.kind == "V" and not stored.names and not stored.shape:
        label = h5py.Dataset(dataset).attrs.get("dtype")
        dtype = _EXTENDED.get(label.decode() if isinstance(label, bytes) else str(label))
        return (dtype if dtype and dtype.size == stored.itemsize else None), stored
    try:
        return dtypes.from_numpy(stored), stored
    except UnsupportedError:
        return None, stored


@cache
def _usual_type(stored: np.dtype[Any]) -> Any:
    return h5t.py_create(np.dtype(stored.str), logical=True)


def _storage_refusal(properties: Any, stored: np.dtype[Any]) -> str | None:
    if properties.get_external_count():
        return "its data is in external storage, and tfckpt opens no file that another names"
    if properties.get_layout() != h5d.CHUNKED:
        return None
    filters = [properties.get_filter(number)[0] for number in range(properties.get_nfilters())]
    if plug_ins := sorted(set(filters) - _BUILT_IN_FILTERS):
        return f"it needs the HDF5 filter plug-in {plug_ins[0]}, and tfckpt loads none"
    if len(set(filters)) < len(filters):
        return "it is compressed several times over, past tfckpt's limit of once"
    if prod(properties.get_chunk()) * stored.itemsize > MOST_CHUNK_BYTES:
        return f"its chunks are past tfckpt's limit of {MOST_CHUNK_BYTES:,} bytes"
    return None


class _Decoder:
    """Reads through h5py, which is opened on first use. One dataset stays open, with its cache."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.decoded_sizes: list[tuple[int, str]] = []  # Of the datasets that it is to read.
        self._lock = threading.Lock()
        self._root: Any = None
        self._dataset: Any = None
        self._key: str | None = None

    def window(self, key: str, dtype: DType, box: Box) -> Array:
        try:
            with self._lock, library_errors():
                dataset = self._opened(key)
                if dtype is dtypes.string:
                    return _as_strings(dataset[box.index], box.shape)
                value: Array = np.asarray(dataset[box.index])
                return value.view(dtype.numpy) if dtype.extended else value
        except MalformedError as error:
            raise Fault("checksum", self.file.path, str(error), (key,)).error() from None

    def _opened(self, key: str) -> Any:
        if self._root is None:
            self._root = opened(self.file)
            weakref.finalize(self, self._root.close)  # At exit too, while Python can still help.
        if key != self._key:
            self._dataset, self._key = self._root[key.encode("utf-8", "surrogateescape")], key
        return self._dataset


def _as_strings(value: Any, shape: Shape) -> Array:
    """h5py gives `bytes`, fixed-width strings, or a vector of uint8 for each string."""
    items = value.flat if shape else [value]
    return np.fromiter(map(bytes, items), object, prod(shape)).reshape(shape)


class _LibrarySlice(ComputedSlice):
    __slots__ = ("_file", "_longest", "_pointers", "_size")

    def __init__(
        self, key: str, dtype: DType, box: Box, decoder: _Decoder, size: int, pointers: int | None
    ) -> None:
        """`pointers` is the offset of a plain table of where its strings lie, if it has one."""
        super().__init__(key, dtype, box, partial(decoder.window, key, dtype))
        self._file, self._size, self._pointers = decoder.file, size, pointers
        self._longest = 0

    @property
    def nbytes(self) -> int:
        return super().nbytes if self.dtype.size else self._size

    def check(self) -> None:
        """libhdf5 allocates whatever length a string claims, so add those up first."""
        if self._pointers is not None:
            table = np.frombuffer(self._file.read(self._pointers, self._size), _HEAP_POINTER)
            if (claimed := int(table["length"].sum(dtype=np.uint64))) > self._file.size:
                cause = (
                    f"it is corrupt: its strings claim {claimed:,} bytes, more than the file has"
                )
                raise Fault("entry", self._file.path, cause, (self.name,)).error()
            self._pointers, self._longest = None, int(table["length"].max())

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        self.check()
        if self.dtype.size:
            return super().chunks(most_bytes)
        windows = cut_in_order(self.box, max(1, most_bytes // (self._longest + 64)))
        return (self.read(window).reshape(-1) for window in windows)
