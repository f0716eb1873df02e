"""The one way to run an op. Tracing, devices, executors and tapes all hook in at `dispatch`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tfckpt.eager.core.as_tensor import as_tensor, fit_inputs
from tfckpt.eager.core.context import State, thread
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.placement import run_placed
from tfckpt.eager.core.python_values import is_small_ints
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.errors import OpError
from tfckpt.eager.opdef.registry import OpDef, find
from tfckpt.eager.opdef.signature import grouped
from tfckpt_formats.dtypes import DType

if TYPE_CHECKING:
    from tfckpt.eager.core.recorded_step import Differentiable

_MOST_CACHED = 4096
_PLAIN_ATTRS = {bool, int, float, str, bytes, type, type(None), DType}

Key = tuple[Any, ...]  # An op's name, its attributes if it was given any, and what its inputs are.

_operations: dict[Key, Operation] = {}


def execute(op_name: str, /, *inputs: Any, **attrs: Any) -> Any:
    """Run any op, under TensorFlow's names for it and its attributes, as `tf.raw_ops` does.

    Args:
        op_name: One of `eager.list_ops()`.
        *inputs: Tensors, variables, arrays or Python values; a list for an input that is one.
        **attrs: The op's attributes, and any inputs that are given by name.

    Returns:
        A tensor; a list if the output is a list; a tuple for several outputs; None for none.

    Raises:
        UnknownOpError: No op has that name.
        DTypeError: A dtype is not accepted, or two differ. Nothing is promoted.
        OpError: A shape, a value or an attribute is wrong.

    Example:
        >>> eager.execute("MatMul", [[1, 2]], [[3, 4]], transpose_b=True)
        <Tensor int32[1, 1] on CPU:0: [[11]]>
    """
    if len(inputs) == 2 and not attrs and thread.state.idle:
        # Two plain tensors, and nothing to hook in: on small arrays this saves a quarter.
        x, y = inputs
        if type(x) is Tensor is type(y):
            operation = _operations.get((op_name, x._dtype.name, y._dtype.name))
            if operation is not None and operation.array_dtype is not None:
                return operation.compute_one((x._value, y._value))

    start: Key = (op_name, _attrs_key(attrs)) if attrs else (op_name,)
    key = start
    for value in inputs:
        key += (value._dtype.name if isinstance(value, Tensor) else None,)
    operation = _operations.get(key)
    tensors: Sequence[Tensor] = inputs
    if operation is None:  # Not yet seen, or not all tensors.
        operation, tensors = _bind_loosely(start, inputs, attrs)

    outputs = dispatch(operation, tensors)
    if operation.array_dtype is not None:
        return outputs[0]
    sizes = operation.output_sizes
    if len(sizes) > 1:
        return tuple(grouped(outputs, sizes))
    return None if not sizes else outputs[0] if sizes[0] is None else outputs


def _attrs_key(attrs: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """What tells these attributes from all others, or None if they are not worth keeping."""
    key: tuple[Any, ...] = ()
    for name, value in attrs.items():
        kind = type(value)
        if kind is float:
            key += (name, kind, repr(value))  # As text, because 0.0 == -0.0 and nan != nan.
        elif kind in _PLAIN_ATTRS:
            key += (name, kind, value)  # The kind, because 1 == 1.0 == True.
        elif kind in (list, tuple) and _PLAIN_ATTRS.issuperset(map(type, value)):
            key += (name, repr(value))
        else:
            return None
    return key


def bind_arguments(
    op: OpDef, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Move inputs that were given by name, as to `tf.raw_ops`, out of the attributes."""
    named = [arg.name for arg in op.inputs[len(inputs) :] if arg.name in attrs]
    rest = {name: value for name, value in attrs.items() if name not in named}
    return [*inputs, *(attrs[name] for name in named)], rest


