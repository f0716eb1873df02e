"""Leaving tensors out."""

from tfckpt.edits.graph_rewriting import keeping
from tfckpt.naming import Globs, listed, selected
from tfckpt.opening import Source, checkpoint_of
from tfckpt.reader import CheckpointReader, reader_of
from tfckpt.roles import optimizer_keys, optimizer_nodes
from tfckpt_formats.checkpoint import OBJECT_GRAPH_KEY
from tfckpt_formats.storage import StorageOptions


def select(
    source: Source,
    *,
    include: Globs = None,
    exclude: Globs = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """The tensors that match: `tfckpt.select("model.ckpt", exclude="head/*")`.

    The object graph stays, pruned to fit, unless `exclude` matches it.
    """
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    include = listed(include)
    if include and OBJECT_GRAPH_KEY in checkpoint.tensors:
        include.append(OBJECT_GRAPH_KEY)
    return reader_of(keeping(checkpoint, selected(checkpoint, include, exclude, strict=True)))


def strip_optimizer(source: Source, *, storage_options: StorageOptions = None) -> CheckpointReader:
    """The checkpoint without optimizer state: `tfckpt.strip_optimizer("model.ckpt")`."""
    checkpoint = checkpoint_of(source, storage_options=storage_options)
    state, graph = optimizer_keys(checkpoint), checkpoint.object_graph
    weights = [tensor for key, tensor in checkpoint.tensors.items() if key not in state]
    return reader_of(keeping(checkpoint, weights, optimizer_nodes(graph) if graph else ()))
