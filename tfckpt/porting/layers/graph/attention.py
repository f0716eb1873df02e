"""The number of attention heads, which shows only in how a graph reshapes its queries."""

from collections.abc import Iterator

from tfckpt.eager.forward.records import Operand, Step
from tfckpt.porting.layers.graph.wiring import ADDS, DIVIDES, Found, Wiring

_MOVING = (*ADDS, *DIVIDES, "Mul", "Reshape", "Transpose", "Split")
_MASKING = (*ADDS, *DIVIDES, "Mul", "Sub", "Reshape", "Select", "SelectV2")
_PRODUCTS = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")


def heads_after(wiring: Wiring, dense: Found) -> int | None:
    """Into how many heads a dense layer's result is cut, if it makes queries or keys."""
    for step in wiring.after(dense.step.outputs[0], 8, lambda step: step.op in _MOVING):
        if step.op in _PRODUCTS and step.outputs and any(_softmaxes(wiring, step.outputs[0])):
            shape = step.outputs[0].shape or ()  # [batch, heads, queries, keys]
            return shape[1] if len(shape) == 4 else None
    return None


def _softmaxes(wiring: Wiring, scores: Operand) -> Iterator[Step]:
    later = wiring.after(scores, 6, lambda step: step.op in _MASKING)
    return (step for step in later if step.op in ("Softmax", "Exp"))
