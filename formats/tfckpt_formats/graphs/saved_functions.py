"""Signatures for the Python-level functions of a TF2 SavedModel, such as `__call__`.

Each trace of such a function is in the graph's library, but no node calls it. So the graph gets
the nodes that TensorFlow writes for a signature: a placeholder for each input, and one call.
"""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tfckpt_formats import dtypes
from tfckpt_formats.graphs.constants import decode_shape
from tfckpt_formats.graphs.saved_objects import SavedObjects
from tfckpt_formats.graphs.signature import Endpoint, SignatureDef
from tfckpt_formats.graphs.structure import Function, FunctionName, Graph, Node, Ref, Shape

# The edges that lead to TensorFlow's and Keras's own functions, and not to the author's.
_INTERNAL = re.compile(
    r"_(?!_call__$).*|keras_api|signatures|optimizer|layer(_with_weights)?-\d+|call_and_return_.*"
)
_KERAS_3_CALL = "_default_save_signature"  # The only function of a Keras 3 model.
_MOST_DEPTH = 8  # Of attributes, from the root to a function.
_PLAIN_VALUES = ("float64_value", "int64_value", "string_value", "bool_value")


class _Trace(NamedTuple):
    function: Function
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    settings: dict[str, Any]  # The Python values that it was traced with, such as `training`.


def expose_functions(
    objects: SavedObjects, graph: Graph, assets: Sequence[Ref]
) -> tuple[Graph, dict[str, SignatureDef], dict[int, Ref]]:
    """The graph with a call of each trace, their signatures, and the tensor of each object."""
    calls = _Calls(objects, graph, assets)
    signatures = {
        name: calls.signature(trace)
        for path, saved in _functions(objects)
        for name, trace in _named(path, _traces(objects, graph, saved)).items()
    }
    nodes: Any = graph.nodes
    extended = Graph(ChainMap(calls.nodes, nodes), graph.functions, graph.producer)
    return extended, signatures, calls.tensors


def _functions(objects: SavedObjects) -> Iterator[tuple[str, Any]]:
    """Each public function, with its attributes from the root: `encoder.__call__`."""
    queue: list[tuple[int, tuple[str, ...]]] = [(0, ())]
    seen = {0}
    for number, path in queue:
        saved = objects[number]
        if saved.HasField("function") or saved.HasField("bare_concrete_function"):
            yield ".".join(path), saved
        elif len(path) < _MOST_DEPTH:
            children = {child.local_name: child.node_id for child in saved.children}
            if _KERAS_3_CALL in children:
                children.setdefault("__call__", children[_KERAS_3_CALL])
            for edge, child in children.items():
                if child not in seen and not _INTERNAL.fullmatch(edge):
                    seen.add(child)
                    queue.append((child, (*path, edge)))


def _trace_names(saved: Any) -> Sequence[str]:
    return saved.function.concrete_functions or [
        saved.bare_concrete_function.concrete_function_name
    ]


def _traces(objects: SavedObjects, graph: Graph, saved: Any) -> list[_Trace]:
    """The traces that take only tensors: first those for inference, with the usual settings."""
    bare = saved.bare_concrete_function
    spec = (saved.function if saved.HasField("function") else bare).function_spec
    parameters, defaults = _parameters(spec)
    traces = []
    for name in _trace_names(saved):
        if name not in objects.traces or name not in graph.functions:
            continue
        stored, function = objects.traces[name], graph.functions[name]
        arguments = _arguments(stored.canonicalized_input_signature, parameters)
        leaves = [leaf for key, value in arguments for leaf in _leaves(key, value)]
        trace = _Trace(
            function,
            _shortened(_tensors(leaves)),
            _tensors(_results(stored.output_signature)),
            {key: _plain(value) for key, value in leaves if _plain(value) is not None},
        )
        taken = list(function.parameters.values())[: len(trace.inputs)]
        if (
            len(trace.inputs) + len(stored.bound_inputs) == len(function.parameters)
            and len(trace.outputs) <= len(function.results)
            and dtypes.resource not in taken
        ):
            traces.append(trace)

    def strangeness(trace: _Trace) -> tuple[bool, int]:
        unusual = [key for key, value in trace.settings.items() if value != defaults.get(key)]
        return trace.settings.get("training") is True, len(unusual)

    return sorted(traces, key=strangeness)


def _named(path: str, traces: list[_Trace]) -> dict[str, _Trace]:
    """The first is `f`. Others are `f[training=True]`, or `f[2]` if only their inputs differ."""
    named: dict[str, _Trace] = {}
    seen = set()
    for trace in traces:  # Keras repeats each trace, under other names for its inputs.
        taken = list(trace.function.parameters.values())[: len(trace.inputs)]
        if (kind := repr((trace.inputs, trace.settings, taken))) in seen:
            continue
        seen.add(kind)
        usual = traces[0].settings
        words = [f"{k}={v}" for k, v in trace.settings.items() if usual.get(k) != v]
        name = f"{path}[{','.join(words)}]" if words else path
        if name in named:
            name = f"{path}[{','.join([*words, str(len(named) + 1)])}]"
        named[name] = trace
    return named


def _parameters(spec: Any) -> tuple[list[str], dict[str, Any]]:
    """The names of a function's positional parameters, and the plain defaults."""
    fields = dict(_members(spec.fullargspec))
    names, defaults = (
        [_plain(value) for _, value in _members(fields[field])] if field in fields else []
        for field in ("args", "defaults")
    )
    if spec.is_method or names[:1] == ["self"]:
        names = names[1:]
    return list(map(str, names)), dict(zip(reversed(names), reversed(defaults), strict=False))


