"""What a file holds before its manifest is applied, and the checks that all listings share."""

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfckpt_formats import limits
from tfckpt_formats.core.boxes import Box, Shape
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.slices import LostSlice, StoredSlice
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import InvalidArgumentError, LimitError, UnsupportedError, option
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.storage import File

_EXPANSION_SETTING = "TFCKPT_MAX_EXPANSION"


class Contents(NamedTuple):
    arrays: list[StoredSlice]  # Each is a whole tensor, and its name is its key in the file.
    manifest: str | bytes | None = None
    fingerprint: int | None = None  # Where the file has checksums of all its data.
    extras: tuple[Extra, ...] = ()


class ForeignDType(DType):
    """A type that TensorFlow lacks. Unlike a variant, `load` does not pass over it in silence."""

    def __init__(self, name: str) -> None:
        super().__init__(0, name, 0, "opaque")
        self.is_numpy_compatible = True

    @property
    def numpy(self) -> Any:
        raise UnsupportedError(f"tfckpt cannot read the dtype {self.name!r}")


def unreadable(file: File, key: str, dtype: DType, shape: Shape, cause: str) -> StoredSlice:
    """An array that is listed, and refused when it is read."""
    exclude = option("--exclude", "exclude=")
    message = f"{file.path}: tensor {key!r}: {cause}. Leave it out with {exclude}."
    return LostSlice(key, dtype, Box.whole(shape), UnsupportedError(message))


def of_foreign_dtype(file: File, key: str, dtype_name: str, shape: Shape) -> StoredSlice:
    name = ascii(dtype_name[:60])[1:-1].lower()
    return unreadable(file, key, ForeignDType(name), shape, f"tfckpt cannot read its dtype, {name}")


def require_modest_expansion(file: File, sizes: Iterable[tuple[int, str]]) -> None:
    """Refuse a file whose compressed or sparse arrays, given as (bytes, key), are too large."""
    sizes = list(sizes)
    allowed = os.environ.get(_EXPANSION_SETTING, "").strip() or "0"
    if not allowed.isdecimal():
        raise InvalidArgumentError(f"{_EXPANSION_SETTING} is {allowed!r}; give a whole number")
    total = sum(size for size, _ in sizes)
    limit = max(limits.most_expanded(file.size), int(allowed) * file.size)
    if total > limit:
        raise LimitError(
            f"its compressed or sparse data, above all {max(sizes)[1]!r}, expands to {total:,} "
            f"bytes, past tfckpt's limit of {limit:,} for a file of this size. "
            f"If you trust it, set the variable {_EXPANSION_SETTING}={total // file.size + 1}."
        )


def json_object(text: str | bytes, what: str) -> dict[str, Any]:
    limits.require_within(len(text), limits.MAX_HEADER_BYTES, f"the size of {what}")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            repeated = next(key for key, _ in pairs if found.pop(key, pairs) is pairs)
            raise MalformedError(f"{what} lists {repeated!r} twice")
        return found

    try:
        parsed = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise MalformedError(f"{what} is corrupt: it is not valid JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise MalformedError(f"{what} is corrupt: it is not a JSON object")
    return parsed


def counts(value: object, what: str, length: int | None = None) -> tuple[int, ...]:
    """A shape, or other short list of sizes, that came from a file."""
    if (
        not isinstance(value, list | tuple)
        or length not in (None, len(value))
        or not all(type(item) is int and 0 <= item < 1 << 63 for item in value)
    ):
        raise MalformedError(f"{what} is corrupt: {value!r:.80}")
    limits.require_within(len(value), limits.MAX_RANK, f"the length of {what}")
    return tuple(value)


def checked_name(name: object) -> str:
    """JSON and pickles can spell half a character, which no other format could be given."""
    try:
        if isinstance(name, str) and (name.isascii() or name.encode("utf-8", "surrogateescape")):
            return name
    except UnicodeEncodeError:
        pass
    raise MalformedError(f"the name {name!r:.80} is not text")
