"""The object graph of a TF2 checkpoint: objects, the names of their edges, and their values.

Node 0 is the root. Nodes are shared and form cycles. TensorFlow restores by walking the edges,
and never parses a key.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from tfckpt_formats.faults import MalformedError
from tfckpt_formats.limits import MAX_OBJECT_GRAPH_FIELDS, require_within

ATTRIBUTES = "/.ATTRIBUTES/"
VARIABLE_VALUE = f"{ATTRIBUTES}VARIABLE_VALUE"  # How an object-based variable's key ends.
OPTIMIZER_SLOT = "/.OPTIMIZER_SLOT/"
_NESTING_TAGS = b"\x0a\x12\x1a\x8a\x92\x9a"  # How fields 1 to 3 start, in one byte or padded.


class Attribute(NamedTuple):
    name: str
    full_name: str  # The variable's own name. It may be empty, or repeated.
    key: str  # The stored key, or the start of several, as for a table's `-keys` and `-values`.


class Slot(NamedTuple):
    variable: int
    name: str
    node: int


class Node(NamedTuple):
    children: dict[str, int]
    attributes: list[Attribute]
    slots: list[Slot]  # Only an optimizer has any.
    saver_name: str | None  # What its registered saver calls it, if it has such a saver.


class ObjectGraph:
    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        # Counted before parsing, since a field of two bytes becomes an object of hundreds.
        tags = sum(serialized.count(tag) for tag in _NESTING_TAGS)
        require_within(tags, MAX_OBJECT_GRAPH_FIELDS, "the number of the object graph's fields")
        self.nodes = [
            Node(
                {child.local_name: child.node_id for child in node.children},
                [Attribute(a.name, a.full_name, a.checkpoint_key) for a in node.attributes],
                [
                    Slot(slot.original_variable_node_id, slot.slot_name, slot.slot_variable_node_id)
                    for slot in node.slot_variables
                ],
                node.registered_saver.object_name if node.registered_saver.name else None,
            )
            for node in self.message().nodes
        ]
        for node in self.nodes:
            ends = [end for slot in node.slots for end in (slot.variable, slot.node)]
            for end in (*node.children.values(), *ends):
                if not 0 <= end < len(self.nodes):
                    raise MalformedError(f"the object graph names a node {end} that it lacks")

    def message(self) -> Any:
        """A fresh protobuf message of it. Edits work on that, so unknown fields survive."""
        from google.protobuf.message import DecodeError

        from tfckpt_formats.encoding.protos import message_class

        try:
            return message_class("TrackableObjectGraph").FromString(self.serialized)
        except (DecodeError, UnicodeDecodeError):
            raise MalformedError("the object graph does not parse") from None

    def paths(self, avoiding: Collection[int] = ()) -> dict[int, tuple[int, str] | None]:
        """Each node that edges reach, breadth first, with the parent and edge that lead to it."""
        reached: dict[int, tuple[int, str] | None] = {0: None} if self.nodes else {}
        queue = list(reached)
        for parent in queue:
            for edge, child in self.nodes[parent].children.items():
                if child not in reached and child not in avoiding:
                    reached[child] = parent, edge
                    queue.append(child)
        return reached

    def stored_keys(self, names: Iterable[str]) -> Iterator[tuple[int, Attribute, list[str]]]:
        """Each node's attributes, with those of the names that hold its value."""
        ordered = sorted(names)
        claimed = {attribute.key for node in self.nodes for attribute in node.attributes}

        @cache
        def holders(key: str) -> list[str]:
            following = (ordered[at] for at in range(bisect_left(ordered, key), len(ordered)))
            if key.endswith(VARIABLE_VALUE) or ATTRIBUTES not in key:
                return [key] if next(following, None) == key else []
            started = takewhile(lambda name: name.startswith(key), following)
            return [name for name in started if name == key or name not in claimed]

        for number, node in enumerate(self.nodes):
            for attribute in node.attributes:
                yield number, attribute, holders(attribute.key)

    def unclaimed(self, names: Collection[str]) -> list[str]:
        """The names that no attribute leads to."""
        claimed = {key for _, _, keys in self.stored_keys(names) for key in keys}
        return [name for name in names if name not in claimed]

    def saver_keys(self, names: Collection[str]) -> dict[int, list[str]]:
        """Each node that has a registered saver, with the names that seem to be its values.

        The saver is the model's own code, and chooses its keys. They usually start with the name
        of the object.
        """
        owners = {n.saver_name: at for at, n in enumerate(self.nodes) if n.saver_name is not None}
        found: dict[int, list[str]] = {number: [] for number in owners.values()}
        for name in self.unclaimed(names) if owners else ():
            ends = (at for at in range(len(name), -1, -1) if not name[at : at + 1].isalnum())
            if (start := next((name[:at] for at in ends if name[:at] in owners), None)) is not None:
                found[owners[start]].append(name)
        return found
