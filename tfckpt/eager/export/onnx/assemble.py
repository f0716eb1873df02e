"""From symbols to an ONNX graph of the nodes that they need, named and in order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper

from tfckpt.eager.core.tensor import Tensor, static_value
from tfckpt.eager.export.onnx.nodes import schema_of, type_of
from tfckpt.eager.export.onnx.symbols import Block, Node, Scope, Symbol, upstream
from tfckpt_formats.errors import UnsupportedError

# A small constant is stored in each graph that uses it: ONNX looks no further for axes or sizes.
_MOST_LOCAL_BYTES = 256


class _Part(NamedTuple):
    """A node with only the inputs and outputs in use, and what it takes from around it."""

    inputs: list[Tensor | None]
    outputs: list[Symbol]
    graphs: dict[str, onnx.GraphProto]
    taken: list[Symbol]


class Assembly:
    """`graph` lacks its weights, which are in `constants` by name."""

    def __init__(
        self, inputs: Mapping[str, Symbol], outputs: Mapping[str, Tensor], main: Scope
    ) -> None:
        self.constants: dict[str, Tensor] = {}
        self._needed = {id(symbol) for symbol in upstream(outputs.values())}
        self._taken_names = {*inputs, *outputs}
        self._numbers: dict[str, int] = {}
        self._names: dict[object, str] = {id(symbol): name for name, symbol in inputs.items()}
        for name, tensor in outputs.items():
            if name in inputs and inputs[name] is not tensor:
                raise UnsupportedError(f"in ONNX, an input and an output cannot both be {name!r}")
            if isinstance(tensor, Symbol):
                self._names.setdefault(id(tensor), name)
        self.graph, _ = self._graph("main", main, list(inputs.values()), outputs.items())

    def _new_name(self, origin: str) -> str:
        name = origin
        while name in self._taken_names or not name:
            self._numbers[origin] = number = self._numbers.get(origin, 0) + 1
            name = f"{origin}__{number}"
        self._taken_names.add(name)
        return name

    def _name(self, tensor: Tensor | None, graph: onnx.GraphProto, user: str) -> str:
        if tensor is None:
            return ""
        key: object = id(tensor)
        value = static_value(tensor)
        if value is not None and tensor.dtype.size and value.nbytes <= _MOST_LOCAL_BYTES:
            key = graph.name, tensor.dtype.name, value.shape, value.tobytes()
        else:
            value = None
        if key not in self._names:
            if isinstance(tensor, Symbol):
                self._names[key] = self._new_name(tensor.node.origin if tensor.node else user)
            elif value is not None:
                self._names[key] = self._new_name(f"{user}/constant")
                graph.initializer.append(numpy_helper.from_array(value, self._names[key]))
            else:
                self._names[key] = self._new_name(f"{user}/weights")
                self.constants[self._names[key]] = tensor
        return self._names[key]

    def _graph(
        self,
        title: str,
        scope: Scope,
        inputs: list[Symbol],
        results: Iterable[tuple[str | None, Tensor]],
    ) -> tuple[onnx.GraphProto, list[Symbol]]:
        """A graph, and the symbols that it takes from the graphs around it."""
        graph, results = onnx.GraphProto(name=self._new_name(title)), list(results)
        graph.input.extend(
            helper.make_value_info(self._name(x, graph, title), type_of(x)) for x in inputs
        )
        taken = self._add_nodes(graph, scope, [tensor for _, tensor in results])
        given = set()
        for wanted, tensor in results:
            own = name = self._name(tensor, graph, title)
            is_made_here = isinstance(tensor, Symbol) and tensor.node and tensor.scope is scope
            if wanted != own and (wanted or not is_made_here or own in given):
                name = wanted or self._new_name(f"{title}/result")
                graph.node.append(helper.make_node("Identity", [own], [name], name))
            given.add(name)
            graph.output.append(helper.make_value_info(name, type_of(tensor)))
        return graph, taken

    def _add_nodes(self, graph: onnx.GraphProto, scope: Scope, roots: list[Tensor]) -> list[Symbol]:
        """Depth first and without recursion, since graphs can be very deep."""
        taken: dict[int, Symbol] = {}
        parts: dict[Node, _Part | None] = {}  # None once it is in the graph.
        pending: list[tuple[Tensor | None, bool]] = [(root, False) for root in reversed(roots)]
        while pending:
            symbol, is_ready = pending.pop()
            if not isinstance(symbol, Symbol):
                continue
            node = symbol.node
            if symbol.scope is not scope:
                if not scope.is_within(symbol.scope):
                    raise UnsupportedError("the graph uses a value of a branch outside that branch")
                taken[id(symbol)] = symbol
            elif node and node not in parts:
                part = parts[node] = self._part(node)
                pending.append((symbol, True))
                pending += [(each, False) for each in reversed([*part.inputs, *part.taken])]
            elif node and (waiting := parts[node]):
                if not is_ready:
                    raise UnsupportedError(f"the conditional at {node.origin!r} depends on itself")
                graph.node.append(self._proto(node, waiting, graph))
                parts[node] = None
        return list(taken.values())

    def _part(self, node: Node) -> _Part:
        if not node.blocks:
            return _Part(list(node.inputs), node.outputs, {}, [])
        used = [at for at, symbol in enumerate(node.outputs) if id(symbol) in self._needed]
        inputs, outputs = list(node.inputs), [node.outputs[at] for at in used]
        if node.op == "If":
            blocks = {
                f"{side}_branch": block._replace(results=[block.results[at] for at in used])
                for side, block in zip(("then", "else"), node.blocks, strict=True)
            }
        else:
            [(scope, parameters, results)] = node.blocks
            carried = [at for at in used if 2 + at < len(inputs)]
            inputs = inputs[:2] + [inputs[2 + at] for at in carried]
            parameters = [*parameters[:2], *(parameters[2 + at] for at in carried)]
            blocks = {
                "body": Block(scope, parameters, [results[0], *(results[1 + at] for at in used)])
            }
        part = _Part(inputs, outputs, {}, [])
        for key, (scope, parameters, results) in blocks.items():
            unnamed = [(None, result) for result in results]
            part.graphs[key], taken = self._graph(
                f"{node.origin}/{key}", scope, parameters, unnamed
            )
            part.taken.extend(taken)
        return part

    def _proto(self, node: Node, part: _Part, graph: onnx.GraphProto) -> onnx.NodeProto:
        inputs = [self._name(each, graph, node.origin) for each in part.inputs]
        outputs = [self._name(each, graph, node.origin) for each in part.outputs]
        domain, attrs = schema_of(node.op).domain, part.graphs or node.attrs
        return helper.make_node(node.op, inputs, outputs, outputs[0], domain=domain, **attrs)
