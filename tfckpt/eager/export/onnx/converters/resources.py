"""Variables and lookup tables. What a call assigns to a variable is followed, and not done."""

from functools import partial
from typing import Any

from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.core.variables import variable_of
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import node
from tfckpt.eager.export.onnx.nodes import element_type, site
from tfckpt.eager.export.onnx.shorthand import (
    LARGE_BYTES,
    byte_count,
    cast,
    dims,
    joined,
    like,
    long,
    positions_among,
    rank_of,
    scattered,
    shaped,
    take,
    where,
)
from tfckpt.eager.export.onnx.symbols import Deferred, NoConversion, is_constant
from tfckpt.eager.export.onnx.tensor_lists import with_zero_row
from tfckpt.eager.graph.resources import Part
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.text.lookup import Table
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_SCATTERS = {"Update": "none", "Add": "add", "Mul": "mul", "Min": "min", "Max": "max"}


def _resource(handle: Tensor) -> object:
    if not is_constant(handle):
        raise NoConversion("its variable or table comes from elsewhere")
    return unwrap(handle)


def _buffer(handle: Tensor) -> Buffer:
    if not isinstance(buffer := _resource(handle), Buffer):
        raise NoConversion("only whole variables can change")
    return buffer


@converts("VarHandleOp")
def _new_variable(*, dtype: DType, shared_name: str) -> Tensor:
    return wrap(Buffer(dtype, shared_name), dtypes.resource)


@converts("ReadVariableOp")
def read_variable(handle: Tensor) -> Tensor:
    if isinstance(part := _resource(handle), Part):
        return run("Slice", read_variable(part.whole.handle), *map(long, part.box))
    here, buffer = site(), _buffer(handle)
    if buffer in here.variables:
        return here.variables[buffer]
    if not buffer.initialized:
        raise NoConversion(f"the variable {buffer.name!r} has no value yet")
    if buffer not in here.weights:
        here.weights[buffer] = _weights(handle, buffer)
    return here.weights[buffer]


def _weights(handle: Tensor, buffer: Buffer) -> Tensor:
    variable = variable_of(handle)
    if variable is not None and variable.origin and buffer.is_unread:
        stored = variable.origin[0].tensor(variable.origin[1])
        if stored.dtype is buffer.dtype and byte_count(stored.shape, stored.dtype) > LARGE_BYTES:
            return Deferred(stored.dtype, stored.shape, stored.read, stored.chunks)
    return wrap(buffer.share(buffer.dtype), buffer.dtype)


@converts("AssignVariableOp")
def _assign(handle: Tensor, value: Tensor) -> None:
    here, buffer = site(), _buffer(handle)
    here.variables[buffer] = value
    if buffer.initialized:
        here.changed[buffer] = None


@converts("VarIsInitializedOp")
def _is_initialized(handle: Tensor) -> Tensor:
    found = _resource(handle)
    has_value = not isinstance(found, Buffer) or found.initialized or found in site().variables
    return like(has_value, dtypes.bool_)


@converts("ResourceGather")
def _gather(handle: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    batch = batch_dims + rank_of(indices) if batch_dims < 0 else batch_dims
    return run("GatherV2", read_variable(handle), indices, batch, batch_dims=batch)


@converts("ResourceStridedSliceAssign")
def _assign_slice(handle: Tensor, *inputs: Tensor, **attrs: Any) -> None:
    _assign(handle, run("TensorStridedSliceUpdate", read_variable(handle), *inputs, **attrs))


def _scatter(reduction: str, handle: Tensor, rows: Tensor, updates: Tensor) -> None:
    value = read_variable(handle)
    updates = run("BroadcastTo", updates, joined(dims(rows), dims(value)[1:]))
    _assign(handle, scattered(value, rows, updates, reduction))


def _scatter_nd(verb: str, handle: Tensor, *inputs: Tensor) -> None:
    _assign(handle, run(f"TensorScatter{verb}", read_variable(handle), *inputs))


converts("AssignAddVariableOp")(
    lambda handle, delta: _assign(handle, read_variable(handle) + delta)
)
converts("AssignSubVariableOp")(
    lambda handle, delta: _assign(handle, read_variable(handle) - delta)
)
converts("ResourceGatherNd")(
    lambda handle, indices: run("GatherNd", read_variable(handle), indices)
)
converts("ResourceScatterSub")(
    lambda handle, rows, updates: _scatter("add", handle, rows, -updates)
)
converts("VariableShape")(lambda handle, *, out_type: cast(dims(read_variable(handle)), out_type))
converts("DisableCopyOnRead")(lambda handle: None)
for _verb, _reduction in _SCATTERS.items():
    converts(f"ResourceScatter{_verb}")(partial(_scatter, _reduction))
for _verb in ("Update", "Add", "Sub", "Min", "Max"):
    converts(f"ResourceScatterNd{_verb}")(partial(_scatter_nd, _verb))


def _table(handle: Tensor) -> Table:
    if not isinstance(table := _resource(handle), Table) or not table.ready:
        raise NoConversion("its table has not been filled")
    return table


@converts("LookupTableFindV2")
def _find(handle: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    table = _table(handle)
    if table.key_shape or keys.dtype.is_floating:
        raise NoConversion("only integers and strings can be keys")
    known, values = Table.export(table)
    places = positions_among(keys, known)
    found = take(with_zero_row(wrap(values)), places)
    is_missing = (places == -1)[(..., *[None] * len(table.value_shape))]
    return shaped(where(is_missing, default, found), found.shape)


converts("LookupTableSizeV2")(lambda handle: long(len(_table(handle).entries)))


@converts("AsString")
def _as_string(x: Tensor, *, width: int) -> Tensor:
    if not x.dtype.is_integer or width > 0:
        raise NoConversion("only integers can be written, and without a width")
    return node("Cast", long(x), to=element_type(dtypes.string))
