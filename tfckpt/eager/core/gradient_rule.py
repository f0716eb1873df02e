"""What both modes of differentiation share: applying one op's gradient rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt.eager.core.constant import constant
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.indexed_slices import Gradient, densified
from tfckpt.eager.core.recorded_step import Differentiable
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.registry import Call, pass_through
from tfckpt.eager.opdef.signature import grouped
from tfckpt.eager.opdef.specs import are_compatible
from tfckpt_formats import dtypes

# The dtypes that carry a gradient. That of a variable's handle is the variable's.
TRAINABLE = {d.name for d in dtypes.ALL if d.is_floating or d.is_complex} | {"resource"}


def zeros_like(tensor: Tensor) -> Tensor | None:
    """The gradient of an output that was not used, or None if it could not have one."""
    if tensor.dtype.is_floating or tensor.dtype.is_complex:
        return execute("ZerosLike", tensor)  # type: ignore[no-any-return]
    return None


def make_call(
    step: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor], needs: Sequence[bool]
) -> Call:
    if _has_lists(step.input_sizes):
        inputs = grouped(inputs, step.input_sizes)
        needs = [n is True or any(n or ()) for n in grouped(needs, step.input_sizes)]
    if _has_lists(step.output_sizes):
        outputs = grouped(outputs, step.output_sizes)
    return Call(step.name, inputs, outputs, step.attrs, needs)


def _has_lists(sizes: tuple[int | None, ...]) -> bool:
    return sizes.count(None) < len(sizes)


def backpropagate(
    step: Differentiable,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    gradients: Sequence[Any],
    needs: Sequence[bool],
) -> list[Gradient | None]:
    """The gradient of each flat input that needs one, from those of the flat outputs."""
    assert step.grad is not None
    if not (step.grad is pass_through or getattr(step, "sparse", False)):
        gradients = [
            zeros_like(output) if gradient is None else densified(gradient)
            for output, gradient in zip(outputs, gradients, strict=True)
        ]
    if _has_lists(step.output_sizes):
        gradients = grouped(gradients, step.output_sizes)
    call = make_call(step, inputs, outputs, needs)
    results = flatten_rule(step.name, step.grad(call, *gradients), step.input_sizes, call.needs)
    return [
        _checked(step, tensor, result() if callable(result) else result) if needed else None
        for tensor, result, needed in zip(inputs, results, needs, strict=True)
    ]


def flatten_rule(
    name: str, result: Any, sizes: tuple[int | None, ...], needs: Sequence[bool]
) -> list[Any]:
    """What a rule returned, as one item for each flat argument."""
    alone = not isinstance(result, tuple | list)
    if len(sizes) == 1 and sizes[0] is not None and not alone:
        alone = not (len(result) == 1 and isinstance(result[0], tuple | list))
    items = [result] if alone else list(result)
    if len(items) > len(sizes):
        raise GradientError(f"the rule of {name} gave {len(items)} values for {len(sizes)}")
    items += [None] * (len(sizes) - len(items))
    if not _has_lists(sizes):
        return items
    flat = []
    for item, size, needed in zip(items, sizes, needs, strict=True):
        if size is None:
            flat.append(item)
            continue
        group = (item() if callable(item) else item) if needed else None
        if group is not None and len(group) != size:
            raise GradientError(f"the rule of {name} gave {len(group)} values for {size}")
        flat += [None] * size if group is None else group
    return flat


def _checked(step: Differentiable, tensor: Tensor, gradient: Any) -> Gradient | None:
    """A wrong rule is caught where it is, rather than broadcast into a wrong answer."""
    if gradient is None or tensor._dtype is dtypes.resource:
        return gradient  # type: ignore[no-any-return]
    if not isinstance(gradient, Gradient):
        gradient = constant(gradient, tensor._dtype)
    if type(gradient) is Tensor is type(tensor):
        fits = gradient.shape == tensor.shape
    else:
        fits = not step.from_user or are_compatible(gradient.shape, tensor.shape)
    if gradient.dtype is not tensor._dtype or not fits:
        raise GradientError(
            f"the gradient of {step.name} is {gradient.dtype} of shape {gradient.shape}, "
            f"for an input that is {tensor.dtype} of shape {tensor.shape}"
        )
    return gradient  # type: ignore[no-any-return]
