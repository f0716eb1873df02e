"""How a Functional model's layers are connected, from the `inbound_nodes` of its config.

    Keras 1 and 2   [[LAYER, CALL, OUTPUT, KWARGS], ...]          the first argument, and the rest
    Keras 3         {"args": [...], "kwargs": {...}}              with {"keras_history": [...]}

CALL counts the uses of LAYER. For a nested model it may start at 1, after the model's own inputs.
"""

from collections import defaultdict
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tfckpt_formats.faults import MalformedError
from tfckpt_formats.keras_model.description import (
    Call,
    KerasLayer,
    Output,
    Wiring,
    mapped,
    outputs_in,
)

_CONSTANT = "_CONSTANT_VALUE"


@dataclass(frozen=True)
class _Link:
    layer: str
    call: int
    output: int


def chain(source: Output[KerasLayer], layers: list[KerasLayer]) -> list[Call[KerasLayer]]:
    """The calls of a Sequential model."""
    calls = []
    for layer in layers:
        calls.append(Call(layer, [source]))
        source = Output(calls[-1])
    return calls


def wiring_of(model: KerasLayer, nodes: list[Any], inputs: Any, outputs: Any) -> Wiring[KerasLayer]:
    """`nodes` has the `inbound_nodes` of each of the model's layers."""
    calls = {
        layer.name: _calls(layer, stored) for layer, stored in zip(model.layers, nodes, strict=True)
    }
    if len(calls) < len(model.layers):
        raise model.corrupt("has two layers of one name")
    every_call = [call for listed in calls.values() for call in listed]
    inputs, outputs = _alone(_linked(inputs)), _alone(_linked(outputs))
    if model.generation == 3:
        outputs = mapped(outputs, _Link, lambda link: _counted_as_calls_are(link, calls))
    used: defaultdict[str, list[int]] = defaultdict(list)
    everything = [inputs, outputs, [[call.args, call.kwargs] for call in every_call]]
    mapped(everything, _Link, lambda link: used[link.layer].append(link.call))
    firsts = {name: min(numbers) for name, numbers in used.items()}

    def resolved(link: _Link) -> Output[KerasLayer]:
        listed = calls.get(link.layer, [])
        counts_from_first = len(listed) == 1 or (listed and listed[0].layer.wiring)
        number = link.call - firsts[link.layer] if counts_from_first else link.call
        if not 0 <= number < len(listed) or link.output < 0:
            raise model.corrupt(
                f"takes an output of {link.layer!r:.100} that does not exist. Keras 2 saves such a "
                "config if two Functional models share a layer"
            )
        return Output(listed[number], link.output)

    for call in every_call:
        call.args, call.kwargs = mapped([call.args, call.kwargs], _Link, resolved)
    inputs, outputs = mapped([inputs, outputs], _Link, resolved)
    sources = {output.call for output in outputs_in(inputs)}
    starts = {call for call in every_call if call.layer.class_name == "InputLayer"}
    if not sources or sources != starts or not outputs_in(outputs):
        raise model.corrupt("does not list its inputs and outputs")
    return Wiring(_in_order(model, every_call), inputs, outputs)


def _counted_as_calls_are(link: _Link, calls: dict[str, list[Call[KerasLayer]]]) -> _Link:
    """Keras 3 counts a nested Functional model's calls from 1 only in `output_layers`."""
    listed = calls.get(link.layer)
    if listed and listed[0].layer.class_name == "Functional":
        return _Link(link.layer, max(link.call - 1, 0), link.output)
    return link


def _calls(layer: KerasLayer, nodes: Any) -> list[Call[KerasLayer]]:
    if layer.class_name == "InputLayer":
        return [Call(layer)]
    if not isinstance(nodes, list):
        raise layer.corrupt("has no list of calls")
    return [_call(layer, node) for node in nodes]


def _call(layer: KerasLayer, node: Any) -> Call[KerasLayer]:
    match node:
        case {"args": list(args), "kwargs": dict(kwargs)} if layer.generation == 3:
            return Call(layer, _linked(args), _linked(kwargs))
    others: dict[str, Any] = {}
    first = _first_argument(node, others)
    keeps_lists = layer.class_name in ("TFOpLambda", "TensorFlowOpLayer")
    return Call(layer, [first if keeps_lists else _alone(first)], _linked(others))


def _first_argument(node: Any, others: dict[str, Any]) -> Any:
    """Each of its tensors carries a copy of the other arguments."""
    match node:
        case [str(name), int(), value, *rest]:
            others |= rest[0] if rest and isinstance(rest[0], dict) else {}
            return value if name == _CONSTANT else _linked(node[:3])
        case list():
            return [_first_argument(item, others) for item in node]
        case dict():
            return {key: _first_argument(item, others) for key, item in node.items()}
    raise MalformedError(f"a layer's input is {node!r:.60}")


def _linked(value: Any) -> Any:
    match value:
        case [str(layer), int(call), int(output)]:
            return _Link(layer, call, output)
        case {"class_name": "__keras_tensor__", "config": {"keras_history": history}}:
            return _linked(history)
        case list():
            return [_linked(item) for item in value]
        case dict():
            return {key: _linked(item) for key, item in value.items()}
    return value


def _alone(value: Any) -> Any:
    """Keras stores one tensor as a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _in_order(model: KerasLayer, calls: list[Call[KerasLayer]]) -> list[Call[KerasLayer]]:
    sources = {call: [output.call for output in call.inputs()] for call in calls}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError:
        raise model.corrupt("has layers that feed each other in a circle") from None
