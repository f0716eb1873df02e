"""Between encoded strings and code points."""

import codecs
from collections.abc import Iterator
from typing import Literal

import numpy as np

from tfckpt.eager.opdef.registry import INDEX, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.common import allocate, ragged_rows
from tfckpt.eager.ops.common.shape_rules import dim, product

Errors = Literal["strict", "replace", "ignore"]
OutputEncoding = Literal["UTF-8", "UTF-16-BE", "UTF-32-BE"]

# The codecs in which a character's bytes do not depend on what came before.
_STATELESS = ("utf-8", "utf-16-", "utf-32-", "ascii", "iso8859-", "cp125")
_SURROGATES = range(0xD800, 0xE000)
_REPLACEMENT = 0xFFFD
_MARK_MALFORMED = "tfckpt.mark_malformed"


def _mark_malformed(error: UnicodeError) -> tuple[str, int]:
    """No text decodes to a surrogate, so one can stand for bad bytes and give their number."""
    assert isinstance(error, UnicodeDecodeError)
    return chr(_SURROGATES[error.end - error.start]), error.end


codecs.register_error(_MARK_MALFORMED, _mark_malformed)


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        name = ""
    if not name.startswith(_STATELESS) or name == "utf-8-sig":
        raise ValueError(f"the encoding {encoding!r} is not supported")
    return name


def _characters(
    text: bytes, codec: str, errors: Errors, replacement: int, replace_controls: bool
) -> Iterator[tuple[int, int]]:
    """Each character's code point, and the offset of its first byte."""
    offset = 0
    for character in text.decode(codec, _MARK_MALFORMED):
        point = ord(character)
        malformed = point in _SURROGATES
        if malformed and errors == "strict":
            raise ValueError(f"{text[:80]!r} is not valid {codec} at byte {offset}")
        if not (malformed and errors == "ignore"):
            yield replacement if malformed or (replace_controls and point < 32) else point, offset
        offset += _SURROGATES.index(point) if malformed else len(character.encode(codec))


def _encode(points: list[int], encoding: str, errors: Errors, replacement: int) -> bytes:
    characters = []
    for point in points:
        if 0 <= point <= 0x10FFFF and point not in _SURROGATES:
            characters.append(chr(point))
        elif errors == "strict":
            raise ValueError(f"{point} is not a code point")
        elif errors == "replace":
            characters.append(chr(replacement))
    return "".join(characters).encode(encoding)


def _splits_shape(strings: TensorSpec) -> Shape:
    return ragged_rows.splits_shape(None if strings.shape is None else product(strings.shape))


def _define_decode(name: str, more_outputs: list[str]) -> None:
    outputs = ", ".join(["row_splits: Tsplits=int64", "char_values: int32", *more_outputs])

    @define(
        f"{name}(input: string) -> {outputs}",
        Tsplits=INDEX,
        shape=lambda strings: [_splits_shape(strings), *[(None,)] * (1 + len(more_outputs))],
    )
    def decode(
        strings: Array,
        *,
        input_encoding: str,
        errors: Errors = "replace",
        replacement_char: int = _REPLACEMENT,
        replace_control_characters: bool = False,
    ) -> tuple[Array, ...]:
        options = _codec(input_encoding), errors, replacement_char, replace_control_characters
        rows = [list(_characters(text, *options)) for text in strings.flat]
        pairs, lengths = ragged_rows.flatten(rows, (np.int64, 2))
        return ragged_rows.splits_of(lengths), *pairs.T[: 1 + len(more_outputs)]


_define_decode("UnicodeDecode", [])
_define_decode("UnicodeDecodeWithOffsets", ["char_to_byte_starts: int64"])


def _encode_shape(points: TensorSpec, splits: TensorSpec) -> Shape:
    count = dim(splits, 0)
    return (count and count - 1,)


@define(
    "UnicodeEncode(input_values: int32, input_splits: Tsplits=int64) -> output: string",
    Tsplits=INDEX,
    shape=_encode_shape,
)
def _unicode_encode(
    points: Array,
    splits: Array,
    *,
    output_encoding: OutputEncoding,
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
) -> Array:
    rows = ragged_rows.rows_of(points, splits)
    return np.array(
        [_encode(row, output_encoding, errors, replacement_char) for row in rows], object
    )


@define("UnicodeTranscode(input: string) -> output: string", shape=same_shape)
def _transcode(
    strings: Array,
    *,
    input_encoding: str,
    output_encoding: OutputEncoding,
    errors: Errors = "replace",
    replacement_char: int = _REPLACEMENT,
    replace_control_characters: bool = False,
) -> Array:
    options = _codec(input_encoding), errors, replacement_char, replace_control_characters

    def transcode(text: bytes) -> bytes:
        points = [point for point, _ in _characters(text, *options)]
        return _encode(points, output_encoding, errors, replacement_char)

    return allocate.map_elements(transcode, strings)
