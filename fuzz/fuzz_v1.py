"""A V1 file's listing and values; and its recovery, when the listing is in a damaged block."""

from contextlib import closing

from scaffolding import first_block, saved, scratch, table_around, use_fully

from tfckpt_formats.recovery.v1_files import recover_v1
from tfckpt_formats.storage import location_of
from tfckpt_formats.table import block


def seeds():
    yield first_block(saved("v1", "v1"))


def without_sound_listing(data: bytes) -> bytes:
    """The first entry in a block that fails its checksum, and the rest in a sound one."""
    end = next(block.entries(data), (b"", 0, 0))[2]
    return data[:end] + bytes.fromhex("00000000 01000000 00 00000000") + table_around(data[end:])


def exercise(data):
    path = scratch("v1")
    path.write_bytes(without_sound_listing(data))
    with closing(recover_v1(location_of(path), {}).checkpoint) as checkpoint:
        for tensor in checkpoint.tensors.values():
            for part in tensor.slices:
                part.verify()
    path.write_bytes(table_around(data))
    use_fully(path)
