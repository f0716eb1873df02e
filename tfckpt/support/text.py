"""Showing text that came from a file."""

import re


def printable(text: str) -> str:
    """The text with control characters, and bytes that are not UTF-8, as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    return f"\\x{ord(char) - 0xDC00:02x}" if "\udc80" <= char <= "\udcff" else ascii(char)[1:-1]


def natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key by which `layer_10` comes after `layer_2`."""
    parts = enumerate(re.split(r"(\d+)", name))
    return [(len(part) if place % 2 else 0, part) for place, part in parts]


def separator_in(name: str) -> str:
    """What stands between a name's scopes. PyTorch's names have dots."""
    return "/" if "/" in name else "."
