"""Writing a checkpoint piece by piece, for data that does not fit in memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Self

from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.writing.save import Destination
from tfckpt_formats.core.boxes import Box, DisjointBoxes
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.file_slice import FileSlice
from tfckpt_formats.core.read_plan import bytes_of
from tfckpt_formats.core.slices import ArraySlice, StoredSlice
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.limits import MAX_TENSORS, require_within
from tfckpt_formats.storage import PathLike, StorageOptions, location_of
from tfckpt_formats.storage.spool import Spool


class CheckpointWriter:
    """Writes each value as it is added. The checkpoint appears on closing, whole or not at all.

    One thread uses it at a time.

    Args:
        path: The path or URL to write. A checkpoint that is there is replaced.
        format: "v2", "v1", "safetensors", "npz", "hdf5" or "torch". By default the suffix chooses,
            and a path with no known suffix is a V2 prefix.
        max_shard_size: The most that one file holds, in bytes or as in "2GB".
        sync: Whether to wait until the files are on the disk, so that they survive a power cut.
        update_state: Make this the latest checkpoint in its folder's state file.
        keep_last: Update the state file, and delete all but so many of the checkpoints it lists.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Example:
        >>> with tfckpt.CheckpointWriter("model.ckpt") as writer:
        ...     writer.add("bias", np.zeros(64))
        ...     writer.add_slice("embedding", (200, 64), (0, 0), np.zeros((100, 64)))
        ...     writer.add_slice("embedding", (200, 64), (100, 0), np.ones((100, 64)))
        >>> tfckpt.list_variables("model.ckpt")
        [('bias', [64]), ('embedding', [200, 64])]
    """

    def __init__(
        self,
        path: PathLike,
        *,
        format: str | None = None,
        max_shard_size: int | str | None = None,
        sync: bool = True,
        update_state: bool = False,
        keep_last: int | None = None,
        storage_options: StorageOptions = None,
    ) -> None:
        target = location_of(path, storage_options)
        self._destination = Destination(
            target, format, max_shard_size, sync, update_state, keep_last
        )
        self._tensors: dict[str, _Added] = {}
        self._held = ExitStack()
        self._open, self._failed = True, False
        self._output = output = self._held.enter_context(self._destination.output(overwrite=True))
        # Most formats have none: they need every name first, so their values wait in a spool.
        self._direct = self._destination.format.incremental_writer(output)

    def add(self, name: str, value: Any) -> None:
        """Add a whole tensor.

        Args:
            name: Its key.
            value: An array, a DLPack tensor, or a stored tensor, which keeps its partitions.

        Raises:
            InvalidArgumentError: The name was added already, or the value is no tensor.
        """
        tensor = stored_tensor(name, value)
        self._require_open()
        if name in self._tensors:
            raise self._refusal(name, "it was added already")
        tensor.require_covered()
        self._write(tensor)

    def add_slice(
        self, name: str, full_shape: Sequence[int], start: Sequence[int], value: Any
    ) -> None:
        """Add a part of a tensor. Parts may come in any order.

        Args:
            name: The tensor's key.
            full_shape: The shape of the whole tensor.
            start: The index of the part's first element in the whole.
            value: The part.

        Raises:
            InvalidArgumentError: It does not fit the tensor, or overlaps an earlier part.
        """
        values = stored_tensor(name, value)
        self._require_open()
        shape = tuple(map(operator.index, full_shape))
        box = Box(tuple(map(operator.index, start)), values.shape)
        if not box.fits(shape):
            place = f"{list(box.shape)} at {list(box.start)}"
            raise self._refusal(name, f"a slice of {place} does not lie within {list(shape)}")
        if added := self._tensors.get(name):
            if (added.dtype, added.shape) != (values.dtype, shape):
                earlier = f"{added.dtype} {list(added.shape)}"
                raise self._refusal(name, f"it is {earlier}, not {values.dtype} {list(shape)}")
            if other := added.overlapping(box):
                raise self._refusal(name, f"its slices {other} and {box} overlap")
        if box.size or (box.shape == shape and not added):
            part = WindowSlice(values, box, origin=(0,) * len(shape))
            self._write(StoredTensor(name, values.dtype, shape, [part]))

    def _write(self, tensor: StoredTensor) -> None:
        self._destination.require_format_holds(Checkpoint({tensor.name: tensor}))
        added = self._tensors.setdefault(tensor.name, _Added(tensor))
        self._destination.require_few_slices(tensor.name, added.slice_count() + len(tensor.slices))
        try:
            require_within(len(self._tensors), MAX_TENSORS, "the tensor count")
            if self._direct is None:
                for part in tensor.slices:
                    added.append(self._kept(part))
            else:
                for part in self._direct.append(tensor):
                    added.append(StoredSlice(part.name, part.dtype, part.box))
        except BaseException as error:
            self._abandon(error)  # Part of a slice may have been written.
            raise

    def _kept(self, part: StoredSlice) -> StoredSlice:
        """A slice with the present values of another, which may then change."""
        if not part.dtype.is_numpy_compatible:
            return part
        if not part.dtype.size:
            return ArraySlice(part.name, part.dtype, part.start, part.read())
        offset = self._spool.size
        for chunk in part.chunks():
            self._spool.append(bytes_of(chunk))
        return FileSlice(part.name, part.dtype, part.box, self._spool, offset)

    @cached_property
    def _spool(self) -> Spool:
        # Beside the target, since the system's temporary folder is often in memory.
        target = self._destination.target
        spool = Spool(str(target), str(target.parent) if target.is_local else None)
        self._held.callback(spool.discard)
        return spool

    def close(self) -> None:
        """Publish the checkpoint, unless a tensor has a hole."""
        if self._failed:
            raise InvalidArgumentError(
                f"{self._destination.target}: a write failed; nothing is saved"
            )
        if not self._open:
            return
        self._add_object_graph()
        self._open = False
        with self._held:
            path = str(self._destination.target)
            tensors = {name: added.tensor(path) for name, added in self._tensors.items()}
            for name, tensor in tensors.items():
                if flaw := tensor.flaw():
                    raise self._refusal(name, f"{flaw}, so nothing was written")
            if self._direct is not None:
                written = self._direct.publish()
            else:
                writer = self._destination.format.writer()
                written = writer.write(Checkpoint(tensors, path), self._output)
        self._destination.record(written)

    def _add_object_graph(self) -> None:
        """If the keys are object-based, and none was added."""
        if OBJECT_GRAPH_KEY in self._tensors:
            return
        try:
            added = Checkpoint({name: each.tensor("") for name, each in self._tensors.items()})
            completed = self._destination.completed(added)
            if completed is not added:
                self._destination.warn_of_notes(completed)
                self._write(completed.tensors[OBJECT_GRAPH_KEY])
        except BaseException as error:
            self._abandon(error)
            raise

    def _abandon(self, error: BaseException) -> None:
        self._open, self._failed = False, True
        self._held.__exit__(type(error), error, error.__traceback__)

    def _require_open(self) -> None:
        if not self._open:
            raise InvalidArgumentError(f"{self._destination.target}: this writer is closed")

    def _refusal(self, name: str, cause: str) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self._destination.target}: tensor {name!r}: {cause}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.close()
        else:
            self._open = False
            self._held.close()


class _Added:
    """The slices of one tensor so far."""

    def __init__(self, tensor: StoredTensor) -> None:
        self.name, self.dtype, self.shape = tensor.name, tensor.dtype, tensor.shape
        self._slices: list[StoredSlice] = []
        self._boxes, self._indexed = DisjointBoxes(tensor.ndim), 0

    def slice_count(self) -> int:
        return len(self._slices)

    def append(self, part: StoredSlice) -> None:
        self._slices.append(part)

    def overlapping(self, box: Box) -> Box | None:
        for part in self._slices[self._indexed :]:  # Only now, since most tensors come whole.
            self._boxes.add(part.box)
        self._indexed = len(self._slices)
        return self._boxes.overlapping(box)

    def tensor(self, path: str) -> StoredTensor:
        return StoredTensor(self.name, self.dtype, self.shape, self._slices, path)
