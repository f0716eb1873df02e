"""ONNX's If and Loop, from Python functions that make their insides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value, unwrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.export.onnx.complex_pairs import as_pair
from tfckpt.eager.export.onnx.nodes import site
from tfckpt.eager.export.onnx.recurrent_layers import as_recurrent_layers
from tfckpt.eager.export.onnx.symbols import (
    Block,
    Compound,
    NoConversion,
    Node,
    Scope,
    Symbol,
    common_shape,
    follows_gap,
    is_constant,
)
from tfckpt.eager.export.onnx.tensor_lists import TensorList
from tfckpt_formats import dtypes

Values = Sequence[Any]  # Tensors, with None for each that nothing uses.
Key = int | Buffer  # Of what a loop may carry: the place of a value, or a variable.


class Choice:
    """An If node. Each call of `between` gives it another output."""

    def __init__(self, then: Scope, otherwise: Scope) -> None:
        assert then.parent is not None
        blocks = [Block(scope, [], []) for scope in (then, otherwise)]
        self._node = Node("If", [then.condition], {}, then.parent, site().origin, blocks=blocks)

    def between(self, then: Any, otherwise: Any) -> Any:
        if _is_same(then, otherwise):
            return then
        then, otherwise = _alike(then, otherwise)
        if isinstance(then, Compound):
            parts = [self.between(*pair) for pair in zip(then.parts, otherwise.parts, strict=True)]
            return then.rebuilt(parts, otherwise)
        for block, result in zip(self._node.blocks, (then, otherwise), strict=True):
            block.results.append(result)
        output = _like(then, otherwise, self._node.scope, self._node)
        output.needs = then, otherwise
        return output


def conditional(
    condition: Tensor, then: Callable[[], Values], otherwise: Callable[[], Values]
) -> list[Any]:
    if is_constant(condition):
        return list(then() if condition else otherwise())
    here = site()
    before = here.variables
    scopes = [Scope(here.scope, condition, side) for side in (True, False)]
    results, variables = [], []
    try:
        for scope, branch in zip(scopes, (then, otherwise), strict=True):
            here.variables = dict(before)
            with here.inside(scope):
                results.append(branch())
            variables.append(here.variables)
    finally:
        here.variables = before
    choice = Choice(*scopes)
    for variable in variables[0]:
        if variable in variables[1]:
            before[variable] = choice.between(variables[0][variable], variables[1][variable])
    return [choice.between(*pair) for pair in zip(*results, strict=True)]


def loop(
    initial: Values,
    test: Callable[[Values], Tensor],
    step: Callable[[Values], Values],
    fixed: Collection[int] = (),
) -> list[Any]:
    """The values after `while test(values): values = step(values)`.

    Those at the `fixed` places are known not to change. The body is translated again until it is
    clear which others do, and how much of their shapes stays the same.
    """
    here, origin = site(), site().origin
    first = test(initial)
    if is_constant(first) and not first:
        return list(initial)
    before, effects = here.variables, len(here.lost_effects)
    start = _keyed(initial, before)
    carried: dict[Key, Tensor] = {  # Each value that changes, as something of its dtype and shape.
        at: value
        for at, value in enumerate(initial)
        if value is not None and at not in fixed and not _is_handle(value)
    }
    scope = Scope(here.scope)
    while True:
        del here.lost_effects[effects:]
        parameters = {key: _parameter(model, model, scope) for key, model in carried.items()}
        given = start | parameters
        here.variables = {variable: given[variable] for variable in before}
        try:
            with here.inside(scope):
                values = step([given[at] for at in range(len(initial))])
                again = test([given[at] if v is None else v for at, v in enumerate(values)])
            ended = _keyed(values, here.variables)
        finally:
            here.variables = before
        if _settle(carried, start, given, ended, scope):
            break

    here.origin = origin
    turns = [(start[key], given[key], ended[key]) for key in carried]
    results = as_recurrent_layers(turns, again, scope) or _loop_node(turns, first, again, scope)
    final = start | dict(zip(carried, results, strict=True))
    before.update((variable, final[variable]) for variable in list(before))
    return [final[at] for at in range(len(initial))]


def _keyed(values: Values, variables: dict[Buffer, Tensor]) -> dict[Key, Any]:
    return dict([*enumerate(values), *variables.items()])


def _settle(
    carried: dict[Key, Tensor],
    start: dict[Key, Any],
    given: dict[Key, Any],
    ended: dict[Key, Any],
    scope: Scope,
) -> bool:
    """Learn from one translation of a body. True if it assumed nothing wrong."""
    is_settled = True
    for key, value in given.items():
        result = ended[key]
        if result is None or _is_same(value, result):
            if carried.pop(key, None) is not None:
                is_settled = False
            continue
        start[key], _ = _alike(start[key], result)
        model = _parameter(*_alike(carried.get(key, start[key]), result), scope)
        if key not in carried or _outline(model) != _outline(value):
            carried[key], is_settled = model, False
    return is_settled


def _outline(value: Tensor) -> Any:
    if isinstance(value, TensorList):
        return value.written, [*map(_outline, value.parts)]
    return value.shape, follows_gap([value])


def _parameter(first: Any, second: Any, scope: Scope) -> Any:
    """An input of a body that can stand for both values."""
    first, second = _alike(first, second)
    if isinstance(first, Compound):
        pairs = zip(first.parts, second.parts, strict=True)
        return first.rebuilt([_parameter(*pair, scope) for pair in pairs], second)
    return _like(first, second, scope)


def _loop_node(
    carried: list[tuple[Any, Any, Any]], first: Tensor, again: Tensor, body: Scope
) -> list[Any]:
    node = Node("Loop", [None, first], {}, site().scope, site().origin)
    turn, goes_on = Symbol(dtypes.int64, (), body), Symbol(dtypes.bool_, (), body)
    node.blocks = [Block(body, [turn, goes_on], [again])]
    results = [_carry(node, *each) for each in carried]
    for (start, given, ended), result in zip(carried, results, strict=True):
        _collect_rows(node, start, given, ended, result)
    return results


def _carry(node: Node, start: Any, parameter: Any, result: Any) -> Any:
    start, result = _alike(start, result)
    if isinstance(parameter, Compound):
        parts = zip(start.parts, parameter.parts, result.parts, strict=True)
        return parameter.rebuilt([_carry(node, *each) for each in parts])
    node.inputs = [*node.inputs, start]
    node.blocks[0].parameters.append(parameter)
    node.blocks[0].results.append(result)
    output = _like(parameter, parameter, node.scope, node)
    parameter.needs, output.needs = (start, result, output), (parameter,)
    return output


def _collect_rows(node: Node, start: Any, parameter: Any, result: Any, final: Any) -> None:
    """If a list gets one element a turn, the Loop can stack them itself, which is far faster."""
    if isinstance(result, TensorList) and start.is_blank and result.previous is parameter:
        _, item = result.latest
        node.blocks[0].results.append(item)
        shape = None if item.shape is None else (None, *item.shape)
        rows = Symbol(item.dtype, shape, node.scope, node)
        rows.needs, rows.after_gap = (item,), follows_gap([item])
        final.set_rows(rows)


def _like(first: Tensor, second: Tensor, scope: Scope, node: Node | None = None) -> Symbol:
    symbol = Symbol(first.dtype, common_shape(first.shape, second.shape), scope, node)
    symbol.is_sequence = getattr(first, "is_sequence", False)
    symbol.after_gap |= follows_gap([first, second])
    return symbol


def _is_handle(value: Tensor) -> bool:
    return value.dtype is dtypes.resource


def _is_same(first: Any, second: Any) -> bool:
    if first is None or second is None or first is second:
        return first is second
    if first.dtype is dtypes.resource and is_constant(first) and is_constant(second):
        return unwrap(first) is unwrap(second)
    one, other = static_value(first), static_value(second)
    return one is not None and other is not None and np.array_equal(one, other)


def _alike(first: Tensor, second: Tensor) -> tuple[Any, Any]:
    """Two values that take each other's place, in the same form."""
    first, second = _in_form_of(first, second), _in_form_of(second, first)
    if isinstance(first, Compound) != isinstance(second, Compound) or _is_handle(first):
        raise NoConversion(f"it chooses between {first.dtype} values as it runs")
    return first, second


def _in_form_of(value: Tensor, other: Tensor) -> Tensor:
    """A value in the form of another that may take its place."""
    if value.dtype.is_complex:
        return as_pair(value)
    if (
        isinstance(other, TensorList)
        and value.dtype.is_floating
        and not isinstance(value, Compound)
    ):
        return other.first  # The flow of the oldest TensorArrays starts as a plain zero.
    return value
