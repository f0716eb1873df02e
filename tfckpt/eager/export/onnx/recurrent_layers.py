"""A loop that is nothing but LSTM, GRU or plain recurrent cells, as ONNX's ops for those.

They run several times faster than a Loop, over any number of steps. A cell is known by its
algebra, so it does not matter how a library names, splits or orders its weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from tfckpt.eager.core.tensor import Tensor, static_value, unwrap
from tfckpt.eager.export.onnx.layouts import nodes
from tfckpt.eager.export.onnx.shorthand import arange, cast, clip, dim, joined, long, shaped, where
from tfckpt.eager.export.onnx.symbols import Scope, Symbol, is_constant, op_of
from tfckpt.eager.export.onnx.tensor_lists import TensorList, rows_at
from tfckpt.eager.opdef.specs import Array
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes

_ACTIVATIONS = ("Sigmoid", "Tanh", "Relu")
_CUTS = ("Split", "Slice")
_MOST_TERMS = 16  # In the sum that goes into a gate.


class _Mismatch(Exception):
    """It is some other computation."""


def _require(condition: object) -> None:
    if not condition:
        raise _Mismatch


def _inputs(x: Any, *ops: str) -> list[Any]:
    _require(op_of(x) in ops)
    return list(x.node.inputs)


def _either_order(x: Tensor, op: str, match: Callable[[Tensor, Tensor], Any]) -> Any:
    for first, second in permutations(_inputs(x, op)):
        with suppress(_Mismatch):
            return match(first, second)
    raise _Mismatch


def _other_factor(x: Tensor, factor: Tensor) -> Tensor:
    first, second = _inputs(x, "Mul")
    _require(first is factor or second is factor)
    other: Tensor = second if first is factor else first
    return other


def _is_number(x: Tensor, number: int) -> bool:
    x = _inputs(x, "Expand")[0] if op_of(x) == "Expand" else x
    return (value := static_value(x)) is not None and bool(np.all(value == number))


def _cut_from(x: Any) -> tuple[Tensor, int]:
    """The matrix that it is some columns of, and the first of those."""
    if op_of(x) == "Split":
        whole, sizes = x.node.inputs
        _require(x.node.attrs["axis"] in (1, -1) and is_constant(sizes))
        place = next(at for at, each in enumerate(x.node.outputs) if each is x)
        return whole, int(unwrap(sizes)[:place].sum())
    _require(len(x.node.inputs) == 5)
    whole, first, _, axes, steps = x.node.inputs
    _require(
        is_constant(first) and _is_number(axes, 1) and _is_number(steps, 1) and int(first) >= 0
    )
    return whole, int(first)


class _Sum:
    """What goes into a gate: products with constant matrices, a bias, and perhaps other terms."""

    def __init__(self, x: Tensor, width: int, first: int = 0) -> None:
        self.products: list[tuple[Tensor, Array]] = []
        self.bias = np.zeros(width, np.float32)
        self.others: list[Tensor] = []
        pending = [(x, first)]  # Each term, and the first of its columns that count.
        for term, start in pending:
            _require(len(pending) <= _MOST_TERMS)
            pending += self._expand(term, slice(start, start + width))

    def _expand(self, x: Any, columns: slice) -> list[tuple[Tensor, int]]:
        op, start = op_of(x), columns.start
        if is_constant(x):
            _require(math.prod(x.shape[:-1]) == 1)
            values = unwrap(x).ravel()
            self.bias += values[columns] if values.size > 1 else values
            return []
        _require(x.ndim == 2 and x.shape[1] and x.shape[1] >= columns.stop)
        if op == "Add":
            return [(term, start) for term in x.node.inputs]
        if op in _CUTS:
            whole, first = _cut_from(x)
            return [(whole, start + first)]
        if op == "MatMul" and is_constant(x.node.inputs[1]):
            self._multiply(x.node.inputs[0], unwrap(x.node.inputs[1])[:, columns])
        else:
            _require(x.shape[1] == len(self.bias))
            self.others.append(x)
        return []

    def _multiply(self, x: Any, matrix: Array) -> None:
        is_joined = op_of(x) == "Concat" and x.node.attrs["axis"] in (1, -1)
        pieces = x.node.inputs if is_joined else [x]
        widths = [piece.shape and piece.shape[-1] for piece in pieces[:-1]]
        _require(None not in widths)
        self.products += zip(pieces, np.split(matrix, np.cumsum(widths, dtype=int)), strict=True)

    def matrices(self, state: Tensor) -> tuple[Tensor, Array, Array]:
        """The cell's input, the matrix for that, and the matrix for the state."""
        _require(len(self.products) == 2 and not self.others)
        (x, kernel), (own, recurrent) = sorted(self.products, key=lambda each: each[0] is state)
        _require(own is state and x is not state)
        return x, kernel, recurrent


class _Cell(NamedTuple):
    op: str
    states: list[Tensor]  # As the body is given them. The first is also the cell's output.
    gates: list[tuple[Tensor, Array, Array]]  # From `_Sum.matrices`, in ONNX's order.
    biases: list[Array]
    attrs: dict[str, Any]


