"""Writing HDF5: a dataset per tensor, at the path that its name spells, and the manifest.

h5py makes the structure and the strings, and sets aside room for the numbers. Those are streamed
into their places afterwards. The file has the format of HDF5 1.8, whose structure is checksummed.
"""

import re
from collections.abc import Callable, Collection, Iterable
from functools import cache, lru_cache
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5d, h5f, h5fd, h5g, h5p, h5s, h5t

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.read_plan import bytes_of
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.pack import dtype_refusal, escaped, is_utf8, pack
from tfckpt_formats.interchange.common.streams import (
    ShieldedStream,
    counted_chunks,
    existing_file,
    shielded,
)
from tfckpt_formats.interchange.hdf5 import keras_attributes
from tfckpt_formats.interchange.hdf5.attributes import Attributes
from tfckpt_formats.interchange.hdf5.walk import (
    MOST_DEPTH,
    bound_metadata_cache,
    groups_of,
    groups_of_all,
)
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location

_HELD = {dtype.name for dtype in dtypes.ALL if dtype is not dtypes.resource}
_MOST_RANK = 32  # HDF5's own limit.
_MOST_NAME_CHARACTERS = 16_000  # A link's name and its address must fit in 64 KiB.
_UNFIT_NAME = re.compile(r"\0|(^|/)\.?(/|\Z)")  # NUL, or a part that is empty or a dot.

occupied = existing_file


def refusal(tensor: StoredTensor) -> str | None:
    if tensor.ndim > _MOST_RANK:
        return f"its rank is over {_MOST_RANK}"
    if tensor.dtype is dtypes.variant and tensor.partitioned:
        return "it is a variant in slices"
    return dtype_refusal(tensor, _HELD)


def write(checkpoint: Checkpoint, output: Output) -> Location:
    keras_attributes.require_loadable(checkpoint, output.target)
    file = output.staging.create(output.target.name, seekable=True)
    is_for_keras = keras_attributes.is_weights_file(output.target)
    for offset, tensor in lay_out(checkpoint, file.stream, output.advance, is_for_keras):
        file.stream.seek(offset)
        for chunk in counted_chunks(tensor, output.advance):
            file.stream.write(bytes_of(chunk))
    output.staging.publish(file, output.target.name)
    return output.target


def lay_out(
    checkpoint: Checkpoint, stream: BinaryIO, advance: Callable[[int], None], is_for_keras: bool
) -> list[tuple[int, StoredTensor]]:
    """Write all but the numbers, and return the offset at which each tensor of them belongs."""
    packed = pack(checkpoint, _escapes, keeps_order=False)
    numbers = []
    with shielded(stream) as shield, _created(shield) as root:
        bound_metadata_cache(root)
        root.attrs[MANIFEST_NAME] = np.bytes_(packed.manifest())
        _make_groups(root, (member.key for member in packed.members))
        for key, tensor, _ in packed.members:
            if tensor.dtype is dtypes.string:
                _write_strings(root, key, tensor, advance)
            else:
                numbers.append((_set_aside(root, key, tensor), tensor))
            shield.raise_failure()
        if attributes := checkpoint.extra(Attributes):
            attributes.copy_to(root, {tensor.name: key for key, tensor, _ in packed.members})
        if is_for_keras and "vars" not in root:
            root.create_group("vars")  # Keras 2 opens it even if the model has no weights itself.
    return [(offset, tensor) for offset, tensor in numbers if tensor.size]


def kept(checkpoint: Checkpoint, target: Location, max_shard_size: int | None) -> list[type[Extra]]:
    return [Attributes]


def _escapes(names: Collection[str]) -> dict[str, str]:
    """A dataset cannot be a group too. So beside `a/w`, `a/w/Adam` becomes `a/w%2FAdam`."""
    fit = {name for name in names if _is_path(name)}
    taken = {".", "", *names, *groups_of_all(fit)}
    keys = {}
    for name in names:
        if name not in fit:
            keys[name] = escaped(name, taken)
        elif blocker := next((group for group in groups_of(name) if group in fit), None):
            folder = blocker[: blocker.rfind("/") + 1]
            keys[name] = escaped(name.removeprefix(folder), taken, folder)
    return keys


