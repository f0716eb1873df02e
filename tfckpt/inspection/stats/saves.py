"""The checkpoints of a training folder, in the order of their steps."""

import re

from tfckpt.reading.source import Source, is_path
from tfckpt_formats.discovery.locate import Found, checkpoints_in, latest_in, locate
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of


def training_folder(path: Source, storage_options: StorageOptions) -> Location:
    if not is_path(path):
        raise InvalidArgumentError("all_steps needs the path of a training folder")
    return location_of(path, storage_options)


def saves_in(path: Location) -> list[tuple[int | None, Found]]:
    """Every save, whether the state file lists it or not: side by side, or each in a folder."""
    folder = path if path.kind() == "folder" else locate(path).location.parent
    saves = [(found.stem, found) for found in checkpoints_in(folder)]
    if not saves:
        inner = (folder.child(name) for name in folder.names() if re.search(r"\d", name))
        saves = [(f.name, found) for f in inner if f.kind() == "folder" and (found := latest_in(f))]
    numbered = [(_step(name), found) for name, found in saves or [("", locate(folder))]]
    return sorted(numbered, key=lambda save: (save[0] is None, save[0] or 0))


def _step(name: str) -> int | None:
    """The last whole number: not the 5 of `.h5`, nor the loss in `weights.07-0.25.hdf5`."""
    numbers = re.findall(r"\d+", re.sub(r"\.h(df)?5$|(?<=[-_=])\d+\.\d+", "", name))
    return int(numbers[-1]) if numbers else None


def list_checkpoints(folder: PathLike, *, storage_options: StorageOptions = None) -> list[str]:
    """Find every checkpoint of a training folder, whether its state file lists it or not.

    Args:
        folder: The folder, or one of its checkpoints.
        storage_options: Settings for the file system of a URL, as fsspec takes them.

    Returns:
        Their paths, in the order of their steps.

    Raises:
        NotFoundError: There is none.

    Example:
        >>> [path[-8:] for path in tfckpt.list_checkpoints("sample_checkpoints/v2")]
        ['ckpt-100', 'ckpt-300']
    """
    return [str(found.location) for _, found in saves_in(location_of(folder, storage_options))]
