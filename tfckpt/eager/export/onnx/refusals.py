"""Naming all that ONNX cannot express, and the tensors at which to cut it off."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.symbols import Gap, Symbol, upstream
from tfckpt_formats.errors import UnsupportedError, option, some_of

_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")


class InexpressibleError(UnsupportedError):
    """A model needs ops that ONNX lacks.

    Attributes:
        ops: The names of the nodes of each such op.
        inputs: Tensors to take as inputs, which leaves out those ops before the network.
        fetches: Tensors to take as outputs, which leaves out those after it.
    """

    ops: dict[str, list[str]]
    inputs: list[str]
    fetches: list[str]


def refuse_gaps(outputs: list[Tensor], effects: list[Gap], tensors: Mapping[str, Symbol]) -> None:
    roots = [*outputs, *(gap.outputs[0] for gap in effects)]
    needed = dict.fromkeys(each.node for each in upstream(roots))
    gaps = [node for node in reversed(needed) if isinstance(node, Gap)]
    if not gaps:
        return
    named = [gap for gap in gaps if gap.reason is not None] or gaps
    names = {id(symbol): name for name, symbol in reversed([*tensors.items()])}

    ops: dict[str, list[str]] = defaultdict(list)
    for gap in named:
        ops[gap.op] += [] if gap.origin in ops[gap.op] else [gap.origin]
    reasons = {gap.op: f": {gap.reason}" for gap in named if gap.reason}
    listed = [f"{op} ({some_of(at, 2)}{reasons.get(op, '')})" for op, at in ops.items()]
    inputs, fetches = _inputs_to_cut_at(outputs, names), _outputs_to_stop_at(named, names)
    error = InexpressibleError(
        f"ONNX cannot express {', '.join(listed)}.{_advice(inputs, fetches)}"
    )
    error.ops, error.inputs, error.fetches = dict(ops), inputs, fetches
    raise error


def _advice(inputs: list[str], fetches: list[str]) -> str:
    def typed(flag: str, names: list[str]) -> str:
        return " ".join(f"{flag} {shlex.quote(name)}" for name in names)

    text = ""
    if inputs:
        way = option(typed("--input", inputs), f"inputs={inputs}")
        text += f" Cut the model after them, with {way}."
    if fetches:
        way = option(typed("--fetch", fetches), f"fetches={fetches}")
        text += f" End the model before them, with {way}."
    return text


def _is_gap(symbol: Symbol) -> bool:
    return isinstance(symbol.node, Gap) and symbol.node.reason is not None


def _follows_network(symbol: Symbol) -> bool:
    return any(
        (each.node and each.node.op in ("Conv", "ConvTranspose"))
        or (each.made_by and each.made_by[0].name in _PRODUCTS)
        for each in upstream([symbol])
    )


def _inputs_to_cut_at(outputs: list[Tensor], names: Mapping[int, str]) -> list[str]:
    """The first tensor after each last gap that can be fed. Those inside a loop cannot."""
    found = []

    def is_cut(symbol: Symbol) -> bool:
        if id(symbol) not in names:
            return False
        unnamed = upstream([symbol], lambda each: each is not symbol and id(each) in names)
        if any(map(_is_gap, unnamed)) and not _follows_network(symbol):
            found.append(names[id(symbol)])
            return True
        return False

    upstream(outputs, is_cut)
    return sorted(found)


def _outputs_to_stop_at(gaps: list[Gap], names: Mapping[int, str]) -> list[str]:
    """The last tensors of the network that go into a gap."""
    found = []

    def is_end(symbol: Symbol) -> bool:
        if not _follows_network(symbol):
            return True
        late = (each for each in upstream([symbol]) if _is_gap(each) and _follows_network(each))
        if id(symbol) in names and next(late, None) is None:
            found.append(names[id(symbol)])
            return True
        return False

    upstream([each for gap in gaps for each in gap.inputs], is_end)
    return sorted(found)
