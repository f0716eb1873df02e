"""An object graph from the keys alone. Without one, TensorFlow restores no object-based key."""

from collections.abc import Iterable
from typing import Any

from tfckpt.names.graph_rewriting import unite_graphs, with_graph, with_true_graph
from tfckpt.names.object_paths import edges_of, unescaped
from tfckpt.names.optimizer_state import TRAINED
from tfckpt_formats.core.checkpoint import OBJECT_GRAPH_KEY, Checkpoint
from tfckpt_formats.core.extras import Caution, Extra
from tfckpt_formats.core.object_graph import ATTRIBUTES, OPTIMIZER_SLOT, ObjectGraph
from tfckpt_formats.errors import CheckpointError, some_of

# A table stores `table-keys` and `table-values`, and an iterator `ITERATOR_STATE`.
_ENDINGS = {"table-keys": "table", "table-values": "table", "ITERATOR_STATE": "ITERATOR"}


class GraphExcluded(Extra):
    """The user left the object graph out by name, and so gets no new one."""

    def describe(self) -> str:
        return ""


def with_every_key_in_graph(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint itself, or one whose new or extended graph has all its object-based keys."""
    keys = [key for key in checkpoint.tensors if ATTRIBUTES in key and _fits_a_graph(key)]
    if not keys or checkpoint.extra(GraphExcluded):
        return checkpoint
    if OBJECT_GRAPH_KEY not in checkpoint.tensors:
        return _with_cautions(with_graph(checkpoint, _graph_of(keys)), keys)
    try:
        graph = checkpoint.object_graph
    except CheckpointError:
        return checkpoint  # A copy is as good as its source, and `verify` tells of the damage.
    if graph is None:
        return checkpoint
    of_savers = (key for listed in graph.saver_keys(keys).values() for key in listed)
    if not (new := set(graph.unclaimed(keys)).difference(of_savers)):
        return checkpoint
    # Keys that were renamed by hand have left their old objects behind.
    pruned = with_true_graph(checkpoint)
    message = (pruned.object_graph or graph).message()
    unite_graphs(message, ObjectGraph(_graph_of(new).SerializeToString()))
    return _with_cautions(with_graph(pruned, message), new)


def _with_cautions(result: Checkpoint, added: Iterable[str]) -> Checkpoint:
    graph, sentences = result.object_graph, []
    of_savers = graph and any(node.saver_name is not None for node in graph.nodes)
    unreached = graph.unclaimed(result.tensors) if graph and not of_savers else []
    if strays := [key for key in unreached if key != OBJECT_GRAPH_KEY]:
        sentences.append(
            f"tf.train.Checkpoint will not restore {some_of(strays, 3)}: the object graph was made "
            "from the keys, and those name no object of their own."
        )
    if any(f"/{TRAINED}/" in key.partition(OPTIMIZER_SLOT)[0] for key in added):
        sentences.append(
            "The object graph was made from the keys, which reach weights only through the "
            "optimizer, as Keras 3 saves them. TensorFlow restores those only beside a built "
            "optimizer. To keep the original graph, edit with `convert` or `tfckpt.eager.load`."
        )
    return result.carrying(*map(Caution, sentences))


def _fits_a_graph(key: str) -> bool:
    return not key.endswith(ATTRIBUTES) and key.encode(errors="replace").decode() == key


def _graph_of(keys: Iterable[str]) -> Any:
    """A message with the one path that each key spells. No variable has a name of its own in it."""
    builder = _Builder()
    for key in sorted(keys):
        builder.add(key)
    return builder.message


class _Builder:
    def __init__(self) -> None:
        self.message = ObjectGraph(b"").message()
        self._children: dict[tuple[int, str], int] = {}
        self._slots: dict[tuple[int, int, str], int] = {}
        self._attributes: set[tuple[int, str]] = set()
        self._new_node()

    def add(self, key: str) -> None:
        path, _, stored = key.partition(ATTRIBUTES)
        variable, is_slot, rest = path.partition(OPTIMIZER_SLOT)
        node = self._node_at(variable)
        if is_slot:
            optimizer, _, slot = rest.rpartition("/")
            node = self._slot(self._node_at(optimizer), node, unescaped(slot))
        name = _ENDINGS.get(stored, stored)
        if (node, name) not in self._attributes:
            self._attributes.add((node, name))
            self.message.nodes[node].attributes.add(
                name=unescaped(name), checkpoint_key=path + ATTRIBUTES + name
            )

    def _node_at(self, path: str) -> int:
        node = 0
        for edge in edges_of(path):
            if (node, edge) not in self._children:
                child = self._children[node, edge] = self._new_node()
                self.message.nodes[node].children.add(node_id=child, local_name=edge)
            node = self._children[node, edge]
        return node

    def _slot(self, optimizer: int, variable: int, name: str) -> int:
        if (optimizer, variable, name) not in self._slots:
            node = self._slots[optimizer, variable, name] = self._new_node()
            self.message.nodes[optimizer].slot_variables.add(
                original_variable_node_id=variable, slot_name=name, slot_variable_node_id=node
            )
        return self._slots[optimizer, variable, name]

    def _new_node(self) -> int:
        self.message.nodes.add().has_checkpoint_values.value = True
        return len(self.message.nodes) - 1
