"""Whether TensorFlow can still restore what an edit is about to write."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING

from tfckpt.names.optimizer_state import optimizer_keys, stranded_weights
from tfckpt.reading.training_folder import saved_model_of
from tfckpt.tables.strategies import dealt_anew
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.sharding import tensorflow_can_join
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import CheckpointError, InvalidArgumentError, option, some_of
from tfckpt_formats.registry import BUNDLE
from tfckpt_formats.storage import Location

if TYPE_CHECKING:
    from tfckpt.writing.save import Destination


def require_saved_model_loads(destination: Destination, new: Checkpoint) -> None:
    """Refuse to replace a SavedModel's variables with ones that its graph cannot restore."""
    folder = saved_model_of(destination.target)
    if folder is None or destination.target.name != "variables":
        return
    broken = unrestorable_at(destination.target, new)
    if broken or not destination.format.is_bundle:
        cause = f"{some_of(broken)} unchanged" if broken else "its variables in the V2 format"
        raise InvalidArgumentError(
            f"{folder}: this edit would break the SavedModel, whose graph needs {cause}. "
            "Write the result to another path."
        )


def cautions(
    destination: Destination, source: Checkpoint, result: Checkpoint, keys: Mapping[str, str]
) -> list[str]:
    """What the user should know about restoring the result in TensorFlow."""
    if not destination.format.is_tensorflow:
        return []
    notes = []
    rigid = [
        name
        for name, tensor in result.tensors.items()
        if not tensorflow_can_join(tensor)
        and len(tensor.slices) > 1
        and not _same_layout(source.tensors[keys[name]], tensor)
    ]
    if rigid and destination.format.is_bundle:
        joining = option("--partition 'GLOB=1'", "partitions={GLOB: 1}")
        notes.append(
            f"TensorFlow cannot join slices of the dtype or rank of {some_of(rigid, 3)}, and "
            f"restores them only into the same partitions. {joining} joins them."
        )
    if OBJECT_GRAPH_KEY in source.tensors and OBJECT_GRAPH_KEY not in result.tensors:
        notes.append("The result has no object graph, so TensorFlow restores it by variable names.")
    if _strands_weights(source, result, keys):
        notes.append(
            "Only the optimizer leads to some weights, as when a Keras 3 model keeps layers in a "
            "list. They are kept, and TensorFlow restores them only beside a built optimizer."
        )
    return notes


def _strands_weights(source: Checkpoint, result: Checkpoint, keys: Mapping[str, str]) -> bool:
    if OBJECT_GRAPH_KEY not in result.tensors or len(result.tensors) == len(source.tensors):
        return False
    graph = source.object_graph
    return bool(graph and stranded_weights(graph)) and optimizer_keys(source).isdisjoint(
        keys.values()
    )


def _same_layout(old: StoredTensor, new: StoredTensor) -> bool:
    return old.dtype is new.dtype and sorted(old.boxes) == sorted(new.boxes)


def unrestorable_at(prefix: Location, new: Checkpoint) -> list[str]:
    """The tensors now at a prefix that a graph built for them would not get back."""
    try:
        old = Found(prefix, BUNDLE.name).open_sound()
    except CheckpointError:
        return []  # Nothing sound is there to break.
    with closing(old):
        broken = unrestorable(old.tensors, new)
        # A SavedModel refers to the nodes of the object graph by number.
        if not broken and _nodes(old) not in (None, _nodes(new)):
            return [OBJECT_GRAPH_KEY]
        return broken


def unrestorable(old: Mapping[str, StoredTensor], new: Checkpoint) -> list[str]:
    return [
        key
        for key, each in old.items()
        if not _fits(each, new.tensors.get(key)) or dealt_anew(each, new)
    ]


def _fits(old: StoredTensor, new: StoredTensor | None) -> bool:
    if new is None or (new.dtype, new.shape) != (old.dtype, old.shape):
        return False
    return tensorflow_can_join(new) or _same_layout(old, new)


def _nodes(checkpoint: Checkpoint) -> list[list[str]] | None:
    try:
        graph = checkpoint.object_graph
    except CheckpointError:
        return None
    return [[a.key for a in node.attributes] for node in graph.nodes] if graph else None
