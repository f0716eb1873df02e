"""Telling when a plan goes through dropout, or normalizes with the batch's own statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from tfckpt.eager.forward.batch_statistics import FUSED, has_averages, uses_batch
from tfckpt.eager.forward.dropout import MASKS, Mask, mask_at
from tfckpt.eager.forward.links import Links
from tfckpt.eager.graph.flatten import called_by, path_to
from tfckpt.eager.graph.plan import Plan
from tfckpt_formats.errors import option, some_of
from tfckpt_formats.graphs.structure import Graph, Node, Ref


class Finding(NamedTuple):
    name: str  # With the calls that lead to it.
    links: Links  # Of the graph or the function that it is in.
    node: Node
    mask: Mask | None  # None for batch statistics.

    def unknowns(self) -> dict[Ref, Ref]:
        """What a rate of dropout is computed from, each with its full name."""
        prefix = self.name.removesuffix(self.node.name)
        refs = self.mask.unknowns() if self.mask else []
        return {ref: ref._replace(node=prefix + ref.node) for ref in refs}

    def is_active(self, values: Mapping[Ref, float]) -> bool:
        names = self.unknowns()
        return not self.mask or self.mask.kept(lambda r: values.get(names[r], math.nan)) != 1

    def can_be_removed(self) -> bool:
        if self.mask:
            return all(map(self.mask.undropped, self.mask.uses()))
        return has_averages(self.links, self.node)


def find_training(graph: Graph, plan: Plan) -> Iterator[Finding]:
    links_of = cache(Links)
    for each in plan.with_callees():
        for task in each.tasks:
            work = task.work
            if work.op not in (*MASKS, *FUSED, "Mean"):
                continue
            owner, name = graph, work.name
            if each is not plan:  # A branch or a loop's body has its function's name in front.
                first, _, name = name.partition("/")
                owner = graph.functions[first].graph
            *calls, node = path_to(owner, name)
            function = called_by(graph, calls[-1]) if calls else None
            links = links_of(function.graph if function else owner)
            if (mask := mask_at(links, node)) or uses_batch(links, node):
                yield Finding(work.name, links, node, mask)


def worded(findings: list[Finding], switches_on: Mapping[str, object]) -> list[str]:
    """`switches_on` has the switches that are set for training, with their values for inference."""
    inference = option("--inference", "model.for_inference()")
    kinds = (
        (
            [each for each in findings if each.mask],
            "this passes through dropout, so its results are random",
            f"{inference} takes it out",
            f"It has a form that {inference} cannot take out",
        ),
        (
            [each for each in findings if not each.mask],
            "this normalizes with batch statistics, so a result depends on the rest of its batch",
            f"{inference} uses the moving averages",
            "The graph has no moving averages to use in their place",
        ),
    )
    notes = []
    for found, what, remedy, no_remedy in kinds:
        if not found:
            continue
        if switches_on:
            settings = " and ".join(f"{name!r} to {value}" for name, value in switches_on.items())
            remedy = f"Set {settings}, or use {inference}"
        elif not any(each.can_be_removed() for each in found):
            remedy = no_remedy
        notes.append(f"{what}: {some_of((each.name for each in found), 2)}. {remedy}.")
    return notes
