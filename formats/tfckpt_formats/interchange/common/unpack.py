"""From a file's arrays and its manifest back to the checkpoint that was packed.

The arrays are the truth: another program may have changed them and kept the manifest. So an entry
whose array is gone means nothing, and one whose array has another dtype or shape gives only a name.
"""

import base64
from collections.abc import Iterator
from typing import Any

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, DecodedSlice, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange import MANIFEST_VERSION
from tfckpt_formats.interchange.common.contents import Contents, checked_name, counts, json_object
from tfckpt_formats.storage import MemoryFile

_MANIFEST = "its tfckpt manifest"


def unpack(contents: Contents, path: str) -> tuple[dict[str, StoredTensor], int]:
    """The tensors by name, and the number of shards that they were first saved in."""
    limits.require_within(len(contents.arrays), limits.MAX_TENSORS, "the tensor count")
    manifest = _parsed(contents.manifest, path)
    entries, keys = _entries(manifest, "arrays"), {part.name for part in contents.arrays}
    tensors: dict[str, StoredTensor] = {}
    for part in contents.arrays:
        entry = entries.get(part.name)
        if entry and "name" in entry and checked_name(entry["name"]) not in keys:
            part.name = entry["name"]
        if part.name in tensors:
            raise MalformedError(f"it holds {part.name!r} twice")
        tensor = StoredTensor(part.name, part.dtype, part.shape, (part,), path)
        tensors[part.name] = _restored(tensor, entry) if entry else tensor
    for name, entry in _entries(manifest, "strings").items():
        if checked_name(name) not in tensors:
            part = _Bookkeeping(name, entry.get("base64"))
            tensors[name] = _restored(StoredTensor(name, part.dtype, (), (part,), path), entry)
    (shard_count,) = counts([manifest.get("shard_count", 1)], f"the shard count in {_MANIFEST}")
    limits.require_within(shard_count, limits.MAX_SHARDS, "the number of shards")
    return tensors, max(1, shard_count)


def _parsed(text: str | bytes | None, path: str) -> dict[str, Any]:
    if text is None:
        return {}
    manifest = json_object(text, _MANIFEST)
    (version,) = counts([manifest.get("version")], f"the version of {_MANIFEST}")
    if version > MANIFEST_VERSION:
        raise UnsupportedError(
            f"{path}: a newer tfckpt wrote it, in layout version {version}, and this one reads "
            f"up to version {MANIFEST_VERSION}. Upgrade tfckpt."
        )
    return manifest


def _entries(manifest: dict[str, Any], section: str) -> dict[str, dict[str, Any]]:
    entries = manifest.get(section, {})
    if not isinstance(entries, dict) or not all(isinstance(e, dict) for e in entries.values()):
        raise MalformedError(f"the {section} of {_MANIFEST} are corrupt")
    return entries


def _restored(tensor: StoredTensor, entry: dict[str, Any]) -> StoredTensor:
    what = f"the entry of {tensor.name!r} in {_MANIFEST}"
    if entry.get("stored") == [tensor.dtype.name, list(tensor.shape)]:
        if "dtype" in entry:
            tensor = _retyped(tensor, entry, what)
        if "slices" in entry:
            return _PartitionedAgain(tensor, _slices(tensor, entry["slices"], what))
    if "place" in entry:
        part = tensor.slices[0]
        part.shard, part.order = counts(entry["place"], what, 2)
    return tensor


def _retyped(tensor: StoredTensor, entry: dict[str, Any], what: str) -> StoredTensor:
    (part,) = tensor.slices
    if entry["dtype"] == "variant" and tensor.dtype is dtypes.uint8:
        (crc,) = counts([entry.get("crc32c")], what)
        part = _RawVariants(tensor, counts(entry.get("shape"), what), crc)
    elif entry["dtype"] == f"q{tensor.dtype}" and any(d.name == entry["dtype"] for d in dtypes.ALL):
        part.dtype = dtypes.as_dtype(entry["dtype"])
    else:
        raise MalformedError(f"{what} is corrupt: {tensor.dtype} cannot stand for its dtype")
    return StoredTensor(tensor.name, part.dtype, part.shape, (part,), tensor.path)


def _slices(whole: StoredTensor, listed: object, what: str) -> list[StoredSlice]:
    if not isinstance(listed, list) or not all(type(s) is list and len(s) == 4 for s in listed):
        raise MalformedError(f"{what} is corrupt: its slices do not parse")
    limits.require_within(len(listed), limits.MAX_SLICES, f"the number of slices in {what}")
    slices: list[StoredSlice] = []
    for start, shape, whole_axes, place in listed:
        part = _Partition(whole, Box(counts(start, what), counts(shape, what)))
        part.whole_axes = counts(whole_axes, what)
        part.shard, part.order = counts(place, what, 2)
        if not part.box.fits(whole.shape) or not all(
            axis < whole.ndim and part.shape[axis] == whole.shape[axis] for axis in part.whole_axes
        ):
            raise MalformedError(f"{what} is corrupt: a slice does not fit {list(whole.shape)}")
        slices.append(part)
    return slices


class _Partition(WindowSlice):
    __slots__ = ()

    @property
    def nbytes(self) -> int:
        """For strings, its share of the whole."""
        return self._source.nbytes * self.box.size // max(1, self._source.size)


class _PartitionedAgain(StoredTensor):
    """It lists its old partitions, and reads from the one array that holds them all."""

    __slots__ = ("_whole",)

    def __init__(self, whole: StoredTensor, slices: list[StoredSlice]) -> None:
        super().__init__(whole.name, whole.dtype, whole.shape, slices, whole.path, True)
        self._whole = whole

    def _parts(self, window: Box) -> list[tuple[StoredSlice, Box]]:
        return self._whole._parts(window)

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        return self._whole.chunks(most_bytes)


class _Bookkeeping(DecodedSlice):
    __slots__ = ("_value",)

    def __init__(self, name: str, encoded: Any) -> None:
        super().__init__(name, dtypes.string, Box.whole(()))
        try:
            self._value = base64.b64decode(encoded, validate=True)
        except (ValueError, TypeError):
            raise MalformedError(f"the string {name!r} in {_MANIFEST} is corrupt") from None

    @property
    def nbytes(self) -> int:
        return len(self._value)

    def decode(self) -> Array:
        import numpy as np

        return np.array(self._value, object)


class _RawVariants(StoredSlice):
    """Variants as a bundle stores them, carried in an array of bytes."""

    __slots__ = ("_crc", "_raw")

    def __init__(self, raw: StoredTensor, shape: Shape, crc: int) -> None:
        super().__init__(raw.name, dtypes.variant, Box.whole(shape))
        self._raw, self._crc = raw, crc

    @property
    def nbytes(self) -> int:
        return self._raw.nbytes

    def encoded(self) -> tuple[bytes, int]:
        from tfckpt_formats.v2.strings import variants_checksum

        data = self._raw.read().tobytes()
        file = MemoryFile(self._raw.path, data)
        try:
            if variants_checksum(file, 0, file.size, self.box.size) != self._crc:
                raise MalformedError("its checksum does not match, so its variants are corrupt")
        except MalformedError as error:
            raise Fault("checksum", self._raw.path, str(error), (self.name,)).error() from None
        return data, self._crc

    def verify(self) -> None:
        self.encoded()
