"""The inputs that switch a graph between training and inference, with the values for inference."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfckpt.eager.forward.batch_statistics import uses_batch
from tfckpt.eager.forward.dropout import find_masks, mask_at
from tfckpt.eager.forward.links import COPIES, SELECTS, Links
from tfckpt.eager.graph.graph_ops import MERGES, PLACEHOLDERS, SWITCHES
from tfckpt_formats import dtypes
from tfckpt_formats.graphs.structure import Node, Ref

Setting = bool | int | float

_FLAGS = frozenset({*PLACEHOLDERS, "Variable", "VariableV2"})  # TFLearn's is a variable.
_CONDITIONALS = frozenset({"If", "StatelessIf", *SELECTS})
_ON_FOR_INFERENCE = re.compile(r"(?i)test|eval|infer|predict|deterministic")
_ON_FOR_TRAINING = re.compile(r"(?i)train|phase|learning|drop")
_KEPT = re.compile(r"(?i)keep_?(prob|rate)")


def find_switches(links: Links) -> dict[str, Setting]:
    """By node. What the graph does with an input decides, and failing that, its name."""
    found: dict[str, Setting] = {}
    for name, value in (*_by_name(links), *_by_branch(links), *_by_dropout(links)):
        dtype = links.graph.nodes[name].attrs.get("dtype")
        if isinstance(dtype, dtypes.DType) and dtype.kind in ("float", "int", "uint", "bool"):
            found[name] = dtype.numpy.type(value).item()
    return found


def _by_name(links: Links) -> Iterator[tuple[str, Setting]]:
    for node in links.graph.nodes.values():
        if node.op in PLACEHOLDERS and _KEPT.search(node.name) and not node.attrs.get("shape"):
            yield node.name, 1.0
        if (predicate := _predicate(node)) and (flag := _flag(links, predicate)[0]):
            own_name = flag.rpartition("/")[2]
            if _ON_FOR_TRAINING.search(own_name) or _ON_FOR_INFERENCE.search(own_name):
                yield flag, not _ON_FOR_TRAINING.search(own_name)


def _by_branch(links: Links) -> Iterator[tuple[str, Setting]]:
    for node in links.graph.nodes.values():
        for predicate, trains_if in _training_branches(links, node):
            flag, negated = _flag(links, predicate)
            if flag:
                yield flag, trains_if == negated


def _training_branches(links: Links, node: Node) -> Iterator[tuple[Ref, bool]]:
    """A predicate that decides whether training's ops run, and its value when they do."""
    if node.op in ("If", "StatelessIf") and node.inputs:
        names = (node.attrs.get("else_branch"), node.attrs.get("then_branch"))
        bodies = [Links(f.graph) for name in names if (f := links.graph.functions.get(str(name)))]
        trains = [any(_trains(body, n) for n in body.graph.nodes.values()) for body in bodies]
        if len(set(trains)) == 2:
            yield node.inputs[0], trains[1]
    elif _trains(links, node):
        for inner in (node, *links.ancestors(node, 6, until=(*SWITCHES, *MERGES))):
            for ref in inner.inputs if inner.op not in (*SWITCHES, *MERGES) else ():
                if links.node(ref).op in SWITCHES and (predicate := _predicate(links.node(ref))):
                    yield predicate, ref.position == 1
                    return


def _trains(links: Links, node: Node) -> bool:
    return uses_batch(links, node) or mask_at(links, node) is not None


def _by_dropout(links: Links) -> Iterator[tuple[str, Setting]]:
    for mask in find_masks(links):
        unknowns = {ref.node for ref in mask.unknowns()}
        if len(unknowns) == 1 and links.node(Ref(name := unknowns.pop())).op in PLACEHOLDERS:
            for value in (0.0, 1.0):
                if mask.kept(lambda _, value=value: value) == 1:  # type: ignore[misc]
                    yield name, value


def _predicate(node: Node) -> Ref | None:
    place = 1 if node.op in SWITCHES else 0 if node.op in _CONDITIONALS else None
    return node.inputs[place] if place is not None and place < len(node.inputs) else None


def _flag(links: Links, predicate: Ref) -> tuple[str | None, bool]:
    """The input that a predicate is, if any, and whether it is negated."""
    through = {*COPIES, "Squeeze"}
    node = links.node(links.origin(predicate, through))
    negated = node.op == "LogicalNot" and bool(node.inputs)
    if negated:
        node = links.node(links.origin(node.inputs[0], through))
    return node.name if node.op in _FLAGS and not node.attrs.get("shape") else None, negated