def _gate(x: Tensor, state: Tensor, *ops: str) -> _Sum:
    _require(state.ndim == 2 and state.shape[1] and state.dtype is dtypes.float32)
    _require(x.ndim == 2 and x.shape[1] == state.shape[1])
    x, first = _cut_from(x) if op_of(x) in _CUTS and not ops else (x, 0)  # Two share a Sigmoid.
    return _Sum(_inputs(x, *ops or ["Sigmoid"])[0], state.shape[1], first)


def _cell(op: str, states: list[Tensor], sums: list[_Sum], *activations: str) -> _Cell:
    biases = [each.bias for each in sums] + [np.zeros_like(each.bias) for each in sums]
    gates = [each.matrices(states[0]) for each in sums]
    return _Cell(op, states, gates, biases, {"activations": activations})


def _lstm(h: Tensor, new_h: Tensor, c: Tensor, new_c: Tensor) -> _Cell:
    def output(gate: Tensor, squashed: Tensor) -> tuple[_Sum, str]:
        _require(_inputs(squashed, *_ACTIVATIONS)[0] is new_c)
        return _gate(gate, h), op_of(squashed)

    def admitted(gate: Tensor, candidate: Tensor) -> tuple[_Sum, _Sum, str]:
        return _gate(gate, h), _gate(candidate, h, *_ACTIVATIONS), op_of(candidate)

    def memory(kept: Tensor, fresh: Tensor) -> tuple[Any, ...]:
        return _gate(_other_factor(kept, c), h), *_either_order(fresh, "Mul", admitted)

    emit, squashing = _either_order(new_h, "Mul", output)
    forget, admit, candidate, activation = _either_order(new_c, "Add", memory)
    return _cell("LSTM", [h, c], [admit, emit, forget, candidate], "Sigmoid", activation, squashing)


def _gru(h: Tensor, new_h: Tensor) -> _Cell:
    def mixture(kept: Tensor, fresh: Tensor) -> _Cell:
        update = _other_factor(kept, h)

        def admitted(rest: Tensor, candidate: Tensor) -> _Cell:
            one, same = _inputs(rest, "Sub")
            _require(is_constant(one) and _is_number(one, 1) and same is update)
            return _gru_of(h, _gate(update, h), candidate)

        cell: _Cell = _either_order(fresh, "Mul", admitted)
        return cell

    cell: _Cell = _either_order(new_h, "Add", mixture)
    return cell


def _gru_of(h: Tensor, update: _Sum, candidate: Tensor) -> _Cell:
    """The reset gate scales the state either before its matrix, or after it and a second bias."""
    total, activation = _gate(candidate, h, *_ACTIVATIONS), op_of(candidate)
    if not total.others:
        scaled = [(x, matrix) for x, matrix in total.products if op_of(x) == "Mul"]
        _require(scaled)
        reset = _gate(_other_factor(scaled[-1][0], h), h)
        total.products = [(h if x is scaled[-1][0] else x, matrix) for x, matrix in total.products]
        return _cell("GRU", [h], [update, reset, total], "Sigmoid", activation)

    width = len(total.bias)
    reset, inner = _either_order(
        total.others.pop(), "Mul", lambda r, x: (_gate(r, h), _Sum(x, width))
    )
    _require(len(inner.products) == 1 and inner.products[0][0] is h and not inner.others)
    total.products += inner.products
    cell = _cell("GRU", [h], [update, reset, total], "Sigmoid", activation)
    cell.biases[-1], cell.attrs["linear_before_reset"] = inner.bias, 1
    return cell


def _plain(h: Tensor, new_h: Tensor) -> _Cell:
    return _cell("RNN", [h], [_gate(new_h, h, "Tanh", "Relu")], op_of(new_h))


