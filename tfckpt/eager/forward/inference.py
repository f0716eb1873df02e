"""A graph for inference: no dropout, moving averages for batch statistics, and every switch off.

All nodes keep their names, so any can still be fetched or fed.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfckpt.eager.forward.batch_statistics import (
    FUSED,
    Average,
    find_averages,
    takes_averages,
    uses_batch,
)
from tfckpt.eager.forward.dropout import find_masks
from tfckpt.eager.forward.links import Links
from tfckpt.eager.forward.switches import find_switches
from tfckpt.eager.graph.graph_ops import PLACEHOLDERS, SWITCHES
from tfckpt.eager.graph.node_outputs import output_dtype
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.graphdef import overriding
from tfckpt_formats.graphs.structure import Function, Graph, Node, Ref


def for_inference(graph: Graph) -> Graph:
    links = Links(graph)
    changed = _by_name([*_switched_off(links), *_without_training(links)])
    return Graph({**graph.nodes, **changed}, _Library(graph.functions), graph.producer)


class _Library(Mapping[str, Function]):
    """Rewrites a function when it is first asked for. Most never are."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self._functions = functions
        self._rewritten: dict[str, Function] = {}

    def __getitem__(self, name: str) -> Function:
        if name not in self._rewritten:
            self._rewritten[name] = self._rewrite(self._functions[name])
        return self._rewritten[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def _rewrite(self, function: Function) -> Function:
        changed = _by_name(list(_without_training(Links(function.graph))))
        groups = {"Identity": "output", "ReadVariableOp": "value"}

        def spelled(ref: Ref) -> Ref:
            """In a function a reference names the output, and a new op has another name for it."""
            group = ref.node in changed and groups.get(changed[ref.node].op)
            return Ref(ref.node, 0, group) if group else ref

        nodes = {
            name: node._replace(inputs=tuple(map(spelled, node.inputs)))
            for name, node in {**function.graph.nodes, **changed}.items()
        }
        return replace(
            function,
            results={name: (spelled(ref), of) for name, (ref, of) in function.results.items()},
            graph=Graph(nodes, self, function.graph.producer),
        )


def _by_name(nodes: list[Node]) -> dict[str, Node]:
    return {node.name: node for node in nodes}


def _switched_off(links: Links) -> Iterator[Node]:
    """Each switch gets its value for inference as a default."""
    for name, setting in find_switches(links).items():
        node = links.graph.nodes[name]
        dtype = node.attrs["dtype"]
        value = Constant.of(np.array(setting, dtype.numpy))
        default = Node(f"{name}/for_inference", "Const", (), (), {"dtype": dtype, "value": value})
        shape = node.attrs.get("shape") if node.op in PLACEHOLDERS else ()
        attrs = {"dtype": dtype, "shape": shape}
        yield default
        yield Node(name, "PlaceholderWithDefault", (Ref(default.name),), (), attrs)


def _without_training(links: Links) -> Iterator[Node]:
    for mask in find_masks(links):
        for use in mask.uses():
            if value := mask.undropped(use):
                yield _copy(use, value)

    averages = {each.statistic: each for each in find_averages(links)}
    for average in find_averages(links):
        update = average.update
        is_resource = update.op.endswith("VariableOp")
        yield (
            Node(update.name, "NoOp", (), (), {})
            if is_resource
            else _copy(update, update.inputs[0])
        )
    # A statistic inside a TF1 conditional must stay inside, so it still waits for what it did.
    has_branches = any(node.op in SWITCHES for node in links.graph.nodes.values())
    for statistic, average in averages.items():
        node = links.node(statistic)
        if node.op not in FUSED:
            waits = tuple(ref.node for ref in node.inputs if has_branches)
            yield from _reading(links, average, node.name, waits)
    for node in links.graph.nodes.values():
        if node.op in FUSED and uses_batch(links, node) and len(node.inputs) == 5:
            yield from _fused_with_averages(links, node, averages)


def _fused_with_averages(
    links: Links, node: Node, averages: Mapping[Ref, Average]
) -> Iterator[Node]:
    inputs = list(node.inputs)
    if not takes_averages(node):
        for position, label in ((1, "moving_mean"), (2, "moving_variance")):
            if (average := averages.get(Ref(node.name, position))) is None:
                return
            inputs[position + 2] = Ref(f"{node.name}/{label}")
            yield from _reading(links, average, f"{node.name}/{label}", ())
    yield node._replace(inputs=tuple(inputs), attrs=overriding(node.attrs, is_training=False))


def _reading(links: Links, average: Average, name: str, waits: tuple[str, ...]) -> Iterator[Node]:
    """Nodes that give a moving average under a name, in the dtype of its statistic."""
    update = average.update
    op, key = ("ReadVariableOp", "dtype") if "VariableOp" in update.op else ("Identity", "T")
    stored = update.attrs.get(key)
    wanted = output_dtype(links.node(average.statistic), average.statistic.position) or stored
    if wanted is stored:
        yield Node(name, op, (average.variable,), waits, {key: stored})
    else:
        yield Node(f"{name}/stored", op, (average.variable,), waits, {key: stored})
        yield Node(name, "Cast", (Ref(f"{name}/stored"),), (), {"SrcT": stored, "DstT": wanted})


def _copy(node: Node, value: Ref) -> Node:
    attrs: dict[str, Any] = {"T": node.attrs.get("T")}
    return Node(node.name, "Identity", (value,), (), attrs)
