"""Reading PyTorch files: state dicts, and checkpoints that nest them, such as Lightning's.

`torch.load` unpickles, always with `weights_only`. It is asked for tensors without data, which say
where in the zip their storage lies, so that values are read from the file like any others. A file
for which that fails (the old format, big-endian, zipped anew) is loaded into memory whole.
"""

import pickle
import re
from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from types import ModuleType
from typing import Any

from tfckpt_formats import dtypes, limits
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.process_state import warnings_ignored
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import ComputedSlice, StoredSlice
from tfckpt_formats.core.threads import parallel_map
from tfckpt_formats.errors import (
    CheckpointError,
    LimitError,
    StorageError,
    UnsupportedError,
    import_extra,
)
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.contents import (
    Contents,
    checked_name,
    of_foreign_dtype,
    require_modest_expansion,
    unreadable,
)
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.strided import slice_at
from tfckpt_formats.interchange.common.zip_members import (
    CheckedSlice,
    fingerprint,
    members,
    require_sound,
)
from tfckpt_formats.interchange.torch.nesting import Nesting
from tfckpt_formats.interchange.torch.write import HELD
from tfckpt_formats.storage import File, Location
from tfckpt_formats.storage.zip import Member

_MOST_DEPTH = 100
_FREE_ITEMS = 1_000_000  # A pickle can name one list many times; past this, each item needs a byte.


class _NotInPlaceError(Exception):
    """A tensor's values cannot be read straight from the file."""


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    return read_file(location, "torch", contents, verify)


def contents(file: File, verify: bool) -> Contents:
    torch = import_extra("torch", "torch", f"{file.path}: reading a PyTorch file")
    listed = members(file) if file.read(0, 2) == b"PK" else []
    checked = [member for member in listed if verify and member.crc]  # Writers may leave it 0.
    storages = [member for member in listed if "/data/" in member.name]
    for member in set(checked).difference(storages):
        require_sound(member, member.name)
    is_big_endian = any(m.name.endswith("/byteorder") and m.head(3) == b"big" for m in listed)
    stamp = fingerprint(listed) if any(member.crc for member in listed) else None
    is_plain = not is_big_endian and not any(member.is_compressed for member in storages)
    if listed and is_plain and all(map(_is_fit_alignment, listed)):
        with suppress(_NotInPlaceError):
            return _listed(torch, file, _by_offset(file, storages), verify)._replace(
                fingerprint=stamp
            )
    for member in checked:
        require_sound(member, member.name)
    return _listed(torch, file, None, verify)._replace(fingerprint=stamp)


def _is_fit_alignment(member: Member) -> bool:
    """To place tensors without data, torch divides by this number. A 0 would end the process."""
    if not member.name.lower().endswith(".storage_alignment"):
        return True
    return re.fullmatch(rb"[1-9]\d{0,8}", member.head(10)) is not None


def _by_offset(file: File, storages: list[Member]) -> dict[int, Member]:
    offsets = parallel_map(attrgetter("offset"), storages, file.concurrency or 1)
    return dict(zip(offsets, storages, strict=True))


def _listed(
    torch: ModuleType, file: File, storages: dict[int, Member] | None, verify: bool
) -> Contents:
    """With no `storages`, the values are loaded."""
    root = _unpickled(torch, file, "cpu" if storages is None else "meta")
    tensors = dict(_tensors(torch, root, file))
    if not tensors and root != {}:
        raise UnsupportedError(f"{file.path}: this PyTorch file holds no tensors.")
    arrays = [_array(torch, file, key, tensor, storages, verify) for key, tensor in tensors.items()]
    # Views can repeat their storage without end, by a stride of 0 or by overlapping.
    require_modest_expansion(file, ((part.nbytes, part.name) for part in arrays))
    manifest: Any = getattr(root, "_metadata", None)
    for key in (MANIFEST_NAME, "manifest"):
        manifest = manifest.get(key) if isinstance(manifest, dict) else None
    return Contents(
        arrays, manifest if isinstance(manifest, str) else None, extras=(Nesting.of(torch, root),)
    )


def _unpickled(torch: ModuleType, file: File, device: str) -> Any:
    try:
        with warnings_ignored():
            return torch.load(file.stream(), device, weights_only=True, mmap=False)
    except StorageError:
        raise
    except Exception as error:  # Unpickling bad bytes can raise anything.
        if device == "meta":
            raise _NotInPlaceError from None
        raise _refusal(file, error) from None


