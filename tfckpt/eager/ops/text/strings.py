"""Splitting, joining and trimming strings."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.shape_rules import broadcast_shape, join, known, slice_shape
from tfckpt.eager.ops.common.sparse_tensors import as_sparse, sparse_shapes

Unit = Literal["BYTE", "UTF8_CHAR"]
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)


@define("StringLength(input: string) -> output: int32", shape=same_shape)
def _length(strings: Array, *, unit: Unit = "BYTE") -> Array:
    uncounted = b"" if unit == "BYTE" else _CONTINUATION_BYTES
    return allocate.map_elements(lambda s: len(s.translate(None, uncounted)), strings, np.int32)


@define("StringStrip(input: string) -> output: string", shape=same_shape)
def _strip(strings: Array) -> Array:
    return allocate.map_elements(bytes.strip, strings)


def _define_case(name: str, ascii: Callable[[bytes], bytes], unicode: Callable[[str], str]) -> None:
    @define(f"{name}(input: string) -> output: string", shape=same_shape)
    def change_case(strings: Array, *, encoding: Literal["", "utf-8"] = "") -> Array:
        if not encoding:
            return allocate.map_elements(ascii, strings)
        return allocate.map_elements(
            lambda s: unicode(s.decode(errors="replace")).encode(), strings
        )


_define_case("StringLower", bytes.lower, str.lower)
_define_case("StringUpper", bytes.upper, str.upper)


@define("Substr(input: string, pos: T, len: T) -> output: string", T=INDEX, shape=broadcast_shape)
def _substr(strings: Array, starts: Array, lengths: Array, *, unit: Unit = "BYTE") -> Array:
    def cut(text: bytes, start: int, length: int) -> bytes:
        units = text if unit == "BYTE" else _CHARACTER.findall(text)
        if abs(start) > len(units):
            raise ValueError(f"the position {start} is outside {text[:80]!r}")
        part = units[start:] if length < 0 else units[start:][:length]
        return part if isinstance(part, bytes) else b"".join(part)

    if starts.shape != lengths.shape:
        raise ValueError("pos and len must have the same shape")
    allocate.require_room(np.broadcast_shapes(strings.shape, starts.shape), object)
    return np.array(np.frompyfunc(cut, 3, 1)(strings, starts, lengths), object)


def _join_last_axis(strings: Array, separator: bytes) -> Array:
    shape = allocate.require_room(strings.shape[:-1], object)
    rows = strings.reshape(math.prod(shape), strings.shape[-1]).tolist()
    allocate.require_room([sum(map(len, strings.flat)) + len(separator) * strings.size], np.uint8)
    return np.array(list(map(separator.join, rows)), object).reshape(shape)


@define(
    "StringJoin(inputs: N*string) -> output: string", shape=lambda inputs: broadcast_shape(*inputs)
)
def _join(inputs: list[Array], *, separator: bytes = b"") -> Array:
    if len({strings.shape for strings in inputs} - {()}) > 1:
        raise ValueError("the inputs must be scalars or have one shape")
    return _join_last_axis(
        np.stack(np.broadcast_arrays(*inputs or [np.array(b"", object)]), axis=-1), separator
    )


def _axes(given: Array, rank: int) -> list[int]:
    return list(np.lib.array_utils.normalize_axis_tuple(given.ravel().tolist(), rank))


def _joined_shape(shape: Sequence[int | None], axes: list[int], keep_dims: bool) -> Shape:
    kept = [(axis, size) for axis, size in enumerate(shape) if keep_dims or axis not in axes]
    return tuple(1 if axis in axes else size for axis, size in kept)


def _reduce_join_shape(strings: TensorSpec, axes: TensorSpec, *, keep_dims: bool) -> Shape:
    if strings.shape is None or axes.value is None:
        return None
    return _joined_shape(strings.shape, _axes(axes.value, len(strings.shape)), keep_dims)


@define(
    "ReduceJoin(inputs: string, reduction_indices: int32) -> output: string",
    shape=_reduce_join_shape,
)
def _reduce_join(
    strings: Array, indices: Array, *, keep_dims: bool = False, separator: bytes = b""
) -> Array:
    axes = _axes(indices, strings.ndim)
    kept = [axis for axis in range(strings.ndim) if axis not in axes]
    # The axis that is named first is joined first.
    grouped = strings.transpose(kept + axes[::-1])
    count = math.prod(grouped.shape[len(kept) :])
    joined = _join_last_axis(grouped.reshape(*grouped.shape[: len(kept)], count), separator)
    return np.expand_dims(joined, axes) if keep_dims else joined


def _segment_join_shape(strings: TensorSpec, ids: TensorSpec, count: TensorSpec) -> Shape:
    return join((known(count),), slice_shape(strings.shape, ids.shape))


@define(
    "UnsortedSegmentJoin(inputs: string, segment_ids: Tindices, num_segments: Tnumsegments=int32) "
    "-> output: string",
    Tindices=INDEX,
    Tnumsegments=INDEX,
    shape=_segment_join_shape,
)
def _segment_join(strings: Array, ids: Array, count: Array, *, separator: bytes = b"") -> Array:
    if strings.shape[: ids.ndim] != ids.shape:
        raise ValueError("the shape of the inputs must start with that of segment_ids")
    inner = strings.shape[ids.ndim :]
    result = allocate.filled([checks.scalar(count, "num_segments"), *inner], object)
    checks.require_below(ids, len(result), "segment_ids")
    groups = defaultdict(list)
    for index, text in np.ndenumerate(strings):
        place = (ids[index[: ids.ndim]], *index[ids.ndim :])
        if text or place in groups:  # TensorFlow skips empty strings at the start.
            groups[place].append(text)
    for place, group in groups.items():
        result[place] = allocate.join(separator, group)
    return result


def _tokens(strings: Array, split: Callable[[bytes], list[bytes]]) -> tuple[Array, ...]:
    checks.require_rank(strings, 1, "the input")
    return as_sparse(*ragged_rows.flatten(list(map(split, strings.tolist())), object))


@define(
    "StringSplit(input: string, delimiter: string) -> indices: int64, values: string, shape: int64",
    shape=lambda *inputs: sparse_shapes(2),
)
def _split_at_any(
    strings: Array, delimiter: Array, *, skip_empty: bool = True
) -> tuple[Array, ...]:
    marks = checks.scalar(delimiter, "delimiter")
    to_first_mark = bytes.maketrans(marks, marks[:1] * len(marks))

    def split(text: bytes) -> list[bytes]:
        if not (marks and text):
            return [bytes([byte]) for byte in text]
        parts = text.translate(to_first_mark).split(marks[:1])
        return list(filter(None, parts)) if skip_empty else parts

    return _tokens(strings, split)


@define(
    "StringSplitV2(input: string, sep: string) -> indices: int64, values: string, shape: int64",
    shape=lambda *inputs: sparse_shapes(2),
)
def _split(strings: Array, sep: Array, *, maxsplit: int = -1) -> tuple[Array, ...]:
    separator = checks.scalar(sep, "sep") or None

    def split(text: bytes) -> list[bytes]:
        parts = text.split(separator, maxsplit) if maxsplit else [text]
        # After its last split at white space, TensorFlow keeps the rest even if that is nothing.
        return [*parts, b""] if separator is None and len(parts) == maxsplit > 0 else parts

    return _tokens(strings, split)


@define(
    "StringNGrams(data: string, data_splits: Tsplits=int64) "
    "-> ngrams: string, ngrams_splits: Tsplits",
    Tsplits=INDEX,
    shape=lambda data, splits: [(None,), splits.shape],
)
def _ngrams(
    data: Array,
    splits: Array,
    *,
    separator: bytes,
    ngram_widths: Sequence[int],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    if min(ngram_widths, default=1) < 1:
        raise ValueError("ngram_widths must be positive")
    rows = ragged_rows.rows_of(data, splits)
    if not data.size:
        return data, np.zeros_like(splits)
    margins = [width - 1 if pad_width < 0 else min(pad_width, width - 1) for width in ngram_widths]
    longest = max(map(len, [left_pad, right_pad, *data.flat])) + len(separator) + 1
    padded_size = data.size + 2 * len(rows) * max([*margins, pad_width, 0])
    allocate.require_room([padded_size, max(sum(ngram_widths), 1), longest], np.uint8)

    def pad(tokens: list[bytes], margin: int) -> list[bytes]:
        return [left_pad] * margin + tokens + [right_pad] * margin

    def ngrams(tokens: list[bytes]) -> list[bytes]:
        found = []
        for width, margin in zip(ngram_widths, margins, strict=True):
            padded = pad(tokens, margin)
            found += [separator.join(padded[i : i + width]) for i in range(len(padded) - width + 1)]
        if preserve_short_sequences and tokens and not found:
            return [separator.join(pad(tokens, pad_width))]
        return found

    values, lengths = ragged_rows.flatten(list(map(ngrams, rows)), object)
    return values, ragged_rows.splits_of(lengths)
