"""A file past a limit is refused by that limit, before much is allocated."""

import re
import tracemalloc

import pytest

import tfckpt
from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY
from tfckpt_formats.encoding import checksum, wire
from tfckpt_formats.table.table import MAGIC, SNAPPY, Handle, TableWriter
from tfckpt_formats.v2.entries import encode_type

HEADER = b"", wire.number_field(1, 1)


def table(*rows):
    pieces = []
    writer = TableWriter(pieces.append)
    for key, value in rows:
        writer.add(key, value)
    writer.finish()
    return b"".join(pieces)


def snappy_bomb():
    size = limits.MAX_INDEX_BLOCK_BYTES + 1
    stored = wire.encode_varint(size) + b"\0\0" + b"\xfe\1\0" * (size // 64) + bytes([SNAPPY])
    crc = checksum.mask(checksum.extend(0, stored)).to_bytes(4, "little")
    return stored + crc + (Handle(0, len(stored) - 1).encode() * 2).ljust(40, b"\0") + MAGIC


def many_slices(field):
    return wire.bytes_field(field, b"") * (limits.MAX_SLICES + 1)


FILES = {
    "rank": lambda: table(HEADER, (b"w", encode_type(dtypes.float32, (1,) * 65))),
    "number of shards": lambda: table((b"", wire.number_field(1, 100_000))),
    "length of a name": lambda: table(HEADER, (b"w" * (limits.MAX_KEY_BYTES + 1), b"")),
    "number of slices": lambda: table(
        HEADER, (b"w", encode_type(dtypes.float32, ()) + many_slices(7))
    ),
    "size of a block": lambda: table(HEADER, (b"w", bytes(limits.MAX_INDEX_BLOCK_BYTES))),
    "decompressed block": snappy_bomb,
    "slice count": lambda: table((b"", wire.bytes_field(1, wire.bytes_field(1, many_slices(4))))),
}


@pytest.mark.parametrize("limit", FILES)
def test_a_table_past_a_limit(tmp_path, limit, monkeypatch):
    path = tmp_path / ("m" if limit == "slice count" else "m.index")
    with monkeypatch.context() as careless:
        careless.setattr(limits, "require_within", lambda *_: None)
        path.write_bytes(FILES[limit]())
    tracemalloc.start()
    try:
        with pytest.raises(tfckpt.LimitError, match=f"{re.escape(str(tmp_path))}.*{limit}"):
            tfckpt.load(path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("limit", ["length of a name", "size of a block"])
def test_no_table_past_a_limit_is_written(limit):
    with pytest.raises(tfckpt.LimitError, match=limit):
        FILES[limit]()


def test_an_object_graph_of_too_many_fields():
    graph = b"\x0a\0" * (limits.MAX_OBJECT_GRAPH_FIELDS + 1)
    with pytest.raises(tfckpt.LimitError, match="object graph"):
        tfckpt.load({OBJECT_GRAPH_KEY: graph}, names="variable")
