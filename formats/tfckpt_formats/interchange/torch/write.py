"""Writing a PyTorch state dict with `torch.save`, which needs all of a file's tensors in memory.

The manifest goes into the dict's `_metadata`, where `load_state_dict` passes over it.
"""

from collections import OrderedDict
from collections.abc import Callable
from types import ModuleType
from typing import Any, BinaryIO

from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import import_extra
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.pack import Packed, dtype_refusal, pack
from tfckpt_formats.interchange.common.streams import shielded
from tfckpt_formats.interchange.sharded.write import occupied as occupied, write_in_shards
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location

HELD = {
    *(dtype.name for dtype in dtypes.ALL if dtype.size and not dtype.extended),
    *("bfloat16", "float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"),
}


def refusal(tensor: StoredTensor) -> str | None:
    return dtype_refusal(tensor, HELD)


def write(checkpoint: Checkpoint, output: Output) -> Location:
    return write_in_shards(pack(checkpoint), output, _write_file)


def _write_file(packed: Packed, stream: BinaryIO, advance: Callable[[int], None]) -> None:
    torch = import_extra("torch", "torch", "Writing a PyTorch file")
    state: Any = OrderedDict()
    for key, tensor, _ in packed.members:
        state[key] = _as_torch(torch, tensor)
        advance(tensor.nbytes)
    if packed.needs_manifest:
        state._metadata = {MANIFEST_NAME: {"manifest": packed.manifest()}}
    with shielded(stream) as shield:
        torch.save(state, shield)


def _as_torch(torch: ModuleType, tensor: StoredTensor) -> Any:
    value, dtype = tensor.read(), tensor.dtype
    if not dtype.extended:
        return torch.from_numpy(value)
    return torch.from_numpy(value.view(f"i{dtype.size}")).view(getattr(torch, dtype.name))
