"""A plan as steps for people to read, without what only moves values about or computes sizes."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value
from tfckpt.eager.forward.records import ForwardPass, Kind, Operand, Step
from tfckpt.eager.forward.shapes import Known, known_outputs
from tfckpt.eager.graph.graph_ops import ENTERS, EXITS, INPUT, MERGES, NEXTS, SWITCHES, role_of
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.graph.simplify import Task, Value
from tfckpt.eager.opdef.registry import lookup
from tfckpt.eager.opdef.roles import Role
from tfckpt_formats import dtypes

_MOST_SHOWN = 16  # Elements of a constant.
_MOST_KNOWN = 128  # Elements of a constant that a shape rule may need.
_UNSEEN = frozenset({"Identity", "ReadVariableOp", *ENTERS, *NEXTS})


class Described(NamedTuple):
    name: str
    kind: Kind
    known: Known

    def operand(self) -> Operand:
        dtype, shape, elements = self.known
        shown = elements is not None and elements.size <= _MOST_SHOWN
        value = _plain(elements, dtype is not None and dtype.is_integer) if shown else None
        return Operand(self.name, self.kind, dtype.name if dtype else None, shape, value)


class Lister:
    def __init__(self, variable_of: Callable[[Tensor], Described | None]) -> None:
        self._variable_of = variable_of
        self._listed: set[Plan] = set()  # A function that is called again is not listed again.

    def listed(self, plan: Plan, inputs: Sequence[Described]) -> ForwardPass:
        self._listed.add(plan)
        seen: dict[Value, Described] = {}
        shown = []
        for task in plan.tasks:
            work = task.work
            if work.op == INPUT:
                seen[task.output(0)] = inputs[work.attrs["place"]]
                continue
            given = [self._described(value, seen) for value in task.inputs]
            if given and (work.op in _UNSEEN or _is_loop_switch(task)):
                seen |= dict.fromkeys(task.outputs.values(), given[0])
                continue
            positions = sorted(task.outputs)
            for position, known in zip(positions, _outputs(task, given, positions), strict=True):
                kind: Kind = "step" if known.elements is None else "constant"
                seen[task.output(position)] = Described(f"{work.name}:{position}", kind, known)
            if not positions or any(seen[v].kind == "step" for v in task.outputs.values()):
                shown.append(task)
        needed = _needed(plan, seen)
        steps = [self._step(plan, task, seen) for task in shown if task in needed]
        outputs = [self._described(value, seen).operand() for value in plan.values if value]
        used = [inputs[place].operand() for place in sorted(plan.inputs or ())]
        return ForwardPass([each for each in used if each.kind == "input"], steps, outputs)

    def _described(self, value: Value, seen: Mapping[Value, Described]) -> Described:
        tensor = value.constant
        if tensor is None:  # One that is not seen yet comes from the end of a loop.
            return seen.get(value) or Described("", "step", Known())
        if not tensor.dtype.is_numpy_compatible:
            other = Described(value.name, "constant", Known(tensor.dtype, ()))
            return (tensor.dtype is dtypes.resource and self._variable_of(tensor)) or other
        array = static_value(tensor)
        elements = array if array is not None and array.size <= _MOST_KNOWN else None
        return Described(value.name, "constant", Known(tensor.dtype, tensor.shape, elements))

    def _step(self, plan: Plan, task: Task, seen: Mapping[Value, Described]) -> Step:
        work, values = task.work, task.inputs
        switch = values[0].task if work.op in EXITS and values else None
        if switch and _is_loop_switch(switch):
            values = switch.inputs  # The value, and the loop's condition.
        given = [self._described(value, seen) for value in values]
        return Step(
            work.name,
            work.op,
            [each.operand() for each in given],
            [seen[task.output(position)].operand() for position in sorted(task.outputs)],
            _telling_attrs(task),
            len(work.frame),
            self._bodies(task, plan.functions.get(task, {}), given),
        )

    def _bodies(
        self, task: Task, functions: Mapping[str, Any], given: list[Described]
    ) -> dict[str, ForwardPass]:
        plans = {f"branch {at}": each for at, each in enumerate(functions.get("branches", ()))}
        if role_of(task.work.op) is Role.WHILE:
            passed = [_in_loop(task, functions["body"], *pair) for pair in enumerate(given)]
        else:
            passed = given[1:]
        return {
            label: self.listed(each, passed)
            for label, each in (plans or functions).items()
            if each not in self._listed
        }


def _needed(plan: Plan, seen: Mapping[Value, Described]) -> set[Task]:
    """The tasks that matter for more than a size or an assertion."""
    pending = [task for task in plan.tasks if task.has_effect and task.work.op != "Assert"]
    pending += [value.task for value in plan.values if value and value.task]
    found = set(pending)
    for task in pending:
        for value in task.inputs:
            is_size = value in seen and seen[value].kind == "constant"
            if value.task and value.task not in found and not is_size:
                found.add(value.task)
                pending.append(value.task)
    return found


def _is_loop_switch(task: Task) -> bool:
    merge = task.inputs[0].task if task.work.op in SWITCHES else None
    return merge is not None and any(source.op in NEXTS for source, _ in merge.work.inputs)


def _outputs(task: Task, given: list[Described], positions: list[int]) -> list[Known]:
    work, inputs = task.work, [each.known for each in given]
    stated = known_outputs(work, inputs, positions)
    if work.op in (*SWITCHES, *EXITS, *MERGES):  # These give one of their inputs.
        first = next((each for each in inputs if each.dtype), Known())
        return [Known(first.dtype, each.shape or first.shape) for each in stated]
    return stated


def _in_loop(loop: Task, body: Plan, place: int, outside: Described) -> Described:
    """What a While hands its body: the same at every turn, or a variable of the loop."""
    result = body.values[place] if place < len(body.values) else None
    source = result.task.work if result and result.task else None
    if source and source.op == INPUT and source.attrs["place"] == place:
        return outside
    [known] = known_outputs(loop.work, [Known()], [place])
    return Described(f"{loop.work.name}:loop_{place}", "input", known)


def _telling_attrs(task: Task) -> dict[str, Any]:
    definition = lookup(task.work.op)
    if definition is None or definition.composite:
        return {}
    args = (*definition.inputs, *definition.outputs)
    implied = {name for arg in args for name in (arg.type_attr, arg.count_attr, arg.list_attr)}
    found = {}
    for name in sorted(task.work.attrs):
        if name in definition.attributes and name not in implied:
            value = _plain(task.work.attrs[name])
            if isinstance(value, float) or value != _plain(definition.attributes[name].default):
                found[name] = value
    return found


def _plain(value: Any, as_integers: bool = False) -> Any:
    """As JSON can hold it, with floats as short as their float32 allows."""
    if isinstance(value, np.ndarray):
        if value.dtype == np.float64 and not as_integers:
            return value.tolist()
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each, as_integers) for each in value]
    if isinstance(value, float) and as_integers:
        return int(value) if math.isfinite(value) else None
    if isinstance(value, float):
        return float(str(np.float32(value))) if abs(value) < 1e38 else value
    if isinstance(value, bytes):
        return value[:200].decode(errors="replace")
    return value if value is None or isinstance(value, int | str) else str(value)
