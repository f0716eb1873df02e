"""Building a graph from the ops that Python code executes on symbolic tensors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tfckpt.eager.core import context, nest
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import notify
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.recorded_step import CustomStep, Differentiable
from tfckpt.eager.core.tensor import Tensor, spec_of, static_value
from tfckpt.eager.core.variables import variable_of
from tfckpt.eager.errors import OpError
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec, is_known
from tfckpt.eager.tracing import subgraphs
from tfckpt_formats.graphs.structure import Function, FunctionName, Graph, Node, Ref

_MOST_KNOWN = 4096  # Elements of a result that is worked out while tracing, such as a shape.
_function_numbers = itertools.count(1)


class Symbolic(Tensor):
    """The output of a node. It has a value only if shapes and integer constants settle that."""

    def __init__(self, trace: Trace, ref: Ref, spec: TensorSpec) -> None:
        self.trace, self.ref, self._spec, self._dtype = trace, ref, spec, spec.dtype

    @property
    def shape(self) -> Any:
        return self._spec.shape

    def _peek(self) -> Array | None:
        return self._spec.value

    def _resolve(self) -> Any:
        if self._spec.value is None:
            raise OpError(
                f"{str(self.ref)!r} is being traced in {self.trace.name}, so it has no value. "
                "Decide with an op such as Select, If or While, or call "
                "eager.run_functions_eagerly(True)"
            )
        return self._spec.value

    def __repr__(self) -> str:
        return f"<symbolic Tensor {str(self.ref)!r} {self._summary()}>"


class Trace:
    """One function in the making. That of a branch or a loop has the `outer` one around it."""

    def __init__(self, name: str, outer: Trace | None = None) -> None:
        self.name, self.outer = name, outer
        self.library: dict[str, Function] = outer.library if outer else {}
        self.nodes: dict[str, Node] = {}
        self.parameters: dict[str, TensorSpec] = {}
        self.lifted: dict[int, tuple[Tensor, Ref]] = {}  # Outer tensors, to be passed in.
        self._constants: dict[int, tuple[Tensor, Ref]] = {}
        self._uses: dict[str, int] = {}
        self._last_effect: tuple[str, ...] = ()

    def parameter(self, name: str, spec: TensorSpec) -> Symbolic:
        name = self._unique(name)
        self.parameters[name] = TensorSpec(spec.shape, spec.dtype)
        return Symbolic(self, Ref(name), self.parameters[name])

    def run(self, python: Callable[[], Any]) -> Any:
        """Trace a call, and give what it returns with a tensor or None at each leaf."""
        with context.tracing(self), context.Scope(recorders=(_CustomGradients(self),)):
            return nest.map_leaves(lambda leaf: leaf if leaf is None else as_tensor(leaf), python())

    def function(self, results: Sequence[Tensor], unused: Sequence[Tensor] = ()) -> Function:
        """Finish. `unused` are outer tensors to take as the last parameters, in this order."""
        outputs = [
            self.add("Identity", [each], {"T": each.dtype}, [spec_of(each)]) for each in results
        ]
        own = {name: spec.dtype for name, spec in self.parameters.items()}
        outer = {self.ref_of(each).node: each.dtype for each in unused}
        named = {f"result_{at}": (each.ref, each.dtype) for at, [each] in enumerate(outputs)}
        name = FunctionName(f"{self.name}_{next(_function_numbers)}")
        return Function(
            name, own | outer, named, self._last_effect, Graph(self.nodes, self.library)
        )

    def record(self, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
        if subgraphs.needs_node(operation, inputs):
            inputs, outputs = subgraphs.add_control_flow(self, operation, inputs)
            notify(operation, inputs, outputs)
            return outputs
        if operation.composite:
            return operation.expand(inputs)
        specs = _output_specs(operation, inputs)
        stateful = operation.definition.stateful
        return [*self.add(operation.name, inputs, operation.attrs, specs, stateful)]

    def add(
        self,
        op: str,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        outputs: Sequence[TensorSpec],
        stateful: bool = False,
    ) -> list[Symbolic]:
        """Stateful nodes run in the order that they were added in."""
        refs, name = tuple(map(self.ref_of, inputs)), self._unique(op.strip("<>"))
        self.nodes[name] = Node(name, op, refs, self._last_effect if stateful else (), attrs)
        if stateful:
            self._last_effect = (name,)
        return [Symbolic(self, Ref(name, at), spec) for at, spec in enumerate(outputs)]

    def ref_of(self, tensor: Tensor) -> Ref:
        if isinstance(tensor, Symbolic) and tensor.trace is self:
            return tensor.ref
        if known := self._constants.get(id(tensor)) or self.lifted.get(id(tensor)):
            return known[1]
        if self.outer and (isinstance(tensor, Symbolic) or tensor.dtype.kind in _LIFTED_KINDS):
            self.lifted[id(tensor)] = tensor, Ref(self._unique("captured"))
        elif isinstance(tensor, Symbolic):
            raise OpError(f"{tensor!r} has leaked from the trace of {tensor.trace.name}")
        else:
            [node] = self.add(
                "Const", [], {"value": tensor, "dtype": tensor.dtype}, [spec_of(tensor)]
            )
            self._constants[id(tensor)] = tensor, node.ref
        return self.ref_of(tensor)

    def redirect(self, tensor: Tensor, to: Symbolic) -> None:
        """Have a tensor stand for another node from now on."""
        if isinstance(tensor, Symbolic):
            tensor.trace, tensor.ref = self, to.ref
        else:
            self._constants[id(tensor)] = tensor, to.ref

    def _unique(self, base: str) -> str:
        name = base
        while name in self._uses:
            self._uses[base] += 1
            name = f"{base}_{self._uses[base]}"
        self._uses[name] = 0
        return name


# What a tape outside a branch may be watching, and so has to see going in.
_LIFTED_KINDS = ("opaque", "float", "complex")


class _CustomGradients:
    """Listens like a tape, so that a custom gradient becomes part of the graph."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def record(
        self, operation: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        if isinstance(operation, CustomStep) and not operation.sparse:
            subgraphs.add_custom_gradient(self._trace, operation, inputs, outputs)


