"""Leaving tensors out."""

from tfckpt.names.globs import Globs, listed, selected
from tfckpt.names.graph_building import GraphExcluded
from tfckpt.names.graph_rewriting import keeping
from tfckpt.names.optimizer_state import (
    TRAINED,
    optimizer_keys,
    optimizer_nodes,
    stranded_weights,
    trained_by,
)
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY
from tfckpt_formats.core.object_graph import ObjectGraph
from tfckpt_formats.storage import StorageOptions


def select(
    source: Source,
    *,
    include: Globs = None,
    exclude: Globs = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Keep some tensors. The object graph stays, pruned to fit, unless `exclude` matches it.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        include, exclude: A glob or several, held against keys and variable names. `*` crosses `/`.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: A glob matches nothing.

    Example:
        >>> list(tfckpt.select("sample_checkpoints/v2", include="embedding*", exclude="*/Adam*"))
        ['embedding']
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    include = listed(include)
    if include and OBJECT_GRAPH_KEY in checkpoint.tensors:
        include.append(OBJECT_GRAPH_KEY)
    result = keeping(checkpoint, selected(checkpoint, include, exclude, strict=True))
    if OBJECT_GRAPH_KEY in checkpoint.tensors and OBJECT_GRAPH_KEY not in result.tensors:
        result = result.carrying(GraphExcluded())
    return reader_of(result)


def strip_optimizer(source: Source, *, storage_options: StorageOptions = None) -> CheckpointReader:
    """Leave out optimizer state, which only further training needs.

    Args:
        source: A checkpoint's prefix, file, folder or URL; a reader; or arrays by name.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        NotFoundError: There is no checkpoint at the path.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> "embedding/Adam" in tfckpt.strip_optimizer("sample_checkpoints/v2")
        False
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    state, graph = optimizer_keys(checkpoint), checkpoint.object_graph
    weights = [tensor for key, tensor in checkpoint.tensors.items() if key not in state]
    return reader_of(keeping(checkpoint, weights, _nodes_to_cut(graph) if graph else ()))


def _nodes_to_cut(graph: ObjectGraph) -> set[int]:
    """The optimizers. One that is the only way to some weights keeps just its list of them."""
    optimizers, stranded = optimizer_nodes(graph), stranded_weights(graph)
    needed = {number for number in optimizers if stranded.intersection(trained_by(graph, number))}
    edges = (edge for number in needed for edge in graph.nodes[number].children.items())
    their_state = {child for edge, child in edges if edge != TRAINED}
    return (optimizers - needed) | their_state.difference(graph.paths(avoiding=optimizers))
