"""What a bundle's index, damaged or not, says of its data, and which files hold that data."""

import copy
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

from tfckpt_formats import limits
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.errors import CheckpointError, DataLossError
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.storage import File, Location, MemoryFile
from tfckpt_formats.table.table import Table, TableWriter
from tfckpt_formats.v2 import INDEX_SUFFIX
from tfckpt_formats.v2.encoded_slice import EncodedSlice
from tfckpt_formats.v2.read import Bundle, decode_header

# A slice as its index describes it: a range of some file, and a checksum.
Claim: TypeAlias = FileSlice | EncodedSlice

_MOST_HEADER_BYTES = 256


def mended_table(prefix: Location, table: SurvivingTable) -> Table:
    """A whole table of the sound entries, under a header."""
    pieces: list[Bytes] = []
    writer = TableWriter(pieces.append)
    if table.lost(b""):
        writer.add(b"", _guessed_header(prefix, table))
    for key, value in table.rows():
        writer.add(key, value)
    writer.finish()
    return Table(MemoryFile(table.file.path, b"".join(pieces)))


def _guessed_header(prefix: Location, table: SurvivingTable) -> bytes:
    """The data files' names tell the shard count. A wrong one fails their checksums."""
    named = re.compile(rf"{re.escape(prefix.name)}\.data-\d{{5}}-of-(\d{{5}})", re.DOTALL)
    counts = Counter(int(m[1]) for m in map(named.fullmatch, prefix.parent.names()) if m)
    with suppress(CheckpointError):
        header = table.unchecked_first_value(_MOST_HEADER_BYTES)
        if decode_header(header, table.file.path)[0] in counts:
            return header
    return wire.number_field(1, max(1, max(counts, key=counts.__getitem__, default=1)))


class _Detached(Bundle):
    """A bundle that does not look for its data files."""

    def shard(self, shard: int) -> File:
        return MemoryFile(self.path, b"")


class Claims:
    """What the index of a bundle, damaged or not, says that its data files hold."""

    def __init__(self, prefix: Location, index: Location | None = None) -> None:
        index = index or prefix.plus(INDEX_SUFFIX)
        file = MemoryFile(str(index), index.read_bytes(limits.MAX_INDEX_BYTES))
        listing = _Detached(prefix, True).listing(self._table(prefix, file))
        self._tensors, self.shard_count = listing.tensors, listing.shard_count

    @staticmethod
    def _table(prefix: Location, file: File) -> Table:
        with suppress(DataLossError):
            table = Table(file)
            for handle in table.handles[:1]:
                table.read_block(handle)
            return table
        return mended_table(prefix, SurvivingTable(file))

    def by_shard(self, names: Iterable[str] | None = None) -> dict[int, list[Claim]]:
        """The claims of some tensors or of all, in file order."""
        shards: dict[int, list[Claim]] = defaultdict(list)
        for name in self._tensors if names is None else self._tensors.keys() & names:
            for part in self._tensors[name].slices:
                if isinstance(part, Claim) and part.size:
                    shards[part.shard].append(part)
        for claims in shards.values():
            claims.sort(key=lambda claim: claim.offset)
        return shards


def satisfies(file: File, claims: Iterable[Claim]) -> bool:
    """Whether a file holds what the claims describe. The smallest are tried first."""
    try:
        for claim in sorted(claims, key=lambda claim: claim.size):
            moved = copy.copy(claim)
            moved.file = file
            moved.verify()
    except DataLossError:
        return False
    return True


def needed_size(claims: Sequence[Claim]) -> int:
    return max((claim.offset + claim.size for claim in claims), default=0)
