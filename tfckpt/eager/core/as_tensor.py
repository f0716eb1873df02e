"""Making tensors of Python values, and fitting the arguments of a call to an op's signature."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.operators import Operators, stacked
from tfckpt.eager.core.python_values import to_array
from tfckpt.eager.core.tensor import Tensor, wrap
from tfckpt.eager.errors import OpError
from tfckpt.eager.opdef.registry import OpDef
from tfckpt.eager.opdef.signature import Arg
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType


def as_tensor(value: Any, dtype: DType | None = None) -> Tensor:
    """A tensor for anything. `dtype` is for Python values; tensors and variables keep theirs."""
    if isinstance(value, Tensor):
        return value
    if hasattr(value, "_as_tensor"):  # Variables and sparse gradients.
        return value._as_tensor(dtype)  # type: ignore[no-any-return]
    if isinstance(value, list | tuple) and (inner := _first_tensor(value)) is not None:
        return stacked([as_tensor(item, inner.dtype) for item in value])
    return wrap(*to_array(value, dtype))


def _first_tensor(values: Sequence[Any]) -> Operators | None:
    if set(map(type, values)) <= {int, float, bytes, str}:
        return None
    for value in values:
        found = _first_tensor(value) if isinstance(value, list | tuple) else value
        if isinstance(found, Operators):
            return found
    return None


def fit_inputs(
    op: OpDef, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> tuple[list[Tensor], tuple[int | None, ...]]:
    """The inputs of a call as a flat list of tensors, and the length of each list among them."""
    if len(inputs) != len(op.inputs):
        names = ", ".join(arg.name for arg in op.inputs)
        raise OpError(f"{op.name} takes {len(op.inputs)} inputs ({names}), not {len(inputs)}")
    args: list[Arg] = []
    values: list[Any] = []
    sizes: list[int | None] = []
    for arg, given in zip(op.inputs, inputs, strict=True):
        if not arg.is_list:
            args.append(arg)
            values.append(given)
            sizes.append(None)
        elif isinstance(given, list | tuple):
            args += [arg] * len(given)
            values += given
            sizes.append(len(given))
        else:
            raise OpError(f"{op.name}: {arg.name} is a list of tensors, not {reprlib.repr(given)}")

    # Values with a dtype of their own go first, so that plain numbers can follow them.
    bound: dict[str | None, DType] = {}
    untyped = []
    for place, value in enumerate(values):
        arg = args[place]
        if not isinstance(value, Tensor):
            if isinstance(value, _UNTYPED):
                untyped.append(place)
                continue
            own = arg.dtype if arg.dtype is dtypes.resource else None
            value = values[place] = _converted(op, arg, value, own)
        bound.setdefault(arg.type_attr, value._dtype)
    if len(untyped) > 1:  # In `AddV2(1, 2.5)` the float decides.
        untyped.sort(key=lambda place: type(values[place]) is int)
    for place in untyped:
        arg = args[place]
        dtype = arg.dtype
        if arg.type_attr:
            dtype = bound.get(arg.type_attr) or _asked_dtype(op, arg, attrs, values[place])
        values[place] = _converted(op, arg, values[place], dtype)
        bound.setdefault(arg.type_attr, values[place]._dtype)
    return values, tuple(sizes)


_UNTYPED = (float, int, list, tuple, complex, str, bytes, range, np.generic)


def _asked_dtype(op: OpDef, arg: Arg, attrs: Mapping[str, Any], value: Any) -> DType | None:
    """The dtype for plain numbers that no tensor decides, if not the one natural to them."""
    attribute = op.attributes[arg.type_attr or ""]
    if attrs.get(attribute.name) is not None:
        return attribute.convert(op.name, attrs[attribute.name])  # type: ignore[no-any-return]
    if isinstance(value, list | tuple) and not value and not attribute.allows(dtypes.float32):
        return dtypes.int32 if attribute.allows(dtypes.int32) else None
    return None


def _converted(op: OpDef, arg: Arg, value: Any, dtype: DType | None) -> Tensor:
    try:
        return as_tensor(value, dtype)
    except OpError as error:
        raise type(error)(f"{op.name}, input {arg.name}: {error}") from None