def _arguments(signature: Any, parameters: list[str]) -> list[tuple[str, Any]]:
    sides = [_members(side) for _, side in _members(signature)]
    positional, keywords = sides if len(sides) == 2 else ([], [])
    names = [*parameters, *(f"args_{at}" for at in range(len(positional)))]
    return [(name, value) for name, (_, value) in zip(names, positional, strict=False)] + keywords


def _results(signature: Any) -> list[tuple[str, Any]]:
    """Named as TensorFlow names a signature's: by their keys, or `output_0`, `output_1`, ..."""
    members = _members(signature) or [("0", signature)]
    named = [(f"output_{key}" if key.isdigit() else key, value) for key, value in members]
    return [leaf for name, value in named for leaf in _leaves(name, value)]


def _members(value: Any) -> list[tuple[str, Any]]:
    """What a list, tuple or dict holds, in the order in which TensorFlow flattens it."""
    if value.HasField("dict_value"):
        return [(key, value.dict_value.fields[key]) for key in sorted(value.dict_value.fields)]
    if value.HasField("named_tuple_value"):
        return [(pair.key, pair.value) for pair in value.named_tuple_value.values]
    items = value.list_value.values or value.tuple_value.values
    return [(str(place), item) for place, item in enumerate(items)]


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    members = _members(value)
    if not members:
        yield name, value
    for key, member in members:
        yield from _leaves(f"{name}/{key}", member)


def _plain(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    return getattr(value, kind) if kind in _PLAIN_VALUES else None


def _tensors(leaves: list[tuple[str, Any]]) -> dict[str, Shape]:
    """A sparse or ragged tensor `x` is listed by its parts, `x/0`, `x/1` and so on."""
    found: dict[str, Shape] = {}
    for name, value in leaves:
        kind = value.WhichOneof("kind") or ""
        if kind.endswith("tensor_spec_value"):
            found[name] = decode_shape(getattr(value, kind).shape)
        parts = min(value.type_spec_value.num_flat_components, 64)
        found |= dict.fromkeys(f"{name}/{place}" for place in range(parts))
    return found


def _shortened(inputs: dict[str, Shape]) -> dict[str, Shape]:
    """If all inputs come in one dict, its keys name them: `ids`, and not `inputs/ids`."""
    parts = [name.partition("/") for name in inputs]
    if len({first for first, _, _ in parts}) == 1 and all(key[:1].isalpha() for *_, key in parts):
        return {key: shape for (*_, key), shape in zip(parts, inputs.values(), strict=True)}
    return inputs


class _Calls:
    """The nodes that are added to a graph."""

    def __init__(self, objects: SavedObjects, graph: Graph, assets: Sequence[Ref]) -> None:
        self.nodes: dict[str, Node] = {}
        self._objects, self._graph, self._assets = objects, graph, assets
        self.tensors = dict(objects.captures(graph))

    def signature(self, trace: _Trace) -> SignatureDef:
        inputs = {}
        taken, results = trace.function.parameters.values(), trace.function.results.values()
        for (name, shape), dtype in zip(trace.inputs.items(), taken, strict=False):
            tensor = self._add(name, "Placeholder", dtype=dtype, shape=shape)
            inputs[name] = Endpoint(tensor, dtype, shape)
        call = self._call(trace.function, [endpoint.tensor for endpoint in inputs.values()]).node
        outputs = {
            name: Endpoint(Ref(call, place), dtype, trace.outputs[name])
            for place, (name, (_, dtype)) in enumerate(zip(trace.outputs, results, strict=False))
        }
        return SignatureDef(inputs, outputs, effects=() if outputs else (call,))

    def _add(self, label: str, op: str, inputs: Sequence[Ref] = (), **attrs: Any) -> Ref:
        name = f"exposed_{len(self.nodes)}_" + re.sub(r"[^A-Za-z0-9]", "_", label)
        self.nodes[name] = Node(name, op, tuple(inputs), (), attrs)
        return Ref(name)

    def _call(self, function: Function, inputs: list[Ref], is_creator: bool = False) -> Ref:
        captured = self._objects.traces[function.name].bound_inputs
        return self._add(
            "call",
            "StatefulPartitionedCall",
            [*inputs, *(self._tensor(number, is_creator) for number in captured)],
            f=FunctionName(function.name),
            Tin=tuple(function.parameters.values()),
            Tout=tuple(dtype for _, dtype in function.results.values()),
        )

    def _tensor(self, number: int, for_creator: bool) -> Ref:
        """What stands for a captured object. A table is made of constants, never of tables."""
        if number in self.tensors:
            return self.tensors[number]
        saved = self._objects[number]
        if saved.HasField("variable"):
            dtype, shape = saved.variable.dtype, decode_shape(saved.variable.shape)
            found = self._add("variable", "VarHandleOp", dtype=dtypes.from_enum(dtype), shape=shape)
        elif saved.HasField("constant"):
            found = Ref(saved.constant.operation)
        elif saved.HasField("asset") and 0 <= saved.asset.asset_file_def_index < len(self._assets):
            found = self._assets[saved.asset.asset_file_def_index]
        elif not for_creator and (creator := self._creator(saved)):
            found = self._call(creator, [], is_creator=True)  # Tables are shared by their names.
        else:  # Only the functions that need it fail, for want of this input.
            found = self._add("unsaved_object", "Placeholder")
        self.tensors[number] = found
        return found

    def _creator(self, saved: Any) -> Function | None:
        for child in saved.children:
            if child.local_name == "_create_resource":
                name = _trace_names(self._objects[child.node_id])[0]
                return self._graph.functions.get(name) if name in self._objects.traces else None
        return None
