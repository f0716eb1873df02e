"""Running the tasks of a plan on symbols, with TF1's Switch and Merge rebuilt as If and Loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from tfckpt.eager.core.dispatch import execute, prepare
from tfckpt.eager.core.limits import running
from tfckpt.eager.core.operation import KERNEL_FAULTS
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.control import Choice, Values, conditional, loop
from tfckpt.eager.export.onnx.converters.lists import OLD_ARRAY_OPS
from tfckpt.eager.export.onnx.converters.resources import read_variable
from tfckpt.eager.export.onnx.gaps import gap_for
from tfckpt.eager.export.onnx.nodes import site
from tfckpt.eager.export.onnx.shorthand import like, scalar
from tfckpt.eager.export.onnx.symbols import NoConversion, Scope, Symbol, is_constant
from tfckpt.eager.graph import tf1_ops
from tfckpt.eager.graph.graph_ops import ENTERS, EXITS, INPUT, MERGES, NEXTS, SWITCHES, role_of
from tfckpt.eager.graph.node_kernels import DEAD
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.graph.simplify import Task, Value
from tfckpt.eager.opdef.registry import lookup
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.errors import CheckpointError, LimitError


class _Found(NamedTuple):
    tensor: Any
    branch: Scope | None = None  # That of a TF1 conditional, if it is alive only there.


class Walk:
    """One call of a plan."""

    def __init__(self, plan: Plan, arguments: Values, callers: tuple[Plan, ...] = ()) -> None:
        if plan in callers:
            raise NoConversion("its function calls itself")
        self._plan, self._arguments, self._callers = plan, arguments, (*callers, plan)
        self._found: dict[Value, _Found] = {}
        self._branches: dict[tuple[Scope, int, bool], Scope] = {}
        self._choices: dict[tuple[Scope, str], Choice] = {}
        self._run(plan.tasks, 0)

    @property
    def results(self) -> list[Any]:
        """None for one that was not asked for, and DEAD for one that is in a branch."""
        found = [_Found(None) if v is None else self._find(v) for v in self._plan.values]
        return [DEAD if each.branch else each.tensor for each in found]

    def tensors(self) -> dict[str, Symbol]:
        """Those outside loops and branches, by the names that a model knows them by."""
        found = {}
        for value, (tensor, branch) in self._found.items():
            assert value.task is not None
            work = value.task.work
            is_outside = len(work.frame) == (work.op in EXITS) and branch is None
            if is_outside and isinstance(tensor, Symbol) and work.op != INPUT:
                position = next(at for at, each in value.task.outputs.items() if each is value)
                found[f"{work.name}:{position}"] = tensor
        return found

    def _find(self, value: Value) -> _Found:
        return _Found(value.constant) if value.task is None else self._found[value]

    def _store(self, task: Task, outputs: Sequence[_Found]) -> None:
        for position, value in task.outputs.items():
            if position < len(outputs):
                self._found[value] = outputs[position]
            elif value in self._plan.layout.slots:
                raise NoConversion(f"it has no output {position}")

    def _store_all(self, task: Task, found: _Found) -> None:
        self._found.update(dict.fromkeys(task.outputs.values(), found))

    def _run(self, tasks: list[Task], depth: int) -> None:
        for inner, group in groupby(tasks, lambda task: task.work.frame[depth : depth + 1]):
            if inner:
                self._run_loop(list(group), depth + 1)
                continue
            for task in group:
                self._run_task(task)

    def _run_task(self, task: Task) -> None:
        here = site()
        here.origin = task.work.name
        here.tasks_run += 1
        if running.budget and here.tasks_run > running.budget.limits.max_nodes:
            raise running.budget.limits.refusal("max_nodes", "as ONNX the graph is too large")
        inputs = [self._find(value) for value in task.inputs]
        needed = inputs + [self._find(value) for value in task.gates]
        if task.work.op not in MERGES and any(each.tensor is DEAD for each in needed):
            self._store_all(task, _Found(DEAD))
            return
        tensors, branch = [each.tensor for each in inputs], None
        try:
            if task.work.op in MERGES:
                self._store(task, self._merged(inputs))
                return
            branch = _innermost(needed)
            if task.work.op in SWITCHES:
                self._store(task, self._switched(tensors[0], tensors[1], branch))
                return
            outputs = self._within(branch, lambda: self._converted(task, tensors))
            self._store(task, [_Found(each, branch) for each in outputs])
        except LimitError:
            raise
        except (CheckpointError, *KERNEL_FAULTS) as error:
            with here.inside(branch or here.scope):
                gaps = gap_for(task, tensors, error)
            self._store(task, [_Found(each, branch) for each in gaps])

    def _converted(self, task: Task, inputs: list[Tensor]) -> Values:
        op, attrs, role = task.work.op, task.work.attrs, role_of(task.work.op)
        if op == INPUT:
            return [self._arguments[attrs["place"]]]
        if role in (Role.PASS, Role.NEXT):
            return inputs
        if role in (Role.IF, Role.CASE, Role.WHILE):
            return self._control_flow(role, self._plan.functions[task], inputs)
        if op == "ReadVariableOp":
            return [read_variable(*inputs)]
        if op in OLD_ARRAY_OPS:
            return [OLD_ARRAY_OPS[op](*inputs)]
        if op in tf1_ops.REWRITTEN:
            return [tf1_ops.REWRITTEN[op](execute, attrs, *inputs)]
        if role is Role.PLACEHOLDER:
            raise NoConversion("it was given no value")
        if lookup(op) is None:
            raise NoConversion("")
        return prepare(op, attrs)(inputs)

    def _control_flow(self, role: Role, plans: Mapping[str, Any], inputs: list[Tensor]) -> Values:
        def call(plan: Plan, arguments: Values) -> Values:
            origin = site().origin
            results = Walk(plan, arguments, self._callers).results
            site().origin = origin
            return results

        if role is Role.WHILE:
            test, body = plans["cond"], plans["body"]
            fixed = [at for at, value in enumerate(body.values) if _place_of(value) == at]
            return loop(inputs, lambda v: run("ToBool", *call(test, v)), partial(call, body), fixed)
        selector, *arguments = inputs
        if role is Role.IF:
            sides = (partial(call, plans[f"{side}_branch"], arguments) for side in ("then", "else"))
            return conditional(run("ToBool", selector), *sides)

        def choose(index: int) -> Values:
            taken = partial(call, plans["branches"][index], arguments)
            if index == len(plans["branches"]) - 1:
                return taken()
            return conditional(selector == index, taken, partial(choose, index + 1))

        return choose(0)

    def _branch(self, parent: Scope, condition: Any, side: bool) -> Scope:
        return self._branches.setdefault(
            (parent, id(condition), side), Scope(parent, condition, side)
        )

    def _sides(self, branch: Scope) -> list[Scope]:
        assert branch.parent is not None
        return [self._branch(branch.parent, branch.condition, side) for side in (True, False)]

    def _within(self, branch: Scope | None, convert: Callable[[], Values]) -> Values:
        """No Merge follows an assignment in a branch, so each gets an If of its own."""
        if branch is None:
            return convert()
        here = site()
        before = dict(here.variables)
        with here.inside(branch):
            outputs = convert()
        for variable, old in before.items():
            scope: Any = branch
            while here.variables[variable] is not old and scope is not here.scope:
                pair = (here.variables[variable], old)[:: 1 if scope.side else -1]
                here.variables[variable] = Choice(*self._sides(scope)).between(*pair)
                scope = scope.parent
        return outputs

    def _switched(self, value: Tensor, condition: Tensor, branch: Scope | None) -> list[_Found]:
        if is_constant(condition):
            return [_Found(value if side == bool(condition) else DEAD, branch) for side in (0, 1)]
        parent = branch or site().scope
        return [_Found(value, self._branch(parent, condition, side)) for side in (False, True)]

    def _merged(self, inputs: list[_Found]) -> list[_Found]:
        alive = [
            (each.branch, (each.tensor, like(place, dtypes.int32)))
            for place, each in enumerate(inputs)
            if each.tensor is not DEAD
        ]
        if len(alive) < 2:
            branch, outputs = alive[0] if alive else (None, (DEAD, DEAD))
            return [_Found(each, branch) for each in outputs]
        by_branch, first = dict(alive), alive[0][0]
        if first is None or len(alive) > 2 or set(by_branch) != set(sides := self._sides(first)):
            raise NoConversion("its inputs are not the two sides of one conditional")
        # The results of one `tf.cond` are `cond/Merge`, `cond/Merge_1` and so on.
        key = sides[0], site().origin.rpartition("/Merge")[0] or site().origin
        choice = self._choices.setdefault(key, Choice(*sides))
        outer = None if first.parent is site().scope else first.parent
        pairs = zip(by_branch[sides[0]], by_branch[sides[1]], strict=True)
        return [_Found(choice.between(*pair), outer) for pair in pairs]

    def _run_loop(self, tasks: list[Task], depth: int) -> None:
        frame = _Frame(tasks, depth)
        needed = [self._find(v) for task in frame.enters for v in (*task.inputs, *task.gates)]
        if any(each.tensor is DEAD for each in needed):
            for task in frame.exits:
                self._store_all(task, _Found(DEAD))
            return
        for task in frame.enters:
            self._store_all(task, _Found(self._find(task.inputs[0]).tensor))
        branch = None
        try:
            branch = _innermost(needed)
            results = self._within(branch, lambda: self._turned(frame))
        except NoConversion as error:
            tensors = [each.tensor for each in needed]
            results = [gap_for(task, tensors, error)[0] for task in frame.exits]
        for task, result in zip(frame.exits, results, strict=True):
            self._store_all(task, _Found(result, branch))

    def _turned(self, frame: _Frame) -> Values:
        """The value of each Exit."""
        condition, switches = frame.condition()
        deciding = frame.needed_by(condition)
        acting = [task for task in frame.body if task not in switches]

        def enter(values: Values) -> None:
            for merge, value in zip(frame.merges, values, strict=True):
                self._store_all(merge, _Found(value))

        def test(values: Values) -> Tensor:
            enter(values)
            self._run(deciding, frame.depth)
            return scalar(self._find(condition).tensor)

        def step(values: Values) -> Values:
            enter(values)
            for switch in filter(None, switches):
                self._store_all(switch, self._find(switches[switch]))
            self._run(acting, frame.depth)
            site().origin = frame.merges[0].work.name
            return [self._find(frame.input_of(merge, NEXTS)).tensor for merge in frame.merges]

        initial = [self._find(frame.input_of(merge, ENTERS)).tensor for merge in frame.merges]
        enter(loop(initial, test, step))
        return [self._find(switches[task.inputs[0].task]).tensor for task in frame.exits]


class _Frame:
    """The parts of a TF1 loop."""

    def __init__(self, tasks: list[Task], depth: int) -> None:
        def own(ops: frozenset[str]) -> list[Task]:
            return [task for task in tasks if task.work.op in ops and len(task.work.frame) == depth]

        self.depth, self.enters, self.exits = depth, own(ENTERS), own(EXITS)
        self._switches = own(SWITCHES)
        self.merges = [t for t in own(MERGES) if any(_op_of(v) in NEXTS for v in t.inputs)]
        frame = {*self.enters, *self.exits, *self.merges}
        self.body = [task for task in tasks if task not in frame]

    def input_of(self, merge: Task, ops: frozenset[str]) -> Value:
        found = [value for value in merge.inputs if _op_of(value) in ops]
        if len(found) != 1:
            raise NoConversion("its loop is not built as `tf.while_loop` builds them")
        return found[0]

    def condition(self) -> tuple[Value, dict[Task | None, Value]]:
        """What decides whether the loop goes on, and each Switch that it sets with its value."""
        leaving = {task.inputs[0].task for task in self.exits}
        ending = [t for t in self._switches if t in leaving or t.work.inputs[1][0].op == "LoopCond"]
        switches: dict[Task | None, Value] = {task: task.inputs[0] for task in ending}
        conditions = {task.inputs[1] for task in ending}
        sources = {value.task for value in switches.values()}
        if len(conditions) != 1 or not leaving <= {*switches} or not sources <= {*self.merges}:
            raise NoConversion("its loop is not built as `tf.while_loop` builds them")
        return conditions.pop(), switches

    def needed_by(self, condition: Value) -> list[Task]:
        """They are run once to decide and again in the body, so they must change nothing."""
        inside, needed, pending = set(self.body), set(), [condition.task]
        while pending:
            if (task := pending.pop()) in inside and task not in needed:
                assert task is not None
                needed.add(task)
                pending += [value.task for value in (*task.inputs, *task.gates)]
        if any(task.work.op in tf1_ops.UPDATES for task in needed):
            raise NoConversion("the condition of its loop changes a variable")
        return [task for task in self.body if task in needed]


def _op_of(value: Value) -> str:
    return value.task.work.op if value.task else ""


def _place_of(value: Value | None) -> int | None:
    """Which argument it is, if it is one."""
    return (
        value.task.work.attrs["place"] if value and value.task and _op_of(value) == INPUT else None
    )


def _innermost(values: Iterable[_Found]) -> Scope | None:
    found = None
    for _, branch in values:
        if branch is not None and (found is None or branch.is_within(found)):
            found = branch
        elif branch is not None and found is not None and not found.is_within(branch):
            raise NoConversion("it takes values from unrelated branches")
    return found
