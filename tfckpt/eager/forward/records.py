"""What users are given about a graph: suggested outputs, and a forward pass step by step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from tfckpt.eager.opdef.specs import Shape, TensorSpec

Kind = Literal["input", "variable", "constant", "step"]


@dataclass(frozen=True)
class Suggestion:
    """A tensor that may be a model's prediction, with what it takes to compute it.

    Attributes:
        fetch: The tensor's name, for `Model.run`.
        inputs: A `TensorSpec` for each tensor that must be fed, by name: placeholders, and the
            outputs of an input pipeline.
        switches: The value for inference of each input that turns training on or off, such as
            `keep_prob`. One that has no default is among the `inputs` too.
        is_clear: True for the first suggestion only, and only if no other network in the graph
            is nearly as likely.

    Example:
        >>> best = tfckpt.load_model("sample_checkpoints/v2").suggestions[0]
        >>> best.fetch, best.inputs["ids:0"].shape
        ('logits:0', (None, 4))
    """

    fetch: str
    inputs: dict[str, TensorSpec]
    switches: dict[str, bool | int | float]
    is_clear: bool = False


@dataclass(frozen=True)
class Operand:
    """A tensor that a `Step` takes or gives.

    Attributes:
        name: A variable's name in `model.variables`, or a tensor's name for `model.run`.
        kind: "input", "variable", "constant", or "step" for the result of one.
        dtype: The name of its dtype, or None if nothing tells.
        shape: With None for an unknown size, or None if even the rank is unknown.
        value: The elements of a small constant, or None. Sizes that the graph computes from
            shapes count as constant, with None for those that depend on the inputs.

    Example:
        >>> model = tfckpt.load_model("sample_checkpoints/v2")
        >>> model.forward_pass().steps[-1].inputs[1]
        Operand(name='output/bias', kind='variable', dtype='float32', shape=(3,), value=None)
    """

    name: str
    kind: Kind
    dtype: str | None
    shape: Shape
    value: Any = None


@dataclass(frozen=True)
class Step:
    """One op of a `ForwardPass`.

    Attributes:
        name, op: The node's name, and its op.
        inputs, outputs: An `Operand` for each input, and for each output that is used.
        attrs: The attributes that are neither at their default nor implied by the operands.
        loop_depth: How many TF1 loops are around it.
        bodies: For an If, a Case or a While, the `ForwardPass` of each function that it calls.

    Example:
        >>> model = tfckpt.load_model("sample_checkpoints/v2")
        >>> model.forward_pass("activations").steps[-1].outputs[0].shape
        (None, 32)
    """

    name: str
    op: str
    inputs: list[Operand]
    outputs: list[Operand]
    attrs: dict[str, Any]
    loop_depth: int
    bodies: dict[str, ForwardPass]


@dataclass(frozen=True)
class ForwardPass:
    """What `Model.forward_pass` gives: the ops from some inputs to some outputs.

    Attributes:
        inputs, outputs: An `Operand` for each.
        steps: Each `Step`, in running order.
        notes: What `Model.training_notes` says of it.

    Example:
        >>> model = tfckpt.load_model("sample_checkpoints/v2")
        >>> [each.name for each in model.forward_pass().inputs]
        ['ids:0']
    """

    inputs: list[Operand]
    steps: list[Step]
    outputs: list[Operand]
    notes: list[str] = field(default_factory=list)
