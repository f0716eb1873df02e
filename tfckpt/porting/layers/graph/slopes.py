"""PReLU, which no op computes. Of its many spellings, all that give the right numbers count."""

import math
import operator
from collections.abc import Callable, Iterator

from tfckpt.eager.forward.records import Operand, Step
from tfckpt.porting.layers.graph.wiring import ADDS, DIVIDES, Found, View, Wiring, number_of

_OPS: dict[str, Callable[..., float]] = {
    **dict.fromkeys(ADDS, operator.add),
    **dict.fromkeys(DIVIDES, lambda x, y: x / y if y else math.nan),
    **dict.fromkeys(("Select", "SelectV2"), lambda test, x, y: x if test else y),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Relu": lambda x: max(x, 0.0),
    "Maximum": max,
    "Minimum": min,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "ZerosLike": lambda _: 0.0,
}
_ARITIES = {"Select": 3, "SelectV2": 3, "Neg": 1, "Abs": 1, "Relu": 1, "ZerosLike": 1}
_TRIALS = [(x, slope) for x in (-2.5, 0.75) for slope in (-0.5, 0.3, 1.75)]
_DEEPEST = 6


def find_slopes(wiring: Wiring) -> Iterator[Found]:
    for step in wiring.steps:
        if step.op != "Mul" or len(step.inputs) != 2 or not step.outputs:
            continue
        for slopes, data in (step.inputs, step.inputs[::-1]):
            negation = wiring.maker(slopes, ("Neg",))
            view = wiring.view(negation.inputs[0] if negation else slopes)
            if view and _is_per_channel(view) and _is_prelu(wiring, step, view.key, data):
                found = Found("prelu", step)
                found.take("alpha", view, view.flat())
                yield found


def _is_per_channel(view: View) -> bool:
    """With the channels last, or first in an image."""
    shape = view.weight.shape
    return math.prod(shape) in (*shape[-1:], *shape[-3:-2], 1)


def _is_prelu(wiring: Wiring, product: Step, key: str, data: Operand) -> bool:
    inputs = [wiring.origin(data)]
    for operand in inputs:
        if len(inputs) < _DEEPEST and (step := wiring.maker(operand, _OPS)):
            inputs += [wiring.origin(each) for each in step.inputs if each.kind != "constant"]
    ends = wiring.after(product.outputs[0], 3, lambda step: step.op in _OPS)
    return any(
        all(
            math.isclose(
                _value(wiring, result, {x.name: at, key: slope}), at if at > 0 else slope * at
            )
            for at, slope in _TRIALS
        )
        for end in ends
        for result in end.outputs[:1]
        for x in inputs
    )


def _value(wiring: Wiring, operand: Operand, given: dict[str, float], depth: int = 0) -> float:
    """NaN if it depends on anything but constants and what is given."""
    view, operand = wiring.view(operand), wiring.origin(operand)
    if (name := view.key if view else operand.name) in given:
        return given[name]
    if (number := number_of(operand)) is not None:
        return number
    step = wiring.maker(operand, _OPS)
    if not step or depth > _DEEPEST or len(step.inputs) != _ARITIES.get(step.op, 2):
        return math.nan
    values = [_value(wiring, each, given, depth + 1) for each in step.inputs]
    return math.nan if any(map(math.isnan, values)) else _OPS[step.op](*values)
