"""From what a user holds (arrays, DLPack tensors, variables) to stored tensors."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tfckpt.reading.keep_layout import updated
from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.process_state import collector_paused
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slice_messages import encode_name
from tfckpt_formats.core.stored_tensor import ArrayTensor, StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError

_STORED_AS_IS = {
    each.numpy: each
    for each in dtypes.ALL
    if each.size and not (each.extended or each.is_quantized)
}


def checkpoint_of_values(values: Mapping[str, Any]) -> Checkpoint:
    """Values that remember their checkpoint, as those of `eager.load` do, keep its layout."""
    with collector_paused():
        tensors = {name: stored_tensor(name, value) for name, value in values.items()}
    others = ((name, value) for name, value in values.items() if type(value) is not np.ndarray)
    origins = {name: value.origin for name, value in others if _has_origin(value)}
    source = getattr(values, "checkpoint", None)
    if not isinstance(source, Checkpoint):
        if not origins:
            return Checkpoint(tensors, "the given tensors")
        source = next(iter(origins.values()))[0]
    keys = {name: key for name, (checkpoint, key) in origins.items() if checkpoint is source}
    if hasattr(values, "checkpoint"):
        return updated(source, tensors, keys, going_back=keys, whole=True)
    as_loaded = {name for name in keys if values[name].name == name}
    whole = {keys[name] for name in as_loaded}.issuperset(
        key
        for key, tensor in source.tensors.items()
        if tensor.dtype.is_numpy_compatible and not is_bookkeeping(tensor)
    )
    return updated(source, tensors, keys, going_back=as_loaded, whole=whole)


def _has_origin(value: object) -> bool:
    return isinstance(getattr(value, "origin", None), tuple)


def stored_tensor(name: str, value: object) -> StoredTensor:
    if not (isinstance(name, str) and name.isascii()):
        _require_name(name)
    if type(value) is np.ndarray and (dtype := _STORED_AS_IS.get(value.dtype)) is not None:
        return ArrayTensor(name, dtype, value)
    if isinstance(value, StoredTensor):
        return value.holding([part.unplaced() for part in value.slices]).renamed(name)
    array, dtype = as_array(name, value)
    return ArrayTensor(name, dtype, array)


def _require_name(name: object) -> None:
    with suppress(UnicodeEncodeError):
        if isinstance(name, str) and encode_name(name):
            return
    raise InvalidArgumentError(f"{name!r} cannot be a tensor's name; names are text")


def as_array(name: str, value: Any) -> tuple[Array, DType]:
    """An array in this machine's byte order, with strings as `bytes` objects."""
    try:
        array = value if type(value) is np.ndarray else _converted(value)
        dtype = dtypes.from_numpy(array.dtype)
    except (UnsupportedError, TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidArgumentError(f"tensor {name!r}: cannot store its value: {error}") from None
    if dtype is dtypes.string:
        return _as_bytes(name, array), dtype
    declared = getattr(value, "dtype", None)
    if isinstance(declared, DType) and declared.is_quantized:
        dtype = declared
    return (array if array.dtype.isnative else array.astype(dtype.numpy)), dtype


def _converted(value: Any) -> Array:
    if is_torch_tensor(value):
        return view_of_torch(value.detach().cpu().resolve_conj().resolve_neg())
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("a checkpoint has no place for a mask; fill it first")
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        return np.from_dlpack(value)
    if not isinstance(value, str | bytes | list | tuple):
        return np.asarray(value)
    array = np.asarray(value)
    # NumPy's own string types drop final NULs.
    return np.array(value, object) if array.dtype.kind in "SU" else array


def is_torch_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def view_of_torch(tensor: Any) -> Array:
    """torch hands neither bfloat16 nor float8 to NumPy, so those cross as integers."""
    dtype = dtypes.as_dtype(str(tensor.dtype).removeprefix("torch."))
    if dtype.extended:
        tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.size}"))
    view: Array = tensor.numpy().view(dtype.numpy)
    return view


def _as_bytes(name: str, array: Array) -> Array:
    items = array.ravel().tolist()
    kinds = set(map(type, items))
    if array.dtype == object and kinds <= {bytes}:
        return array
    if not all(issubclass(kind, str | bytes) for kind in kinds):
        raise InvalidArgumentError(
            f"tensor {name!r}: its value holds Python objects that are neither numbers nor strings"
        )
    encoded = (encode_name(item) if isinstance(item, str) else bytes(item) for item in items)
    return np.fromiter(encoded, object, len(items)).reshape(array.shape)