def _bind_loosely(
    start: Key, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[Operation, list[Tensor]]:
    """Bind a call whose inputs may be variables and numbers, whose kinds settle their dtypes."""
    kinds = tuple(map(_kind, inputs))
    operation = _operations.get(start + kinds)
    if operation is not None:
        try:
            return operation, list(map(as_tensor, inputs, operation.input_dtypes))
        except OpError:  # Such as 300 for a uint8. The long way names the op.
            pass
    operation, tensors = _bind(find(start[0]), inputs, attrs)
    if None not in start + kinds and operation.input_sizes == (None,) * len(inputs):
        _operations[start + kinds] = operation
    return operation, tensors


def _kind(value: Any) -> object:
    if isinstance(value, Operators):
        return value.dtype.name if isinstance(value, Tensor) else (type(value), value.dtype.name)
    return float if type(value) is float else int if is_small_ints(value) else None


def _bind(
    op: OpDef, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[Operation, list[Tensor]]:
    if len(inputs) < len(op.inputs):
        inputs, attrs = bind_arguments(op, inputs, attrs)
    tensors, sizes = fit_inputs(op, inputs, attrs)
    attrs_key = _attrs_key(attrs)
    key = (op.name, attrs_key, sizes, *[tensor._dtype.name for tensor in tensors])
    operation = _operations.get(key)
    if operation is None:
        operation = Operation(op, attrs, [tensor._dtype for tensor in tensors], sizes)
        if len(_operations) >= _MOST_CACHED:
            _operations.clear()
        if attrs_key is not None:
            _operations[key] = operation
    return operation, tensors


def dispatch(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Run a bound op on flat inputs, and tell the tapes."""
    state = thread.state
    if operation.composite or not state.direct:
        return _dispatch_hooked(state, operation, inputs)
    values = []
    for tensor in inputs:
        if not tensor._direct:
            return _dispatch_hooked(state, operation, inputs)
        values.append(tensor._value)

    if operation.array_dtype is None:
        outputs = _wrap_all(operation, inputs, operation.compute(values))
    else:
        outputs = [operation.compute_one(values)]
    if state.recorders:
        notify(operation, inputs, outputs)
    return outputs


def _wrap_all(operation: Operation, inputs: Sequence[Tensor], values: list[Any]) -> list[Tensor]:
    """A resource that passes through keeps its handle, by which tapes know a variable."""
    if operation.gives_arrays:
        return [*map(wrap, values, operation.output_dtypes)]
    handles = {id(t._value): t for t in inputs if not t._dtype.is_numpy_compatible}
    return [
        handles[id(value)] if id(value) in handles else wrap(value, dtype)
        for value, dtype in zip(values, operation.output_dtypes, strict=True)
    ]


def _dispatch_hooked(state: State, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    if state.tracer is not None:
        outputs = state.tracer.record(operation, inputs)
    elif operation.composite:
        outputs = operation.expand(inputs)
    else:
        inputs, outputs = run_placed(state, operation, inputs)
    if not operation.composite:
        notify(operation, inputs, outputs)
    return outputs


def notify(operation: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Tell this thread's tapes and accumulators that `outputs` were made of `inputs`."""
    if operation.grad is not None:
        for recorder in thread.state.recorders:
            recorder.record(operation, inputs, outputs)


class Prepared:
    """An op with fixed attributes, such as a node of a graph, to be called on flat inputs."""

    def __init__(self, definition: OpDef, attrs: Mapping[str, Any]) -> None:
        self.definition = definition
        self.attrs = {name: attrs[name] for name in attrs if name in definition.attributes}
        self._bound: dict[tuple[str, ...], Operation] = {}

    def bind(self, input_dtypes: Sequence[DType]) -> Operation:
        key = tuple([dtype.name for dtype in input_dtypes])
        if key not in self._bound:
            self._bound[key] = Operation(self.definition, self.attrs, input_dtypes)
        return self._bound[key]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        operation = self._bound.get(tuple([tensor._dtype.name for tensor in inputs]))
        return dispatch(operation or self.bind([tensor._dtype for tensor in inputs]), inputs)


def prepare(op_name: str, attrs: Mapping[str, Any]) -> Prepared:
    """Ready an op for many calls. Attributes that it does not declare are dropped."""
    return Prepared(find(op_name), attrs)
