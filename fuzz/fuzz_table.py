"""Tables: blocks, snappy, the list of blocks, and the search for blocks in a damaged file."""

from contextlib import suppress

import cramjam
from scaffolding import first_block, saved, table_around

from tfckpt_formats.errors import DataLossError
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.storage import MemoryFile
from tfckpt_formats.table.table import PLAIN, SNAPPY, Table

# The first byte of an input says which part of a table the rest is.
ROLES = (
    lambda data: table_around(data, PLAIN),
    lambda data: table_around(data, SNAPPY),
    lambda data: table_around(bytes(64), listing=data),
    lambda data: data,
)


def seeds():
    block = first_block(saved("table", "v2") + ".index")
    yield b"\0" + block
    yield b"\1" + bytes(cramjam.snappy.compress_raw(block))
    yield b"\2" + bytes.fromhex("00 01 02 62 00 20 00000000 01000000")
    yield b"\3" + table_around(block)
    yield b"\3" + b"junk" + table_around(block)[:-60] * 2


def exercise(data):
    content = ROLES[data[0] % len(ROLES)](data[1:]) if data else b""
    with suppress(DataLossError):
        list(Table(MemoryFile("table", content)).sound_blocks([]))
    for size in (len(content), len(content) * 3 // 4):
        list(SurvivingTable(MemoryFile("table", content[:size])).rows())
