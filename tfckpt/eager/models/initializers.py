"""What a model does once before it runs, such as filling tables from its assets.

It is done piece by piece, for the resources that a plan uses. So an unsupported initializer, or a
lost asset, hinders only the outputs that depend on it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tfckpt.eager.core import context
from tfckpt.eager.graph.flatten import Flattener, Work
from tfckpt.eager.graph.order import in_order
from tfckpt.eager.graph.plan import Plan, Planner
from tfckpt.eager.graph.simplify import Simplifier, Task
from tfckpt_formats import dtypes
from tfckpt_formats.graphs.structure import Ref


class _Piece(NamedTuple):
    task: Task
    changes: set[int]  # The ids of handles.


class Initializer:
    def __init__(
        self,
        planner: Planner,
        restores: Sequence[Work],
        nodes: Sequence[str],
        constants: Mapping[Ref, Work],
    ) -> None:
        self._planner, self._restores, self._nodes = planner, restores, nodes
        self._constants = constants
        self._plans: dict[Task, Plan] = {}
        self._done: set[Plan] = set()

    @cached_property
    def _simplifier(self) -> Simplifier:
        flattener = Flattener(self._planner.graph, self._constants, self._planner.limits)
        roots = [*self._restores, *map(flattener.work, self._nodes)]
        flattener.finish()
        return Simplifier(in_order(roots), self._planner.resources)

    @cached_property
    def _pieces(self) -> list[_Piece]:
        def handles(task: Task) -> set[int]:
            constants = [value.constant for value in task.inputs if value.constant is not None]
            return {id(tensor) for tensor in constants if tensor.dtype is dtypes.resource}

        return [_Piece(task, handles(task)) for task in self._simplifier.tasks if task.has_effect]

    def plans_for(self, plan: Plan) -> list[Plan]:
        """What must have run before a plan, in order."""
        wanted = _resources_of(plan)
        chosen = []
        for task, changes in reversed(self._pieces if wanted else []):
            if not wanted.isdisjoint(changes):
                if task not in self._plans or self._plans[task].unsupported:
                    tasks = self._simplifier.needed_by([task])
                    self._plans[task] = self._planner.assemble(Plan(), tasks, [])
                chosen.append(self._plans[task])
                wanted |= _resources_of(self._plans[task])
        return chosen[::-1]

    def run(self, plans: Iterable[Plan]) -> None:
        with context.isolated():
            for plan in plans:
                if plan not in self._done:
                    plan()
                    self._done.add(plan)


def _resources_of(plan: Plan) -> set[int]:
    return {id(handle) for each in plan.with_callees() for handle in each.resources}
