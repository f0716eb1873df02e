"""Making one ONNX node, in a dtype that runtimes have a kernel for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfckpt.eager.core import context
from tfckpt.eager.core.tensor import Tensor, static_value, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.export.onnx.symbols import Gap, NoConversion, Node, Scope, Symbol
from tfckpt.eager.opdef.specs import Shape
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

OPSETS = {"": 18, "ai.onnx.ml": 2}  # onnxruntime has read these since 1.14.
IR_VERSION = 8
_MOST_SHOWN_ELEMENTS = 64  # Of a constant that may decide a shape.

# Ops that onnxruntime runs in every dtype that ONNX allows them.
_ANY_DTYPE = frozenset(
    {"Cast", "Concat", "Expand", "Gather", "GatherElements", "GatherND", "Identity", "Reshape"}
    | {"ReverseSequence", "Shape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze", "Equal"}
    | {"And", "Or", "Not", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "BitShift"}
    | {"SequenceAt", "SequenceInsert", "SplitToSequence", "ConcatFromSequence"}
)
_UNSIGNED_TOO = frozenset(
    {"Abs", "Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Sign"}
    | {"Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)
_FLOAT32_ONLY = frozenset(
    {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan", "Erf", "Det"}
    | {"Elu", "Selu", "LeakyRelu", "Softplus", "Softsign", "Conv", "ConvTranspose", "LRN"}
    | {"AveragePool", "GlobalAveragePool", "MaxPool", "Resize", "Multinomial"}
)


class Site:
    """Where nodes are being made. It is the tracer of the thread that translates."""

    def __init__(self) -> None:
        self.scope = Scope()
        self.origin = ""
        self.tasks_run = 0
        self.variables: dict[Buffer, Tensor] = {}  # The values here of those that change.
        self.changed: dict[Buffer, None] = {}
        self.weights: dict[Buffer, Tensor] = {}  # The values that variables start with.
        self.lost_effects: list[Gap] = []
        self.left_out: dict[str, None] = {}

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer


def site() -> Site:
    return cast(Site, context.current().tracer)


def element_type(dtype: DType) -> int:
    if dtype.is_complex or not dtype.is_numpy_compatible:
        raise NoConversion(f"onnxruntime has no {dtype} tensors")
    return int(helper.np_dtype_to_tensor_dtype(dtype.numpy))


def type_of(tensor: Tensor) -> onnx.TypeProto:
    if getattr(tensor, "is_sequence", False):
        element = helper.make_tensor_type_proto(element_type(tensor.dtype), None)
        return helper.make_sequence_type_proto(element)
    return helper.make_tensor_type_proto(element_type(tensor.dtype), tensor.shape)


@cache
def schema_of(op: str) -> onnx.defs.OpSchema:
    domain = "" if onnx.defs.has(op) else "ai.onnx.ml"
    return onnx.defs.get_schema(op, OPSETS[domain], domain)


def as_input(value: Any) -> Tensor | None:
    """A Python number or list is int64, as ONNX wants its axes and sizes."""
    if value is None or isinstance(value, Tensor):
        return value
    return wrap(value if isinstance(value, np.ndarray) else np.array(value, np.int64))


def emit(op: str, inputs: Sequence[Tensor | None], count: int, **attrs: Any) -> list[Tensor]:
    """The `count` outputs of a new node."""
    schema = schema_of(op)
    formal = [schema.inputs[min(at, len(schema.inputs) - 1)] for at in range(len(inputs))]
    data = [each if p.type_str == "T" else None for each, p in zip(inputs, formal, strict=True)]
    dtype = next((each.dtype for each in data if each is not None), None)
    if dtype is None or (wide := _computed_in(op, dtype)) is dtype:
        return _emit(op, inputs, count, attrs)
    widened = [a if b is None else converted(b, wide) for a, b in zip(inputs, data, strict=True)]
    results = [schema.outputs[min(at, len(schema.outputs) - 1)] for at in range(count)]
    return [
        converted(output, dtype) if result.type_str == "T" else output
        for output, result in zip(_emit(op, widened, count, attrs), results, strict=True)
    ]


def converted(x: Tensor, dtype: DType) -> Tensor:
    if (value := static_value(x)) is not None:
        return wrap(value.astype(dtype.numpy))
    return _emit("Cast", [x], 1, {"to": element_type(dtype)})[0]


def _computed_in(op: str, dtype: DType) -> DType:
    if op in _ANY_DTYPE or dtype is dtypes.string:
        return dtype
    if op in _FLOAT32_ONLY:
        return dtype if dtype is dtypes.float16 else dtypes.float32
    if dtype.is_floating:
        return dtypes.float32 if dtype.size < 4 else dtype
    if dtype.size < 4:
        return dtypes.int32
    return dtypes.int64 if dtype.kind == "uint" and op not in _UNSIGNED_TOO else dtype


def _emit(
    op: str, inputs: Sequence[Tensor | None], count: int, attrs: dict[str, Any]
) -> list[Tensor]:
    here = site()
    node = Node(op, inputs, attrs, here.scope, here.origin)
    for found in _output_types(node, count):
        is_sequence = found.HasField("sequence_type")
        tensor = found.sequence_type.elem_type.tensor_type if is_sequence else found.tensor_type
        dtype = dtypes.from_numpy(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        Symbol(dtype, _shape_in(tensor), here.scope, node).is_sequence = is_sequence
    return [*node.outputs]


def _output_types(node: Node, count: int) -> list[onnx.TypeProto]:
    """Ask ONNX, which also checks the node."""
    names = ["" if each is None else f"input_{at}" for at, each in enumerate(node.inputs)]
    given = {name: x for name, x in zip(names, node.inputs, strict=True) if x is not None}
    values = {
        name: numpy_helper.from_array(value)
        for name, x in given.items()
        if x.dtype.is_integer
        and (value := static_value(x)) is not None
        and value.size <= _MOST_SHOWN_ELEMENTS
    }
    outputs = [f"output_{at}" for at in range(count)]
    schema = schema_of(node.op)
    proto = helper.make_node(node.op, names, outputs, domain=schema.domain, **node.attrs)
    types = {name: type_of(x) for name, x in given.items()}
    opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, proto, types, values, opset_imports=opsets
        )
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise NoConversion(f"ONNX's {node.op} refuses it: {error}") from None
    return [found[name] for name in outputs]


def _shape_in(tensor: Any) -> Shape:
    if not tensor.HasField("shape"):
        return None
    return tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
