"""The variables and tables of a graph. They are made once, and shared by name between calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tfckpt.eager.core import context
from tfckpt.eager.core.dispatch import execute, prepare
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.graph.flatten import Work
from tfckpt.eager.graph.graph_ops import role_of
from tfckpt.eager.graph.node_kernels import Kernel
from tfckpt.eager.opdef.roles import Role
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import DataLossError

_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's shared name for no sharing.


class Part(NamedTuple):
    """A partition. To the graph it is a variable; to the user, a box of the whole variable."""

    whole: Variable
    box: Box

    @property
    def dtype(self) -> DType:
        return self.whole.dtype


class Resources:
    def __init__(self, share_variables: bool = True) -> None:
        """TF2 tells variables apart by object, and may well give two the same name."""
        self._share_variables = share_variables
        self._handles: dict[tuple[bool, str], Tensor] = {}
        self.has_parts = False

    def _key(self, work: Work) -> tuple[bool, str]:
        is_variable, shared = role_of(work.op) is Role.VARIABLE, work.attrs.get("shared_name")
        if not isinstance(shared, bytes) or shared in (b"", _ANONYMOUS):
            return is_variable, work.name
        if is_variable and not self._share_variables:
            return is_variable, work.name
        return is_variable, shared.decode(errors="surrogateescape")

    def bind(self, work: Work, resource: Variable | Part | Buffer) -> None:
        self.has_parts |= isinstance(resource, Part)
        handle = (
            resource.handle if isinstance(resource, Variable) else wrap(resource, dtypes.resource)
        )
        self._handles[self._key(work)] = handle

    def handle(self, work: Work, inputs: Sequence[Tensor]) -> Tensor:
        key = self._key(work)
        if key not in self._handles:
            if role_of(work.op) is Role.VARIABLE:
                self.bind(work, Buffer(declared_dtype(work), work.name))
            else:
                with context.isolated():
                    [self._handles[key]] = prepare(work.op, work.attrs)(inputs)
        return self._handles[key]


def declared_dtype(variable: Work) -> DType:
    dtype = variable.attrs.get("dtype")
    if not isinstance(dtype, DType):
        raise DataLossError(f"the variable {variable.name!r} has no dtype")
    return dtype


def run_on_variable(op: str, handle: Tensor, *rest: Tensor, **attrs: Any) -> Any:
    """Run an op on a variable or a partition, whose dtype need not be known."""
    if op == "ReadVariableOp":
        attrs["dtype"] = getattr(unwrap(handle), "dtype", None)

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        result = execute(op, *inputs, **attrs)
        return [] if result is None else [result]

    return next(iter(taking_parts(op, run)([handle, *rest])), None)


def taking_parts(op: str, run: Kernel) -> Kernel:
    """Let an op on a variable work on a partition too. Gradients reach the whole variable."""

    def run_on_part(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        part = unwrap(inputs[0]) if inputs and inputs[0].dtype is dtypes.resource else None
        if not isinstance(part, Part):
            return run(inputs)
        start, shape = part.box
        value = execute("Slice", part.whole.read_value(), start, shape)
        if op == "ReadVariableOp":
            return [value]
        if op in ("ResourceGather", "ResourceGatherNd"):
            return [execute(op.removeprefix("Resource"), value, *inputs[1:])]
        scratch = Buffer(part.dtype, part.whole.name, lambda: unwrap(value))
        outputs = run([wrap(scratch, dtypes.resource), *inputs[1:]])
        if not outputs and scratch.borrow(part.dtype) is not unwrap(value):
            whole = unwrap(part.whole.read_value()).copy()
            whole[part.box.index] = scratch.borrow(part.dtype)
            part.whole.assign(wrap(whole, part.dtype))
        return outputs

    return run_on_part
