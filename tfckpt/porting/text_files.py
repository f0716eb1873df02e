"""The text files that a port reads: rules, configs and vocabularies."""

import json
from typing import Any

from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.limits import MAX_HEADER_BYTES
from tfckpt_formats.storage import Location


def read_text(file: Location) -> str:
    """A file's text, with newlines for line ends."""
    content = file.read_bytes(MAX_HEADER_BYTES)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(
            f"{file}, line {line}: this is not UTF-8 text. Save it as UTF-8."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_lines(file: Location) -> list[str]:
    """Lines without their padding, and without the blank ones at the end."""
    # Not splitlines or strip(): vocabularies have tokens such as U+2028.
    return [line.strip(" \t") for line in read_text(file).rstrip("\n \t").split("\n")]


def read_json_object(file: Location) -> dict[str, Any]:
    text = read_text(file)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"{file}: this is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise InvalidArgumentError(f"{file}: it must hold one JSON object, in braces")
    return value


def encode_json(value: object) -> bytes:
    return (json.dumps(value, indent=2) + "\n").encode()


def encode_lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
