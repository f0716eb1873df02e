"""Byte counts as people write them."""

import re

from tfckpt_formats.errors import InvalidArgumentError

_PREFIXES = ("", "k", "m", "g", "t", "p", "e")


def parse_size(size: int | str) -> int:
    """`2GB` is 2 * 1000^3 bytes, and `2GiB` is 2 * 1024^3."""
    typed = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*([kmgt]?)(i?)b?", str(size).strip().lower())
    count = 0
    if typed:
        count = round(float(typed[1]) * (1024 if typed[3] else 1000) ** _PREFIXES.index(typed[2]))
    if count < 1:
        raise InvalidArgumentError(f"{size!r} is not a size. Write bytes, or as in 500MB or 2GiB.")
    return count


def format_size(count: int) -> str:
    power = next((p for p in range(len(_PREFIXES)) if count < 999.95 * 1000**p), len(_PREFIXES) - 1)
    if not power:
        return f"{count} B"
    return f"{min(count, 10**30) / 1000**power:.1f} {_PREFIXES[power].upper()}B"