def _refusal(file: File, error: Exception) -> CheckpointError:
    """torch's own message is a page long, and advises turning the safeguard off."""
    remedy = "If you trust it, load it in PyTorch and save its state_dict() alone."
    complaint = str(error)
    if isinstance(error, MemoryError) or re.search("allocate memory|not enough memory", complaint):
        return LimitError("it has to be loaded whole, and that ran out of memory")
    if "TorchScript" in complaint:
        return UnsupportedError(f"{file.path}: it is a TorchScript program. {remedy}")
    if named := re.search(r"GLOBAL ([\w.]+)", complaint):
        return UnsupportedError(
            f"{file.path}: its pickle needs {named[1]}, which could run code and which "
            f"weights_only forbids. {remedy}"
        )
    detail = complaint.rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
    if detail == f"Unsupported operand {pickle.FRAME[0]}":
        cause = "it was pickled with protocol 4 or later, which weights_only cannot read"
        return UnsupportedError(f"{file.path}: {cause}. {remedy}")
    if detail.startswith(("Can only", "Trying to")):
        cause = f"its pickle builds more than weights_only allows ({detail!a:.150})"
        return UnsupportedError(f"{file.path}: {cause}. {remedy}")
    return MalformedError(f"it is truncated or corrupt ({detail!a:.150})")


def _tensors(torch: ModuleType, root: Any, file: File) -> Iterator[tuple[str, Any]]:
    """Tensors under their keys and positions, joined by dots."""
    waiting, seen, effort = [("", root, 0)], set(), 0
    while waiting:
        name, value, depth = waiting.pop()
        if isinstance(value, torch.Tensor):
            if name in seen:
                raise UnsupportedError(f"{file.path}: two of its tensors would be named {name!r}.")
            seen.add(name)
            yield checked_name(name if depth else "tensor"), value
        elif isinstance(value, dict | list | tuple):
            effort += len(value) * (1 + len(name) // 256)
            limits.require_within(effort, _FREE_ITEMS + file.size, "the number of its items")
            limits.require_within(depth, _MOST_DEPTH, "the depth of its nesting")
            items = dict.items(value) if isinstance(value, dict) else enumerate(value)
            prefix = f"{name}." if depth else ""
            waiting += reversed([(f"{prefix}{key}", item, depth + 1) for key, item in items])


def _array(
    torch: ModuleType,
    file: File,
    key: str,
    tensor: Any,
    storages: dict[int, Member] | None,
    verify: bool,
) -> StoredSlice:
    if tensor.is_nested:
        return of_foreign_dtype(file, key, "nested", ())
    shape, dtype_name = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
    limits.require_within(len(shape), limits.MAX_RANK, f"the rank of {key!r}")
    if dtype_name not in HELD or tensor.is_quantized:
        return of_foreign_dtype(file, key, f"torch.{dtype_name}", shape)
    dtype = dtypes.as_dtype(dtype_name)
    if tensor.layout != torch.strided:
        return unreadable(file, key, dtype, shape, "it is sparse; save its to_dense()")
    if storages is None and tensor.is_meta:
        return unreadable(file, key, dtype, shape, "it was saved without values, as a meta tensor")
    if storages is None:
        return ComputedSlice(key, dtype, Box.whole(shape), lambda box: _window(torch, tensor, box))
    storage = tensor.untyped_storage()
    member = storages.get(getattr(storage, "_checkpoint_offset", -1))
    if not member or member.size != storage.nbytes() or tensor.is_conj() or tensor.is_neg():
        raise _NotInPlaceError
    offset = tensor.storage_offset() * dtype.size
    if verify and member.crc:
        part = slice_at(key, dtype, shape, tensor.stride(), member, offset)
        return CheckedSlice(part, member, offset)
    return slice_at(key, dtype, shape, tensor.stride(), file, member.offset + offset)


def _window(torch: ModuleType, tensor: Any, box: Box) -> Array:
    part = tensor.detach()[box.index].resolve_conj().resolve_neg()
    dtype = dtypes.as_dtype(str(part.dtype).removeprefix("torch."))
    bits = part.view(getattr(torch, f"int{8 * dtype.size}")) if dtype.extended else part
    value: Array = bits.numpy().view(dtype.numpy)
    return value
