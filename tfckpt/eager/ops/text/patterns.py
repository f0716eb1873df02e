"""Regular expressions, on RE2: TensorFlow's dialect, and linear time whatever the pattern."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import Array, define
from tfckpt.eager.opdef.specs import same_shape
from tfckpt.eager.ops.common import allocate, checks

_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]+|.?", re.DOTALL)


@lru_cache(maxsize=128)
def _compile(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"the pattern is not valid: {reason[:200]}") from None


def _template(rewrite: bytes, groups: int) -> list[bytes | int]:
    """A rewrite as literal text and the numbers of groups."""
    parts: list[bytes | int] = []
    for escape, literal in re.findall(rb"(\\.?)|([^\\]+)", rewrite, re.DOTALL):
        if literal or escape == b"\\\\":
            parts.append(literal or b"\\")
        elif escape[1:].isdigit() and int(escape[1:]) <= groups:
            parts.append(int(escape[1:]))
        else:
            raise ValueError(f"the rewrite has {escape!r}, which names no group of the pattern")
    return parts


def _replace(text: bytes, regex: Any, template: list[bytes | int], everywhere: bool) -> bytes:
    pieces = []
    copied = position = 0
    previous_end = None
    while match := regex.search(text, position):
        start, end = match.span()
        if end == previous_end:
            # An empty match right after another match does not count.
            if end == len(text):
                break
            position += len(_CHARACTER.findall(text, position, position + 4)[0])
            continue
        pieces.append(text[copied:start])
        pieces += [part if isinstance(part, bytes) else match[part] or b"" for part in template]
        copied = position = previous_end = end
        if not everywhere:
            break
    return allocate.join(b"", [*pieces, text[copied:]]) if pieces else text


@define("StaticRegexReplace(input: string) -> output: string", shape=same_shape)
def _static_replace(
    strings: Array, *, pattern: bytes, rewrite: bytes, replace_global: bool = True
) -> Array:
    regex = _compile(pattern)
    template = _template(rewrite, regex.groups)
    return allocate.map_elements(lambda s: _replace(s, regex, template, replace_global), strings)


@define(
    "RegexReplace(input: string, pattern: string, rewrite: string) -> output: string",
    shape=same_shape,
)
def _regex_replace(
    strings: Array, pattern: Array, rewrite: Array, *, replace_global: bool = True
) -> Array:
    return _static_replace(
        strings,
        pattern=checks.scalar(pattern, "pattern"),
        rewrite=checks.scalar(rewrite, "rewrite"),
        replace_global=replace_global,
    )


@define("StaticRegexFullMatch(input: string) -> output: bool", shape=same_shape)
def _static_full_match(strings: Array, *, pattern: bytes) -> Array:
    regex = _compile(pattern)
    return allocate.map_elements(lambda text: bool(regex.fullmatch(text)), strings, np.bool_)


@define("RegexFullMatch(input: string, pattern: string) -> output: bool", shape=same_shape)
def _full_match(strings: Array, pattern: Array) -> Array:
    return _static_full_match(strings, pattern=checks.scalar(pattern, "pattern"))
