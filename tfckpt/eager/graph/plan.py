"""A plan: the steps that take some inputs of a graph to some results. It is made once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.limits import Limits, running
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.errors import OpError
from tfckpt.eager.graph import node_kernels, tf1_ops
from tfckpt.eager.graph.flatten import Edge, Flattener, Work, callee, check_arguments
from tfckpt.eager.graph.graph_ops import (
    CARRYING,
    GRAPH_OPS,
    INPUT,
    MERGES,
    NATIVE,
    SWITCHES,
    role_of,
)
from tfckpt.eager.graph.node_kernels import DEAD, Kernel
from tfckpt.eager.graph.order import in_order
from tfckpt.eager.graph.resources import Part, Resources, run_on_variable, taking_parts
from tfckpt.eager.graph.simplify import Simplifier, Task, Value, is_true
from tfckpt.eager.graph.steps import Layout, run_steps
from tfckpt.eager.opdef.registry import list_ops, lookup
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.ops.control.control import chosen_branch
from tfckpt_formats import dtypes
from tfckpt_formats.errors import DataLossError, InvalidArgumentError
from tfckpt_formats.graphs.structure import Function, Graph, Ref


def supported_ops() -> list[str]:
    """Every op that a graph may use: those of the registry, and those that only graphs have."""
    registered = set(list_ops())
    renamed = {old for old, new in tf1_ops.RENAMED.items() if new in registered}
    return sorted(registered | renamed | set(GRAPH_OPS))


class Plan:
    """Call it with a tensor for each input. A result that was not asked for is None."""

    def __init__(self) -> None:
        self.inputs: dict[int, int] | None = None  # The slot of each that is used, once planned.
        self.results: list[int | None] = []
        self.layout: Layout
        self.callees: list[Plan] = []
        self.unsupported: set[str] = set()
        self.unfed: list[str] = []
        self.resources: list[Tensor] = []
        # The simplified graph that the steps come from. An export starts from here.
        self.tasks: list[Task] = []
        self.values: Sequence[Value | None] = ()  # Of the results.
        self.functions: dict[Task, dict[str, Any]] = {}  # The plans that each If or While calls.

    def __call__(self, *inputs: Tensor) -> list[Any]:
        values = self.layout.initial.copy()
        for place, slot in (self.inputs or {}).items():
            values[slot] = inputs[place]
        budget = running.budget
        if budget is None:
            run_steps(self.layout.steps, values)
        else:
            if budget.depth > budget.limits.max_call_depth:
                raise budget.limits.refusal("max_call_depth", "the functions recurse too deeply")
            budget.depth += 1
            try:
                run_steps(self.layout.steps, values)
            finally:
                budget.depth -= 1
        return [None if slot is None else values[slot] for slot in self.results]

    def with_callees(self) -> Iterator[Plan]:
        plans, seen = [self], {self}
        for plan in plans:
            yield plan
            plans += [each for each in dict.fromkeys(plan.callees) if each not in seen]
            seen.update(plan.callees)

    def held(self) -> set[object]:
        """The tables that it uses, and the buffers of its variables."""
        found = (unwrap(handle) for plan in self.with_callees() for handle in plan.resources)
        return {unwrap(each.whole.handle) if isinstance(each, Part) else each for each in found}


class Planner:
    """Makes the plans of one graph, which share its resources."""

    def __init__(self, graph: Graph, resources: Resources, limits: Limits) -> None:
        self.graph, self.resources, self.limits = graph, resources, limits
        self._functions: dict[tuple[Function, tuple[int, ...]], Plan] = {}
        self._depth = 0
        self._tasks_planned = 0

    def plan(
        self,
        inputs: Sequence[Ref],
        results: Sequence[Ref | None],
        targets: Iterable[str] = (),
        constants: Mapping[Ref, Work] | None = None,
    ) -> Plan:
        """A plan of the graph itself, which also runs the nodes named in `targets`."""
        given = {**(constants or {}), **_inputs(inputs)}
        self._functions.clear()  # An op that they lacked may have been registered since.
        self._depth = 0  # A fork may have cut another thread's planning short.
        return self._fill(Plan(), Flattener(self.graph, given, self.limits), results, targets)

    def function_plan(self, function: Function, wanted: Iterable[int] | None = None) -> Plan:
        places = range(len(function.results))
        key = function, tuple(places if wanted is None else sorted(wanted))
        if not set(key[1]) <= set(places):
            raise DataLossError(f"the function {function.name!r} lacks a result that is used")
        if key in self._functions:  # Perhaps still in the making, if the function recurses.
            return self._functions[key]
        if self._depth >= self.limits.max_call_depth:
            raise self.limits.refusal("max_call_depth", "the functions nest too deeply")
        results = enumerate(ref for ref, _ in function.results.values())
        prefix = f"{function.name}/"
        given = _inputs([Ref(prefix + name) for name in function.parameters])
        flattener = Flattener(function.graph, given, self.limits, prefix)
        plan = self._functions[key] = Plan()
        self._depth += 1
        try:
            refs = [ref if place in key[1] else None for place, ref in results]
            return self._fill(plan, flattener, refs, function.effects)
        except BaseException:
            self._functions.clear()  # Others may refer to the unfinished one.
            raise
        finally:
            self._depth -= 1

    def _fill(
        self, plan: Plan, flattener: Flattener, refs: Sequence[Ref | None], targets: Iterable[str]
    ) -> Plan:
        edges: list[Edge | None] = [ref and flattener.edge(ref) for ref in refs]
        roots = [*map(flattener.work, targets), *(edge[0] for edge in edges if edge)]
        flattener.finish()
        order = in_order(roots)
        self._tasks_planned = len(order) + (self._tasks_planned if self._depth else 0)
        if self._tasks_planned > self.limits.max_nodes:
            raise self.limits.refusal("max_nodes", "with its functions the graph is too large")
        simplifier = Simplifier(order, self.resources)
        results = [edge and simplifier.result(edge) for edge in edges]
        wanted = [*simplifier.effects(roots), *(value.task for value in results if value)]
        return self.assemble(plan, simplifier.needed_by(wanted), results)

    def assemble(self, plan: Plan, tasks: list[Task], results: Sequence[Value | None]) -> Plan:
        plan.tasks, plan.values = tasks, results
        layout = plan.layout = Layout(tasks, filter(None, results), partial(self._kernel, plan))
        plan.results = [None if value is None else layout.slots[value] for value in results]
        plan.resources = [t for t in layout.initial if t is not None and t.dtype is dtypes.resource]
        inputs = [task for task in tasks if task.work.op == INPUT]
        if any(task.outputs.keys() - {0} for task in inputs):
            raise DataLossError("the graph uses a second output of an input")
        plan.inputs = {
            task.work.attrs["place"]: layout.slots[task.output(0)]
            for task in inputs
            if task.output(0) in layout.slots
        }
        return plan

    def _kernel(self, plan: Plan, task: Task, used: list[int]) -> Kernel:
        work, op, role = task.work, task.work.op, role_of(task.work.op)
        if op in CARRYING or role is Role.PASS:
            return _unchanged
        if op in SWITCHES:
            return _switch
        if op in MERGES:
            return _merge
        if op == NATIVE:
            return work.attrs["run"]  # type: ignore[no-any-return]
        if op in tf1_ops.REWRITTEN:
            return partial(_rewritten, work)
        if role is Role.PLACEHOLDER:
            plan.unfed.append(work.name)
            return partial(_refuse, "it is a placeholder, and was given no value")
        if (definition := lookup(op)) is None:
            plan.unsupported.add(op)
            return partial(_refuse, f"the op {op} is not supported")

        fixed = [value.constant is not None for value in task.inputs]
        if functions := self._function_attrs(plan, task, used):
            plan.functions[task] = functions
        run = node_kernels.guarded_kernel(work, fixed, **functions)
        if op == "ReadVariableOp" and "dtype" not in work.attrs:
            run = lambda inputs: [run_on_variable(op, inputs[0])]  # noqa: E731
        elif self.resources.has_parts and definition.stateful and not definition.composite:
            run = taking_parts(op, run)
        if op == "ReadVariableOp":
            return node_kernels.remembering_reads(run)
        if role is Role.SHAPE:
            return node_kernels.remembering_shapes(run)
        if task.steady_outputs:
            run = node_kernels.remembering_outputs(run, task.steady_outputs)
        return node_kernels.remembering(run) if task.steady else run

    def _function_attrs(self, plan: Plan, task: Task, used: list[int]) -> dict[str, Any]:
        """Plans in place of the functions that a node names, giving only the outputs in use."""
        work, attrs, role = task.work, task.work.attrs, role_of(task.work.op)

        def function(name: object, skipped: int) -> Function:
            found = callee(self.graph, name, work.name)
            check_arguments(found, len(task.inputs) - skipped, work.name)
            return found

        if role is Role.WHILE:
            cond, body = (function(attrs.get(name), 0) for name in ("cond", "body"))
            plans = self._loop_plans(cond, body, used)
            plan.callees += plans
            return dict(zip(("cond", "body"), plans, strict=True))
        names: Sequence[object]
        if role is Role.IF:
            names = (attrs.get("then_branch"), attrs.get("else_branch"))
        elif role is Role.CASE:
            names = attrs["branches"] if isinstance(attrs.get("branches"), tuple) else (None,)
        else:
            return {}
        branches = [function(name, 1) for name in names]
        if branches and (selector := task.inputs[0].constant) is not None:
            branches = [chosen_branch(work.op, selector, branches)] * len(branches)
        plans = [self.function_plan(branch, used) for branch in branches]
        plan.callees += plans
        if role is Role.CASE:
            return {"branches": plans}
        return {"then_branch": plans[0], "else_branch": plans[1]}

    def _loop_plans(self, cond: Function, body: Function, used: list[int]) -> list[Plan]:
        """Carry only the loop variables that matter. Those kept for gradients do not."""
        everything = range(len(body.parameters))
        if len(body.results) != len(everything) or len(cond.results) != 1:
            raise DataLossError(f"{cond.name!r} and {body.name!r} do not make a loop")
        plan = test = self.function_plan(cond)
        carried: set[int] | None = None
        while True:
            needed = {
                *used,
                *(carried or ()),
                *(everything if plan.inputs is None else plan.inputs),
            }
            if needed == carried:
                return [test, plan]
            carried = needed
            plan = self.function_plan(body, carried)


def _inputs(refs: Sequence[Ref]) -> dict[Ref, Work]:
    return {ref: Work(ref.node, INPUT, {"place": place}) for place, ref in enumerate(refs)}


def _unchanged(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return inputs


def _switch(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    return (DEAD, inputs[0]) if is_true(inputs[1]) else (inputs[0], DEAD)


_FIRST_PLACES = [wrap(np.array(place, np.int32)) for place in range(2)]


def _merge(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    for place, tensor in enumerate(inputs):
        if tensor is not DEAD:
            return tensor, _FIRST_PLACES[place] if place < 2 else wrap(np.array(place, np.int32))
    return DEAD, DEAD


def _rewritten(work: Work, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    try:
        return [tf1_ops.REWRITTEN[work.op](run_on_variable, work.attrs, *inputs)]
    except (TypeError, AttributeError) as error:
        raise OpError(f"{work.op} cannot take these {len(inputs)} inputs: {error}") from error


def _refuse(why: str, _: Sequence[Tensor]) -> Sequence[Tensor]:
    raise InvalidArgumentError(why)