def _is_path(name: str) -> bool:
    is_modest = len(name) <= _MOST_NAME_CHARACTERS and name.count("/") <= MOST_DEPTH
    return is_modest and is_utf8(name) and not _UNFIT_NAME.search(name)


def _created(stream: ShieldedStream) -> Any:
    """An empty file. Nothing in it records a time, so that equal input gives equal bytes."""
    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_obj_track_times(False)
    access.set_libver_bounds(h5f.LIBVER_V18, h5f.LIBVER_V18)
    access.set_fileobj_driver(h5fd.fileobj_driver, stream)
    return h5py.File(h5f.create(repr(stream).encode(), h5f.ACC_TRUNC, creation, access))


def _make_groups(root: Any, keys: Iterable[str]) -> None:
    """Letting each dataset make its own groups halves the time, so that is done where it can be.

    Such groups have their names labelled as ASCII, and before HDF5 2 they record the time.
    """
    if h5py.version.hdf5_version_tuple >= (2,):
        keys = [key for key in keys if not key.isascii()]
    creation = h5p.create(h5p.GROUP_CREATE)
    creation.set_obj_track_times(False)
    for group in sorted(groups_of_all(keys)):
        h5g.create(root.id, group.encode(), _properties()[1], creation)


@cache
def _properties() -> tuple[Any, Any]:
    """For datasets and their links: room at once, unfilled, and no times; names in UTF-8."""
    dataset, link = h5p.create(h5p.DATASET_CREATE), h5p.create(h5p.LINK_CREATE)
    dataset.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    dataset.set_fill_time(h5d.FILL_TIME_NEVER)
    dataset.set_obj_track_times(False)
    link.set_char_encoding(h5t.CSET_UTF8)
    link.set_create_intermediate_group(True)
    return dataset, link


@cache
def _stored_type(dtype: DType) -> Any:
    return h5t.py_create(np.dtype(f"V{dtype.size}") if dtype.extended else dtype.numpy, True)


@lru_cache(64)
def _space(shape: Shape) -> Any:
    return h5s.create_simple(shape)


def _set_aside(root: Any, key: str, tensor: StoredTensor) -> int:
    """Make a dataset of numbers, and return the offset at which they belong."""
    space, (creation, link) = _space(tensor.shape), _properties()
    dataset = h5d.create(root.id, key.encode(), _stored_type(tensor.dtype), space, creation, link)
    if tensor.dtype.extended:  # Opaque bytes and a label, as Keras stores bfloat16.
        h5py.Dataset(dataset).attrs["dtype"] = tensor.dtype.name
    offset: int = dataset.get_offset() if tensor.size else 0
    return offset


def _write_strings(
    root: Any, key: str, tensor: StoredTensor, advance: Callable[[int], None]
) -> None:
    """HDF5's strings end at a NUL, so if any has one, each is stored as a vector of bytes."""
    has_nul = any(b"\0" in b"".join(chunk) for chunk in tensor.chunks())
    stored = h5py.vlen_dtype(np.uint8) if has_nul else h5py.string_dtype("ascii")
    dataset = root.create_dataset(key, tensor.shape, stored, track_times=False).id
    place, written = dataset.get_space(), 0
    for chunk in counted_chunks(tensor, advance):
        if tensor.shape:
            positions = np.arange(written, written := written + len(chunk))
            place.select_elements(np.column_stack(np.unravel_index(positions, tensor.shape)))
        items = (np.frombuffer(string, np.uint8) for string in chunk) if has_nul else chunk
        dataset.write(h5s.create_simple(chunk.shape), place, np.fromiter(items, stored, len(chunk)))
