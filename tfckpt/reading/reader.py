"""The readers, and the small functions of `tf.train` that go with them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any, Self

from tfckpt_formats.core.checkpoint import Checkpoint, collector_paused
from tfckpt_formats.core.slice_messages import decode_name, encode_name
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found, latest_in, locate, locate_slice_tables
from tfckpt_formats.discovery.state_file import STATE_FILE
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import MissingFileError, UnsupportedError
from tfckpt_formats.faults import Fault
from tfckpt_formats.registry import format_of
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of


class CheckpointReader(Mapping[str, StoredTensor]):
    """A checkpoint of any format, as a mapping of names to lazy tensors. Threads may share it.

    with tfckpt.load_checkpoint("model.ckpt") as reader:
        reader.get_tensor("dense/kernel")
        reader["embedding"][100:200]
    """

    _checkpoint: Checkpoint
    _reopening: tuple[Found, bool] | None = None

    def __init__(
        self, path: PathLike, *, verify: bool = True, storage_options: StorageOptions = None
    ) -> None:
        self._open(self._locate(location_of(path, storage_options)), verify)

    @staticmethod
    def _locate(location: Location) -> Found:
        return locate(location)

    def _open(self, found: Found, verify: bool) -> None:
        self._checkpoint = found.open_sound(verify=verify)
        self._reopening = Found(found.location.absolute(), found.format), verify

    @property
    def path(self) -> str:
        """The checkpoint that was chosen: a V2 prefix, a V1 file or pattern, or a file."""
        return self._checkpoint.path

    @property
    def format(self) -> str:
        return self._checkpoint.format

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        with collector_paused():
            return {name: list(tensor.shape) for name, tensor in self._checkpoint.tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        return {name: tensor.dtype for name, tensor in self._checkpoint.tensors.items()}

    def has_tensor(self, name: str | bytes) -> bool:
        return name in self

    def get_tensor(self, name: str | bytes) -> Any:
        """A new array; at rank 0 a NumPy scalar, or `bytes`."""
        value = self[name].read()
        return value if value.ndim else value[()]

    def debug_string(self) -> bytes:
        """A line per tensor, as in `w (DT_FLOAT) [4,2]`."""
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

    def __getitem__(self, name: str | bytes) -> StoredTensor:
        return self._checkpoint.tensor(decode_name(name) if isinstance(name, bytes) else str(name))

    def __contains__(self, name: object) -> bool:
        return (decode_name(name) if isinstance(name, bytes) else name) in self._checkpoint.tensors

    def get(self, name: str, default: Any = None) -> Any:
        return self._checkpoint.tensors.get(name, default)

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

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reopening is None:
            raise UnsupportedError(
                "an edited checkpoint cannot be pickled. Save it, and open that."
            )
        return _reopen, (type(self), *self._reopening, self._checkpoint.fingerprint)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path!r}: {self.format}, {len(self):,} tensors>"

    def _repr_html_(self) -> str:
        from tfckpt.reading.notebook import table_html

        return table_html(self._checkpoint)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)


class TensorSliceReader(CheckpointReader):
    """The V1 files that a pattern matches, united.

    reader = tfckpt.TensorSliceReader("model.ckpt-?????-of-00004")
    """

    @staticmethod
    def _locate(location: Location) -> Found:
        found = locate_slice_tables(location)
        if not found.kind.is_slice_table:
            raise UnsupportedError(
                f"{found.location}: this is {found.format}, not V1. Use tfckpt.load_checkpoint."
            )
        return found


def reader_of(checkpoint: Checkpoint) -> CheckpointReader:
    """A reader of a checkpoint that is open already, or that an edit made."""
    reader = CheckpointReader.__new__(CheckpointReader)
    reader._checkpoint = checkpoint
    return reader


def _reopen(
    kind: type[CheckpointReader], found: Found, verify: bool, fingerprint: int | None
) -> CheckpointReader:
    reader = kind.__new__(kind)
    reader._open(found, verify)
    if reader._checkpoint.fingerprint != fingerprint:
        reader.close()
        cause = "the checkpoint was replaced after this reader was pickled"
        raise Fault("changed", reader.path, cause, remedy="Open it again").error()
    return reader


def load_checkpoint(
    path: PathLike, *, verify: bool = True, storage_options: StorageOptions = None
) -> CheckpointReader:
    """Open a checkpoint by its prefix, any of its files, or its folder. No data is read yet.

    tfckpt.load_checkpoint("runs/bert").get_variable_to_shape_map()
    """
    found = locate(location_of(path, storage_options))
    kind = TensorSliceReader if found.kind.is_slice_table else CheckpointReader
    reader = kind.__new__(kind)
    reader._open(found, verify)
    return reader


def list_variables(
    path: PathLike, *, storage_options: StorageOptions = None
) -> list[tuple[str, list[int]]]:
    """The sorted names and shapes: `tfckpt.list_variables("model.ckpt")`."""
    found = locate(location_of(path, storage_options))
    with collector_paused():
        listed = found.kind.list_shapes(found.location)
        if listed is None:
            with reader_of(found.open_sound()) as reader:
                listed = list(reader.get_variable_to_shape_map().items())
        return sorted(listed, key=itemgetter(0))


def load_variable(
    path: PathLike, name: str | bytes, *, storage_options: StorageOptions = None
) -> Any:
    """One value, by its name with or without `:0`: `tfckpt.load_variable("model.ckpt", "w")`."""
    with load_checkpoint(path, storage_options=storage_options) as reader:
        name = decode_name(name) if isinstance(name, bytes) else name
        return reader.get_tensor(name if name in reader else name.removesuffix(":0"))


def latest_checkpoint(
    folder: PathLike, latest_filename: str | None = None, *, storage_options: StorageOptions = None
) -> str | None:
    """The path of a folder's latest checkpoint, or None: `tfckpt.latest_checkpoint("runs/a")`.

    It is the one that the state file names or, with no state file, the highest step.
    """
    try:
        found = latest_in(location_of(folder, storage_options), latest_filename or STATE_FILE)
    except MissingFileError:
        return None
    return found and str(found.location)
