"""From ordered works to the tasks that must really run.

Constants are folded, nodes that only pass a value on vanish, and so do the branches that a
constant rules out. In TF1 control flow the untaken side of a `Switch` is *dead*, and so is all
that depends on it, up to a `Merge`. A node that vanishes hands that dependence on, as *gates*.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.core import context
from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor, static_value, unwrap, wrap
from tfckpt.eager.graph.flatten import Edge, Work
from tfckpt.eager.graph.graph_ops import (
    CARRYING,
    CONTROL_FLOW,
    ENTERS,
    EXITS,
    GRAPH_OPS,
    MERGES,
    NEXTS,
    SWITCHES,
    TRIGGERS,
    role_of,
)
from tfckpt.eager.graph.node_kernels import DEAD, guarded_kernel, naming
from tfckpt.eager.graph.node_outputs import shape_outputs
from tfckpt.eager.graph.resources import Resources
from tfckpt.eager.opdef.registry import find, lookup
from tfckpt.eager.opdef.roles import Role
from tfckpt_formats import dtypes
from tfckpt_formats.errors import CheckpointError, DataLossError

_MOST_FOLDED_BYTES = 1 << 20  # A larger result is kept only if its inputs were as large.


@dataclass(eq=False, slots=True)
class Value:
    task: Task | None = None
    constant: Tensor | None = None
    conditional: bool = False  # It may be dead.
    steady: bool = False  # It follows from shapes and variables alone, so it seldom changes.
    name: str = ""  # The tensor that a constant first was.


@dataclass(eq=False, slots=True)
class Task:
    work: Work
    inputs: list[Value]
    gates: tuple[Value, ...]  # It runs only if these are alive too.
    conditional: bool = False
    steady: bool = False
    steady_outputs: Sequence[int] = ()  # Those that are steady even if the task is not.
    has_effect: bool = False
    outputs: dict[int, Value] = field(default_factory=dict)

    def output(self, position: int) -> Value:
        if position not in self.outputs:
            steady = self.steady or position in self.steady_outputs
            self.outputs[position] = Value(self, None, self.conditional, steady)
        return self.outputs[position]


class _Known(NamedTuple):
    """The outputs of a work that vanished."""

    values: Sequence[Value]
    gates: tuple[Value, ...] = ()


_DEAD = Value(constant=DEAD)


class Simplifier:
    def __init__(self, order: list[Work], resources: Resources) -> None:
        self._resources = resources
        self._outcomes: dict[Work, Task | _Known | None] = {}  # None is dead.
        self.tasks: list[Task] = []
        with context.isolated():
            for work in order:
                try:
                    self._outcomes[work] = self._simplified(work)
                except CheckpointError as error:
                    raise naming(work.name, error) from error.__cause__
        for task in self.tasks:
            if task.work.op in MERGES:  # Their edges from the end of a loop are known only now.
                for place, edge in enumerate(task.work.inputs):
                    if edge[0].op in NEXTS:
                        task.inputs[place] = self._use(edge)[0]

    def result(self, edge: Edge) -> Value:
        value, gates = self._use(edge)
        return self._gated(edge[0], value, gates)

    def is_alive(self, work: Work) -> bool:
        """False if constants rule out the branch that it is in."""
        return self._outcomes[work] is not None

    def is_dead(self, edge: Edge) -> bool:
        return self._use(edge)[0] is _DEAD

    def constant(self, edge: Edge) -> Tensor | None:
        return self._use(edge)[0].constant

    def effects(self, roots: Iterable[Work]) -> list[Task]:
        """The tasks that must run for these works even if nothing takes their values."""
        seen = dict.fromkeys(roots)
        pending, found = list(seen), []
        while pending:
            work = pending.pop()
            outcome = self._outcomes[work]
            if isinstance(outcome, Task) and outcome.has_effect:
                found.append(outcome)
            for needed in () if outcome is None else work.needs():
                if needed not in seen:
                    seen[needed] = None
                    pending.append(needed)
        return found

    def needed_by(self, roots: Iterable[Task | None]) -> list[Task]:
        """These tasks and those whose values they need, in running order."""
        seen = {task for task in roots if task}
        pending = list(seen)
        while pending:
            task = pending.pop()
            for value in chain(task.inputs, task.gates):
                if value.task and value.task not in seen:
                    seen.add(value.task)
                    pending.append(value.task)
        return [task for task in self.tasks if task in seen]

    def _use(self, edge: Edge) -> tuple[Value, tuple[Value, ...]]:
        work, position = edge
        outcome = self._outcomes.get(work)
        if outcome is None:
            return _DEAD, ()
        if isinstance(outcome, Task):
            return outcome.output(position), ()
        if position >= len(outcome.values):
            raise DataLossError(f"the {work.op} node {work.name!r} has no output {position}")
        return outcome.values[position], outcome.gates

    def _gates_after(self, control: Work) -> Iterable[Value]:
        """The values that are alive exactly when a work has run."""
        outcome = self._outcomes[control]
        if outcome is None:
            return () if control.op in TRIGGERS else (_DEAD,)
        if isinstance(outcome, _Known):
            values = () if control.op in SWITCHES else outcome.values
            return [*outcome.gates, *(value for value in values if value.conditional)]
        if not outcome.conditional:
            return ()
        if control.op in CARRYING or control.op in MERGES:
            return (outcome.output(0),)
        return [*outcome.gates, *(value for value in outcome.inputs if value.conditional)]

    def _simplified(self, work: Work) -> Task | _Known | None:
        op = work.op
        if op in MERGES:
            return self._merged(work)
        if op in TRIGGERS:
            return _Known(())
        inputs: list[Value] = []
        gates: list[Value] = []
        for edge in work.inputs:
            value, inherited = self._use(edge)
            inputs.append(value)
            gates += inherited
        for control in work.controls:
            gates += self._gates_after(control)
        if _DEAD in inputs or _DEAD in gates:
            return None
        unique = tuple(dict.fromkeys(gates))
        values = self._values_known(work, inputs)
        if values is None:
            return self._task(work, inputs, unique)
        for position, value in enumerate(values):
            if not value.name and value.constant is not None and value is not _DEAD:
                value.name = f"{work.name}:{position}"
        return _Known(values, unique)

    def _values_known(self, work: Work, inputs: list[Value]) -> Sequence[Value] | None:
        op, role = work.op, role_of(work.op)
        if role is Role.PASS:
            return inputs
        if role is Role.CONSTANT:
            return [_constant(work.attrs.get("value"))]
        if op in CONTROL_FLOW and len(inputs) != (2 if op in SWITCHES else 1):
            raise DataLossError(f"a {op} cannot have {len(inputs)} inputs")
        if op in SWITCHES and inputs[1].constant is not None:
            return [_DEAD, inputs[0]] if is_true(inputs[1].constant) else [inputs[0], _DEAD]
        constants = [value.constant for value in inputs if value.constant is not None]
        if len(constants) < len(inputs):
            return None
        if role in (Role.VARIABLE, Role.TABLE):
            return [Value(None, self._resources.handle(work, constants), steady=True)]
        if not any(map(_may_be_watched, inputs)) and is_pure(op):
            return folded(work, constants)
        return None

    def _task(self, work: Work, inputs: list[Value], gates: tuple[Value, ...]) -> Task:
        op, role = work.op, role_of(work.op)
        task = Task(work, inputs, gates)
        task.conditional = op in CONTROL_FLOW or bool(gates) or any(v.conditional for v in inputs)
        if role is Role.SHAPE or op == "ReadVariableOp":
            task.steady = True
        elif op in CONTROL_FLOW:
            task.steady = bool(op in ENTERS and work.attrs.get("is_constant")) and inputs[0].steady
        elif role in (Role.READ, Role.PLACEHOLDER, Role.PASS):
            pass
        elif is_pure(op):
            task.steady = all(value.steady for value in inputs)
            task.steady_outputs = shape_outputs(find(op), work.attrs)
        else:
            definition = None if op in GRAPH_OPS else lookup(op)
            task.has_effect = definition is None or definition.stateful
        self.tasks.append(task)
        return task

    def _merged(self, work: Work) -> Task | _Known | None:
        uses = [self._use(edge) for edge in work.inputs]
        alive = [place for place, (value, _) in enumerate(uses) if value is not _DEAD]
        if not alive:
            return None
        if len(alive) == 1 and not any(source.op in NEXTS for source, _ in work.inputs):
            value, gates = uses[alive[0]]
            which = Value(None, wrap(np.array(alive[0], np.int32)), steady=True)
            return _Known([value, which], (*gates, value) if value.conditional else gates)
        return self._task(work, [self._gated(work, *use) for use in uses], ())

    def _gated(self, place: Work, value: Value, gates: tuple[Value, ...]) -> Value:
        """A value that is itself dead when one of the gates is."""
        if not gates or value is _DEAD:
            return value
        work = Work(
            place.name, "Identity", {}, frame=place.frame[: -1 if place.op in EXITS else None]
        )
        return self._task(work, [value], gates).output(0)


def is_true(predicate: Tensor) -> bool:
    if predicate.dtype is not dtypes.bool_ or (value := unwrap(predicate)).size != 1:
        raise DataLossError(
            f"a Switch needs one bool, not {predicate.dtype}{list(predicate.shape)}"
        )
    return bool(value)


def is_pure(op: str) -> bool:
    if op in GRAPH_OPS or role_of(op) is Role.READ:
        return False
    definition = lookup(op)
    return definition is not None and not (definition.stateful or definition.composite)


class _Captured(Value):
    """A tensor that a traced function closes over. A tape may be watching it."""


def _may_be_watched(value: Value) -> bool:
    return isinstance(value, _Captured)


def _constant(value: Any) -> Value:
    if isinstance(value, Tensor):
        plain = static_value(value) is not None and value.dtype.kind not in ("float", "complex")
        return (Value if plain else _Captured)(None, value, steady=True)
    if not hasattr(value, "read"):
        raise DataLossError("a Const has no value")
    check_size(value.shape, value.dtype)
    return Value(None, wrap(value.read(), value.dtype), steady=True)


def folded(work: Work, inputs: list[Tensor]) -> list[Value] | None:
    # An op that fails may be in a branch that is never taken. If not, it fails again when run.
    with suppress(CheckpointError):
        outputs = guarded_kernel(work, [True] * len(inputs))(inputs)
        if _bytes_of(outputs) <= max(_MOST_FOLDED_BYTES, _bytes_of(inputs)):
            return [Value(None, output, steady=True) for output in outputs]
    return None


def _bytes_of(tensors: Sequence[Tensor]) -> int:
    return sum(getattr(unwrap(tensor), "nbytes", 0) for tensor in tensors)
