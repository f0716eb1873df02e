"""What is left of V1 files.

Only a file's first entry tells dtypes and shapes. Where its block is damaged, the slices in sound
blocks need another witness, whose word they must bear out in name, rank, field and count.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slice_messages import decode_slice, slice_key, slice_key_owner
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.encoding import wire
from tfckpt_formats.encoding.wire import Bytes
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.recovery.explain_v1 import V1Remains
from tfckpt_formats.recovery.remains import Remains
from tfckpt_formats.recovery.surviving_table import SurvivingTable
from tfckpt_formats.storage import File, Location
from tfckpt_formats.v1.read import list_file, listed_in, read_files
from tfckpt_formats.v1.table_slice import TableSlice, ValueFinder
from tfckpt_formats.v1.tensor_proto import (
    FIELDS,
    RAW_FIELDS,
    decode_values,
    least_stored_bytes,
    sole_dtype,
)


def recover(
    pattern: Location, listing: Checkpoint, witnesses: Mapping[str, StoredTensor]
) -> Remains:
    if not listing.faults:
        return V1Remains(listing, location=pattern)
    listing.close()
    return recover_v1(pattern, witnesses)


def recover_v1(pattern: Location, witnesses: Mapping[str, StoredTensor]) -> Remains:
    """`witnesses` are tensors that are trusted to have the same dtypes and shapes."""
    tables: dict[str, SurvivingTable] = {}
    unlisted: dict[str, str] = {}
    notes = []

    def list_survivors(file: File, shard: int) -> list[StoredTensor]:
        table = SurvivingTable(file)
        if table.fault or table.gaps:
            tables[file.path] = table
        if not table.lost(b""):
            return list_file(ValueFinder(table, True), shard)
        tensors, names = _relisted(table, shard, witnesses)
        unlisted.update(dict.fromkeys(names, file.path))
        if tensors:
            notes.append(
                f"{file.path}: its list of tensors is damaged. Dtypes and shapes are taken "
                "only where the sound values bear them out."
            )
        return tensors

    checkpoint = read_files(pattern, list_survivors)
    unlisted = {name: path for name, path in unlisted.items() if name not in checkpoint.tensors}
    return V1Remains(checkpoint, unlisted, notes, location=pattern, tables=tables)


def _relisted(
    table: SurvivingTable, shard: int, witnesses: Mapping[str, StoredTensor]
) -> tuple[list[StoredTensor], list[str]]:
    """The tensors of a file whose listing is damaged, and every name that shows in it."""
    finder = ValueFinder(table, True)
    rumoured = {tensor.name: tensor for tensor in _unchecked_listing(table, finder, shard)}
    parts = (part for tensor in rumoured.values() for part in tensor.slices)
    described = sum(least_stored_bytes(part.dtype, part.box.size) for part in parts)
    if table.fault and not table.least_size and described > table.file.size:
        table.least_size = described
    slices: dict[str, list[StoredSlice]] = defaultdict(list)
    kinds: dict[str, StoredTensor] = {}
    names = dict.fromkeys(rumoured)
    for key, value in table.rows():
        if (name := slice_key_owner(key)) is None:
            continue
        names[name] = None
        rumour = rumoured.get(name)
        # Several integer types share a field, so the values cannot bear out which one it is.
        rumour = rumour if rumour and sole_dtype(FIELDS.get(rumour.dtype.name, 0)) else None
        told = [rumour, _self_evident(name, value), witnesses.get(name)]
        for kind in filter(None, [kinds[name]] if name in kinds else told):
            if part := _borne_out(kind, key, value, finder):
                part.shard, kinds[name] = shard, kind
                slices[name].append(part)
                break
    tensors = [StoredTensor(n, kind.dtype, kind.shape, slices[n]) for n, kind in kinds.items()]
    return tensors, list(names)


def _unchecked_listing(
    table: SurvivingTable, finder: ValueFinder, shard: int
) -> Iterator[StoredTensor]:
    with suppress(CheckpointError):
        meta = wire.submessage(table.unchecked_first_value(limits.MAX_HEADER_BYTES), 1)
        yield from listed_in(meta or b"", finder, shard)


def _borne_out(
    kind: StoredTensor, key: bytes, value: Bytes, finder: ValueFinder
) -> TableSlice | None:
    """The slice that an entry is, if it fits a tensor of this dtype and shape."""
    with suppress(MalformedError):
        extents = decode_slice(wire.submessage(value, 2, 2) or b"", kind.shape)
        if kind.dtype.name in FIELDS and extents.box.size and slice_key(kind.name, extents) == key:
            decode_values(wire.submessage(value, 2, 3) or b"", kind.dtype, extents.box.shape)
            return TableSlice(kind.name, kind.dtype, extents, finder)
    return None


def _self_evident(name: str, value: Bytes) -> StoredTensor | None:
    """A whole scalar or vector needs no listing, if its field belongs to a single dtype."""
    with suppress(MalformedError):
        extents = [content for _, _, content in wire.fields(wire.submessage(value, 2, 2) or b"")]
        count, dtype = 0, None
        for number, _, content in wire.fields(wire.submessage(value, 2, 3) or b""):
            if dtype := sole_dtype(number):
                count += _value_count(dtype, content)
        if dtype and len(extents) < 2 and not any(extents):
            return StoredTensor(name, dtype, (count,) * len(extents), ())
    return None


def _value_count(dtype: dtypes.DType, content: Bytes) -> int:
    if dtype is dtypes.string:
        return 1
    if dtype.name in RAW_FIELDS:
        return len(content) // dtype.size
    return len(bytes(content).translate(None, bytes(range(128, 256))))  # The varints' last bytes.
