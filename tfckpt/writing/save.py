"""Writing a checkpoint in any format."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from numbers import Integral

from tfckpt.edits.partition import Partitions, partition
from tfckpt.names.graph_building import with_every_key_in_graph
from tfckpt.reading.reader import CheckpointReader
from tfckpt.reading.source import Source, checkpoint_of, opened
from tfckpt.reading.training_folder import record_save
from tfckpt.support.arguments import require_kind
from tfckpt.support.progress import Progress, counter
from tfckpt.support.sizes import parse_size
from tfckpt.writing.model_files import ModelFiles, refresh_fingerprint, with_graph_of_saved_model
from tfckpt.writing.read_ahead import read_ahead
from tfckpt.writing.restorability import require_saved_model_loads
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.state_file import STATE_FILE
from tfckpt_formats.discovery.target import normalised_target, notes_on_suffix
from tfckpt_formats.errors import (
    AlreadyExistsError,
    CheckpointWarning,
    InvalidArgumentError,
    UnsupportedError,
    option,
)
from tfckpt_formats.limits import MAX_SLICES, MAX_TENSORS, require_within
from tfckpt_formats.registry import Format, Output, format_to_write
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of


def save(
    path: PathLike,
    tensors: Source,
    *,
    format: str | None = None,
    partitions: Partitions | None = None,
    max_shard_size: int | str | None = None,
    sync: bool = True,
    update_state: bool = False,
    keep_last: int | None = None,
    storage_options: StorageOptions = None,
) -> str:
    """Write a checkpoint, replacing what is there in one step.

    Object-based keys, such as `load` gives, get an object graph, so that TensorFlow restores them.
    A `CheckpointWarning` names whatever the source has besides tensors and the format cannot hold.

    Args:
        path: The path or URL to write.
        tensors: A mapping of names to arrays, DLPack tensors or stored tensors; a reader, such as
            the result of an edit; or the path of a checkpoint to copy.
        format: "v2", "v1", "safetensors", "npz", "hdf5" or "torch". By default the suffix chooses,
            and a path with no known suffix is a V2 prefix.
        max_shard_size: The most that one file holds, in bytes or as in "2GB".
        partitions: By glob, a count of slices along axis 0, or a count and an axis.
        sync: Whether to wait until the files are on the disk, so that they survive a power cut.
        update_state: Make this the latest checkpoint in its folder's state file.
        keep_last: Update the state file, and delete all but so many of the checkpoints it lists.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        The path to open.

    Raises:
        InvalidArgumentError: A value is no tensor, or the path is a folder.
        UnsupportedError: The format cannot hold a tensor.
        StorageError: The disk or the store refused. What was there before is still there.

    Example:
        >>> tfckpt.save("model.ckpt", {"w": np.eye(4)}, partitions={"w": 2})
        'model.ckpt'
    """
    destination = Destination(
        location_of(path, storage_options), format, max_shard_size, sync, update_state, keep_last
    )
    with opened(tensors, storage_options=storage_options) as checkpoint:
        if partitions:
            checkpoint = checkpoint_of(partition(checkpoint, partitions))
        if isinstance(tensors, CheckpointReader):
            require_saved_model_loads(destination, checkpoint)
        checkpoint = destination.completed(checkpoint)
        destination.warn_of_notes(checkpoint)
        return destination.write(checkpoint, overwrite=True)


class Destination:
    """A path to write, and how. Making one checks the request, and touches nothing."""

    def __init__(
        self,
        target: Location,
        format: str | None = None,
        max_shard_size: int | str | None = None,
        sync: bool = True,
        update_state: bool = False,
        keep_last: int | None = None,
    ) -> None:
        require_kind("format", format, str | None, "'safetensors'")
        require_kind("keep_last", keep_last, Integral | None, "5")
        self.format: Format = format_to_write(target, format)
        self.target = normalised_target(target, self.format)
        self._of_the_name = [] if format else notes_on_suffix(self.target, self.format)
        self.max_shard_size = None if max_shard_size is None else parse_size(max_shard_size)
        self.sync, self.keep_last = sync, keep_last
        self.update_state = update_state or keep_last is not None
        if self.max_shard_size and not self.format.can_shard:
            raise InvalidArgumentError(f"{target}: {self.format.name} cannot be split into shards")
        if self.update_state and not self.format.is_tensorflow:
            raise InvalidArgumentError(f"{target}: a state file lists only V1 and V2 checkpoints")
        if keep_last is not None and keep_last < 1:
            raise InvalidArgumentError(f"cannot keep the last {keep_last} checkpoints; 1 is least")

    def refusals(self, checkpoint: Checkpoint) -> dict[str, str]:
        """Why the format cannot hold each tensor that it cannot."""
        refusal = self.format.writer().refusal
        return {name: why for name, each in checkpoint.tensors.items() if (why := refusal(each))}

    def require_holds(self, checkpoint: Checkpoint) -> None:
        self.require_format_holds(checkpoint)
        require_within(len(checkpoint.tensors), MAX_TENSORS, f"{self.target}: the tensor count")
        for tensor in checkpoint.tensors.values():
            if tensor.partitioned:
                self.require_few_slices(tensor.name, len(tensor.slices))
                tensor.require_covered()

    def require_few_slices(self, name: str, count: int) -> None:
        require_within(count, MAX_SLICES, f"{self.target}: the number of slices of {name!r}")

    def require_format_holds(self, checkpoint: Checkpoint) -> None:
        if refused := self.refusals(checkpoint):
            named = [f"{name!r:.200} ({why})" for name, why in refused.items()]
            more = f" and {len(named) - 20:,} more" if named[20:] else ""
            raise UnsupportedError(
                f"{self.target}: {self.format.name} cannot hold {', '.join(named[:20])}{more}. "
                "Choose another format, or leave them out "
                f"({option('--skip-unsupported', 'skip_unsupported=True in tfckpt.convert')})."
            )

    def completed(self, checkpoint: Checkpoint) -> Checkpoint:
        """The checkpoint with the object graph that TensorFlow needs to restore its keys."""
        if not self.format.is_tensorflow:
            return checkpoint
        return with_every_key_in_graph(with_graph_of_saved_model(checkpoint, self.target))

    def model_files(self, checkpoint: Checkpoint) -> ModelFiles:
        return ModelFiles(checkpoint, self.target, self.format)

    def notes(self, checkpoint: Checkpoint) -> list[str]:
        """What to tell before a write, such as what it loses of what travels with the tensors."""
        notes = self.format.notes(checkpoint, self.target, self.max_shard_size)
        return self._of_the_name + notes + self.model_files(checkpoint).notes()

    def warn_of_notes(self, checkpoint: Checkpoint) -> None:
        """For a public function that has no result to put them in."""
        for note in self.notes(checkpoint):
            warnings.warn(f"{self.target}: {note}", CheckpointWarning, stacklevel=3)

    def require_free(self) -> None:
        if existing := self.format.writer().occupied(self.target):
            raise AlreadyExistsError(
                f"{existing}: it exists. Replace it with {option('--force', 'force=True')}."
            )

    @contextmanager
    def output(
        self, *, overwrite: bool, advance: Callable[[int], None] = lambda done: None
    ) -> Iterator[Output]:
        """Hold the path against other writers."""
        with self.target.staging(sync=self.sync) as staging:
            if not overwrite:
                self.require_free()
            if self.update_state:
                staging.require_replaceable([STATE_FILE])
            yield Output(self.target, staging, self.max_shard_size, advance)

    def write(self, checkpoint: Checkpoint, *, overwrite: bool, progress: Progress = None) -> str:
        """Write a checkpoint, and return the path to open."""
        self.require_holds(checkpoint)
        total = checkpoint.nbytes if progress else 0
        model_files = self.model_files(checkpoint)
        with (
            self.output(overwrite=overwrite, advance=counter(progress, total)) as output,
            read_ahead(checkpoint) as prepared,
        ):
            model_files.require_replaceable(output.staging)
            written = self.format.writer().write(prepared, output)
        model_files.copy(self.sync)
        return self.record(written)

    def record(self, written: Location) -> str:
        if self.format.is_tensorflow:
            refresh_fingerprint(written, self.sync)
            record_save(written, self.update_state, self.keep_last, self.sync)
        return str(written)
