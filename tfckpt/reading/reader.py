"""The readers, and the small functions of `tf.train` that go with them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any, Self

from tfckpt.names.globs import Globs, NameFinder, Names
from tfckpt.names.selection import Selection
from tfckpt.reading.listing import Listing, listing
from tfckpt.reading.notebook import table_html
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.process_state import collector_paused
from tfckpt_formats.core.slice_messages import decode_name, encode_name
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found, latest_in, locate, locate_slice_tables
from tfckpt_formats.discovery.state_file import STATE_FILE
from tfckpt_formats.discovery.state_notes import notes_on_choice
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import MissingFileError, UnsupportedError
from tfckpt_formats.faults import Fault
from tfckpt_formats.registry import format_of
from tfckpt_formats.storage import (
    Location,
    PathLike,
    StorageOptions,
    location_from_data,
    location_of,
)

_PICKLE_VERSION = 1


class CheckpointReader(Mapping[str, StoredTensor]):
    """A checkpoint of any format, as a mapping of keys to lazy tensors. Threads may share it.

    `reader[name]` takes a key, or a variable's own name if only one variable has it. Iterating and
    `in` know only the keys, as TensorFlow's reader does.

    Args:
        path: A checkpoint's prefix, any of its files, its folder, or a URL of one of those.
        verify: Whether reads check the stored checksums.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Raises:
        NotFoundError: There is no checkpoint at the path.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> with tfckpt.CheckpointReader("sample_checkpoints/v2") as reader:
        ...     reader["embedding"][10:20].shape
        (10, 16)
    """

    _checkpoint: Checkpoint
    _reopening: tuple[Found, bool] | None = None
    _chosen_by: tuple[Location, Found] | None = None

    def __init__(
        self, path: PathLike, *, verify: bool = True, storage_options: StorageOptions = None
    ) -> None:
        given = location_of(path, storage_options)
        self._open(self._locate(given), verify, given)

    @staticmethod
    def _locate(location: Location) -> Found:
        return locate(location)

    def _open(self, found: Found, verify: bool, given: Location | None = None) -> None:
        self._checkpoint = found.open_sound(verify=verify)
        self._reopening = Found(found.location.absolute(), found.format), verify
        self._chosen_by = (given, found) if given and given.is_local else None

    @property
    def path(self) -> str:
        """The checkpoint that was chosen: a V2 prefix, a V1 file or pattern, or a file."""
        return self._checkpoint.path

    @property
    def format(self) -> str:
        """The name of its format, such as "v2" or "safetensors"."""
        return self._checkpoint.format

    @property
    def notes(self) -> list[str]:
        """What to know of how it was chosen, such as a local state file that was passed over."""
        return notes_on_choice(*self._chosen_by) if self._chosen_by else []

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        """List the shapes, with each partitioned variable as one.

        Returns:
            The whole shape of each key.
        """
        with collector_paused():
            return {name: list(tensor.shape) for name, tensor in self._checkpoint.tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """List the dtypes.

        Returns:
            The dtype of each key.
        """
        return {name: tensor.dtype for name, tensor in self._checkpoint.tensors.items()}

    def has_tensor(self, name: str | bytes) -> bool:
        """`name in reader`.

        Args:
            name: A key.

        Returns:
            Whether the checkpoint has it.
        """
        return name in self

    def get_tensor(self, name: str | bytes) -> Any:
        """Read one tensor whole.

        Args:
            name: A key, or a variable's own name.

        Returns:
            A new array. For a scalar, a NumPy scalar or `bytes`.

        Raises:
            NotFoundError: There is no such tensor. It is a `KeyError` too.
            DataLossError: Its data is damaged.
        """
        value = self[name].read()
        return value if value.ndim else value[()]

    def debug_string(self) -> bytes:
        """Describe the tensors as TensorFlow's reader does.

        Returns:
            A line per tensor, as in `w (DT_FLOAT) [4,2]`.
        """
        lines, counts_slices = [], format_of(self._checkpoint).is_slice_table
        for name, tensor in self._checkpoint.tensors.items():
            shape = ",".join(map(str, tensor.shape))
            count = len(tensor.slices) if counts_slices else 1
            slices = f", {count} slices" if count > 1 else ""
            lines.append(f"{name} ({tensor.dtype.enum_name}) [{shape}]{slices}\n")
        return encode_name("".join(lines))

    def close(self) -> None:
        """Let go of the files. Arrays that were read or mapped stay valid."""
        self._checkpoint.close()

    def listing(
        self,
        glob: str | None = None,
        *,
        by_size: bool = False,
        include: Globs = None,
        exclude: Globs = None,
        strip_optimizer: bool = False,
        names: Names = "key",
    ) -> Listing:
        """What `tfckpt ls` shows: the tensors, their variables' names and their roles.

        Args:
            glob: Only the tensors whose key or variable name matches it.
            by_size: Put the largest first, in place of sorting by key.
            include, exclude: A glob, or several, of tensors to take or to leave out.
            strip_optimizer: Leave out optimizer state.
            names: Call tensors by their stored "key", or by their "variable" names.

        Returns:
            The listing. No tensor's values are read for it.
        """
        selection = Selection.of(glob, include, exclude, strip_optimizer, names)
        return listing(self._checkpoint, selection, by_size=by_size)

    @cached_property
    def _names(self) -> NameFinder:
        return NameFinder(self._checkpoint)

    def __getitem__(self, name: str | bytes) -> StoredTensor:
        return self._names.tensor(_as_text(name))

    def __contains__(self, name: object) -> bool:
        return _as_text(name) in self._checkpoint.tensors

    def get(self, name: str, default: Any = None) -> Any:
        """`reader[name]`, with a default.

        Args:
            name: A key, or a variable's own name.
            default: What to give if no tensor, or more than one, has that name.

        Returns:
            The lazy tensor, or the default.
        """
        keys = self._names.keys(_as_text(name))
        return self._checkpoint.tensors[keys[0]] if len(keys) == 1 else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._checkpoint.tensors)

    def __len__(self) -> int:
        return len(self._checkpoint.tensors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # A handle on files, not a value: comparing as a Mapping would read nothing and say little.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        """Only plain data, so that a stored pickle outlives any change to the classes behind it."""
        if self._reopening is None:
            raise UnsupportedError(
                "an edited checkpoint cannot be pickled. Save it, and open that."
            )
        found, verify = self._reopening
        return {
            "version": _PICKLE_VERSION,
            "location": found.location.as_data(),
            "format": found.format,
            "verify": verify,
            "fingerprint": self._checkpoint.fingerprint,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] > _PICKLE_VERSION:
            raise UnsupportedError("a newer tfckpt pickled this reader. Upgrade tfckpt to load it.")
        self._open(Found(location_from_data(state["location"]), state["format"]), state["verify"])
        if self._checkpoint.fingerprint != state["fingerprint"]:
            self.close()
            cause = "the checkpoint was replaced after this reader was pickled"
            raise Fault("changed", self.path, cause, remedy="Open it again").error()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path!r}: {self.format}, {len(self):,} tensors>"

    def _repr_html_(self) -> str:
        return table_html(self._checkpoint)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


class TensorSliceReader(CheckpointReader):
    """A reader of the V1 files that a pattern matches, with their slices united.

    Args:
        path: One file, or a pattern such as "model.ckpt-?????-of-00004".
        verify: Whether reads check the stored checksums.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Raises:
        NotFoundError: There is no checkpoint at the path.
        DataLossError: The checkpoint is damaged.
        UnsupportedError: The checkpoint is not V1.

    Example:
        >>> with tfckpt.TensorSliceReader("sample_checkpoints/v1/model.ckpt") as reader:
        ...     reader.get_variable_to_shape_map()["embedding"]
        [100, 16]
    """

    @staticmethod
    def _locate(location: Location) -> Found:
        found = locate_slice_tables(location)
        if not found.kind.is_slice_table:
            raise UnsupportedError(
                f"{found.location}: this is {found.format}, not V1. Use tfckpt.load_checkpoint."
            )
        return found


def _as_text(name: object) -> str:
    return decode_name(name) if isinstance(name, bytes) else str(name)


def reader_of(checkpoint: Checkpoint) -> CheckpointReader:
    """A reader of a checkpoint that is open already, or that an edit made."""
    reader = CheckpointReader.__new__(CheckpointReader)
    reader._checkpoint = checkpoint
    return reader


def load_checkpoint(
    path: PathLike, *, verify: bool = True, storage_options: StorageOptions = None
) -> CheckpointReader:
    """Open a checkpoint of any format. No tensor's values are read yet.

    Args:
        path: A checkpoint's prefix, any of its files, its folder, or a URL of one of those.
        verify: Whether reads check the stored checksums.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader; for V1, a `TensorSliceReader`.

    Raises:
        NotFoundError: There is no checkpoint at the path.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> with tfckpt.load_checkpoint("sample_checkpoints/object") as reader:
        ...     reader["hidden/kernel"].shape
        (16, 32)
    """
    given = location_of(path, storage_options)
    found = locate(given)
    kind = TensorSliceReader if found.kind.is_slice_table else CheckpointReader
    reader = kind.__new__(kind)
    reader._open(found, verify, given)
    return reader


def list_variables(
    path: PathLike, *, storage_options: StorageOptions = None
) -> list[tuple[str, list[int]]]:
    """List what a checkpoint holds, from its index alone.

    Args:
        path: A checkpoint's prefix, any of its files, its folder, or a URL of one of those.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        Each key with its shape, sorted by key.

    Raises:
        NotFoundError: There is no checkpoint at the path.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> tfckpt.list_variables("sample_checkpoints/v2")[2]
        ('embedding', [100, 16])
    """
    found = locate(location_of(path, storage_options))
    listed = found.kind.list_shapes(found.location)
    if listed is None:
        with reader_of(found.open_sound()) as reader:
            listed = list(reader.get_variable_to_shape_map().items())
    return sorted(listed, key=itemgetter(0))


def load_variable(
    path: PathLike, name: str | bytes, *, storage_options: StorageOptions = None
) -> Any:
    """Read one tensor.

    Args:
        path: A checkpoint's prefix, any of its files, its folder, or a URL of one of those.
        name: A key, or a variable's own name, with or without `:0`.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A new array. For a scalar, a NumPy scalar or `bytes`.

    Raises:
        NotFoundError: There is no such checkpoint or tensor.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> int(tfckpt.load_variable("sample_checkpoints/v2", "global_step"))
        300
    """
    with load_checkpoint(path, storage_options=storage_options) as reader:
        return reader.get_tensor(name)


def latest_checkpoint(
    folder: PathLike, latest_filename: str | None = None, *, storage_options: StorageOptions = None
) -> str | None:
    """Find the checkpoint that a folder's state file names or, with no state file, its last step.

    Args:
        folder: A training folder, or its URL.
        latest_filename: The name of the state file, if it is not "checkpoint".
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        The checkpoint's path, or None if the folder has none.

    Raises:
        InvalidArgumentError: The folder holds several runs, and nothing says which is meant.

    Example:
        >>> tfckpt.latest_checkpoint("sample_checkpoints/v2")
        'sample_checkpoints...model.ckpt-300'
    """
    try:
        found = latest_in(location_of(folder, storage_options), latest_filename or STATE_FILE)
    except MissingFileError:
        return None
    return found and str(found.location)
