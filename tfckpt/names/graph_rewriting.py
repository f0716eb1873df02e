"""Keeping the object graph true to edited tensors, so that TensorFlow still restores them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.extras import Caution
from tfckpt_formats.core.object_graph import ObjectGraph
from tfckpt_formats.core.slices import ArraySlice
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import some_of


def with_graph(checkpoint: Checkpoint, message: Any) -> Checkpoint:
    """The checkpoint with this object graph in place of any other, less the unreachable nodes."""
    _drop_unreachable(message)
    value = np.array(message.SerializeToString(), object)
    part = ArraySlice(OBJECT_GRAPH_KEY, dtypes.string, (), value)
    if old := checkpoint.tensors.get(OBJECT_GRAPH_KEY):
        part.laid_out_like(old.slices[0])
    new = StoredTensor(OBJECT_GRAPH_KEY, dtypes.string, (), [part], checkpoint.path)
    return checkpoint.holding((checkpoint.tensors | {OBJECT_GRAPH_KEY: new}).values())


def keeping(
    checkpoint: Checkpoint, tensors: Iterable[StoredTensor], cut_nodes: Collection[int] = ()
) -> Checkpoint:
    """The checkpoint with only some of its keys, and without the nodes of the others."""
    kept = checkpoint.holding(tensors)
    dropped = checkpoint.tensors.keys() - kept.tensors.keys()
    needs_rewrite = OBJECT_GRAPH_KEY in kept.tensors and (dropped or cut_nodes)
    graph = checkpoint.object_graph if needs_rewrite else None
    if graph is None:
        return kept
    message, cut = graph.message(), set(cut_nodes)
    for number, attribute, keys in graph.stored_keys(checkpoint.tensors):
        if keys and dropped.issuperset(keys):
            node = message.nodes[number]
            retain(
                node.attributes, [a for a in node.attributes if a.checkpoint_key != attribute.key]
            )
            # A variable's node without a value would restore nothing, and raise nothing.
            if number and not node.attributes and not node.children:
                cut.add(number)
    for number, keys in graph.saver_keys(checkpoint.tensors).items():
        if keys and dropped.issuperset(keys):
            message.nodes[number].ClearField("registered_saver")
            dropped.difference_update(keys)
            if number and not message.nodes[number].children:
                cut.add(number)
    kept = warning_of_savers(kept, graph, dropped)
    for node in message.nodes:
        retain(node.children, [child for child in node.children if child.node_id not in cut])
        slots = [slot for slot in node.slot_variables if slot.slot_variable_node_id not in cut]
        retain(node.slot_variables, slots)
    return with_graph(kept, message)


def with_true_graph(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint with an object graph that names only what is there."""
    graph = checkpoint.object_graph
    stored = graph.stored_keys(checkpoint.tensors) if graph else ()
    absent = [StoredTensor(a.key, dtypes.string, (), ()) for _, a, keys in stored if not keys]
    present = list(checkpoint.tensors.values())
    return keeping(checkpoint.holding([*present, *absent]), present)


def warning_of_savers(result: Checkpoint, graph: ObjectGraph, gone: Collection[str]) -> Checkpoint:
    """With a caution, if keys that were renamed or left out may be those of a registered saver."""
    has_savers = any(node.saver_name is not None for node in graph.nodes)
    if not has_savers or not (doubtful := sorted(graph.unclaimed(gone))):
        return result
    return result.carrying(
        Caution(
            f"An object with a registered saver may still look for {some_of(doubtful, 3)}, and "
            "then TensorFlow cannot restore it. Its keys are chosen by the model's own code."
        )
    )


def retain(repeated: Any, items: Sequence[Any]) -> None:
    """Make a repeated protobuf field hold these items, which may be its own."""
    copies = [type(item).FromString(item.SerializeToString()) for item in items]
    del repeated[:]
    repeated.extend(copies)


def _drop_unreachable(message: Any) -> None:
    graph = ObjectGraph(message.SerializeToString())
    reached = set(graph.paths())
    slots = [slot for number in reached for slot in graph.nodes[number].slots]
    live = sorted(reached | {slot.node for slot in slots if slot.variable in reached})
    if len(live) == len(graph.nodes):
        return
    renumbered = {old: new for new, old in enumerate(live)}
    retain(message.nodes, [message.nodes[number] for number in live])
    for node in message.nodes:
        retain(node.children, [child for child in node.children if child.node_id in renumbered])
        for child in node.children:
            child.node_id = renumbered[child.node_id]
        kept = [
            slot
            for slot in node.slot_variables
            if slot.original_variable_node_id in reached
            and slot.slot_variable_node_id in renumbered
        ]
        retain(node.slot_variables, kept)
        for slot in node.slot_variables:
            slot.original_variable_node_id = renumbered[slot.original_variable_node_id]
            slot.slot_variable_node_id = renumbered[slot.slot_variable_node_id]


def unite_graphs(message: Any, other: ObjectGraph) -> None:
    """Add another graph's objects to a message. Objects at the same path are one."""
    theirs = other.message().nodes
    places = {0: 0}
    if not message.nodes:
        message.nodes.add()

    def place_of(number: int, existing: int | None) -> int:
        if number not in places:
            places[number] = len(message.nodes) if existing is None else existing
            if existing is None:
                node = message.nodes.add()
                node.CopyFrom(theirs[number])
                del node.children[:], node.slot_variables[:]
        return places[number]

    reached = list(other.paths())
    for number in reached:
        node = message.nodes[places[number]]
        edges = {child.local_name: child.node_id for child in node.children}
        for edge, child in other.nodes[number].children.items():
            place = place_of(child, edges.get(edge))
            if edge not in edges:
                node.children.add(node_id=place, local_name=edge)
        known = {attribute.name for attribute in node.attributes}
        node.attributes.extend(a for a in theirs[number].attributes if a.name not in known)
        if theirs[number].has_checkpoint_values.value:
            node.has_checkpoint_values.value = True
    for number in reached:
        ours = message.nodes[places[number]].slot_variables
        listed = {(slot.original_variable_node_id, slot.slot_name) for slot in ours}
        for slot in other.nodes[number].slots:
            if slot.variable in places and (places[slot.variable], slot.name) not in listed:
                ours.add(
                    original_variable_node_id=places[slot.variable],
                    slot_name=slot.name,
                    slot_variable_node_id=place_of(slot.node, None),
                )
