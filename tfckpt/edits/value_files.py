"""The files that `assign` reads a value from."""

import json
import os
import re

import numpy as np

from tfckpt.names.globs import NameFinder
from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.reading.source import checkpoint_of
from tfckpt.tables.moved_rows import respread
from tfckpt.tables.strategies import IN_ORDER, SpreadFinder
from tfckpt.tables.vocabulary_files import read_tokens
from tfckpt_formats import dtypes
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError
from tfckpt_formats.limits import MAX_HEADER_BYTES
from tfckpt_formats.storage import File, Location, PathLike, StorageOptions, location_of

_KEYED = re.compile(r"(.+)\[(.+)\]")


def read_value(
    path: PathLike, old: StoredTensor, name: str, files: list[File], options: StorageOptions
) -> StoredTensor:
    """New values for a tensor that the user calls `name`. Files left open are added to `files`."""
    file = location_of(path, options)
    suffix = file.name.rpartition(".")[2].lower()
    if suffix not in ("json", "csv", "tsv", "txt"):
        return _from_checkpoint(os.fsdecode(path), old, name, files, options)
    if not file.is_file():
        raise MissingFileError(f"{file}: there is no such file to take {name!r} from")
    content = file.read_bytes(MAX_HEADER_BYTES)
    if suffix != "json" and old.dtype is dtypes.string:
        tokens = read_tokens(content, str(file), rows=old.size)
        return stored_tensor(old.name, tokens.at(np.arange(len(tokens))))
    try:
        if suffix == "json":
            parsed = json.loads(content)
        else:
            parsed = _numbers(file, content.decode("utf-8-sig"), old.dtype.is_integer)
    except UnicodeDecodeError:
        raise InvalidArgumentError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (json.JSONDecodeError, RecursionError) as error:
        raise InvalidArgumentError(f"{file}: this is not valid JSON: {error}") from None
    return stored_tensor(old.name, parsed)


def _numbers(file: Location, text: str, as_integers: bool) -> Array:
    """A row a line, with commas, semicolons, tabs or spaces between its numbers."""
    gap = next((mark for mark in ";\t," if mark in text), None)
    rows: list[list[float]] = []
    for number, line in enumerate(text.splitlines(), 1):
        filled = line.rstrip(f" {gap or ''}")
        if not filled.strip() or filled.startswith("#"):
            continue
        cells = [cell.strip(' "') for cell in filled.split(gap)]
        try:
            rows.append([int(c) if as_integers and _is_whole(c) else float(c) for c in cells])
        except ValueError as error:
            cell = str(error).partition(": ")[2]
            raise InvalidArgumentError(
                f"{file}, line {number}: {cell:.60} is not a number. Give only numbers, with a "
                "point before the decimals, and no header or keys."
            ) from None
        if len(rows[-1]) != len(rows[0]):
            raise InvalidArgumentError(
                f"{file}, line {number}: it has {len(rows[-1])} numbers, and the lines before it "
                f"have {len(rows[0])}."
            )
    return np.array(rows)


def _is_whole(cell: str) -> bool:
    return cell.lstrip("+-").isdecimal()


def _from_checkpoint(
    path: str, old: StoredTensor, name: str, files: list[File], options: StorageOptions
) -> StoredTensor:
    """`PATH[KEY]`, or a path alone for its only tensor or the one of the same name."""
    keyed = _KEYED.fullmatch(path)
    try:
        other = checkpoint_of(keyed[1] if keyed else path, storage_options=options)
    except MissingFileError as error:
        raise MissingFileError(
            f"the value for {name!r} is neither JSON nor a file: {error} "
            'In JSON, text is quoted, as in "cat".'
        ) from None
    files += other.files
    if keyed or len(other.tensors) != 1:
        key = keyed[2] if keyed else old.name if old.name in other.tensors else name
    else:
        (key,) = other.tensors
    tensor = NameFinder(other).tensor(key)
    spread = SpreadFinder(other).as_stored(tensor.name) or IN_ORDER
    return respread(tensor, spread, IN_ORDER) if spread.ways > 1 else tensor
