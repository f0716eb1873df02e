"""Einsum: any contraction of two tensors becomes one batched matrix product."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import NUMBER, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import conj, run, sum_to
from tfckpt.eager.ops.common.shape_rules import (
    Dim,
    broadcast,
    join,
    merge_dim,
    ranked,
    require_rank,
)
from tfckpt.eager.ops.math.products import for_blas

_DOTS = "..."
_TERM = r"[^.,>-]*(?:\.\.\.[^.,>-]*)?"
Labels = tuple[str | int, ...]  # A letter, or a place under the dots, counted from the right.


@lru_cache(maxsize=512)
def _parse(equation: str) -> tuple[tuple[str, ...], str]:
    match = re.fullmatch(f"({_TERM}(?:,{_TERM})?)->({_TERM})", equation.replace(" ", ""))
    if not match:
        raise ValueError("the equation must have one or two inputs and an output, as 'ij,jk->ik'")
    return tuple(match[1].split(",")), match[2]


def _distinct(labels: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(labels))


def _einsum_shape(inputs: list[TensorSpec], *, equation: str) -> Shape:
    terms, output = _parse(equation)
    if len(terms) != len(inputs):
        raise ValueError(f"the equation has {len(terms)} inputs, not {len(inputs)}")
    dims: dict[str, Dim] = {}
    dotted: Shape = ()
    for term, spec in zip(terms, inputs, strict=True):
        head, dots, tail = term.partition(_DOTS)
        shape = spec.shape
        if dots and shape is not None:
            require_rank(shape, len(head + tail), f"the input {term!r}")
            end = len(shape) - len(tail)
            dotted = broadcast(dotted, shape[len(head) : end])
            shape = shape[: len(head)] + shape[end:]
        elif dots:
            dotted = None
        named = ranked(shape, len(head + tail), f"the input {term!r}")
        for label, dim in zip(head + tail, named, strict=True):
            dims[label] = merge_dim(dims.get(label), dim, f"the dimensions named {label!r}")
    head, dots, tail = output.partition(_DOTS)
    if missing := set(head + tail) - set(dims):
        raise ValueError(f"no input has the output's label {min(missing)!r}")
    if dotted and not dots:
        raise ValueError("the output needs '...' for the dimensions that it stands for in an input")
    return join(tuple(map(dims.get, head)), dotted if dots else (), tuple(map(dims.get, tail)))


@lru_cache(maxsize=512)
def _label_axes(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    def spell(term: str, dotted: int) -> Labels:
        head, _, tail = term.partition(_DOTS)
        return (*head, *range(-dotted, 0), *tail)

    terms, output = _parse(equation)
    counts = [rank - len(term.replace(_DOTS, "")) for term, rank in zip(terms, ranks, strict=True)]
    return list(map(spell, terms, counts)), spell(output, max(counts))


def _arrange(x: Array, labels: Labels, wanted: Labels) -> Array:
    """Order the axes as wanted, summing the others and taking diagonals of repeated ones."""
    if len(labels) == len(wanted):
        return x.transpose([labels.index(label) for label in wanted])
    return np.asarray(
        np.einsum(x, list(map(labels.index, labels)), list(map(labels.index, wanted)))
    )


def _contract(a: Array, b: Array, left: Labels, right: Labels, output: Labels) -> Array:
    batch = tuple(label for label in output if label in left and label in right)
    rows = tuple(label for label in output if label not in right)
    columns = tuple(label for label in output if label not in left)
    inner = _distinct(label for label in left if label in right and label not in output)
    a, b = _arrange(a, left, batch + rows + inner), _arrange(b, right, batch + inner + columns)

    lead = len(batch)
    row_dims, column_dims = a.shape[lead : lead + len(rows)], b.shape[lead + len(inner) :]
    depth = math.prod(a.shape[lead + len(rows) :])
    a = a.reshape(*a.shape[:lead], math.prod(row_dims), depth)
    b = b.reshape(*b.shape[:lead], depth, math.prod(column_dims))
    result = a * b if depth == 1 else for_blas(a) @ for_blas(b)
    result = result.reshape(result.shape[:lead] + row_dims + column_dims)
    return _arrange(result, batch + rows + columns, output)


def _einsum_grad(call: Call, g: Tensor) -> list[Tensor]:
    terms, output = _parse(call.attrs["equation"])
    inputs = call.inputs[0]

    def einsum(sources: list[str], target: str, *operands: Tensor) -> Tensor:
        return run("Einsum", list(operands), equation=f"{','.join(sources)}->{target}")

    def gradient(place: int) -> Tensor:
        x, own = inputs[place], terms[place]
        sources = [output, *terms[:place], *terms[place + 1 :]]
        others = [conj(other) for other in (*inputs[:place], *inputs[place + 1 :])]
        labels = _distinct(own.replace(_DOTS, ""))
        kept = "".join(label for label in labels if label in "".join(sources))
        if len(kept) == len(labels) and _DOTS not in call.attrs["equation"]:
            return einsum(sources, own, g, *others)
        # With the dots in front, broadcasting can be undone. Ones restore what was summed away.
        part = einsum(sources, _DOTS * (_DOTS in output) + kept, g, *others)
        reduced = _DOTS * (_DOTS in own) + kept
        part = sum_to(part, einsum([own], reduced, x))
        return einsum([reduced, own], own, part, run("OnesLike", x))

    return [gradient(place) for place in range(len(inputs))]


@define(
    "Einsum(inputs: N*T) -> output: T",
    T=NUMBER,
    shape=_einsum_shape,
    grad=_einsum_grad,
    widen=True,
    checked=True,
)
def _einsum(inputs: list[Array], *, equation: str) -> Array:
    labels, output = _label_axes(equation, tuple(x.ndim for x in inputs))
    distinct = _distinct(output)
    if len(inputs) == 1:
        result = _arrange(inputs[0], labels[0], distinct)
    else:
        result = _contract(inputs[0], inputs[1], labels[0], labels[1], distinct)
    if distinct == output:
        return result
    # A label repeated in the output puts the result on a diagonal.
    places = list(map(distinct.index, output))
    inflated = np.zeros([result.shape[place] for place in places], result.dtype)
    np.einsum(inflated, places, list(range(result.ndim)))[...] = result
    return inflated
