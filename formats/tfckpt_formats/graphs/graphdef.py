"""GraphDef, both ways. Nodes and functions are decoded when first asked for: most never are."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tfckpt_formats import dtypes
from tfckpt_formats.encoding.protos import message_class
from tfckpt_formats.errors import DataLossError, UnsupportedError, some_of
from tfckpt_formats.graphs.constants import Constant, decode_shape, encode_shape, encode_tensor
from tfckpt_formats.graphs.structure import Function, FunctionName, Graph, Node, parse_ref

T = TypeVar("T")

_DECODERS: dict[str, Callable[[Any], Any]] = {
    "i": int,
    "s": bytes,
    "type": dtypes.from_enum,
    "shape": decode_shape,
    "f": float,
    "b": bool,
    "tensor": Constant,
    "func": lambda message: FunctionName(message.name),
}


class _Lazy(Mapping[str, T]):
    """Messages by name, each decoded on first use."""

    def __init__(self, names: list[str], messages: Any, decode: Callable[[Any], T]) -> None:
        self._places = {name: place for place, name in enumerate(names)}
        if len(self._places) < len(names):
            repeated = (name for name, count in Counter(names).items() if count > 1)
            raise DataLossError(f"the graph defines {some_of(repeated)} more than once")
        self._messages = messages
        self._decode = decode
        self._decoded: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._decoded:
            self._decoded[name] = self._decode(self._messages[self._places[name]])
        return self._decoded[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._places else default

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


class _Attributes(Mapping[str, Any]):
    """A node's attributes, less TensorFlow's private hints."""

    def __init__(self, messages: Any) -> None:
        self._messages = messages

    def __getitem__(self, name: str) -> Any:
        if name not in self._messages:  # Indexing a protobuf map would add the key.
            raise KeyError(name)
        return _decode_attribute(self._messages[name])

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._messages if not name.startswith("_"))

    def __contains__(self, name: object) -> bool:
        return name in self._messages

    def __len__(self) -> int:
        return sum(1 for _ in self)


def decode_graph(message: Any) -> Graph:
    producer = message.versions.producer or message.version

    def decode_function(function: Any) -> Function:
        signature = function.signature
        missing = [
            result.name for result in signature.output_arg if result.name not in function.ret
        ]
        if missing:
            raise DataLossError(f"the function {signature.name!r} never sets {some_of(missing)}")
        parameters = {one.name: dtypes.from_enum(one.type) for one in signature.input_arg}
        return Function(
            signature.name,
            parameters,
            {
                one.name: (parse_ref(function.ret[one.name]), dtypes.from_enum(one.type))
                for one in signature.output_arg
            },
            tuple(sorted(function.control_ret.values())),
            Graph(_decode_nodes(function.node_def), library, producer),
        )

    # Graphs that were merged repeat their functions.
    functions = {function.signature.name: function for function in message.library.function}
    library: Mapping[str, Function] = _Lazy([*functions], [*functions.values()], decode_function)
    return Graph(_decode_nodes(message.node), library, producer)


def _decode_nodes(messages: Any) -> Mapping[str, Node]:
    return _Lazy([node.name for node in messages], messages, _decode_node)


def _decode_node(message: Any) -> Node:
    names = message.input[:]
    inputs = tuple([parse_ref(name) for name in names if not name.startswith("^")])
    controls = tuple([name[1:] for name in names if name.startswith("^")])
    return Node(message.name, message.op, inputs, controls, _Attributes(message.attr))


def _decode_attribute(message: Any) -> Any:
    kind = message.WhichOneof("value")
    if kind in _DECODERS:
        return _DECODERS[kind](getattr(message, kind))
    if kind == "placeholder":
        raise UnsupportedError("functions with attributes of their own are not supported")
    for field, items in message.list.ListFields():
        return tuple(map(_DECODERS[field.name], items))
    return ()


def encode_graph(graph: Graph) -> bytes:
    message = message_class("GraphDef")()
    encode_graph_into(graph, message)
    encoded: bytes = message.SerializeToString(deterministic=True)
    return encoded


def encode_graph_into(graph: Graph, message: Any) -> None:
    """Attributes are as `decode_graph` gives them. A tensor may also be an array."""
    message.versions.producer = graph.producer
    for node in graph.nodes.values():
        _encode_node(node, message.node.add(), lambda ref: str(ref).removesuffix(":0"))
    for function in graph.functions.values():
        _encode_function(function, message.library.function.add())


def _encode_function(function: Function, message: Any) -> None:
    def spell(ref: Any) -> str:
        return str(ref.node if ref.node in function.parameters else ref)

    signature = message.signature
    signature.name = function.name
    signature.is_stateful = bool(function.effects)
    for name, dtype in function.parameters.items():
        signature.input_arg.add(name=name, type=dtype.as_datatype_enum)
    for name, (ref, dtype) in function.results.items():
        signature.output_arg.add(name=name, type=dtype.as_datatype_enum)
        message.ret[name] = spell(ref)
    for name in function.effects:
        signature.control_output.append(name)
        message.control_ret[name] = name
    for node in function.graph.nodes.values():
        _encode_node(node, message.node_def.add(), spell)


def _encode_node(node: Node, message: Any, spell: Callable[[Any], str]) -> None:
    message.name, message.op = node.name, node.op
    message.input.extend([*map(spell, node.inputs), *(f"^{name}" for name in node.controls)])
    for name in node.attrs:
        if (stored := _as_stored(node.attrs, name)) is None:
            _encode_attribute(node.attrs[name], message.attr[name])
        else:
            message.attr[name].CopyFrom(stored)


def overriding(attrs: Mapping[str, Any], /, **changed: Any) -> Mapping[str, Any]:
    """Attributes with some changed. The others are still encoded exactly as they were stored."""
    return ChainMap(changed, attrs)  # type: ignore[arg-type]


def _as_stored(attrs: Mapping[str, Any], name: str) -> Any:
    """An attribute's own message, unless a ChainMap overrides it. Decoding loses its exact type."""
    while isinstance(attrs, ChainMap):
        attrs = next(layer for layer in attrs.maps if name in layer)
    return attrs._messages[name] if isinstance(attrs, _Attributes) else None


class ShapeAttribute:
    """Marks a shape for `encode_graph`, which would take it for a list of integers."""

    def __init__(self, shape: Any) -> None:
        self.shape = shape


def _encode_attribute(value: Any, message: Any) -> None:
    listed = isinstance(value, tuple | list)
    if listed:
        message = message.list
        message.SetInParent()

    def part(field: str) -> Any:
        return getattr(message, field).add() if listed else getattr(message, field)

    for item in value if listed else [value]:
        if isinstance(item, FunctionName):
            part("func").name = item
        elif isinstance(item, ShapeAttribute):
            encode_shape(item.shape, part("shape"))
        elif isinstance(item, Constant):
            part("tensor").CopyFrom(item._message)
        elif not (plain := _plain_field(item)):
            encode_tensor(item, part("tensor"))
        elif listed:
            getattr(message, plain[0]).append(plain[1])
        else:
            setattr(message, *plain)


def _plain_field(value: object) -> tuple[str, object] | None:
    if isinstance(value, dtypes.DType):
        return "type", value.as_datatype_enum
    if isinstance(value, str):
        return "s", value.encode(errors="surrogateescape")
    field = {bytes: "s", bool: "b", int: "i", float: "f"}.get(type(value))
    return (field, value) if field else None
