"""The order in which Keras 3 lists a Functional model's layers, and so files their weights.

It goes by the longest path to an output, and then by which layer a search from the outputs meets
first. The order in the config plays no part.
"""

from collections.abc import Iterator
from typing import TypeVar

from tfckpt_formats.keras_model.description import Call, Wiring, outputs_in

L = TypeVar("L")


def _search(wiring: Wiring[L]) -> Iterator[tuple[Call[L], bool]]:
    """Depth first from the outputs: each call when it is met, and again when it is finished."""
    ends = outputs_in([wiring.outputs, wiring.inputs])
    waiting, met = [(output.call, False) for output in reversed(ends)], set()
    while waiting:
        call, is_finished = waiting.pop()
        if is_finished:
            yield call, True
        elif call not in met:
            met.add(call)
            yield call, False
            waiting += [(call, True), *((source.call, False) for source in reversed(call.inputs()))]


def calls_in_order(wiring: Wiring[L]) -> list[Call[L]]:
    """The inputs, and the calls that lead to an output. Each follows those that it takes from."""
    return [call for call, is_finished in _search(wiring) if is_finished]


def layers_in_order(wiring: Wiring[L]) -> list[L]:
    met = dict.fromkeys(call.layer for call, is_finished in _search(wiring) if not is_finished)
    call_depths: dict[Call[L], int] = {}
    depths: dict[L, int] = {}
    for call in reversed(calls_in_order(wiring)):
        depth = depths[call.layer] = max(call_depths.get(call, 0), depths.get(call.layer, 0))
        for source in call.inputs():
            call_depths[source.call] = max(call_depths.get(source.call, 0), depth + 1)
    return sorted(met, key=lambda layer: -depths[layer])
