"""Tasks as steps over one list of values, where each value is dropped after its last use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from tfckpt.eager.core.limits import running
from tfckpt.eager.graph.graph_ops import ENTERS, EXITS, INPUT, MERGES, NEXTS, SWITCHES
from tfckpt.eager.graph.node_kernels import DEAD, Kernel, naming
from tfckpt.eager.graph.simplify import Task, Value
from tfckpt_formats.errors import CheckpointError, DataLossError, InvalidArgumentError, LimitError

Values = list[Any]
_DEAD_ID = id(DEAD)  # `in` on tensors would compare their elements.


class Step(NamedTuple):
    run: Callable[[Any], Sequence[Any]]
    gather: Callable[[Values], Sequence[Any]]
    guard: Callable[[Values], Sequence[Any]] | None  # Gives values that must all be alive.
    stores: tuple[tuple[int, int], ...]  # Each output that is used, and its slot.
    frees: list[int]
    name: str


def run_steps(steps: Sequence[Step], values: Values) -> None:
    name = ""
    try:
        for run, gather, guard, stores, frees, name in steps:  # noqa: B007
            if guard and _DEAD_ID in map(id, guard(values)):
                for _, slot in stores:
                    values[slot] = DEAD
            else:
                outputs = run(gather(values))
                for position, slot in stores:
                    values[slot] = outputs[position]
            for slot in frees:
                values[slot] = None
    except CheckpointError as error:
        raise naming(name, error) from error.__cause__
    except IndexError as error:
        raise DataLossError(f"the node {name!r} lacks an input or output that is used") from error
    except MemoryError as error:
        raise LimitError(f"the node {name!r} needs more memory than there is") from error


def gatherer(slots: Sequence[int]) -> Callable[[Values], Sequence[Any]]:
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


class _Loop(NamedTuple):
    """A TF1 frame. It turns until nothing reaches a NextIteration, and then its Exits are alive."""

    enters: list[Step]
    body: list[Step]
    first_turn_only: list[int]
    carried: list[int]

    def run(self, values: Values) -> Sequence[Any]:
        for slot in self.carried:
            values[slot] = DEAD
        run_steps(self.enters, values)
        while True:
            run_steps(self.body, values)
            if all(values[slot] is DEAD for slot in self.carried):
                return ()
            if running.budget:
                running.budget.spend_iteration()
            for slot in self.first_turn_only:
                values[slot] = DEAD


class _Built(NamedTuple):
    step: Step
    reads: list[int]
    writes: list[int]  # What the frame around it may read, and has to drop.
    watched: Sequence[int] | None = None  # What its guard looks at. None if it can make DEAD.


class Layout:
    """Gives each value that is used a slot. `initial` has the constants in theirs."""

    def __init__(
        self, tasks: list[Task], results: Iterable[Value], kernel_of: Callable[..., Kernel]
    ):
        self.initial: Values = []
        self.slots: dict[Value, int] = {}
        self._kernel_of = kernel_of
        self.results = [self._slot(value, ()) for value in results]
        for task in tasks:
            for value in (*task.inputs, *task.gates):
                self._slot(value, task.work.frame)
        tasks = [task for task in tasks if task.work.op != INPUT]
        self.steps = _finished(self._frame(tasks, 0), self.results)

    def _slot(self, value: Value, frame: tuple[str, ...]) -> int:
        if value.task and (work := value.task.work).frame:
            home = work.frame[:-1] if work.op in EXITS else work.frame
            if frame[: len(home)] != home:
                raise InvalidArgumentError(f"{work.name!r} has no value outside its loop")
        if value not in self.slots:
            self.slots[value] = len(self.initial)
            self.initial.append(value.constant)
        return self.slots[value]

    def _frame(self, tasks: list[Task], depth: int) -> list[_Built]:
        built: list[_Built] = []
        for inner, group in groupby(tasks, lambda task: task.work.frame[depth : depth + 1]):
            members = list(group)
            built += [self._loop(members, depth + 1)] if inner else map(self._step, members)
        return built

    def _step(self, task: Task) -> _Built:
        inputs = [self.slots[value] for value in task.inputs]
        needed = dict.fromkeys((*task.inputs, *task.gates))
        watched = [self.slots[v] for v in needed if v.conditional and task.work.op not in MERGES]
        used = {at: self.slots[value] for at, value in task.outputs.items() if value in self.slots}
        guard = gatherer(watched) if watched else None
        run = self._kernel_of(task, sorted(used))
        step = Step(run, gatherer(inputs), guard, tuple(used.items()), [], task.work.name)
        branches = task.work.op in MERGES or task.work.op in SWITCHES
        return _Built(step, inputs + watched, list(used.values()), None if branches else watched)

    def _loop(self, tasks: list[Task], depth: int) -> _Built:
        def own(ops: frozenset[str]) -> dict[Task, _Built]:
            chosen = (t for t in tasks if t.work.op in ops and len(t.work.frame) == depth)
            return {task: self._step(task) for task in chosen}

        enters, nexts = own(ENTERS), own(NEXTS)
        rest = [task for task in tasks if task not in enters and task not in nexts]
        # NextIterations go last, so that every Merge sees the values of the turn before.
        body = [*self._frame(rest, depth), *nexts.values()]
        exits = [t for t in rest if t.work.op in EXITS and len(t.work.frame) == depth]
        left = [self.slots[v] for task in exits for v in task.outputs.values() if v in self.slots]
        carried = [slot for built in nexts.values() for slot in built.writes]
        varying = (
            built for task, built in enters.items() if not task.work.attrs.get("is_constant")
        )
        loop = _Loop(
            [built.step for built in enters.values()],
            _finished(body, left + carried),
            [slot for built in varying for slot in built.writes],
            carried,
        )
        entered = [slot for built in enters.values() for slot in built.writes]
        reads = [slot for built in (*enters.values(), *body) for slot in built.reads]
        step = Step(loop.run, _everything, None, (), [], tasks[0].work.name)
        return _Built(step, reads, left + carried + entered)


def _finished(built: list[_Built], kept: list[int]) -> list[Step]:
    """Have the last step that touches each value of a frame drop it, and join the guards."""
    alive = {slot for each in built for slot in each.writes}.difference(kept)
    for step, reads, writes, _ in reversed(built):
        step.frees.extend(alive.intersection(reads + writes))
        alive.difference_update(step.frees)
    steps = []
    for straight, group in groupby(built, lambda each: each.watched is not None):
        stretch = list(group)
        if straight and sum(bool(each.watched) for each in stretch) > 2:
            steps.append(_under_one_guard(stretch))
        else:
            steps += [each.step for each in stretch]
    return steps


def _under_one_guard(stretch: list[_Built]) -> Step:
    """If all that comes into a stretch without a Switch is alive, so is all that it makes."""
    made = {slot for each in stretch for slot in each.writes}
    guard = gatherer(sorted({slot for each in stretch for slot in each.watched or ()} - made))
    careful = [each.step for each in stretch]
    carefree = [step._replace(guard=None) for step in careful]

    def run(values: Values) -> Sequence[Any]:
        run_steps(careful if _DEAD_ID in map(id, guard(values)) else carefree, values)
        return ()

    return Step(run, _everything, None, (), [], careful[0].name)


def _everything(values: Values) -> Values:
    return values
