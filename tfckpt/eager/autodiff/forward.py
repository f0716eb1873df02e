"""Forward mode: each op's tangent is computed as the op runs.

A gradient rule is linear in the gradient that it is given, so differentiating the rule itself
transposes it back into the forward derivative. No op needs a second rule that could drift.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tfckpt.eager.autodiff.tape import (
    GradientTape,
    fitted,
    matching,
    require_unconnected,
    source_tensor,
    unconnected,
)
from tfckpt.eager.core import context, nest
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.gradient_rule import (
    TRAINABLE,
    backpropagate,
    flatten_rule,
    make_call,
    zeros_like,
)
from tfckpt.eager.core.indexed_slices import IndexedSlices, densified
from tfckpt.eager.core.recorded_step import Differentiable
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.registry import pass_through
from tfckpt.eager.opdef.signature import grouped
from tfckpt_formats import dtypes


class _Tangents:
    """A tangent for each tensor that is still alive, or the error that stands in its place."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[weakref.ref[Tensor], Tensor | GradientError]] = {}

    def get(self, tensor: Tensor) -> Tensor | GradientError | None:
        found = self._by_id.get(id(tensor))
        return None if found is None else found[1]

    def set(self, tensor: Tensor, tangent: Tensor | GradientError) -> None:
        forget = partial(self._by_id.pop, id(tensor))
        self._by_id[id(tensor)] = (weakref.ref(tensor, forget), tangent)

    def __del__(self) -> None:
        self._by_id.clear()


class ForwardAccumulator:
    """Computes how the results of a `with` block change along one direction of its inputs.

    Around a `GradientTape` and its `gradient`, it gives a Hessian-vector product.

    Args:
        primals: A tensor or a variable, or lists, tuples and dicts of them.
        tangents: A direction for each, of the same shape and dtype.

    Raises:
        GradientError: A primal is given twice or is not real or complex, or a tangent does
            not fit.

    Example:
        >>> x = eager.constant([1.0, 2.0])
        >>> with eager.ForwardAccumulator(x, [0.0, 1.0]) as accumulator:
        ...     y = x * x
        >>> accumulator.jvp(y)
        <Tensor float32[2] on CPU:0: [0., 4.]>
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._tangents = _Tangents()
        pairs = zip(nest.leaves(primals), matching(primals, tangents, "tangents"), strict=True)
        for primal, tangent in pairs:
            tensor = source_tensor(primal)
            if primal.dtype.name not in TRAINABLE:
                raise GradientError(f"a primal must be real or complex, not {primal.dtype}")
            if self._tangents.get(tensor) is not None:
                raise GradientError("a primal is given twice; add its tangents up instead")
            self._tangents.set(tensor, fitted(primal, tangent, "a tangent"))

    def __enter__(self) -> Self:
        recorders = context.current().recorders
        if self in recorders:
            raise GradientError("this accumulator is recording already")
        context.update(recorders=(*recorders, self))
        return self

    def __exit__(self, *_: object) -> None:
        recorders = context.current().recorders
        context.update(recorders=tuple(each for each in recorders if each is not self))

    def jvp(self, primals: Any, *, unconnected_gradients: str = "none") -> Any:
        """Give the Jacobian-vector product of some results.

        Args:
            primals: A result, or lists, tuples and dicts of them.
            unconnected_gradients: What a result gets if it depends on no primal: "none" for
                None, or "zero".

        Returns:
            The tangent of each, nested in the same way.

        Raises:
            GradientError: A result depends on an op that has no gradient.
        """
        require_unconnected(unconnected_gradients)

        def tangent_of(result: Any) -> Any:
            if isinstance(result, IndexedSlices):
                values = tangent_of(result.values)
                return None if values is None else replace(result, values=values)
            tangent = self._tangents.get(source_tensor(result))
            if isinstance(tangent, GradientError):
                raise tangent
            return unconnected(result, unconnected_gradients, tangent)

        return nest.map_leaves(tangent_of, primals)

    def record(
        self, operation: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        """Internal: compute the tangents of an op that ran."""
        tangents = [self._tangents.get(tensor) for tensor in inputs]
        if all(tangent is None for tangent in tangents):
            return
        if not any(output.dtype.name in TRAINABLE for output in outputs):
            return
        recorders = context.current().recorders
        results: Sequence[Tensor | GradientError | None]
        try:
            with context.Scope(recorders=recorders[: recorders.index(self)], device=None):
                results = _push_forward(operation, inputs, outputs, tangents)
        except GradientError as error:  # It matters only if a result depends on these.
            results = [error.with_traceback(None)] * len(outputs)
        for output, result in zip(outputs, results, strict=True):
            if result is not None and output.dtype.name in TRAINABLE:
                self._tangents.set(output, result)


def _push_forward(
    step: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor], tangents: list[Any]
) -> list[Any]:
    for tangent in tangents:
        if isinstance(tangent, GradientError):
            raise tangent
    if step.grad is pass_through:
        return tangents[:1]
    needs = [tangent is not None for tangent in tangents]
    if step.jvp is None:
        return _transposed_rule(step, inputs, outputs, tangents, needs)
    filled = [zeros_like(x) if t is None else t for x, t in zip(inputs, tangents, strict=True)]
    result = step.jvp(make_call(step, inputs, outputs, needs), *grouped(filled, step.input_sizes))
    return flatten_rule(step.name, result, step.output_sizes, [True] * len(step.output_sizes))


def _transposed_rule(
    step: Differentiable,
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
    tangents: list[Any],
    needs: list[bool],
) -> list[Any]:
    probes = {
        place: execute("OnesLike", output)
        for place, output in enumerate(outputs)
        if output.dtype.is_floating or output.dtype.is_complex
    }
    results: list[Any] = [None] * len(outputs)
    if probes:
        with GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(probes)
            upstream = [probes.get(place) for place in range(len(outputs))]
            gradients = backpropagate(step, inputs, outputs, upstream, needs)
        pairs = [(g, t) for g, t in zip(gradients, tangents, strict=True) if g is not None]
        found = tape.gradient([target for target, _ in pairs], probes, [t for _, t in pairs])
        results = [densified(found.get(place)) for place in range(len(outputs))]
    for place, output in enumerate(outputs):
        if output.dtype is dtypes.resource and place < len(inputs):  # A handle, passed along.
            results[place] = tangents[place]
    return results
