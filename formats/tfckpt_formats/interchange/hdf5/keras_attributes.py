"""What an HDF5 file needs besides its datasets, so that Keras still loads an edited copy."""

import re
from typing import Any

import h5py

from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.faults import Fault, MalformedError
from tfckpt_formats.interchange import MANIFEST_NAME
from tfckpt_formats.interchange.common.pack import is_utf8
from tfckpt_formats.interchange.hdf5.walk import groups_of, is_dataset, library_errors, opened, walk
from tfckpt_formats.sniff import sniff
from tfckpt_formats.storage import File, Location

_WEIGHT_PATH = re.compile(r"(.*/)?vars/[^/]+", re.DOTALL)


def _is_weights_file(target: Location) -> bool:
    return target.name.lower().endswith(".weights.h5")


def require_loadable(checkpoint: Checkpoint, target: Location) -> None:
    for name, tensor in checkpoint.tensors.items() if _is_weights_file(target) else ():
        if not _WEIGHT_PATH.fullmatch(name) and not is_bookkeeping(tensor):
            raise InvalidArgumentError(
                f"{target}: Keras looks in a .weights.h5 for paths such as 'layers/dense/vars/0', "
                f"and would not find {name!r}. Rename the tensors, or end the name in plain .h5."
            )


def add_structure(root: Any, checkpoint: Checkpoint, target: Location) -> None:
    """Complete a file whose datasets are made."""
    source = checkpoint.files[0] if checkpoint.format == "hdf5" and checkpoint.files else None
    if source and sniff(source, "") == "hdf5":
        try:
            with library_errors(), opened(source) as original:
                _copy_groups(original, source, root)
        except MalformedError as error:
            raise Fault("index", source.path, str(error)).error() from None
    if _is_weights_file(target) and "vars" not in root:
        root.create_group("vars")  # Keras 2 opens it even if the model has no weights of its own.


def _copy_groups(original: Any, source: File, root: Any) -> None:
    """The attributes of the groups that are left, and the groups that never held a dataset.

    A legacy file's layer names, order of weights and model configuration are such attributes.
    """
    nodes = [(path, is_dataset(node)) for path, node in walk(original, source) if is_utf8(path)]
    filled = {group for path, dataset in nodes if dataset for group in groups_of(path)}
    _copy_attributes(original, root)
    for path in (path for path, dataset in nodes if not dataset):
        parent = root.get(path.rpartition("/")[0] or "/")
        if path not in filled and isinstance(parent, h5py.Group) and path not in root:
            root.create_group(path)
        if isinstance(parent, h5py.Group) and isinstance(copy := root.get(path), h5py.Group):
            _copy_attributes(original[path], copy)


def _copy_attributes(original: Any, copy: Any) -> None:
    for name in original.attrs:
        stored = original.attrs.get_id(name).dtype
        # References, the other objects that h5py knows, would point into the old file.
        if name != MANIFEST_NAME and (not stored.hasobject or h5py.check_string_dtype(stored)):
            copy.attrs.create(name, original.attrs[name], dtype=stored)
