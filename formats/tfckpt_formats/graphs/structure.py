"""What a graph is, whether it came from a file or from tracing Python."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfckpt_formats.dtypes import DType

Shape = tuple[int | None, ...] | None  # None is an unknown size, or an unknown rank.

# The GraphDef version whose op semantics we write. Every TensorFlow 2 reads it.
PRODUCER = 175


class Ref(NamedTuple):
    """One output of a node. Inside a function, `position` counts within the named `group`."""

    node: str
    position: int = 0
    group: str = ""

    def __str__(self) -> str:
        return ":".join(filter(None, [self.node, self.group, str(self.position)]))


class FunctionName(str):
    """An attribute that names a function of the graph's library."""


class Node(NamedTuple):
    name: str
    op: str
    inputs: tuple[Ref, ...]
    controls: tuple[str, ...]  # Nodes that must run first.
    attrs: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: Mapping[str, Node]
    functions: Mapping[str, Function] = field(default_factory=dict)
    producer: int = PRODUCER


@dataclass(frozen=True, eq=False)
class Function:
    """A graph that can be called. Its nodes refer to a parameter as they would to a node."""

    name: str
    parameters: Mapping[str, DType]
    results: Mapping[str, tuple[Ref, DType]]
    effects: tuple[str, ...]  # Nodes that run at every call, whichever results are wanted.
    graph: Graph


def parse_ref(text: str) -> Ref:
    """Read `node`, `node:1` or `node:group:1`."""
    node, _, position = text.rpartition(":")
    if not (node and position.isascii() and position.isdigit() and len(position) < 10):
        return Ref(text)
    node, _, group = node.partition(":")
    return Ref(node, int(position), group)


def unused_name(wanted: str, taken: Container[str]) -> str:
    """`wanted`, or else `wanted_1` and so on, as TensorFlow numbers its nodes."""
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    return name
