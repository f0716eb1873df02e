"""Loading many tensors at once."""

from collections.abc import Iterable, Mapping
from typing import Any

from tfckpt.names.globs import Globs, Names, listed, matcher, names_for, selected
from tfckpt.names.optimizer_state import optimizer_keys
from tfckpt.reading.given_arrays import read_into
from tfckpt.reading.source import Source, opened
from tfckpt.support.arguments import by_name
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import Array, ReadPlan
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.registry import read_many
from tfckpt_formats.storage import StorageOptions


def load(
    path: Source,
    *,
    include: Globs = None,
    exclude: Globs = None,
    strip_optimizer: bool = False,
    names: Names = "key",
    mmap: bool = False,
    out: Mapping[str, Any] | None = None,
    dequantize: bool = False,
    verify: bool = True,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read a checkpoint into NumPy arrays, in parallel.

    Variants and TensorFlow's bookkeeping strings are left out unless `include` names them.

    Args:
        path: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        include, exclude: A glob or several, held against keys and variable names. `*` crosses `/`.
        strip_optimizer: Leave out optimizer state, unless `out` names it.
        names: "key" for the stored keys, or "variable" for the variables' own names.
        mmap: Give read-only arrays: views of the file, wherever it holds them in one piece.
        out: Arrays or CPU torch tensors to fill, by key or variable name, each of its tensor's
            dtype and shape. Only these are read, with what `include` adds and without what
            `exclude` matches. After a `DataLossError` they may be partly overwritten.
        dequantize: Give quantized tensors the values that they stand for.
        verify: Whether reads check the stored checksums.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        The arrays by name. Those of `out` are the very objects that were given.

    Raises:
        NotFoundError: There is no checkpoint at the path, or an `include` matches nothing.
        InvalidArgumentError: An array of `out` does not fit its tensor. None was changed.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> weights = tfckpt.load("sample_checkpoints/v2", exclude="*/Adam*")
        >>> weights["embedding"].shape
        (100, 16)
    """
    choice = include, exclude, names, strip_optimizer
    with opened(
        path, verify=verify, dequantize=dequantize, storage_options=storage_options
    ) as source:
        if out is None:
            given, tensors = {}, loadable(source, *choice)
        else:
            given = _without(by_name("out", out, "{'dense/kernel': array}"), exclude)
            added = loadable(source, *choice) if listed(include) else {}
            tensors = {name: tensor for name, tensor in added.items() if name not in given}
            read_into(source, given)
        values = dict(zip(tensors, read_all(tensors.values(), mmap=mmap), strict=True))
        values.update(given)
        return values


def _without(arrays: dict[str, Any], exclude: Globs) -> dict[str, Any]:
    excluded = [matcher(glob) for glob in listed(exclude, "exclude")]
    return {
        name: array
        for name, array in arrays.items()
        if not any(matches(name) for matches in excluded)
    }


def loadable(
    checkpoint: Checkpoint,
    include: Globs,
    exclude: Globs,
    names: Names,
    strip_optimizer: bool = False,
) -> dict[str, StoredTensor]:
    """The tensors that `load` gives, under the names that it gives them."""
    named = listed(include)
    tensors = {
        tensor.name: tensor
        for tensor in selected(checkpoint, named, exclude)
        if (tensor.dtype.is_numpy_compatible and not is_bookkeeping(tensor)) or tensor.name in named
    }
    for key in optimizer_keys(checkpoint) if strip_optimizer else ():
        tensors.pop(key, None)
    if names == "key":
        return tensors
    return {name: tensors[key] for key, name in names_for(checkpoint, tensors, names).items()}


def read_all(tensors: Iterable[StoredTensor], *, mmap: bool = False) -> list[Array]:
    plan = ReadPlan()
    tensors = list(tensors)
    if mmap:
        values = [_plan_mapping(plan, tensor) for tensor in tensors]
    else:
        found = zip(tensors, read_many(tensors), strict=True)
        values = [tensor.plan_read(plan) if value is None else value for tensor, value in found]
    plan.run()
    if mmap:
        for value in values:
            value.flags.writeable = False
    return values


def _plan_mapping(plan: ReadPlan, tensor: StoredTensor) -> Array:
    part = tensor.slices[0] if len(tensor.slices) == 1 else None
    if isinstance(part, FileSlice) and part.shape == tensor.shape:
        view = part.mapped()
        if view is not None:
            part.plan_verify(plan)
            return view
    return tensor.plan_read(plan)
