"""What a graph shows of its tables: how ids find their partitions, and which vocabularies it has.

`embedding_lookup` works out each id's partition, splits the ids with a `DynamicPartition`, and
gathers from each part of the variable. The op that works out the partition tells the strategy.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.metagraph import MetaGraph
from tfckpt_formats.graphs.structure import Function, FunctionName, Graph, Node
from tfckpt_formats.limits import require_within

_PASSING = {"Identity", "ReadVariableOp", "Enter", "RefEnter", "Switch", "RefSwitch", "Cast"}
_PASSING |= {"StopGradient", "PlaceholderWithDefault"}
_GATHERS = {"Gather", "GatherV2", "ResourceGather"}
_VARIABLES = {"Variable", "VariableV2", "VarHandleOp"}
_STRATEGIES = {"FloorMod": "mod", "Mod": "mod", "Maximum": "div"}
_FILLERS = {"LookupTableImport", "InitializeTable"}
_MOST_VISITED_NODES = 20_000_000  # A function counts once for each different call of it.


class ListedTable(NamedTuple):
    """A lookup table whose keys and values are constants of the graph."""

    name: str
    keys: Constant
    values: Constant


class FileTable(NamedTuple):
    """A lookup table that is filled from an asset."""

    name: str  # The asset's.
    settings: dict[str, Any]  # Those of InitializeTableFromTextFile.


class _Scope(NamedTuple):
    graph: Graph
    arguments: dict[str, Node]  # For a function: the outermost node behind each parameter.

    def source(self, node: Node, position: int) -> Node | None:
        """The node that makes an input, past those that only pass it on."""
        for _ in range(len(self.graph.nodes) + 1):  # A damaged graph may have a cycle.
            if position >= len(node.inputs):
                return None
            name = node.inputs[position].node
            found = self.graph.nodes.get(name)
            if found is None or found.op not in _PASSING:
                return found or self.arguments.get(name)
            node, position = found, 0
        return None


class Lookups:
    """Variables go by their keys in the checkpoint."""

    def __init__(self, model: MetaGraph) -> None:
        self._model = model
        self.gathered: set[str] = set()
        self.strategies: defaultdict[str, set[tuple[str, int]]] = defaultdict(set)  # With a count.
        self.reserved_keys: list[tuple[Constant, Constant]] = []  # Empty, and deleted.
        self.listed_tables: dict[str, ListedTable] = {}
        self.file_tables: dict[str, FileTable] = {}
        self._assets = {ref.node: name for ref, name in model.assets.items()}
        for scope, node in _every_node(model.graph):
            op = node.op.removesuffix("V2")
            if node.op in _GATHERS:
                self._note_gather(scope, node)
            elif op in _FILLERS:
                self._note_filler(scope, node)
            elif op == "MutableDenseHashTable":
                empty, deleted = _constant(scope.source(node, 0)), _constant(scope.source(node, 1))
                if empty:  # The first version of the op could not delete.
                    self.reserved_keys.append((empty, deleted or empty))
            elif op == "InitializeTableFromTextFile":
                self._note_file(scope, node)
            elif op == "AssignVariableOp":  # TF2 keeps an asset's path in a variable.
                variable, asset = scope.source(node, 0), self._asset(scope, node)
                if variable and asset:
                    self._assets[variable.name] = asset

    def _note_gather(self, scope: _Scope, gather: Node) -> None:
        variable, ids = scope.source(gather, 0), scope.source(gather, 1)
        if variable is None or variable.op not in _VARIABLES:
            return
        listed = self._model.partitions.get(variable.name)
        key = listed[0] if listed else re.sub(r"/part_\d+$", "", variable.name)
        self.gathered.add(key)
        chooser = scope.source(ids, 1) if ids and ids.op == "DynamicPartition" else None
        if ids and chooser and chooser.op in _STRATEGIES and (listed or key != variable.name):
            count = ids.attrs.get("num_partitions")
            if isinstance(count, int) and count > 0:
                self.strategies[key].add((_STRATEGIES[chooser.op], count))

    def _note_filler(self, scope: _Scope, node: Node) -> None:
        table = scope.source(node, 0)
        keys, values = _constant(scope.source(node, 1)), _constant(scope.source(node, 2))
        if table and keys and values:
            self.listed_tables[table.name] = ListedTable(table.name, keys, values)

    def _note_file(self, scope: _Scope, node: Node) -> None:
        if asset := self._asset(scope, node):
            name = asset.decode(errors="surrogateescape")
            self.file_tables[name] = FileTable(name, dict(node.attrs))

    def _asset(self, scope: _Scope, node: Node) -> bytes | None:
        """The asset whose path is a node's second input."""
        source = scope.source(node, 1)
        return self._assets.get(source.name) if source else None


def _constant(node: Node | None) -> Constant | None:
    value = node.attrs.get("value") if node and node.op == "Const" else None
    return value if isinstance(value, Constant) else None


def _every_node(graph: Graph) -> Iterator[tuple[_Scope, Node]]:
    """The graph's own nodes first, and then those of the functions that it calls."""
    scopes, seen, visited = [_Scope(graph, {})], set(), 0
    for scope in scopes:
        visited += len(scope.graph.nodes)
        require_within(visited, _MOST_VISITED_NODES, "the number of the graph's nodes")
        for node in scope.graph.nodes.values():
            yield scope, node
            for function in _called_by(node, graph) if graph.functions else ():
                # A condition or a branch number comes before the arguments.
                first = max(0, len(node.inputs) - len(function.parameters))
                sources = (scope.source(node, at) for at in range(first, len(node.inputs)))
                arguments = {
                    parameter: source
                    for parameter, source in zip(function.parameters, sources, strict=False)
                    if source and graph.nodes.get(source.name) is source
                }
                call = function.name, *((key, each.name) for key, each in arguments.items())
                if arguments and call not in seen:
                    seen.add(call)
                    scopes.append(_Scope(function.graph, arguments))


def _called_by(node: Node, graph: Graph) -> list[Function]:
    values = [node.attrs.get(name) for name in ("f", "body", "then_branch", "else_branch")]
    branches = node.attrs.get("branches")
    names = [v for v in (*values, *(branches if type(branches) is tuple else ())) if v is not None]
    called = [node.op, *(name for name in names if isinstance(name, FunctionName))]
    return [graph.functions[name] for name in called if name in graph.functions]
