"""Loading many tensors at once."""

from collections.abc import Iterable

from tfckpt.names.globs import Globs, Names, listed, names_for, selected
from tfckpt.reading.source import Source, opened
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
    names: Names = "key",
    mmap: bool = False,
    verify: bool = True,
    storage_options: StorageOptions = None,
) -> dict[str, Array]:
    """Read a checkpoint into NumPy arrays, in parallel.

    Variants and TensorFlow's bookkeeping strings are left out unless `include` names them.

    Args:
        path: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        include, exclude: A glob or several, held against keys and variable names. `*` crosses `/`.
        names: "key" for the stored keys, or "variable" for the variables' own names.
        mmap: Give read-only arrays: views of the file, wherever it holds them in one piece.
        verify: Whether reads check the stored checksums.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        The arrays by name.

    Raises:
        NotFoundError: There is no checkpoint at the path, or an `include` matches nothing.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> weights = tfckpt.load("sample_checkpoints/v2", exclude="*/Adam*")
        >>> weights["embedding"].shape
        (100, 16)
    """
    with opened(path, verify=verify, storage_options=storage_options) as source:
        tensors = loadable(source, include, exclude, names)
        return dict(zip(tensors, read_all(tensors.values(), mmap=mmap), strict=True))


def loadable(
    checkpoint: Checkpoint, include: Globs, exclude: Globs, names: Names
) -> dict[str, StoredTensor]:
    """The tensors that `load` gives, under the names that it gives them."""
    named = listed(include)
    tensors = {
        tensor.name: tensor
        for tensor in selected(checkpoint, named, exclude)
        if (tensor.dtype.is_numpy_compatible and not is_bookkeeping(tensor)) or tensor.name in named
    }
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
