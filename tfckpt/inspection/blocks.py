"""Reading values for analysis: in types that NumPy computes with, and in cache-sized pieces."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from tfckpt_formats import dtypes
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor

Stored: TypeAlias = StoredTensor | StoredSlice

PIECE_ELEMENTS = 1 << 17  # With its float64 temporaries, this stays in cache.
SMALL_BYTES = 32 << 10  # Tensors up to this size are read and judged many at a time.
BATCH_BYTES = 1 << 20


def computable(values: Array) -> Array:
    """The same numbers in one of NumPy's own types, and no slow one."""
    dtype = dtypes.from_numpy(values.dtype)
    if dtype.is_floating and dtype.size < 4:
        return values.astype(np.float32)
    return values.astype(np.int8) if dtype.extended or dtype.is_bool else values


def chunks_of(stored: Stored) -> Iterator[Array]:
    """A file's own step stays in cache. But a decoder is better asked for much at once."""
    return (
        stored.chunks(stored.file.step_bytes) if isinstance(stored, FileSlice) else stored.chunks()
    )


def pieces(chunks: Iterable[Array]) -> Iterator[Array]:
    for chunk in chunks:
        yield from (chunk[at : at + PIECE_ELEMENTS] for at in range(0, len(chunk), PIECE_ELEMENTS))
