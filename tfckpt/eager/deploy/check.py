"""Running what was written beside the executor, and finding where the two part."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tfckpt.eager.deploy.cut import Cut
from tfckpt.eager.deploy.trials import Trial, run
from tfckpt.eager.graph.graph_ops import EXITS
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.graph.simplify import Task
from tfckpt.eager.opdef.specs import Array
from tfckpt_formats import dtypes
from tfckpt_formats.errors import CheckpointError, MismatchError, option, some_of

# Of a tensor's largest value, by the bytes of the model's coarsest float.
_TOLERANCES = {1: 0.25, 2: 1e-2}
_TOLERANCE = 1e-4
_NEGLIGIBLE = 1e-6
_RERUNS = 8  # A draw may well come out the same twice.
_DRAWS = ("Random", "TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")

Runner = Callable[[Sequence[Array]], Sequence[Array | None]]


class Written(Protocol):
    """An export in a scratch folder.

    Attributes:
        files: Their names in that folder, the one that opens the model last.
        tensor_names: What the runtime calls each of the "inputs" and the "outputs".
        inner: The tensors of the model that it has too.
    """

    files: list[str]
    tensor_names: dict[str, dict[str, str]]
    notes: list[str]
    inner: Collection[str]

    def runner(self, inner: Sequence[str] = ()) -> Runner:
        """What computes the outputs and then these tensors, with state as `trials.run` has it."""


class Checked(NamedTuple):
    largest_difference: float
    notes: list[str]


def compare(cut: Cut, written: Written, trials: Sequence[Trial]) -> Checked:
    """Raises MismatchError."""
    return _Check(cut, written).on(trials)


class _Check:
    def __init__(self, cut: Cut, written: Written) -> None:
        self._cut, self._written = cut, written
        self._plan = cut.plan_of(cut.written)
        self._random = _after_draws(self._plan)
        self._tolerance = _tolerance_of(self._plan, cut)

    def on(self, trials: Sequence[Trial]) -> Checked:
        largest, random, blank = 0.0, dict[str, None](), set(self._cut.outputs)
        try:
            runner = self._written.runner()
            results = [runner(trial.feeds) for trial in trials]
        except CheckpointError as error:
            raise _mismatch(f"the model runs, and its export does not: {error}") from error
        for trial, found in zip(trials, results, strict=True):
            for place, name in enumerate(self._cut.outputs):
                wanted = trial.expected[place]
                if wanted is None or not _is_all_nan(wanted):
                    blank.discard(name)
                if self._agree(found[place], wanted):
                    largest = max(largest, _difference(found[place], wanted))
                elif self._varies(place, trial, runner, found[place]):
                    random[name] = None
                else:
                    self._require_alike(self._inner(lambda _: True), trial, name)
                    raise _mismatch(_parting(name, found[place], wanted))
        notes = [f"{name!r} is all NaN in the check, in the model too" for name in sorted(blank)]
        if random:
            last = {v.task for task in self._random for v in task.inputs} - self._random
            largest = max(largest, self._require_alike(self._inner(last.__contains__), trials[0]))
            notes.append(
                f"{some_of(random)} is random, so only what leads to its draws was compared"
            )
        return Checked(largest, notes)

    def _agree(self, found: Array | None, wanted: Array | None) -> bool:
        allowed = 0.0
        if wanted is not None and _is_inexact(wanted):
            sizes = np.abs(_widened(wanted))
            allowed = self._tolerance * sizes[np.isfinite(sizes)].max(initial=0) + _NEGLIGIBLE
        return _difference(found, wanted) <= allowed

    def _varies(self, place: int, trial: Trial, runner: Runner, found: Array | None) -> bool:
        value, cut = self._plan.values[place], self._cut
        if value is None or value.task not in self._random:
            return False
        return any(
            _difference(
                run(cut.model, cut.fetches, cut.feeds, trial.feeds)[place], trial.expected[place]
            )
            or _difference(runner(trial.feeds)[place], found)
            for _ in range(_RERUNS)
        )

    def _inner(self, is_wanted: Callable[[Task], bool]) -> list[str]:
        """Tensors that both have, and that do not follow a draw, in running order."""
        names = (
            f"{task.work.name}:{position}"
            for task in self._plan.tasks
            if task.work.node and len(task.work.frame) == (task.work.op in EXITS)
            if is_wanted(task) and task not in self._random
            for position, value in sorted(task.outputs.items())
            if value in self._plan.layout.slots
        )
        known = set(self._written.inner) - {*self._cut.inputs, *self._cut.outputs}
        return [name for name in names if name in known]

    def _require_alike(self, inner: list[str], trial: Trial, output: str = "") -> float:
        """The largest difference among some inner tensors."""
        cut, skipped = self._cut, len(self._cut.outputs)
        expected = run(cut.model, [*cut.fetches, *inner], cut.feeds, trial.feeds)[skipped:]
        results = self._written.runner(inner)(trial.feeds)[skipped:]
        largest = 0.0
        for name, found, wanted in zip(inner, results, expected, strict=True):
            if wanted is not None and not self._agree(found, wanted):
                effect = f", and so does the output {output!r}" if output else ""
                raise _mismatch(_parting(name, found, wanted) + effect)
            largest = max(largest, 0 if wanted is None else _difference(found, wanted))
        return largest


def _after_draws(plan: Plan) -> set[Task]:
    def draws(task: Task) -> bool:
        called = plan.functions.get(task, {})
        functions = called.get("branches") or called.values()
        inside = (t for f in functions for each in f.with_callees() for t in each.tasks)
        return any(each.work.op.startswith(_DRAWS) for each in (task, *inside))

    found, count = set(filter(draws, plan.tasks)), 0
    while len(found) > count:  # Again, for what a loop carries back.
        count = len(found)
        for task in plan.tasks:
            if any(value.task in found for value in (*task.inputs, *task.gates)):
                found.add(task)
    return found


def _tolerance_of(plan: Plan, cut: Cut) -> float:
    def used() -> Iterator[object]:
        yield from (end.spec.dtype for end in (*cut.inputs.values(), *cut.outputs.values()))
        casts = (t for each in plan.with_callees() for t in each.tasks if t.work.op == "Cast")
        yield from (task.work.attrs.get("DstT") for task in casts)

    sizes = (each.size for each in used() if isinstance(each, dtypes.DType) and each.is_floating)
    return _TOLERANCES.get(min(sizes, default=4), _TOLERANCE)


def _is_inexact(value: Array) -> bool:
    dtype = dtypes.from_numpy(value.dtype)
    return dtype.is_floating or dtype.is_complex


def _is_all_nan(value: Array) -> bool:
    return bool(_is_inexact(value) and value.size and np.isnan(_widened(value)).all())


def _widened(value: Array) -> Array:
    return value.astype(complex if value.dtype.kind == "c" else float)


def _difference(found: Array | None, wanted: Array | None) -> float:
    """Infinite for another dtype or shape, for other text, and for a NaN on one side alone."""
    if found is None or wanted is None:
        return 0.0 if found is wanted else math.inf
    if found.dtype != wanted.dtype or found.shape != wanted.shape:
        return math.inf
    differs = np.asarray(found != wanted)
    if wanted.dtype == object or not differs.any():
        return math.inf if differs.any() else 0.0
    first, second = _widened(found[differs]), _widened(wanted[differs])
    gaps = np.abs(first - second)[~(np.isnan(first) & np.isnan(second))]
    least = 0 if _is_inexact(wanted) else 1  # Large integers may be one float.
    return float(np.where(np.isnan(gaps), math.inf, gaps).max(initial=least))


def _parting(name: str, found: Array | None, wanted: Array | None) -> str:
    def spelled(value: Array | None) -> str:
        return "nothing" if value is None else f"{dtypes.from_numpy(value.dtype)}{[*value.shape]}"

    start = f"the first tensor that differs is {name!r}. It"
    if spelled(found) != spelled(wanted):
        return f"{start} is {spelled(found)} in the export and {spelled(wanted)} in the model"
    assert wanted is not None
    if wanted.dtype == object:
        return f"{start} holds other text"
    scale = np.nanmax(np.abs(_widened(wanted)), initial=0)
    return f"{start} differs by {_difference(found, wanted):.3g}, in values of up to {scale:.3g}"


def _mismatch(cause: str) -> MismatchError:
    return MismatchError(
        f"the export does not match the model, so nothing was written: {cause}. "
        f"{option('--no-check', 'check=False')} writes it all the same."
    )
