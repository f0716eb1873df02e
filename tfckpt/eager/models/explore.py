"""A model's answers about its own graph: what to fetch, what that needs, and what it computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from tfckpt.eager.checkpoint_variables import Variables
from tfckpt.eager.core.tensor import Tensor, static_value, unwrap, wrap
from tfckpt.eager.forward.flow import PIPELINES, Flow
from tfckpt.eager.forward.links import Links
from tfckpt.eager.forward.listing import Described, Lister
from tfckpt.eager.forward.notes import find_training, worded
from tfckpt.eager.forward.outputs import rank_outputs
from tfckpt.eager.forward.records import ForwardPass, Suggestion
from tfckpt.eager.forward.shapes import Known, merged, recorded
from tfckpt.eager.forward.switches import Setting, find_switches
from tfckpt.eager.graph.flatten import Work, path_to
from tfckpt.eager.graph.graph_ops import PLACEHOLDERS, VARIABLES
from tfckpt.eager.graph.node_outputs import declared_shape
from tfckpt.eager.graph.plan import Plan, Planner
from tfckpt.eager.graph.resources import Part, run_on_variable
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt_formats.dtypes import as_dtype
from tfckpt_formats.graphs.structure import Node, Ref

_MOST_SUGGESTIONS = 5


class Explorer:
    def __init__(
        self,
        planner: Planner,
        constants: Mapping[Ref, Work],
        variables: Variables,
        collected: Collection[str],
    ) -> None:
        self._planner, self._constants = planner, constants
        self._variables, self._collected = variables, collected
        self._links = Links(planner.graph)

    @cached_property
    def switches(self) -> dict[Ref, Setting]:
        return {Ref(name): value for name, value in find_switches(self._links).items()}

    @cached_property
    def _inputs(self) -> list[Ref]:
        """All that the graph may need to be fed."""
        found = []
        for node in self._planner.graph.nodes.values():
            if PIPELINES.fullmatch(node.op):
                used = {ref for user in self._links.users[node.name] for ref in user.inputs}
                found += sorted(ref for ref in used if ref.node == node.name)
            elif node.op in PLACEHOLDERS and self._lacks_default(node):
                found.append(Ref(node.name))
        return [ref for ref in found if ref not in self._constants]

    def _lacks_default(self, placeholder: Node) -> bool:
        """A default that comes from an input pipeline is of no use here."""
        earlier = self._links.ancestors(placeholder, 8, until=PLACEHOLDERS)
        return not placeholder.inputs or any(PIPELINES.fullmatch(node.op) for node in earlier)

    def _known(self, ref: Ref) -> Known:
        node = self._links.node(ref)
        known = recorded(Work(node.name, node.op, node.attrs), ref.position)
        if node.op not in PLACEHOLDERS:
            return known
        declared = declared_shape(node.attrs, self._planner.graph.producer)
        return known._replace(shape=merged(declared, known.shape))

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        flow = Flow(self._links, {ref.node for ref in self.switches})
        ranking = rank_outputs(flow, self._collected, _MOST_SUGGESTIONS)
        return [
            self.suggestion(Ref(name), is_clear=ranking.is_clear and not place)
            for place, name in enumerate(ranking.nodes)
        ]

    def suggestion(self, fetch: Ref, is_clear: bool = False) -> Suggestion:
        used = self.needed_for([fetch])
        known = {str(ref): self._known(ref) for ref in used if ref in self._inputs}
        return Suggestion(
            str(fetch),
            {
                name: TensorSpec(each.shape, each.dtype)
                for name, each in known.items()
                if each.dtype
            },
            {str(ref): self.switches[ref] for ref in used if ref in self.switches},
            is_clear,
        )

    def needed_for(self, fetches: Sequence[Ref], fed: Sequence[Ref] = ()) -> list[Ref]:
        """Those of the `fed` tensors, the inputs and the switches that some fetches depend on."""
        others = (ref for ref in (*self._inputs, *self.switches) if ref not in self._constants)
        feeds = list(dict.fromkeys([*fed, *others]))
        plan = self._planner.plan(feeds, fetches, (), self._constants)
        return [feeds[place] for place in sorted(plan.inputs or ())]

    def known_of(self, fetches: Sequence[Ref], fed: Mapping[Ref, Known]) -> list[Known]:
        """Their dtypes and shapes, as far as they follow from those of the inputs."""
        known = {ref: self._known(ref) for ref in self._inputs} | dict(fed)
        plan = self._planner.plan([*known], fetches, (), self._constants)
        inputs = [Described(str(ref), "input", each) for ref, each in known.items()]
        outputs = Lister(partial(self._variable_of, by_key=True)).listed(plan, inputs).outputs
        return [Known(as_dtype(each.dtype) if each.dtype else None, each.shape) for each in outputs]

    def _plan_with(
        self, feeds: Sequence[Ref], fetches: Sequence[Ref], fixed: Mapping[Ref, Tensor]
    ) -> Plan:
        constants = {ref: Work(ref.node, "Const", {"value": each}) for ref, each in fixed.items()}
        return self._planner.plan(feeds, fetches, (), {**self._constants, **constants})

    def training_notes(
        self, plan: Plan, fetches: Sequence[Ref], feeds: Mapping[Ref, Tensor | None]
    ) -> list[str]:
        """`plan` is that of the call. The values of its switches may yet turn off what it has."""
        graph = self._planner.graph
        suspects = list(find_training(graph, plan))
        if not suspects:
            return []
        fixed = self._stored_switches() | {ref: t for ref, t in feeds.items() if t is not None}
        unknowns = [ref for each in suspects for ref in each.unknowns().values()]
        asked = [ref for ref in (*unknowns, *self.switches) if path_to(graph, ref.node)]
        varying = [ref for ref in feeds if ref not in fixed]
        decided = self._plan_with(varying, [*asked, *fetches], fixed)
        values = {
            ref: float(array.item())
            for ref, value in zip(asked, decided.values, strict=False)
            if value and value.constant is not None
            if (array := static_value(value.constant)) is not None and array.size == 1
            if value.constant.dtype.kind in ("float", "int", "uint", "bool")
        }
        findings = [each for each in find_training(graph, decided) if each.is_active(values)]
        switches_on = {
            str(ref): value
            for ref, value in self.switches.items()
            if (ref in values or ref in feeds) and values.get(ref) != value
        }
        return worded(findings, switches_on)

    def _stored_switches(self) -> dict[Ref, Tensor]:
        found = {}
        for ref in self.switches:
            if (node := self._links.node(ref)).op in VARIABLES:
                handle = self._planner.resources.handle(Work(node.name, node.op, node.attrs), [])
                if unwrap(handle).initialized:
                    found[ref] = run_on_variable("ReadVariableOp", handle)
        return found

    def _switched_off(self) -> dict[Ref, Tensor]:
        nodes = self._planner.graph.nodes
        return {
            ref: wrap(np.array(value, nodes[ref.node].attrs["dtype"].numpy))
            for ref, value in self.switches.items()
        }

    def lasting_notes(self, fetches: Sequence[Ref]) -> list[str]:
        """The notes that remain when every switch is off."""
        plan = self._planner.plan(self._inputs, fetches, (), self._constants)
        feeds = dict.fromkeys(self._inputs) | self._switched_off()
        return self.training_notes(plan, fetches, feeds)

    def forward_pass(
        self, fetches: Sequence[Ref], labels: Mapping[Ref, str], *, by_key: bool = False
    ) -> ForwardPass:
        """With every switch off. `labels` has other names for the inputs.

        `by_key` names each variable, and each part of one, by its key in the checkpoint.
        """
        fixed = self._switched_off()
        feeds = [ref for ref in dict.fromkeys([*labels, *self._inputs]) if ref not in fixed]
        inputs = [Described(labels.get(ref, str(ref)), "input", self._known(ref)) for ref in feeds]
        lister = Lister(partial(self._variable_of, by_key=by_key))
        return lister.listed(self._plan_with(feeds, fetches, fixed), inputs)

    @cached_property
    def _variable_names(self) -> dict[object, tuple[str, str, Known]]:
        """By buffer. A name that several variables share gives way to their keys."""
        counts = Counter(variable.name for variable in self._variables.values())
        return {
            unwrap(each.handle): (
                key,
                each.name if counts[each.name] == 1 else key,
                Known(each.dtype, each.shape),
            )
            for key, each in self._variables.items()
        }

    def _variable_of(self, handle: Tensor, by_key: bool) -> Described | None:
        resource = unwrap(handle)
        part = resource if isinstance(resource, Part) else None
        found = self._variable_names.get(unwrap(part.whole.handle) if part else resource)
        if found is None:
            return None
        key, name, known = found
        if part:
            spans = (f"{at}:{at + size}" for at, size in zip(*part.box, strict=True))
            name += f"[{', '.join(spans)}]"
            known = known._replace(shape=part.box.shape)
        return Described(key if by_key else name, "variable", known)
