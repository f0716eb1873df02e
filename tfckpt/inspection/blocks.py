"""Reading values for analysis: in types that NumPy computes with, and in cache-sized pieces."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np

from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor

Stored: TypeAlias = StoredTensor | StoredSlice

PIECE_ELEMENTS = 1 << 17  # With its float64 temporaries, this stays in cache.
SMALL_BYTES = 32 << 10  # Tensors up to this size are read and judged many at a time.
BATCH_BYTES = 1 << 20
_BLAS_LENGTH = 1024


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


def abreast(left: Iterator[Array], right: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Two streams of vectors, cut to equal lengths. Both are read to their ends."""
    rest = np.empty(0)
    for chunk in left:
        while len(chunk):
            rest = rest if len(rest) else next(right)
            size = min(len(chunk), len(rest))
            yield chunk[:size], rest[:size]
            chunk, rest = chunk[size:], rest[size:]
    next(right, None)


def counterparts(a: StoredTensor, b: StoredTensor) -> Iterable[tuple[Box, Stored, Stored]]:
    """Slice by slice where they are stored alike, since that reads each file in order."""
    a.require_covered()
    b.require_covered()
    theirs = {part.box: part for part in b.slices}
    if theirs.keys() == {part.box for part in a.slices}:
        return [(part.box, part, theirs[part.box]) for part in a.slices]
    return [(Box.whole(a.shape), a, b)]


def widened(values: Array) -> Array:
    """A copy in float64. A complex number becomes two, which keeps norms and angles."""
    if values.dtype.kind == "c":
        return values.astype(np.complex128, order="C").view(np.float64)
    return values.astype(np.float64)


def dot_products(a: Array, b: Array) -> Array:
    """Of each row of `a` with the same row of `b`.

    BLAS is three times quicker than `einsum`, but starts threads of its own on long vectors.
    """
    rows, length = a.shape
    if length % _BLAS_LENGTH == 0:
        a, b = a.reshape(rows, -1, _BLAS_LENGTH), b.reshape(rows, -1, _BLAS_LENGTH)
        return np.asarray(np.vecdot(a, b).sum(axis=1))
    return np.asarray(np.einsum("ij,ij->i", a, b))


def norms(rows: Array) -> Array:
    """The Euclidean norm of each float64 row, even where its squares overflow or vanish."""
    found = np.sqrt(dot_products(rows, rows))
    for row in np.flatnonzero(~((found > 1e-140) & (found < np.inf))):
        if 0 < (largest := max(rows[row].max(), -rows[row].min())) < np.inf:
            scaled = rows[row, None] / largest
            found[row] = largest * np.sqrt(dot_products(scaled, scaled)[0])
    return np.asarray(found)
