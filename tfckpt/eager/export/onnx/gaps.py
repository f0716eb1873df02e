"""Going on past an op that cannot be translated, so that all such ops are found in one go."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from tfckpt.eager.core.dispatch import prepare
from tfckpt.eager.core.tensor import Tensor, spec_of
from tfckpt.eager.export.onnx.converters import converted_ops
from tfckpt.eager.export.onnx.nodes import site
from tfckpt.eager.export.onnx.symbols import (
    Compound,
    Gap,
    NoConversion,
    Symbol,
    UnknownRank,
    follows_gap,
)
from tfckpt.eager.graph.node_outputs import output_dtype
from tfckpt.eager.graph.simplify import Task
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt_formats import dtypes
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.graphs import structure


def gap_for(task: Task, inputs: Sequence[Tensor], error: Exception) -> list[Tensor]:
    """Outputs for the task, with what is known of their dtypes and shapes."""
    work, here = task.work, site()
    described = structure.Node(work.name, work.op, (), (), work.attrs)
    positions = range(max(task.outputs, default=0) + 1)
    specs = [TensorSpec(None, output_dtype(described, at) or dtypes.float32) for at in positions]
    with suppress(CheckpointError):
        operation = prepare(work.op, work.attrs).bind([each.dtype for each in inputs])
        shapes = operation.infer([spec_of(each) for each in inputs])
        specs[: len(shapes)] = map(TensorSpec, shapes, operation.output_dtypes)

    reason: str | None = str(error)
    is_own_fault = isinstance(error, NoConversion) and not isinstance(error, UnknownRank)
    if follows_gap(inputs) and not is_own_fault:
        reason = None if work.op in converted_ops() else ""
    parts = [p for each in inputs for p in (each.parts if isinstance(each, Compound) else [each])]
    gap = Gap(work.op, parts, {}, here.scope, work.name, reason=reason)
    outputs: list[Tensor] = [Symbol(spec.dtype, spec.shape, here.scope, gap) for spec in specs]
    if task.has_effect:
        here.lost_effects.append(gap)
    return outputs
