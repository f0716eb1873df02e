"""Variables and lookup tables as nodes. A table fills itself, so the graph needs no setting up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.core.variables import variable_of
from tfckpt.eager.graph import tf1_ops
from tfckpt.eager.graph.resources import Part
from tfckpt.eager.opdef.specs import Array, Shape
from tfckpt.eager.ops.text.lookup import MutableTable, Table
from tfckpt_formats import dtypes
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.graphs.graphdef import ShapeAttribute
from tfckpt_formats.graphs.structure import Node, Ref

Namer = Callable[[str], str]  # From the name that is wanted to one that is free.

_HANDLE = {"T": dtypes.resource}


def constant(name: str, value: Array) -> Node:
    return Node(name, "Const", (), (), {"dtype": dtypes.from_numpy(value.dtype), "value": value})


def resource_nodes(name: str, handle: Tensor, new_name: Namer) -> list[Node]:
    """The last is called `name`, and gives the handle."""
    resource = unwrap(handle)
    if isinstance(resource, Table):
        return _table(name, resource, new_name)
    shape = ShapeAttribute(shape_of(handle))
    attrs = {"dtype": resource.dtype, "shape": shape, "shared_name": name}
    return [Node(name, "VarHandleOp", (), (), attrs)]


def shape_of(handle: Tensor) -> Shape:
    """That of a variable or a partition, without reading it."""
    if isinstance(part := unwrap(handle), Part):
        return part.box.shape
    return None if (variable := variable_of(handle)) is None else variable.shape


def _table(name: str, table: Table, new_name: Namer) -> list[Node]:
    if table.key_shape:
        raise UnsupportedError(f"the table {name!r} has vectors as keys, and cannot be exported")
    op = "MutableHashTableV2" if isinstance(table, MutableTable) else "HashTableV2"
    attrs: dict[str, Any] = {"key_dtype": table.key_dtype, "value_dtype": table.value_dtype}
    attrs["shared_name"] = name
    if table.value_shape:
        op, attrs["value_shape"] = "MutableHashTableOfTensorsV2", ShapeAttribute(table.value_shape)
    if not table.ready or (isinstance(table, MutableTable) and not table.entries):
        return [Node(name, op, (), (), attrs)]

    parts = zip(("keys", "values"), Table.export(table), strict=True)
    nodes = [Node(new_name(f"{name}/table"), op, (), (), attrs)]
    nodes += [constant(new_name(f"{name}/{part}"), value) for part, value in parts]
    inputs = tuple(Ref(node.name) for node in nodes)
    types = {"Tin": table.key_dtype, "Tout": table.value_dtype}
    fill = Node(new_name(f"{name}/fill"), "LookupTableImportV2", inputs, (), types)
    return [*nodes, fill, Node(name, "Identity", inputs[:1], (fill.name,), _HANDLE)]


def as_resource_update(node: Node, update_name: str) -> list[Node]:
    """A TF1 assignment gives its variable. One to a resource gives nothing, so it takes two."""
    op, old = tf1_ops.UPDATES[node.op], node.attrs
    attrs = {key: old[key] for key in old if key.endswith("_mask") or key in ("Tindices", "Index")}
    attrs["T" if "Nd" in op or "Slice" in op else "dtype"] = old.get("T")
    return [
        node._replace(name=update_name, op=op, attrs=attrs),
        Node(node.name, "Identity", node.inputs[:1], (update_name,), _HANDLE),
    ]


def starting_from(value: Array, variable: Node, new_name: Namer) -> list[Node]:
    """A VarHandleOp that takes a value at the first call of a session, and is kept after that."""

    def part(label: str, op: str, *inputs: Ref, **attrs: Any) -> Node:
        return Node(new_name(f"{variable.name}/{label}"), op, inputs, (), attrs)

    handle = variable._replace(name=new_name(f"{variable.name}/handle"))
    initial = constant(new_name(f"{variable.name}/initial"), value)
    is_set = part("is_set", "VarIsInitializedOp", Ref(handle.name))
    switch = part("switch", "Switch", Ref(handle.name), Ref(is_set.name), **_HANDLE)
    dtype = variable.attrs["dtype"]
    assign = part("assign", "AssignVariableOp", Ref(switch.name), Ref(initial.name), dtype=dtype)
    first = part("first", "Identity", Ref(switch.name), **_HANDLE)._replace(controls=(assign.name,))
    ready = part("ready", "Merge", Ref(first.name), Ref(switch.name, 1), N=2, **_HANDLE)
    last = Node(variable.name, "Identity", (Ref(handle.name),), (ready.name,), _HANDLE)
    return [handle, initial, is_set, switch, assign, first, ready, last]
