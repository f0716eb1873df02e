"""Reading HDF5, Keras's `.h5` and `.weights.h5` too. Each dataset is a tensor, named by its path.

h5py lists the file. Contiguous numbers are then read by byte range like any others, and only
the rest goes through h5py, in `decode.py`. Nothing that points outside the file is followed.
"""

from functools import cache
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5p, h5t

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.contents import (
    Contents,
    of_foreign_dtype,
    require_modest_expansion,
    unreadable,
)
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.hdf5.attributes import AttributeFinder
from tfckpt_formats.interchange.hdf5.decode import (
    HEAP_POINTER,
    Decoder,
    Filtered,
    ListedStrings,
    Tiled,
    UnlistedStrings,
)
from tfckpt_formats.interchange.hdf5.walk import is_dataset, library_errors, opened, walk
from tfckpt_formats.storage import File, Location

MOST_CHUNK_BYTES = 1 << 30
# deflate, shuffle, fletcher32, szip, n-bit, scale-offset and h5py's LZF. Others are plug-ins.
_BUILT_IN_FILTERS = {1, 2, 3, 4, 5, 6, 32000}
_EXTENDED = {dtype.name: dtype for dtype in dtypes.ALL if dtype.extended}
_CONTIGUOUS = h5p.create(h5p.DATASET_CREATE)
_CHUNK_COST = 64  # The fewest bytes that a chunk counts as: each takes time, even if it is absent.


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    return read_file(location, "hdf5", contents, verify)


def contents(file: File, verify: bool) -> Contents:
    decoder, sizes = Decoder(file), list[tuple[int, str]]()
    with library_errors(), opened(file) as root:
        arrays, attributes = [], AttributeFinder(root, file)
        for key, node in walk(root, file):
            attributes.see(key, node)
            if is_dataset(node):
                arrays.append(_array(decoder, sizes, key, node))
        manifest = root.attrs.get(MANIFEST_NAME)
    require_modest_expansion(file, sizes)
    if not isinstance(manifest, str | bytes | None):
        raise MalformedError("its tfckpt manifest is corrupt: it is not text")
    return Contents(arrays, manifest, extras=(attributes.found(),))


def _array(
    decoder: Decoder, decoded_sizes: list[tuple[int, str]], key: str, dataset: Any
) -> StoredSlice:
    """What libhdf5 would have to make of it is added to `decoded_sizes`."""
    file, offset, size = decoder.file, dataset.get_offset(), dataset.get_storage_size()
    is_contiguous = offset is not None and size > 0
    # A dataset that has an offset is neither virtual, external nor chunked.
    properties = _CONTIGUOUS if is_contiguous else dataset.get_create_plist()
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
    box = Box.whole(shape)
    is_plain = dtype.size and (dtype.extended or stored_type == _usual_type(stored))
    if is_contiguous and is_plain:
        if size != box.size * dtype.size:
            raise MalformedError(f"{size:,} bytes cannot hold {key!r}, {dtype} {list(shape)}")
        return FileSlice(key, dtype, box, file, offset, None, stored.str[0] == ">")
    chunk = properties.get_chunk() if properties.get_layout() == h5d.CHUNKED else None
    chunk_count = prod(-(-a // b) for a, b in zip(shape, chunk, strict=True)) if chunk else 0
    decoded_sizes.append((max(box.size * stored.itemsize, chunk_count * _CHUNK_COST), key))
    if is_contiguous and stored.hasobject and size == box.size * HEAP_POINTER.itemsize:
        return ListedStrings(key, box, decoder, offset)
    kind = Filtered if dtype.size and chunk and properties.get_nfilters() else Tiled
    kind = UnlistedStrings if stored.hasobject else kind
    return kind(key, dtype, box, decoder, size, chunk, stored.itemsize)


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
