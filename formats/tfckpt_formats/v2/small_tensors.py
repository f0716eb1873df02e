"""Reading and writing thousands of small tensors, where the work per tensor is all the cost.

Each step is one call for a whole batch. This handles only the plain case: whatever is unusual
or wrong is left to the general path, which also words the errors.

For 50,000 tensors of 64 bytes, `load` is 4.9 times as fast with it, and `save` 2.2 times.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import cast

import numpy as np

from tfckpt_formats import limits
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import ArrayTensor, StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.encoding import checksum
from tfckpt_formats.encoding.varint_arrays import varint_rows
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.storage import File
from tfckpt_formats.v2.entries import encode_type
from tfckpt_formats.v2.read import Bundle, BundleTensor

_SMALL_BYTES = 4096
MANY = 64  # Fewer tensors of one dtype and shape do not repay the set-up.
_STRETCH_BYTES = 4 << 20  # Read at a time.
_SHARD, _OFFSET, _SIZE, _CRC = 0x18, 0x20, 0x28, 0x35  # The tags of an entry's fields.
_LONGEST_PLACE = 24


def read_small(tensors: Sequence[StoredTensor], values: list[Array | None]) -> None:
    """Fill in the value of each tensor that can be read in bulk."""
    alike: dict[tuple[Bundle, int, Shape], list[int]] = defaultdict(list)
    for position, tensor in enumerate(tensors):
        if type(tensor) is BundleTensor and len(tensor.entry) <= _LONGEST_PLACE:
            alike[tensor.bundle, tensor.dtype.as_datatype_enum, tensor.shape].append(position)
    for (bundle, _, shape), positions in alike.items():
        first = tensors[positions[0]]
        small = 0 < first.size * first.dtype.size <= _SMALL_BYTES
        # Across a network, the engine's concurrent requests matter more.
        if small and len(positions) >= MANY and bundle.prefix.is_local and not bundle.big_endian:
            entries = [cast(BundleTensor, tensors[position]).entry for position in positions]
            with suppress(CheckpointError):
                for which, arrays in _read_alike(bundle, first.dtype, shape, entries):
                    for number, array in zip(which, arrays, strict=True):
                        values[positions[number]] = array


def _read_alike(
    bundle: Bundle, dtype: DType, shape: Shape, entries: list[bytes]
) -> Iterator[tuple[list[int], list[Array]]]:
    size = int(np.prod(shape)) * dtype.size
    plain, shards, offsets, crcs = _decode_places(entries, size)
    for shard in np.unique(shards[plain & (shards < bundle.shard_count)]).tolist():
        file = bundle.shard(shard)
        which = np.flatnonzero(plain & (shards == shard) & (offsets <= file.size - size))
        limits.require_within(len(which) * size, file.size, "what its entries claim")
        which = which[np.argsort(offsets[which], kind="stable")]
        stretches = np.flatnonzero(np.diff(offsets[which] // _STRETCH_BYTES)) + 1
        for batch in np.split(which, stretches) if len(which) else ():
            rows = _gather(file, offsets[batch], size)
            if bundle.verify and (_masked_crcs(list(rows)) != crcs[batch]).any():
                continue
            stack = rows.view(dtype.numpy).reshape(len(batch), *shape)
            yield batch.tolist(), [stack[number, ...] for number in range(len(batch))]


def _gather(file: File, offsets: Array, size: int) -> Array:
    """A row of bytes for each of some offsets, which are in order."""
    first = int(offsets[0])
    span = int(offsets[-1]) + size - first
    if span > len(offsets) * (size + file.gap_bytes):  # As with biases between their kernels.
        pieces = file.read_spans(offsets.tolist(), [size] * len(offsets))
        return np.frombuffer(bytearray().join(pieces), np.uint8).reshape(-1, size)
    stretch = np.empty(span, np.uint8)
    file.read_into(stretch.data, first)
    rows: Array = np.lib.stride_tricks.sliding_window_view(stretch, size)[offsets - first]
    return rows


def _masked_crcs(buffers: Sequence[object]) -> Array:
    crcs = np.fromiter(map(checksum.extend, repeat(0), buffers), np.uint32, len(buffers))
    return cast("Array", (crcs >> 15 | crcs << 17) + np.uint32(checksum.MASK_DELTA))


def _decode_places(entries: list[bytes], size: int) -> tuple[Array, Array, Array, Array]:
    """Which entries are just a place of this size, and their shards, offsets and checksums."""
    table = np.array(entries, f"S{2 * _LONGEST_PLACE}").view(np.uint8).reshape(len(entries), -1)
    rows, at = np.arange(len(entries)), np.zeros(len(entries), np.intp)

    def number(tag: int) -> Array:
        more = table[rows, at] == tag
        value = np.zeros(len(entries), np.int64)
        at[more] += 1
        for shift in range(0, 56, 7):
            if not more.any():
                break
            byte = table[rows, at]
            value |= np.where(more, (byte & 127).astype(np.int64) << shift, 0)
            at[more] += 1
            more &= byte > 127
        return np.where(more, -1, value)

    shards, offsets, sizes = number(_SHARD), number(_OFFSET), number(_SIZE)
    lengths = np.fromiter(map(len, entries), np.intp, len(entries))
    plain = (table[rows, at] == _CRC) & (at + 5 == lengths) & (sizes == size)
    crcs = np.stack([table[rows, at + place] for place in range(1, 5)], axis=1).view("<u4")
    return plain & (shards >= 0) & (offsets >= 0), shards, offsets, crcs[:, 0]


def is_small(tensor: ArrayTensor) -> bool:
    return 0 < tensor.value.nbytes <= _SMALL_BYTES and tensor.dtype.size > 0


def encode_small(
    batch: Sequence[ArrayTensor], offset: int
) -> tuple[bytes, Iterator[tuple[bytes, bytes]]]:
    """The data of some small arrays, to go at an offset of shard 0, and their keys and entries."""
    data = [tensor.value.tobytes() for tensor in batch]
    sizes = np.fromiter(map(len, data), np.int64, len(data))
    offsets, crcs = offset + np.cumsum(sizes) - sizes, _masked_crcs(data)
    # A row of bytes for each place, of which `stored` keeps those that protobuf writes.
    fields = [
        (_OFFSET, offsets, *varint_rows(offsets)),
        (_SIZE, sizes, *varint_rows(sizes)),
        (_CRC, crcs, crcs.astype("<u4").view(np.uint8).reshape(-1, 4), np.ones((1, 4), bool)),
    ]
    table = np.hstack([np.insert(rows, 0, tag, axis=1) for tag, _, rows, _ in fields])
    stored = np.hstack(
        [np.insert(used, 0, True, axis=1) & (value > 0)[:, None] for _, value, _, used in fields]
    )
    places, ends = table[stored].tobytes(), np.cumsum(stored.sum(axis=1)).tolist()
    entries, dtype, shape, head = [], None, None, b""
    for tensor, start, end in zip(batch, [0, *ends], ends, strict=False):
        if tensor.dtype is not dtype or tensor.shape != shape:
            dtype, shape = tensor.dtype, tensor.shape
            head = encode_type(dtype, shape)
        entries.append(head + places[start:end])
    keys = [tensor.name.encode("utf-8", "surrogateescape") for tensor in batch]
    return b"".join(data), zip(keys, entries, strict=True)
