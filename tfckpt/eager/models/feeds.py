"""The names that users give for a model's tensors, and the values that they feed to them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.limits import Limits
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.graph.flatten import called_by, path_to
from tfckpt.eager.graph.graph_ops import PLACEHOLDERS
from tfckpt.eager.graph.node_outputs import declared_shape, output_count, output_dtype
from tfckpt.eager.opdef.specs import Shape, are_compatible, describe
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import (
    InvalidArgumentError,
    MissingTensorError,
    UnsupportedError,
    some_of,
    suggest,
)
from tfckpt_formats.graphs.structure import Graph, Node, Ref, parse_ref

# An op, a space and a name that belong to training, saving or logging.
_UPKEEP = re.compile(
    r"^\w*(Assign|Apply|Summary|Initialize|Queue|ReadVariable|Switch|Exit|Shape)"
    r"|[ /](save|gradients|report_uninitialized\w*|Adam|Adagrad|Ftrl|Momentum|RMSProp)(_\d+)?/"
    r"|/(read|switch_[tf])$"
)


class Names:
    """A node inside a call is named `call/node`, or by any unambiguous end of that."""

    def __init__(self, graph: Graph, limits: Limits) -> None:
        self._graph, self._limits = graph, limits

    @cached_property
    def ops(self) -> dict[str, str]:
        """The op of every node, by full name."""
        found = {}
        for name, node in self._walk(self._graph, "", 0):
            found[name] = node.op
            if len(found) > self._limits.max_nodes:
                raise self._limits.refusal("max_nodes", "with its calls the graph is too large")
        return found

    def _walk(self, graph: Graph, prefix: str, depth: int) -> Iterator[tuple[str, Node]]:
        if depth > self._limits.max_call_depth:
            raise self._limits.refusal("max_call_depth", "the functions nest too deeply")
        for node in graph.nodes.values():
            yield prefix + node.name, node
            if function := called_by(graph, node):
                yield from self._walk(function.graph, f"{prefix}{node.name}/", depth + 1)

    def ends(self) -> list[str]:
        nodes = self._graph.nodes.values()
        used = {
            name for node in nodes for name in (*(ref.node for ref in node.inputs), *node.controls)
        }
        return [
            node.name
            for node in nodes
            if node.name not in used
            and node.inputs
            and not _UPKEEP.search(f"{node.op} {node.name}")
        ]

    def node(self, ref: Ref) -> Node:
        return path_to(self._graph, ref.node)[-1]

    def find(self, text: str, calls: Collection[str] = ()) -> Ref:
        """The tensor that a name means. If it is inside several calls, `calls` may decide."""
        if not isinstance(text, str):
            raise InvalidArgumentError(f"tensors are named by text, such as 'x:0', not {text!r}")
        ref = parse_ref(text)
        if ref.group:
            ref = Ref(text)
        if not path_to(self._graph, ref.node):
            ref = ref._replace(node=self._inside_call(ref.node, calls))
        node = self.node(ref)
        count = output_count(node)
        if count is not None and ref.position >= count and ":" in text:
            raise MissingTensorError(f"there is no {text!r}: that {node.op} has {count} output(s)")
        return ref

    def _inside_call(self, name: str, calls: Collection[str]) -> str:
        found = [
            full for full in self.ops if full.endswith(f"/{name}") and full not in self._graph.nodes
        ]
        found = [full for full in found if full.startswith(tuple(f"{c}/" for c in calls))] or found
        if not found:
            hint = suggest(name, self.ops) or " `tfckpt signatures --nodes` lists them."
            raise MissingTensorError(f"the graph has no node {name!r}.{hint}")
        if found[1:]:
            ends = found
            while len({end.partition("/")[0] for end in ends}) == 1 and all("/" in e for e in ends):
                ends = [end.partition("/")[2] for end in ends]  # A scope that all have.
            raise InvalidArgumentError(f"{name!r} is ambiguous. Choose from {some_of(ends)}.")
        return found[0]

    def has_value(self, ref: Ref) -> bool:
        """False for a node that is run only for its effect, such as a NoOp."""
        return output_count(self.node(ref)) != 0

    def feed(self, label: str, ref: Ref) -> Feed:
        node = self.node(ref)
        shape = (
            declared_shape(node.attrs, self._graph.producer) if node.op in PLACEHOLDERS else None
        )
        return Feed(label, ref, output_dtype(node, ref.position), shape)


class Feed:
    """A tensor that the caller supplies. Arrays and Python values take its dtype if they fit."""

    def __init__(self, label: str, ref: Ref, dtype: DType | None, shape: Shape) -> None:
        self.label, self.ref, self.dtype, self.shape = label, ref, dtype, shape

    def scalar(self, value: Any) -> Tensor | None:
        """The tensor, if the value is a single one. It may be a switch."""
        is_single = isinstance(value, int | float) or getattr(value, "shape", None) == ()
        return self.tensor(value) if is_single else None

    def tensor(self, value: Any) -> Tensor:
        try:
            tensor = as_tensor(value, self.dtype)
        except (OpError, UnsupportedError) as error:
            raise DTypeError(f"the input {self.label!r}: {error}") from None
        if self.dtype is not None and tensor.dtype is not self.dtype:
            raise DTypeError(f"the input {self.label!r} must be {self.dtype}, not {tensor.dtype}")
        if not are_compatible(self.shape, tensor.shape):
            raise InvalidArgumentError(
                f"the input {self.label!r} must be {describe(tensor.dtype, self.shape)}, "
                f"not {describe(tensor.dtype, tensor.shape)}"
            )
        return tensor
