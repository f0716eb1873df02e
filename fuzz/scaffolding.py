"""What the harnesses share: small checkpoints, and checksums that let mutants reach a parser."""

import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

import tfckpt
from tfckpt_formats.encoding import checksum
from tfckpt_formats.storage import MemoryFile
from tfckpt_formats.table.block import BlockBuilder
from tfckpt_formats.table.table import MAGIC, PLAIN, Handle, Table

VALUES = {
    "bool": np.array([True, False]),
    "empty": np.zeros((0, 3), np.float32),
    "half": np.array([1.5, -2], np.float16),
    "int": np.array([[-1, 300]], np.int32),
    "scalar": np.float64(2.5),
    "split": np.arange(6, dtype=np.float32).reshape(3, 2),
    "text": np.array([b"hi", b"", b"\0"], object),
}


@cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


def scratch(name: str) -> Path:
    return Path(_scratch().name, name)


def saved(name: str, format: str) -> str:
    return tfckpt.save(scratch(name), VALUES, format=format, partitions={"split": 2}, sync=False)


def first_block(path: str) -> bytes:
    table = Table(MemoryFile(path, Path(path).read_bytes()))
    return table.read_block(table.handles[0])


def _sealed(block: bytes, kind: int = PLAIN) -> bytes:
    stored = block + bytes([kind])
    return stored + checksum.mask(checksum.extend(0, stored)).to_bytes(4, "little")


def table_around(block: bytes, kind: int = PLAIN, listing: bytes | None = None) -> bytes:
    """A table with right checksums, whatever its one data block or its list of blocks holds."""
    if listing is None:
        builder, handle = BlockBuilder(1), Handle(0, len(block)).encode()
        builder.add(b"\xff", [handle], len(handle))
        listing = b"".join(builder.finish())
    empty = b"".join(BlockBuilder(1).finish())
    meta_index = Handle(Handle(0, len(block)).end, len(empty))
    footer = meta_index.encode() + Handle(meta_index.end, len(listing)).encode()
    blocks = _sealed(block, kind) + _sealed(empty) + _sealed(listing)
    return blocks + footer.ljust(40, b"\0") + MAGIC


def use_fully(path: Path) -> None:
    """Whatever `verify` passes must be readable, and every read must have the listed type."""
    verdict = tfckpt.verify(path)
    with tfckpt.load_checkpoint(path) as reader:
        for tensor in reader.values():
            try:
                value = np.asarray(tensor)
            except tfckpt.UnsupportedError:
                continue
            except tfckpt.CheckpointError:
                assert not verdict.ok
                continue
            assert (value.shape, value.dtype) == (tensor.shape, tensor.dtype.numpy)
            assert sum(map(len, tensor.chunks(4))) == value.size
            if value.size and value.ndim:
                tensor[-1]
        with suppress(tfckpt.CheckpointError):
            tfckpt.load(reader)


def use_converted(path: Path) -> None:
    use_fully(path)
    with tfckpt.load_checkpoint(path) as reader:
        assert all(str(tensor.quantization) for tensor in reader.values())
        tfckpt.load(reader, dequantize=True)