def _output_specs(operation: Operation, inputs: Sequence[Tensor]) -> list[TensorSpec]:
    shapes = operation.infer([*map(spec_of, inputs)])
    if inputs and (variable := variable_of(inputs[0])) is not None:
        shapes = _shapes_from(variable.shape, operation, inputs) or shapes
    values = _known_values(operation, inputs, shapes)
    if values is not None:
        return [
            TensorSpec(v.shape, t, v) for v, t in zip(values, operation.output_dtypes, strict=True)
        ]
    return [*map(TensorSpec, shapes, operation.output_dtypes)]


def _shapes_from(shape: Shape, operation: Operation, inputs: Sequence[Tensor]) -> list[Shape]:
    """A shape rule sees only a handle, and not the variable's shape."""
    if operation.name == "ReadVariableOp":
        return [shape]
    if operation.name == "ResourceGather" and shape and inputs[1].shape is not None:
        return [(*inputs[1].shape, *shape[operation.attrs["batch_dims"] + 1 :])]
    return []


def _known_values(
    operation: Operation, inputs: Sequence[Tensor], shapes: list[Shape]
) -> list[Array] | None:
    small = all(
        is_known(shape) and math.prod(filter(None, shape or ())) <= _MOST_KNOWN for shape in shapes
    )
    exact = all(dtype.is_integer or dtype.is_bool for dtype in operation.output_dtypes)
    if operation.definition.stateful or not (small and exact):
        return None
    values = [static_value(tensor) for tensor in inputs]
    reads_shapes = operation.definition.role is Role.SHAPE
    if reads_shapes and all(is_known(tensor.shape) for tensor in inputs):
        values = [np.broadcast_to(np.zeros((), bool), tensor.shape) for tensor in inputs]
    if any(value is None for value in values):
        return None
    with suppress(OpError):  # It may be in a branch that is never taken.
        return operation.compute(values)
    return None
