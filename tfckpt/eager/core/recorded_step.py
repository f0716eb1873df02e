"""What a tape is told of: an op, or any stretch of work with a gradient function of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from tfckpt.eager.core import context
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import Rule


class Differentiable(Protocol):
    """What a tape needs to know of a step. An `Operation` is one."""

    name: str
    attrs: dict[str, Any]
    input_sizes: tuple[int | None, ...]
    output_sizes: tuple[int | None, ...]
    grad: Rule | None
    jvp: Rule | None
    from_user: bool  # Whether its rule is worth checking even if that means waiting for a shape.


class CustomStep:
    """Any stretch of work, as one step with a gradient function of its own."""

    def __init__(self, name: str, inputs: int, outputs: int, backward: Rule, sparse: bool) -> None:
        self.name = name
        self.attrs: dict[str, Any] = {}
        self.input_sizes: tuple[int | None, ...] = (inputs,)
        self.output_sizes: tuple[int | None, ...] = (outputs,)
        self.grad: Rule | None = lambda call, gradients: backward(*gradients)
        self.jvp: Rule | None = None
        self.sparse = sparse
        self.from_user = not sparse


def record_gradient(
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    backward: Callable[..., Sequence[Any]],
    *,
    sparse: bool = False,
) -> None:
    """Tell the open tapes that `backward(*gradients of outputs)` gives those of `inputs`.

    With `sparse`, it is given sparse gradients as they are, and None in place of zeros.
    """
    recorders = context.current().recorders
    if recorders:
        step = CustomStep(name, len(inputs), len(outputs), backward, sparse)
        for recorder in recorders:
            recorder.record(step, inputs, outputs)
