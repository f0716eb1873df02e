"""A forward pass with its edges in both directions, and the variable behind each operand."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from tfckpt.eager.forward.records import ForwardPass, Operand, Step
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.boxes import Shape

ADDS = frozenset({"Add", "AddV2", "BiasAdd", "BiasAddV1"})
DIVIDES = frozenset({"Div", "RealDiv"})
RESHAPES = frozenset({"Reshape", "Squeeze", "ExpandDims"})
CONCATS = frozenset({"Concat", "ConcatV2"})
# Ops that give their first input, as far as telling layers apart goes.
COPIES = frozenset(
    {"StopGradient", "Cast", "Switch", "RefSwitch", "IdentityN", "EnsureShape", "CheckNumerics"}
)
SIZES = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike"})
_CONDITIONALS = ("If", "StatelessIf")
_LONGEST_CHAIN = 16


class View(NamedTuple):
    """A variable as an op sees it."""

    key: str
    weight: Weight  # After any reshaping and transposing.
    stored: Weight

    def flat(self) -> Weight:
        """As a vector."""
        size = prod(self.stored.shape)
        return self.stored if self.stored.shape == (size,) else self.stored.reshaped(size)


@dataclass(eq=False)
class Found:
    """One use of some variables as a layer."""

    kind: str
    step: Step  # Where it starts.
    keys: dict[str, str] = field(default_factory=dict)  # By role.
    weights: dict[str, Weight] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def take(self, role: str, view: View, weight: Weight) -> None:
        self.keys[role], self.weights[role] = view.key, weight


class Wiring:
    def __init__(self, forward: ForwardPass, weights: Mapping[str, Weight]) -> None:
        """`weights` are the variables that may go into layers, by key."""
        self._weights = {
            key: weight
            for key, weight in weights.items()
            if weight.tensor.dtype.is_floating and 0 not in weight.shape
        }
        self.steps = list(_with_bodies(forward))
        self._makers = {out.name: step for step in self.steps for out in step.outputs}
        self._users: defaultdict[str, list[Step]] = defaultdict(list)
        for step in self.steps:
            for name in dict.fromkeys(each.name for each in step.inputs if step.op not in SIZES):
                self._users[name].append(step)
        self._fed = self._after_inputs()
        self._results = [each for inner in _passes(forward) for each in inner.outputs]

    def _after_inputs(self) -> set[str]:
        """The tensors that depend on an input. Noise counts, as that of a generator."""
        pending = [each for step in self.steps for each in step.inputs if each.kind == "input"]
        pending += [out for step in self.steps if "Random" in step.op for out in step.outputs]
        fed = set()
        for operand in pending:
            if operand.name not in fed:
                fed.add(operand.name)
                pending += [
                    out for step in self._users.get(operand.name, ()) for out in step.outputs
                ]
        return fed

    def is_fed(self, step: Step) -> bool:
        return any(each.name in self._fed for each in step.inputs)

    def maker(self, operand: Operand, ops: Collection[str] | None = None) -> Step | None:
        """The step that gives an operand, before any copies, if it is one of `ops`."""
        step = self._makers.get(self.origin(operand).name) if operand.kind == "step" else None
        return step if step and step.inputs and (ops is None or step.op in ops) else None

    def origin(self, operand: Operand, through: Collection[str] = COPIES) -> Operand:
        for _ in range(_LONGEST_CHAIN):
            step = self._makers.get(operand.name) if operand.kind == "step" else None
            if step and step.op in _CONDITIONALS and len(step.bodies) == 1:  # It is decided.
                (branch,) = step.bodies.values()
                operand = branch.outputs[step.outputs.index(operand)]
                continue
            if not (step and step.op in through and step.inputs):
                break
            operand = step.inputs[step.outputs.index(operand) if step.op == "IdentityN" else 0]
        return operand

    def users(self, operand: Operand) -> list[Step]:
        """The steps that compute with an operand or with a copy of it."""
        found, pending = [], [operand]
        for each in pending:
            for step in self._users.get(each.name, ()):
                if step.op not in COPIES:
                    found.append(step)
                elif len(pending) < _LONGEST_CHAIN:
                    pending += [out for out in step.outputs if self._copies(out, each)]
        return found

    def _copies(self, copy: Operand, operand: Operand) -> bool:
        return self.origin(copy).name == self.origin(operand).name

    def only_user(self, operand: Operand, ops: Collection[str] | None = None) -> Step | None:
        users = self.users(operand)
        fits = len(users) == 1 and users[0].outputs and (ops is None or users[0].op in ops)
        return users[0] if fits else None

    def other_input(self, step: Step, operand: Operand) -> Operand:
        """Of an op that takes two."""
        return step.inputs[-1 if self._copies(step.inputs[0], operand) else 0]

    def after(
        self, operand: Operand, depth: int, through: Callable[[Step], bool] = lambda _: True
    ) -> Iterator[Step]:
        """The steps at most `depth` after an operand, nearest first."""
        seen, level = set[str](), [operand]
        for _ in range(depth):
            steps = {s.name: s for each in level for s in self.users(each) if s.name not in seen}
            seen.update(steps)
            yield from steps.values()
            level = [out for step in steps.values() if through(step) for out in step.outputs]

    def view(self, operand: Operand, depth: int = 0) -> View | None:
        """The variable that an operand is, if nothing but its layout was changed."""
        operand = self.origin(operand)
        if operand.kind == "variable":
            whole = self.whole_of(operand)
            return whole if whole and whole.stored.shape == operand.shape else None
        step = self.maker(operand)
        if step is None or depth > _LONGEST_CHAIN:
            return None
        if step.op in CONCATS:
            return self._of_parts(step)
        if step.op == "Merge":  # Of a batch's statistic and its average.
            return next(
                filter(None, (self.view(each, _LONGEST_CHAIN) for each in step.inputs)), None
            )
        if step.op not in (*RESHAPES, "Transpose", "Tile"):
            return None
        view = self.view(step.inputs[0], depth + 1)
        weight = view and _rearranged(view.weight, step)
        return view._replace(weight=weight) if view and weight else None

    def whole_of(self, part: Operand) -> View | None:
        """The variable that an operand is, or is a partition of."""
        part = self.origin(part)
        weight = self._weights.get(part.name) if part.kind == "variable" else None
        return View(part.name, weight, weight) if weight else None

    def _of_parts(self, concat: Step) -> View | None:
        parts = [self.whole_of(each) for each in concat.inputs if each.kind != "constant"]
        whole = parts[0] if parts else None
        if whole and all(part and part.key == whole.key for part in parts):
            return whole if concat.outputs[0].shape == whole.stored.shape else None
        return None

    def depths(self) -> dict[str, int]:
        """For each variable, how many steps with weights lie on the longest way to it."""
        depths: dict[str, int] = {}
        passed: dict[str, int] = {}  # By tensor.
        carried: dict[str, set[str]] = {}  # The variables in a tensor that depends on no input.
        for step in self.steps:
            keys = {each.name for each in step.inputs if each.kind == "variable"}
            keys.update(*(carried.get(each.name, ()) for each in step.inputs))
            outputs = [each.name for each in step.outputs]
            if not self.is_fed(step):
                carried |= dict.fromkeys(outputs, keys)
                continue
            new = keys - depths.keys()
            depth = max(passed.get(each.name, 0) for each in step.inputs) + bool(keys)
            passed |= dict.fromkeys(outputs, depth)
            depths |= dict.fromkeys(new, depth)
        return depths

    def used_keys(self) -> list[str]:
        """The variables whose values reach a result, in the order of their first use."""
        reached, pending = set(), list(self._results)
        for operand in pending:
            step = self._makers.get(operand.name) if operand.kind == "step" else None
            if step and step.name not in reached and step.op not in SIZES:
                reached.add(step.name)
                pending += step.inputs
        keys = {operand.name for operand in pending if operand.kind == "variable"}
        inputs = (each.name for step in self.steps for each in step.inputs)
        return [key for key in dict.fromkeys([*inputs, *sorted(keys)]) if key in keys]


def sizes_of(operand: Operand) -> Shape | None:
    """Its shape, if every size is known."""
    sizes = tuple(size for size in operand.shape or () if size is not None)
    return sizes if sizes == operand.shape else None


def number_of(operand: Operand) -> float | None:
    """The value of a constant that is one number."""
    is_number = operand.kind == "constant" and type(operand.value) in (int, float)
    return float(operand.value) if is_number else None


def _rearranged(weight: Weight, step: Step) -> Weight | None:
    if step.op == "Transpose":
        axes, unchanged = step.inputs[-1].value, list(range(len(weight.shape)))
        if not isinstance(axes, list) or len(axes) != len(unchanged) or {*axes} != {*unchanged}:
            return None
        return weight if axes == unchanged else weight.transposed(*axes)
    if step.op == "Tile":  # A copy for each example of the batch.
        counts = step.inputs[-1].value
        is_batched = isinstance(counts, list) and weight.shape[:1] == (1,) and {*counts[1:]} == {1}
        return weight.reshaped(*weight.shape[1:]) if is_batched else None
    shape = sizes_of(step.outputs[0])
    if shape is None or prod(shape) != prod(weight.shape):
        return None
    return weight if shape == weight.shape else weight.reshaped(*shape)


def _passes(forward: ForwardPass) -> Iterator[ForwardPass]:
    yield forward
    for step in forward.steps:
        for body in step.bodies.values():
            yield from _passes(body)


def _with_bodies(forward: ForwardPass) -> Iterator[Step]:
    for step in forward.steps:
        for body in step.bodies.values():
            yield from _with_bodies(body)
        yield step
