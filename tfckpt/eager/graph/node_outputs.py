"""What a node's op and attributes say about its outputs, without running it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfckpt.eager.core.operation import MOST_OUTPUTS
from tfckpt.eager.graph import tf1_ops
from tfckpt.eager.graph.graph_ops import GRAPH_OPS
from tfckpt.eager.opdef.registry import OpDef, lookup
from tfckpt.eager.opdef.signature import Arg
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import DataLossError
from tfckpt_formats.graphs.structure import Node, Ref, Shape

_SECOND_OUTPUTS = ("output_true", "value_index")
_SCALARS_SINCE = 22  # Older producers wrote an unknown shape as they did a scalar's.
_USUAL_TYPE_ATTRS = ("dtype", "component_types", "output_types", "dtypes", "Tout", "T")


def _definition(node: Node) -> OpDef | None:
    # To look for an op that is not registered imports every family. models/ runs RestoreV2 itself.
    if node.op in GRAPH_OPS or node.op == "RestoreV2":
        return None
    return lookup(tf1_ops.RENAMED.get(node.op, node.op))


def flat_position(node: Node, ref: Ref) -> int:
    """Which of a node's outputs a reference means. In a function they come in named groups."""
    if not ref.group:
        return ref.position
    definition = _definition(node)
    if definition is None:
        return ref.position + (ref.group in _SECOND_OUTPUTS)
    if len(definition.outputs) == 1:
        return ref.position
    position = ref.position
    for arg in definition.outputs:
        if arg.name == ref.group:
            return position
        position += _length(node.attrs, arg)
    raise DataLossError(f"the {node.op} node {node.name!r} has no output named {ref.group!r}")


def grouped_ref(node: Node, position: int) -> Ref:
    """How a function refers to one of a node's outputs."""
    definition = _definition(node)
    for arg in definition.outputs if definition else ():
        if position < _length(node.attrs, arg):
            return Ref(node.name, position, arg.name)
        position -= _length(node.attrs, arg)
    return Ref(node.name, position, "output")


def shape_outputs(definition: OpDef, attrs: Mapping[str, Any]) -> list[int]:
    """The positions of the outputs that hold the shape of a sparse tensor."""
    found: list[int] = []
    start = 0
    for arg in definition.outputs:
        length = min(_length(attrs, arg), MOST_OUTPUTS)
        if arg.dtype is dtypes.int64 and arg.name.endswith(("shape", "shapes")):
            found += range(start, start + length)
        start += length
    return found


def _length(attrs: Mapping[str, Any], arg: Arg) -> int:
    if not arg.is_list:
        return 1
    given = attrs.get(arg.count_attr or arg.list_attr or "", 0)
    return len(given) if isinstance(given, tuple) else given if isinstance(given, int) else 0


def output_count(node: Node) -> int | None:
    if definition := _definition(node):
        lengths = (arg.count_attr or arg.list_attr for arg in definition.outputs if arg.is_list)
        if any(name not in node.attrs for name in lengths):
            return None
        return sum(_length(node.attrs, arg) for arg in definition.outputs)
    if isinstance(results := node.attrs.get("Tout"), tuple):
        return len(results)
    return GRAPH_OPS[node.op].outputs if node.op in GRAPH_OPS else None


def output_dtype(node: Node, position: int) -> DType | None:
    """The dtype of an output, if the node tells."""
    definition = _definition(node)
    if definition is None:
        declared = next((node.attrs[n] for n in _USUAL_TYPE_ATTRS if n in node.attrs), None)
        return _pick(declared, position)
    for arg in definition.outputs:
        if position < _length(node.attrs, arg):
            declared = node.attrs.get(arg.type_attr or arg.list_attr or "", arg.default)
            return arg.dtype or _pick(declared, position)
        position -= _length(node.attrs, arg)
    return None


def declared_shape(attrs: Mapping[str, Any], producer: int) -> Shape:
    """The shape that a placeholder or a variable says it has."""
    shape = attrs.get("shape")
    if not isinstance(shape, tuple) or not all(size is None or type(size) is int for size in shape):
        return None
    return shape if shape or producer >= _SCALARS_SINCE else None


def _pick(declared: object, position: int) -> DType | None:
    if isinstance(declared, tuple) and position < len(declared):
        declared = declared[position]
    return declared if isinstance(declared, DType) else None
