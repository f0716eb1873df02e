"""The shapes that an op would give, without running it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt.eager.core.as_tensor import fit_inputs
from tfckpt.eager.core.dispatch import bind_arguments
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor, spec_of
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.opdef.registry import OpDef, find
from tfckpt.eager.opdef.signature import Arg
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec
from tfckpt_formats import dtypes


class _Described(Tensor):
    """Stands for an input of which only a spec is known."""

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._dtype = spec.dtype

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    def _peek(self) -> Array | None:
        return self._spec.value


def infer_shapes(op_name: str, /, *inputs: Any, **attrs: Any) -> list[Shape]:
    """Find the shapes that an op would give, without running it.

    Args:
        op_name: One of `eager.list_ops()`.
        *inputs: For each, a `TensorSpec`, a tensor, or just a shape, with None for an unknown
            size or rank. For an input that must be integers, a list is its value: `[-1, 4]`
            for the shape of Reshape.
        **attrs: The op's attributes.

    Returns:
        The shape of each output.

    Raises:
        OpError: There is no such op, or the inputs do not fit it.

    Example:
        >>> eager.infer_shapes("MatMul", (None, 3), (3, 5))
        [(None, 5)]
    """
    op = find(op_name)
    given, rest = bind_arguments(op, inputs, attrs)
    described = [*map(_stand_ins, op.inputs, given), *given[len(op.inputs) :]]
    pairs = _pairs(op.inputs, described)
    known = {arg.type_attr: value.dtype for arg, value in pairs if hasattr(value, "dtype")}

    def typed(arg: Arg, value: Any) -> Any:
        """A bare shape takes any dtype that the op accepts there."""
        if not _is_shape(op, arg, value):
            return value
        dtype = arg.dtype or dtypes.float32
        if arg.type_attr:
            accepted = filter(op.attributes[arg.type_attr].allows, (dtypes.float32, *dtypes.ALL))
            dtype = known.get(arg.type_attr) or rest.get(arg.type_attr) or next(accepted)
        return _Described(TensorSpec(value, dtype))

    for place, (arg, value) in enumerate(zip(op.inputs, described, strict=False)):
        is_list = arg.is_list and isinstance(value, list)
        described[place] = [typed(arg, item) for item in value] if is_list else typed(arg, value)
    tensors, sizes = fit_inputs(op, described, rest)
    operation = Operation(op, rest, [tensor.dtype for tensor in tensors], sizes)
    return operation.infer([spec_of(tensor) for tensor in tensors])


def _is_shape(op: OpDef, arg: Arg, value: Any) -> bool:
    if not isinstance(value, list):
        return value is None or isinstance(value, tuple)
    if not all(size is None or type(size) is int for size in value):
        return False
    if arg.type_attr:
        return None in value or op.attributes[arg.type_attr].allows(dtypes.float32)
    return None in value or not (arg.dtype and arg.dtype.is_integer)


def _stand_ins(arg: Arg, value: Any) -> Any:
    if arg.is_list and isinstance(value, list | tuple):
        return [_stand_ins(arg._replace(is_list=False), item) for item in value]
    if isinstance(value, Variable) and arg.dtype is not dtypes.resource:
        value = TensorSpec(value.shape, value.dtype)
    return _Described(value) if isinstance(value, TensorSpec) else value


def _pairs(args: Sequence[Arg], values: Sequence[Any]) -> list[tuple[Arg, Any]]:
    return [
        (arg, item)
        for arg, value in zip(args, values, strict=False)
        for item in (value if arg.is_list and isinstance(value, list) else [value])
    ]
