"""Telling a file's format by its content, since suffixes such as `.ckpt` mean several."""

from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.impostors import impostor
from tfckpt_formats.storage import File, Location
from tfckpt_formats.table import is_table


def sniff(file: File, name: str) -> str | None:
    """The name of a file's format in the registry, if it has one."""
    if is_table(file):
        return "v1"
    head = file.read(0, min(file.size, 16))
    if head.startswith(b"\0\0") and head[2:].strip(b"\0"):
        return "v1"  # A table's first key is empty. Its reader says that the end is missing.
    if name.lower().endswith((".pb", ".pbtxt")) and not impostor(file):
        return "frozen"
    return None


def format_of(location: Location) -> str:
    """The format of a file that the user named."""
    file = location.open()
    try:
        if found := sniff(file, location.name):
            return found
        if fault := impostor(file):
            raise fault.error()
    finally:
        file.close()
    raise UnsupportedError(
        f"{location}: this is no checkpoint in a format that tfckpt reads, or it is truncated "
        "or corrupt. Give a checkpoint's prefix, one of its files, or its folder."
    )
