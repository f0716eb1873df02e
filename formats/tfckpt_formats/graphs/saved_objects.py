"""The objects of a TF2 SavedModel: which key each variable has, and which nodes stand for them.

A function takes the variables, tables and constants that it captured as its last arguments, and
the object graph lists them by number. That is how TensorFlow's own loader binds them. The restore
op may fill other nodes altogether, as in a Keras 3 model written by `tf.saved_model.save`.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tfckpt_formats.core.object_graph import OPTIMIZER_SLOT, VARIABLE_VALUE
from tfckpt_formats.errors import DataLossError
from tfckpt_formats.graphs.structure import Graph, Ref

_LONGEST_PATH = 4096  # Characters. The paths of a long chain would take quadratic room.


class SavedObjects:
    def __init__(self, message: Any) -> None:
        self._nodes, self.traces = message.nodes, message.concrete_functions

    def __getitem__(self, number: int) -> Any:
        if not 0 <= number < len(self._nodes):
            raise DataLossError(f"the model's object graph names a node {number} that it lacks")
        return self._nodes[number]

    @cached_property
    def keys(self) -> dict[int, str]:
        """Each variable's key. It is the first path to it, breadth first, as TensorFlow saves."""
        paths = {0: ""} if self._nodes else {}
        queue = list(paths)
        for parent in queue:
            for child in self[parent].children if len(paths[parent]) < _LONGEST_PATH else ():
                if child.node_id not in paths:
                    edge = _escaped(child.local_name)
                    paths[child.node_id] = f"{paths[parent]}/{edge}" if parent else edge
                    queue.append(child.node_id)
        reached = {number: path for number, path in paths.items() if len(path) < _LONGEST_PATH}
        for number, optimizer in reached.items():
            for slot in self[number].slot_variables:
                variable = reached.get(slot.original_variable_node_id)
                path = f"{variable}{OPTIMIZER_SLOT}{optimizer}/{_escaped(slot.slot_name)}"
                paths[slot.slot_variable_node_id] = path
        return {
            number: path + VARIABLE_VALUE
            for number, path in paths.items()
            if self[number].HasField("variable")
        }

    def untrainable_keys(self) -> frozenset[str]:
        return frozenset(key for at, key in self.keys.items() if not self[at].variable.trainable)

    def captures(self, graph: Graph) -> Iterator[tuple[int, Ref]]:
        """Each object that a call in the graph is given, with the tensor that stands for it."""
        for node in graph.nodes.values() if self.traces else ():
            name = node.attrs.get("f") if node.op.endswith("PartitionedCall") else None
            if isinstance(name, str) and name in self.traces:
                captured = self.traces[name].bound_inputs
                yield from zip(reversed(captured), reversed(node.inputs), strict=False)


def _escaped(edge: str) -> str:
    return edge.replace(".", "..").replace("/", ".S")
