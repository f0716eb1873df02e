"""Writing a PyTorch state dict with `torch.save`, which needs all of a file's tensors in memory.

The manifest goes into the dict's `_metadata`, where `load_state_dict` passes over it.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, BinaryIO

from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import import_extra
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.metadata import IndexMetadata
from tfckpt_formats.interchange.common.pack import Packed, dtype_refusal, pack
from tfckpt_formats.interchange.common.streams import shielded
from tfckpt_formats.interchange.sharded.write import (
    has_index,
    occupied as occupied,
    write_in_shards,
)
from tfckpt_formats.interchange.torch.nesting import Nesting
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location

HELD = {
    *(dtype.name for dtype in dtypes.ALL if dtype.size and not dtype.extended),
    *("bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"),
}


def refusal(tensor: StoredTensor) -> str | None:
    return dtype_refusal(tensor, HELD)


def write(checkpoint: Checkpoint, output: Output) -> Location:
    packed = pack(checkpoint)
    nesting = _nesting(packed, output.target, output.max_shard_size)
    return write_in_shards(packed, output, partial(_write_file, nesting))


def kept(checkpoint: Checkpoint, target: Location, max_shard_size: int | None) -> list[type[Extra]]:
    if not (checkpoint.extra(Nesting) or checkpoint.extra(IndexMetadata)):
        return []
    packed = pack(checkpoint)
    if has_index(packed, target, max_shard_size):
        return [IndexMetadata]
    return [Nesting] if _nesting(packed, target, max_shard_size) else []


def _nesting(packed: Packed, target: Location, max_shard_size: int | None) -> Nesting | None:
    """That of the source, if the new file can have it. Shards are flat."""
    nesting = packed.source.extra(Nesting)
    if nesting is None or has_index(packed, target, max_shard_size):
        return None
    keys = [member.key for member in packed.members]
    return nesting if nesting.holds(keys, with_manifest=packed.needs_manifest) else None


def _write_file(
    nesting: Nesting | None, packed: Packed, stream: BinaryIO, advance: Callable[[int], None]
) -> None:
    torch = import_extra("torch", "torch", "Writing a PyTorch file")
    state: Any = OrderedDict()
    for key, tensor, _ in packed.members:
        state[key] = as_torch(torch, tensor)
        advance(tensor.nbytes)
    if nesting:
        state = nesting.around(torch, state)
    if packed.needs_manifest:
        versions, state = getattr(state, "_metadata", {}), OrderedDict(state)
        state._metadata = {**versions, MANIFEST_NAME: {"manifest": packed.manifest()}}
    with shielded(stream) as shield:
        torch.save(state, shield)


def as_torch(torch: ModuleType, tensor: StoredTensor) -> Any:
    value, dtype = tensor.read(), tensor.dtype
    if not dtype.extended:
        return torch.from_numpy(value)
    return torch.from_numpy(value.view(f"i{dtype.size}")).view(getattr(torch, dtype.name))