class _Recurrence:
    """One loop. Each value that it carries must turn out to be a counter, a state or a list."""

    def __init__(self, carried: Sequence[tuple[Any, Any, Any]], again: Tensor, body: Scope) -> None:
        self._body, self._carried = body, carried
        self._counters = [each for each in carried if _counts(*each)]
        self._steps = run("Maximum", self._bound(again), 0)
        self._lengths: Tensor | None = None  # Of each example, if TF1 ends each at its own.
        self._series: dict[int, Tensor] = {}  # Values of the body, at all steps.
        self.final: dict[int, Tensor] = {
            id(given): cast(self._steps, given.dtype) for _, given, _ in self._counters
        }
        states = [
            (given, self._unmasked(ended, given))
            for _, given, ended in carried
            if id(given) not in self.final and isinstance(given, Symbol)
        ]
        masked = [ended for _, _, ended in carried if op_of(ended) == "Where"]
        _require(states and len(masked) in (0, len(states)))
        while states:  # A stacked cell can be run once the one below it has.
            done = self._run_a_cell(states)
            states = [each for each in states if not any(each[0] is state for state in done)]
        for start, given, ended in carried:
            if id(given) not in self.final:
                self.final[id(given)] = self._collected(start, given, ended)

    def _is_outer(self, x: Tensor) -> bool:
        return getattr(x, "scope", None) is not self._body

    def _is_step(self, x: Tensor) -> bool:
        return any(x is given for _, given, _ in self._counters)

    def _bound(self, condition: Tensor) -> Tensor:
        first, second = _inputs(condition, "And", "Less")
        if op_of(condition) == "And":
            return run("Minimum", self._bound(first), self._bound(second))
        _require(any(first is ended for *_, ended in self._counters) and self._is_outer(second))
        return long(second)

    def _unmasked(self, x: Tensor, past_the_end: Tensor | None) -> Any:
        """Past an example's length, a state stays as it is, and an output (None) is zero."""
        if op_of(x) != "Where":
            return x
        condition, kept, fresh = _inputs(x, "Where")
        step, lengths = _inputs(_inputs(condition, "Reshape")[0], "GreaterOrEqual")
        _require(_is_number(kept, 0) if past_the_end is None else kept is past_the_end)
        _require(condition.shape[1:] == (1,) and self._is_step(step) and self._is_outer(lengths))
        _require(self._lengths is None or self._lengths is lengths)
        self._lengths = lengths
        return fresh

    def _at_all_steps(self, x: Any) -> Tensor:
        if id(x) in self._series:
            return self._series[id(x)]
        rows, place = _inputs(x, "Gather")
        places, step = _inputs(place, "Gather")
        _require(self._is_outer(rows) and self._is_outer(places) and self._is_step(step))
        _require(all(each.node.attrs["axis"] == 0 for each in (x, place)) and places.ndim == 1)
        return rows_at(rows, places[: self._steps])

    def _run_a_cell(self, states: Sequence[tuple[Tensor, Tensor]]) -> list[Tensor]:
        for h, new_h in states:
            matchers = [partial(_lstm, h, new_h, *other) for other in states if other[0] is not h]
            for match in (*matchers, partial(_gru, h, new_h), partial(_plain, h, new_h)):
                with suppress(_Mismatch):
                    cell = match()
                    self._series[id(new_h)] = self._run(cell)
                    return cell.states
        raise _Mismatch

    def _run(self, cell: _Cell) -> Tensor:
        inputs, kernels, recurrent = zip(*cell.gates, strict=True)
        _require(all(x is inputs[0] for x in inputs) and inputs[0].ndim == 2)
        series, width = self._at_all_steps(inputs[0]), cell.states[0].shape[1]
        weights = [np.hstack(each).T[None] for each in (kernels, recurrent)]
        starts = [start for x in cell.states for start, given, _ in self._carried if given is x]
        initial = [run("BroadcastTo", x, joined(1, dim(series, 1), width)) for x in starts]
        lengths = self._lengths
        if lengths is not None:
            lengths = cast(clip(long(lengths), 0, self._steps), dtypes.int32)
        given = series, *weights, np.hstack(cell.biases)[None], lengths, *initial
        outputs, *last = nodes(cell.op, 1 + len(starts), *given, hidden_size=width, **cell.attrs)
        for state, start, value in zip(cell.states, starts, last, strict=True):
            value = run("Squeeze", value, squeeze_dims=[0])
            value = value if lengths is None else where(lengths[:, None] > 0, value, start)
            self.final[id(state)] = shaped(value, state.shape)
        return run("Squeeze", outputs, squeeze_dims=[1])

    def _collected(self, start: Any, given: Tensor, ended: Tensor) -> Tensor:
        """A list that is given a cell's output at each step, or keeps only the last."""
        _require(isinstance(ended, TensorList) and start.is_blank and ended.previous is given)
        assert isinstance(ended, TensorList)
        index, item = ended.latest
        _require((op_of(item) == "Where") == (self._lengths is not None))
        _require(id(item := self._unmasked(item, None)) in self._series)
        rows = self._series[id(item)]
        if self._is_step(index):
            indices = arange(self._steps)
        else:
            _require(_is_number(index, 0))
            rows, indices = rows[-1:], long([0])
        items: TensorList = start.resized(run("Maximum", start.length, dim(indices, 0)))
        return items.of_rows(rows, indices)


def _counts(start: Tensor, given: Tensor, ended: Tensor) -> bool:
    if not (given.dtype.is_integer and given.shape == () and op_of(ended) == "Add"):
        return False
    first, second = _inputs(ended, "Add")
    return _is_number(start, 0) and first is given and _is_number(second, 1)


def as_recurrent_layers(
    carried: Sequence[tuple[Any, Any, Any]], again: Tensor, body: Scope
) -> list[Tensor] | None:
    """The final values of a loop, if it is one of these.

    For each value, `carried` has what it starts as, what the body is given and what it ends with.
    `again` tells whether there is another turn.
    """
    try:
        final = _Recurrence(carried, again, body).final
    except _Mismatch:
        return None
    return [final[id(given)] for _, given, _ in carried]
