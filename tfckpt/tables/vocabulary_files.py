"""A text file of one token a line. A token's id is the number of its line, from 0."""

import codecs
import re

import numpy as np

from tfckpt.tables.keys import Keys, Words
from tfckpt.tables.moved_rows import NONE
from tfckpt_formats.errors import InvalidArgumentError

_PADDING = b" \t"
_UNTIDY = (b"\n\n", b" \n", b"\n ", b"\t\n", b"\n\t")
_ONE_COLUMN = re.compile(rb"^[ \t]*[^\t\n]+[ \t]*$", re.MULTILINE)
_KERAS_START = [b"", b"[UNK]"]  # Its first token is the empty one, for padding.


def read_tokens(content: bytes, name: str, *, rows: int = 0, old: Keys | None = None) -> Words:
    """The table's `rows`, or its `old` tokens, tell whether blank lines and padding are meant."""
    try:
        content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(
            f"{name}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None
    content = content.removeprefix(codecs.BOM_UTF8)
    content = content.replace(b"\r\n" if b"\n" in content else b"\r", b"\n")
    last_end = content.find(b"\n", len(content.rstrip()))
    content = content[: last_end + 1] if last_end >= 0 else content + b"\n"
    if not content.strip():
        raise InvalidArgumentError(f"{name}: it has no tokens. Give one a line.")
    if content.count(b"\t") >= content.count(b"\n") > 1 and not _ONE_COLUMN.search(content):
        raise InvalidArgumentError(
            f"{name}: each line has columns with a tab between, such as a token and its count. "
            "Keep only the tokens, as `cut -f1` does."
        )
    if content[0] not in b"\n \t" and not any(mark in content for mark in _UNTIDY):
        return Words.of_lines(content)
    lines = content[:-1].split(b"\n")
    meant = set() if old is None else _known(old, lines)
    return Words.of_list(_unpadded(_without_strays(lines, name, rows, meant), meant))


def _known(old: Keys, lines: list[bytes]) -> set[bytes]:
    """The blank and padded lines that are tokens of the old vocabulary just as they are."""
    odd = np.array([line for line in lines if not line or line != line.strip(_PADDING)], object)
    return set(odd[old.find(odd) != NONE])


def _without_strays(lines: list[bytes], name: str, rows: int, meant: set[bytes]) -> list[bytes]:
    """Counting a stray blank line, or skipping a meant one, would shift every later id."""
    blanks = [at for at, line in enumerate(lines) if not line.strip(_PADDING)]
    if rows and len(lines) - len(blanks) == rows:
        return [line for line in lines if line.strip(_PADDING)]
    if len(lines) == rows:
        return lines
    for at in blanks:
        is_token = lines[at] in meant or (rows and lines[at] == b" ")
        if not is_token and not (at == 0 and lines[:2] == _KERAS_START):
            raise InvalidArgumentError(
                f"{name}, line {at + 1}: this line is blank, and nothing tells whether it stands "
                "for a row. Delete it, or put a token on it."
            )
    return lines


def _unpadded(lines: list[bytes], meant: set[bytes]) -> list[bytes]:
    """Padding stays if it is all that tells two tokens apart, as with ' the' and 'the'."""
    bare = [line if line in meant else line.strip(_PADDING) or line for line in lines]
    return bare if len(set(bare)) == len(set(lines)) else lines
