"""Writing V1 files. Each slice is one protobuf message, so it is held in memory whole."""

import warnings
from contextlib import suppress
from dataclasses import replace

from tfckpt_formats import limits
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.sharding import Shard, placed_slices
from tfckpt_formats.core.slice_messages import (
    OUR_VERSION,
    Extents,
    encode_shape,
    encode_slice,
    name_refusal,
    slice_key,
)
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.encoding import wire
from tfckpt_formats.errors import UnsupportedError, option
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location, StagedFile
from tfckpt_formats.table.table import TableWriter
from tfckpt_formats.v1 import SHARD_NAME, shard_name, shard_pattern
from tfckpt_formats.v1.tensor_proto import FIELDS, encode_values
from tfckpt_formats.v2 import INDEX_SUFFIX
from tfckpt_formats.v2.publish import is_shard_of, shards_in_use

_MOST_MESSAGE_BYTES = (1 << 31) - 4096
_BLOCK_OVERHEAD = 16  # Of a block with one entry and no key.


def _too_large() -> str:
    partition = option("--partition", "tfckpt.partition")
    return f"a slice of it passes V1's 2 GiB; split it with {partition}"


def refusal(tensor: StoredTensor) -> str | None:
    if tensor.dtype.name not in FIELDS:
        return f"its dtype is {tensor.dtype}"
    if any(part.nbytes > _MOST_MESSAGE_BYTES for part in tensor.slices):
        return _too_large()
    with suppress(UnicodeEncodeError):
        tensor.name.encode()
        return name_refusal(tensor.name, (_extents(tensor, part) for part in tensor.slices))
    return "its name is not UTF-8"


def occupied(target: Location) -> Location | None:
    stem = _stem(target)
    files = (stem, stem.plus(INDEX_SUFFIX), *map(stem.sibling, _shards_at(stem)))
    return next((file for file in files if file.is_file()), None)


def _stem(target: Location) -> Location:
    """The path without the numbering of shards, where it is given as a pattern."""
    shards = SHARD_NAME.fullmatch(target.name)
    return target.sibling(shards["stem"]) if shards and "?????" in target.name else target


def _shards_at(stem: Location) -> list[str]:
    matches = filter(None, map(SHARD_NAME.fullmatch, stem.parent.names()))
    return [match[0] for match in matches if match["stem"] == stem.name]


def write(checkpoint: Checkpoint, output: Output) -> Location:
    stem, staging = _stem(output.target), output.staging
    is_pattern = stem.name != output.target.name
    if checkpoint.format != "v1" and not is_pattern:
        # TensorFlow opens V1 shards only by a pattern, and so not by the path that was asked for.
        checkpoint = replace(checkpoint, shard_count=1)
    checkpoint = checkpoint.holding(map(_without_empty_slices, checkpoint.tensors.values()))
    shards = placed_slices(checkpoint, output.max_shard_size)
    numbered = len(shards) > 1 or is_pattern
    names = [shard_name(stem.name, n, len(shards)) for n in range(len(shards))]
    names = names if numbered else [stem.name]
    files = [_write_file(shard, output, name) for shard, name in zip(shards, names, strict=True)]
    # Whatever else answers to this path would hide the new files, or be taken for them.
    old_files = [name for name in (stem.name, *_shards_at(stem)) if stem.sibling(name).is_file()]
    if len(names) > 1 and set(names) & set(old_files):
        warnings.warn(
            f"{stem}: V1 shards cannot be replaced atomically. "
            "The new files are whole, and are now renamed over the old ones.",
            stacklevel=2,
        )
    staging.require_replaceable([stem.name + INDEX_SUFFIX, *old_files, *shards_in_use(stem)])
    old_data = staging.claim(shards_in_use(stem))
    if len(names) > 1 and names[0] in old_files:
        # The first shard is missing meanwhile, so a mix of old and new never seems whole.
        staging.remove(names[0])
        staging.barrier()
    for file, name in zip(files[1:], names[1:], strict=True):
        staging.publish(file, name)
    if len(names) > 1:
        staging.barrier()
    staging.publish(files[0], names[0])
    staging.barrier()
    staging.remove(stem.name + INDEX_SUFFIX)
    staging.barrier()
    for name in (*old_files, *(name for name in old_data if is_shard_of(stem, name))):
        if name not in names:
            staging.remove(name)
    staging.release()
    return stem.sibling(shard_pattern(stem.name, len(shards))) if numbered else stem


def _without_empty_slices(tensor: StoredTensor) -> StoredTensor:
    """TensorFlow refuses a whole file for one length of 0. An axis spelled as whole has none."""
    if not tensor.partitioned:
        return tensor
    slices = [
        part
        for part in tensor.slices
        if all(size or axis in part.whole_axes for axis, size in enumerate(part.shape))
    ]
    if len(slices) == len(tensor.slices):
        return tensor
    if not tensor.size:
        slices = [WindowSlice(tensor, Box.whole(tensor.shape))]
    return StoredTensor(tensor.name, tensor.dtype, tensor.shape, slices, tensor.path)


def _write_file(shard: Shard, output: Output, name: str) -> StagedFile:
    file = output.staging.create(name)
    table = TableWriter(file.stream.write, limits.MAX_BLOCK_BYTES)
    listing = _encode_meta(shard)
    what = f"{output.target}: the size of its list of tensors"
    limits.require_within(len(listing) + _BLOCK_OVERHEAD, limits.MAX_HEADER_BYTES, what)
    table.add(b"", listing)
    keyed = {
        slice_key(tensor.name, _extents(tensor, part)): (tensor, part) for tensor, part in shard
    }
    for key in sorted(keyed):
        table.add(key, *_encode_data(*keyed[key]))
        output.advance(keyed[key][1].nbytes)
    table.finish()
    file.finish()
    return file


def _extents(tensor: StoredTensor, part: StoredSlice) -> Extents:
    return part.extents if tensor.partitioned else Extents(part.box, tuple(range(tensor.ndim)))


def _name_field(tensor: StoredTensor) -> bytes:
    return wire.bytes_field(1, tensor.name.encode()) if tensor.name else b""


def _encode_meta(shard: Shard) -> bytes:
    described: dict[str, list[bytes]] = {}
    # Where nothing else sets an order, TensorFlow's save op lists them by name.
    for tensor, part in sorted(shard, key=lambda pair: (pair[1].order, pair[0].name)):
        if tensor.name not in described:
            shape = wire.bytes_field(2, encode_shape(tensor.shape))
            dtype = wire.number_field(3, tensor.dtype.as_datatype_enum)
            described[tensor.name] = [_name_field(tensor), shape, dtype]
        described[tensor.name].append(wire.bytes_field(4, encode_slice(_extents(tensor, part))))
    tensors = b"".join(wire.bytes_field(1, b"".join(fields)) for fields in described.values())
    return wire.bytes_field(1, tensors + wire.bytes_field(2, OUR_VERSION))


def _encode_data(tensor: StoredTensor, part: StoredSlice) -> list[wire.Bytes]:
    values = encode_values(part.chunks(), tensor.dtype)
    size = sum(map(len, values))
    if size > _MOST_MESSAGE_BYTES:
        raise UnsupportedError(f"{tensor.path}: tensor {tensor.name!r}: {_too_large()}.")
    extents = wire.bytes_field(2, encode_slice(_extents(tensor, part)))
    head = _name_field(tensor) + extents + wire.field_head(3, size)
    return [wire.field_head(2, len(head) + size) + head, *values]
