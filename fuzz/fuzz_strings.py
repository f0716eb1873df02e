"""A bundle's strings and variants. Reading strings whole and in parts must agree."""

from contextlib import suppress

from tfckpt_formats.faults import MalformedError
from tfckpt_formats.storage import MemoryFile
from tfckpt_formats.v2 import strings


def seeds():
    for items in ([b"hi", b""], [b"x" * 200, b"\0"], [b"a"] * 300):
        yield len(items).to_bytes(2) + b"".join(strings.encode_strings(items)[0])


def exercise(data):
    count, stored = int.from_bytes(data[:2]), data[2:]
    file = MemoryFile("strings", stored)
    with suppress(MalformedError):
        strings.variants_checksum(file, 0, len(stored), count)
    whole = in_parts = None
    with suppress(MalformedError):
        values, crc = strings.decode_strings(stored, count, False)
        whole = values.tolist(), crc
    with suppress(MalformedError):
        source = strings.StoredStrings(file, 0, len(stored), count, False)
        in_parts = [item for chunk in source.chunks(16) for item in chunk], source.checksum()
    assert whole == in_parts
