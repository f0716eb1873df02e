"""Moving objects in the object graph to the paths that their new keys spell.

TensorFlow restores by edges and not by keys, so renaming `model/old/kernel` to `model/new/kernel`
must rename the edge `old`. Nodes are reused wherever a whole object moves, which keeps the other
paths to it, and made anew where a new scope appears.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfckpt.names.graph_rewriting import retain
from tfckpt_formats.core.object_graph import ATTRIBUTES, OPTIMIZER_SLOT, ObjectGraph


class Move(NamedTuple):
    node: int
    old_key: str
    new_key: str


class _Route(NamedTuple):
    old_nodes: list[int]  # From the root's child to the object.
    old_edges: list[str]
    new_edges: list[str]


def move_objects(graph: ObjectGraph, message: Any, moves: Sequence[Move]) -> None:
    routes = [_route(graph, *move) for move in moves if OPTIMIZER_SLOT not in move.old_key]
    found = [route for route in routes if route]
    on_a_route = {node for route in found for node in route.old_nodes}
    found += _move_slots(graph, message, moves, on_a_route)
    edges = _lay_edges(message, found)
    old_edges = {
        step
        for route in found
        for step in zip([0, *route.old_nodes], route.old_edges, strict=False)
    }
    for number, node in enumerate(message.nodes):
        laid = edges.get(number, {})
        others = [
            child
            for child in node.children
            if child.local_name not in laid and (number, child.local_name) not in old_edges
        ]
        # The new edges go first, since TensorFlow binds an object by the first edge to it.
        first = [node.children.add(node_id=child, local_name=edge) for edge, child in laid.items()]
        retain(node.children, [*first, *others])


def edges_of(key: str) -> list[str]:
    """The edge names in a key, or in the path that it starts with."""
    path = key.partition(ATTRIBUTES)[0]
    return [unescaped(edge) for edge in path.split("/")] if path else []


def unescaped(name: str) -> str:
    """A key spells `.` as `..` and `/` as `.S`."""
    return re.sub(r"\.[.S]", lambda found: "." if found[0] == ".." else "/", name)


def _route(graph: ObjectGraph, node: int, old_key: str, new_key: str) -> _Route | None:
    """None where the old key spells no path to the node, as after an earlier edit."""
    old_edges, new_edges = edges_of(old_key), edges_of(new_key)
    nodes = [0]
    for edge in old_edges:
        if edge not in graph.nodes[nodes[-1]].children:
            return None
        nodes.append(graph.nodes[nodes[-1]].children[edge])
    arrives = nodes[-1] == node and old_edges and new_edges
    return _Route(nodes[1:], old_edges, new_edges) if arrives else None


def _move_slots(
    graph: ObjectGraph, message: Any, moves: Sequence[Move], on_a_route: set[int]
) -> list[_Route]:
    """Rename slots, and return the routes of optimizers that only their slots' keys name."""
    moved = {
        m.node: m for m in moves if OPTIMIZER_SLOT in m.old_key and OPTIMIZER_SLOT in m.new_key
    }
    routes = {}
    for number, node in enumerate(message.nodes):
        for slot in node.slot_variables:
            if move := moved.get(slot.slot_variable_node_id):
                old, new = (
                    key.partition(OPTIMIZER_SLOT)[2].partition(ATTRIBUTES)[0].rpartition("/")
                    for key in (move.old_key, move.new_key)
                )
                if old[2] != new[2]:
                    slot.slot_name = unescaped(new[2])
                # Where the slots' keys say nothing new, it goes wherever its parent does.
                if number not in on_a_route and old[0] != new[0]:
                    routes[number] = _route(graph, number, old[0], new[0])
    return [route for route in routes.values() if route]


def _lay_edges(message: Any, routes: Sequence[_Route]) -> dict[int, dict[str, int]]:
    """The edges that the new keys spell, by node."""
    edges: dict[int, dict[str, int]] = defaultdict(dict)
    taken = {0}
    ends = {route.old_nodes[-1] for route in routes}
    # Objects that stay choose first, and then those nearest the root.
    for route in sorted(routes, key=lambda r: (r.old_edges != r.new_edges, len(r.new_edges))):
        parent, shift = 0, len(route.old_edges) - len(route.new_edges)
        for depth, edge in enumerate(route.new_edges[:-1]):
            if edge not in edges[parent]:
                same_so_far = route.old_edges[: depth + 1] == route.new_edges[: depth + 1]
                place = depth if same_so_far else depth + shift
                old = route.old_nodes[place] if 0 <= place < len(route.old_nodes) - 1 else 0
                if old in taken or (old in ends and not same_so_far):
                    old = len(message.nodes)
                    message.nodes.add().has_checkpoint_values.value = True
                edges[parent][edge] = old
                taken.add(old)
            parent = edges[parent][edge]
        edges[parent][route.new_edges[-1]] = route.old_nodes[-1]
        taken.add(route.old_nodes[-1])
    return edges
