"""Writing a table's rows with their keys, a block at a time, for other programs to read."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tfckpt.support.progress import Progress, counter
from tfckpt.tables.keys import blocks_of, shown
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array, bytes_of
from tfckpt_formats.discovery.own_source import require_source_survives
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import (
    AlreadyExistsError,
    InvalidArgumentError,
    UnsupportedError,
    import_extra,
    option,
    some_of,
)
from tfckpt_formats.storage import Location

_BY_SUFFIX = {name: name for name in ("npy", "parquet", "csv", "tsv")}
_BY_SUFFIX |= dict.fromkeys(("txt", "vec", "w2v"), "word2vec")
_TEXT_BLOCK_VALUES = 1 << 17  # Each is an object while it is formatted.
_FORMULA = re.compile(rb"'*\s*[=+\-@]|'*[\t\r]")
_NEEDS_QUOTES = re.compile(rb'[",;\t\r\n]')


@dataclass(frozen=True)
class Export:
    """What `Table.export` wrote.

    Attributes:
        path: The file with the rows.
        keys_path: The file with their keys, beside a .npy; otherwise None.
        format: "npy", "parquet", "csv", "tsv" or "word2vec".
        rows: How many rows it has.
        notes: What else to know of it, in sentences.

    Example:
        >>> tfckpt.load_table("sample_checkpoints/v2", "embedding").export("two.npy", [7, 99])
        Export(path='two.npy', keys_path='two.keys.npy', format='npy', rows=2, notes=[])
    """

    path: str
    keys_path: str | None
    format: str
    rows: int
    notes: list[str]


class Rows(NamedTuple):
    """What to write. `keys` and `values` take a run of row numbers."""

    dtype: DType
    shape: Shape
    block_rows: int
    keys: Callable[[Array], Array]
    values: Callable[[Array], Array]
    key_kind: str  # "text", "integers", or "numbering" if they are just the row numbers.


def export(
    source: Checkpoint,
    rows: Rows,
    target: Location,
    format: str | None,
    force: bool,
    progress: Progress,
) -> Export:
    format = _format_of(target, format)
    files = [target]
    if format == "npy" and rows.key_kind != "numbering":
        stem = re.sub(r"(?i)\.npy$", "", target.name)
        files.append(target.sibling(f"{stem}.keys.{'txt' if rows.key_kind == 'text' else 'npy'}"))
    writer = _Writer(rows, target, format, progress)
    for file in files:
        require_source_survives(file, None, source)
        _require_free(file, force)
    with target.staging(sync=True) as staging:
        _require_free(target, force)
        staged = [staging.create(file.name) for file in files]
        for beside in staged[1:]:
            writer.keys_alone(beside.stream)
        writer.write(staged[0].stream)
        for each, file in reversed(list(zip(staged, files, strict=True))):
            staging.publish(each, file.name)
    keys_path = str(files[1]) if files[1:] else None
    return Export(str(target), keys_path, format, rows.shape[0], writer.notes())


def _format_of(target: Location, format: str | None) -> str:
    chosen = _BY_SUFFIX.get(target.name.rpartition(".")[2].lower()) if format is None else format
    if chosen is None or chosen not in _BY_SUFFIX.values():
        raise InvalidArgumentError(
            f"{target}: a table can be written as {some_of(dict.fromkeys(_BY_SUFFIX.values()))}. "
            f"End the name in .npy, .parquet, .csv, .tsv or .txt, or give one of those as "
            f"{option('--format', 'format=')}."
        )
    return chosen


def _require_free(file: Location, force: bool) -> None:
    if not file.name or file.kind() == "folder":
        raise InvalidArgumentError(f"{file}: this is a folder. Give a file's name.")
    if file.is_file() and not force:
        raise AlreadyExistsError(
            f"{file}: it exists. Replace it with {option('--force', 'force=True')}."
        )


class _Writer:
    def __init__(self, rows: Rows, target: Location, format: str, progress: Progress) -> None:
        self._rows, self._target, self._format = rows, target, format
        self._width, dtype = prod(rows.shape[1:]), rows.dtype
        self._is_text = dtype is dtypes.string
        # NumPy's files, and the other programs, know no bfloat16 or int4.
        wider = np.float32 if dtype.is_floating else np.int8
        self._numpy = np.dtype(wider) if dtype.extended else dtype.numpy
        self._advance = counter(progress, prod(rows.shape) * max(dtype.size, 1))
        self._guarded = 0
        if format in ("npy", "word2vec") if self._is_text else dtype.is_complex and format != "npy":
            other = ".csv" if self._is_text else ".npy"
            raise UnsupportedError(f"{target}: {format} cannot hold {dtype}. Write a {other} file.")

    def notes(self) -> list[str]:
        notes = []
        if self._rows.dtype.extended:
            notes.append(f"Its {self._rows.dtype} values are written as {self._numpy}, exactly.")
        if self._guarded:
            notes.append(
                f"An apostrophe was put before {self._guarded:,} of its cells, which a spreadsheet "
                "would take for formulas. The other formats keep such text as it is."
            )
        return notes

    def write(self, stream: BinaryIO) -> None:
        if self._format == "npy":
            _write_npy_header(stream, self._numpy, self._rows.shape)
            for _, values in self._blocks(self._rows.block_rows):
                stream.write(bytes_of(np.ascontiguousarray(values)))
        elif self._format == "parquet":
            self._write_parquet(stream)
        elif self._format == "word2vec":
            stream.write(b"%d %d\n" % (self._rows.shape[0], self._width))
            self._write_lines(stream, b" ", self._unbroken(rb"[ \t\r\n]", "white space"))
        else:
            separator = b"," if self._format == "csv" else b"\t"
            stream.write(separator.join([b"key", *(b"%d" % n for n in range(self._width))]) + b"\n")
            self._write_lines(stream, separator, self._cell)

    def keys_alone(self, stream: BinaryIO) -> None:
        """Text as a vocabulary file, and integers as a .npy."""
        if self._rows.key_kind != "text":
            _write_npy_header(stream, np.dtype(np.int64), self._rows.shape[:1])
        checked = self._unbroken(rb"[\r\n]", "a line break")
        for keys in map(self._rows.keys, blocks_of(self._rows.shape[0])):
            is_text = keys.dtype == object
            stream.write(b"\n".join([*map(checked, keys), b""]) if is_text else keys.tobytes())

    def _blocks(self, size: int) -> Iterator[tuple[Array, Array]]:
        """Row numbers, and their values as a matrix."""
        for block in blocks_of(self._rows.shape[0], size):
            values = self._rows.values(block).reshape(len(block), self._width)
            yield block, values.astype(self._numpy, copy=False)
            self._advance(values.size * max(self._rows.dtype.size, 1))

    def _write_lines(self, stream: BinaryIO, gap: bytes, spell: Callable[[bytes], bytes]) -> None:
        # The fewest digits with which every value of the dtype reads back exactly.
        digits = {2: b"%.5g", 4: b"%.9g", 8: b"%r"}
        number = digits[self._numpy.itemsize] if self._numpy.kind == "f" else b"%d"
        key = b"%s" if self._rows.key_kind == "text" else b"%d"
        line = gap.join([key, *[b"%s" if self._is_text else number] * self._width]) + b"\n"
        for block, values in self._blocks(max(1, _TEXT_BLOCK_VALUES // (self._width + 1))):
            keys, rows = self._rows.keys(block).tolist(), values.tolist()
            keys = map(spell, keys) if self._rows.key_kind == "text" else keys
            rows = (map(spell, row) for row in rows) if self._is_text else rows
            stream.write(b"".join([line % (k, *row) for k, row in zip(keys, rows, strict=True)]))

    def _cell(self, text: bytes) -> bytes:
        if _FORMULA.match(text):
            self._guarded += 1
            text = b"'" + text
        return b'"%s"' % text.replace(b'"', b'""') if _NEEDS_QUOTES.search(text) else text

    def _unbroken(self, pattern: bytes, what: str) -> Callable[[bytes], bytes]:
        search = re.compile(pattern).search

        def checked(key: bytes) -> bytes:
            if search(key):
                raise UnsupportedError(
                    f"{self._target}: the key {shown(key)!r} has {what} in it, which "
                    f"{self._format} cannot hold. Write a .csv or .parquet file."
                )
            return key

        return checked

    def _write_parquet(self, stream: BinaryIO) -> None:
        arrow = import_extra("pyarrow", "pyarrow", "Writing Parquet")
        parquet = import_extra("pyarrow.parquet", "pyarrow", "Writing Parquet")
        rows = self._rows
        key_type = arrow.int64()
        if rows.key_kind == "text":
            key_type = _text_type(arrow, map(rows.keys, blocks_of(rows.shape[0])))
        if self._is_text:
            blocks = blocks_of(rows.shape[0], rows.block_rows)
            item = _text_type(arrow, map(rows.values, blocks))
        else:
            item = arrow.from_numpy_dtype(self._numpy)
        is_vector = len(rows.shape) > 1
        column = ("vector", arrow.list_(item, self._width)) if is_vector else ("value", item)
        schema = arrow.schema([("key", key_type), column])
        # Trained numbers do not repeat or compress, and have no useful least and greatest.
        plain = {"use_dictionary": False, "compression": "none", "write_statistics": ["key"]}
        with parquet.ParquetWriter(stream, schema, **plain) as writer:
            for block, values in self._blocks(2 * rows.block_rows):
                items = arrow.array(values.ravel(), item)
                if is_vector:
                    items = arrow.FixedSizeListArray.from_arrays(items, self._width)
                keys = arrow.array(rows.keys(block), key_type)
                writer.write_batch(arrow.record_batch([keys, items], schema=schema))


def _write_npy_header(stream: BinaryIO, dtype: np.dtype[Any], shape: Shape) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)


def _text_type(arrow: Any, blocks: Iterator[Array]) -> Any:
    """Arrow's strings are UTF-8."""
    try:
        for block in blocks:
            b"\n".join(block.flat).decode()
    except UnicodeDecodeError:
        return arrow.binary()
    return arrow.string()
