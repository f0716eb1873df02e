"""Opening a model."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from tfckpt.eager.core.limits import Limits
from tfckpt.eager.graph.graph_ops import VARIABLES
from tfckpt.eager.models.model import Model, locating
from tfckpt.reading.source import Source, checkpoint_of, is_path
from tfckpt_formats.discovery.locate_graph import checkpoint_beside, find_graph_file
from tfckpt_formats.errors import (
    CheckpointError,
    InvalidArgumentError,
    MissingFileError,
    MissingTensorError,
    option,
)
from tfckpt_formats.graphs.metagraph import MetaGraph, decode_metagraph
from tfckpt_formats.graphs.parsing import read_metagraphs
from tfckpt_formats.storage import PathLike, StorageOptions, location_of


def load_model(
    path: PathLike,
    *,
    tags: str | Iterable[str] | None = None,
    checkpoint: Source | None = None,
    limits: Limits | None = None,
    engine: Literal["numpy", "onnxruntime"] = "numpy",
    storage_options: StorageOptions = None,
) -> Model:
    """Open a SavedModel, a `.meta` with its checkpoint, or a frozen GraphDef, to run it.

    Args:
        path: The model's folder, or its graph's file. It may be a URL.
        tags: Which of a SavedModel's graphs, as in "serve,gpu". By default the only one, or
            that for serving.
        checkpoint: The variables, in place of the checkpoint that lies beside the graph: a
            path, a reader, or a dict of arrays.
        limits: What one call may use. By default `eager.Limits()`.
        engine: "onnxruntime" translates each call to ONNX at first use and runs that, which is
            faster for large models. It needs the `onnx` extra, and `limits` do not bound it.
        storage_options: Settings for a remote store, as fsspec takes them.

    Returns:
        An `eager.Model`. It reads each variable at first use, and holds the files until `close`.

    Raises:
        NotFoundError: The graph or its checkpoint is missing, or no graph has those tags.
        InvalidArgumentError: There are several graphs, and `tags` must choose.
        DataLossError: The graph or the checkpoint is damaged.

    Example:
        >>> with tfckpt.load_model("sample_checkpoints/saved_model") as model:
        ...     model.signatures["serving_default"](ids=[[1, 2, 3, 4]])["logits"].shape
        (1, 3)
    """
    if engine not in ("numpy", "onnxruntime"):
        raise InvalidArgumentError(f"there is no engine {engine!r}, only 'numpy', 'onnxruntime'")
    file = find_graph_file(location_of(path, storage_options))
    messages = read_metagraphs(file)
    try:
        content = decode_metagraph(choose_graph(messages, tags))
        needs_checkpoint = _has_variables(content)
    except CheckpointError as error:
        raise locating(str(file), error) from error.__cause__

    stored = None
    if checkpoint is not None:
        stored = checkpoint_of(checkpoint, storage_options=storage_options)
    elif found := checkpoint_beside(file):
        stored = found.open_sound()
    elif needs_checkpoint:
        raise MissingFileError(
            f"{file}: the graph has variables, and their checkpoint is not beside it. Copy its "
            f".index and .data files too, or name it with {option('--checkpoint', 'checkpoint=')}."
        )
    borrowed = checkpoint is not None and not is_path(checkpoint)
    return Model(
        file,
        content,
        stored,
        limits or Limits(),
        borrowed=borrowed,
        on_onnxruntime=engine == "onnxruntime",
    )


def choose_graph(messages: list[Any], tags: str | Iterable[str] | None) -> Any:
    """With no tags: the only graph, or that for serving, or that with none, as TF Hub has it."""
    by_tags = {frozenset(message.meta_info_def.tags): message for message in reversed(messages)}
    known = "; ".join(sorted(repr(",".join(sorted(each))) for each in by_tags))
    if tags is not None:
        wanted = frozenset(
            filter(None, map(str.strip, tags.split(",") if isinstance(tags, str) else tags))
        )
        if wanted not in by_tags:
            raise MissingTensorError(f"no graph has the tags {sorted(wanted)}. There are: {known}")
        return by_tags[wanted]
    for usual in (*by_tags,) if len(by_tags) == 1 else (frozenset({"serve"}), frozenset()):
        if usual in by_tags:
            return by_tags[usual]
    raise InvalidArgumentError(
        f"choose one of its graphs with {option('--tags', 'tags=')}: {known}"
    )


def _has_variables(content: MetaGraph) -> bool:
    """Whether it was saved with variables. A bare GraphDef may set its own, so cannot tell."""
    nodes = content.graph.nodes.values()
    return bool(content.restore) and any(node.op in VARIABLES for node in nodes)
