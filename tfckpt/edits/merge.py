"""Uniting checkpoints, and the slices of one tensor that different workers saved."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from tfckpt.names.graph_rewriting import unite_graphs, with_graph
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of, source_list
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.extras import unite_extras
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice, chunk_boxes
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import InvalidArgumentError, some_of
from tfckpt_formats.storage import StorageOptions


def merge(sources: Iterable[Source], *, storage_options: StorageOptions = None) -> CheckpointReader:
    """Unite the tensors and slices of several checkpoints, such as those that workers saved apart.

    What several hold must be equal, which is checked here by reading it.

    Args:
        sources: Paths, readers or mappings of names to arrays.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        InvalidArgumentError: Two hold different values under one name, or slices that overlap.

    Example:
        >>> sorted(tfckpt.merge([{"a": np.zeros(2)}, {"b": np.ones(3)}]))
        ['a', 'b']
    """
    given = source_list(sources)
    if not given:
        raise InvalidArgumentError("to merge, give at least one checkpoint")
    checkpoints = [checkpoint_of(source, storage_options=storage_options) for source in given]
    path = " + ".join(checkpoint.path for checkpoint in checkpoints)
    versions = defaultdict(list)
    for checkpoint in checkpoints:
        for key, tensor in checkpoint.tensors.items():
            versions[key].append(tensor)
    united = {key: _united(tensors, path) for key, tensors in versions.items()}
    if clashing := [key for key, tensor in united.items() if tensor is None]:
        raise InvalidArgumentError(
            f"{path}: they collide: {some_of(clashing)} differ in dtype, shape or values, or have "
            "slices that overlap. Rename or exclude those in all but one."
        )
    files = [file for checkpoint in checkpoints for file in checkpoint.files]
    tensors = {key: tensor for key, tensor in united.items() if tensor}
    extras = unite_extras(extra for checkpoint in checkpoints for extra in checkpoint.extras)
    merged = Checkpoint(tensors, path, checkpoints[0].format, files=files, extras=extras)
    graphs = [graph for checkpoint in checkpoints if (graph := checkpoint.object_graph)]
    if len({graph.serialized for graph in graphs}) > 1:
        message = graphs[0].message()
        for graph in graphs[1:]:
            unite_graphs(message, graph)
        merged = with_graph(merged, message)
    return reader_of(merged)


def _united(versions: Sequence[StoredTensor], path: str) -> StoredTensor | None:
    first = versions[0]
    if any((other.dtype, other.shape) != (first.dtype, first.shape) for other in versions):
        return None
    # One that is complete stands for all, if the others agree with it.
    whole = next((tensor for tensor in versions if not tensor.flaw()), None)
    slices: dict[Box, StoredSlice] = {part.box: part for part in whole.slices} if whole else {}
    for tensor in () if is_bookkeeping(first) else versions:
        for part in tensor.slices if tensor is not whole else ():
            if whole and part.box not in slices:
                known: StoredSlice = WindowSlice(whole, part.box)
            else:
                known = slices.setdefault(part.box, part)
            if known is not part and not _equal(known, part):
                return None
    partitioned = (whole or first).partitioned
    parts = [part.unplaced() for part in slices.values()]
    result = StoredTensor(first.name, first.dtype, first.shape, parts, path, partitioned)
    flaw = result.flaw()
    return None if flaw and flaw.covering else result


def _equal(first: StoredSlice, second: StoredSlice) -> bool:
    if not first.dtype.is_numpy_compatible:
        return first.encoded() == second.encoded()
    if not first.dtype.size:
        return bool((first.read() == second.read()).all())
    windows = chunk_boxes(first.shape, first.dtype, CHUNK_BYTES)
    return all(first.read(box).tobytes() == second.read(box).tobytes() for box in windows)
