"""Padding, tiling, reversing and rolling."""

from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import INDEX, Array, Call, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec, same_shape
from tfckpt.eager.ops.array.filling import filled, zeros
from tfckpt.eager.ops.common.derivatives import linear, run, shape_of, sum_to
from tfckpt.eager.ops.common.shape_rules import (
    merge_dim,
    product,
    ranked,
    replace,
    sizes,
    to_axes,
    to_axis,
    total,
    unknown_dims,
    vector,
)

Mirror = Literal["REFLECT", "SYMMETRIC"]


def margins(paddings: Array, rank: int) -> list[list[int]]:
    if paddings.shape != (rank, 2):
        raise ValueError(f"the paddings must have the shape [{rank}, 2]")
    pairs: list[list[int]] = paddings.tolist()
    if any(before < 0 or after < 0 for before, after in pairs):
        raise ValueError(f"the paddings {pairs} must not be negative")
    return pairs


def _padded_shape(x: TensorSpec, paddings: TensorSpec, sign: int) -> Shape:
    if paddings.value is None:
        return unknown_dims(x.shape)
    shape = (None,) * len(paddings.value) if x.shape is None else x.shape
    pairs = zip(shape, margins(paddings.value, len(shape)), strict=True)
    return tuple(total([dim, sign * sum(pair)]) for dim, pair in pairs)


def pad(x: Array, paddings: Array, fill: Array | None = None) -> Array:
    pairs = list(zip(x.shape, margins(paddings, x.ndim), strict=True))
    shape = tuple(dim + before + after for dim, (before, after) in pairs)
    if shape == x.shape:
        return x
    result = zeros(shape, x.dtype) if fill is None else filled(shape, fill)
    result[tuple(slice(before, before + dim) for dim, (before, _) in pairs)] = x
    return result


def _pad_grad(call: Call, g: Tensor) -> Any:
    x, paddings, *fill = call.inputs
    inside = run("Slice", g, paddings[:, 0], shape_of(x, paddings))
    if not fill:
        return (inside,)
    return inside, None, lambda: sum_to(g - run("Pad", inside, paddings), fill[0])


_PADDED = "input: T, paddings: Tpaddings=int32"
for _head in (f"Pad({_PADDED})", f"PadV2({_PADDED}, constant_values: T)"):
    define(
        f"{_head} -> output: T",
        pad,
        Tpaddings=INDEX,
        shape=lambda x, paddings, *fill: _padded_shape(x, paddings, 1),
        grad=_pad_grad,
    )


def _mirrored(length: int, before: int, after: int, mode: Mirror) -> Array:
    """For each place along a padded axis, the place that it copies."""
    edge = mode == "REFLECT"
    if max(before, after) > max(length - edge, 0):
        raise ValueError(f"{mode} cannot pad a dimension of {length} by {max(before, after)}")
    head, tail = np.arange(before)[::-1] + edge, length - 1 - edge - np.arange(after)
    return np.concatenate([head, np.arange(length), tail])


@define(
    f"MirrorPad({_PADDED}) -> output: T",
    Tpaddings=INDEX,
    shape=lambda x, paddings: _padded_shape(x, paddings, 1),
    grad=linear("MirrorPadGrad", "mode"),
)
def _mirror_pad(x: Array, paddings: Array, *, mode: Mirror) -> Array:
    for axis, (before, after) in enumerate(margins(paddings, x.ndim)):
        if before or after:
            x = x.take(_mirrored(x.shape[axis], before, after, mode), axis)
    return x


@define(
    f"MirrorPadGrad({_PADDED}) -> output: T",
    Tpaddings=INDEX,
    shape=lambda x, paddings: _padded_shape(x, paddings, -1),
    grad=linear("MirrorPad", "mode"),
)
def _mirror_pad_grad(x: Array, paddings: Array, *, mode: Mirror) -> Array:
    for axis, (before, after) in enumerate(margins(paddings, x.ndim)):
        padded = x.swapaxes(0, axis)
        end = len(padded) - after
        sources = _mirrored(end - before, before, after, mode)
        folded = padded[before:end].copy()
        folded[sources[:before]] += padded[:before]
        folded[sources[end:]] += padded[end:]
        x = folded.swapaxes(0, axis)
    return x


def _tiled(shape: Shape, multiples: Array) -> tuple[Any, ...]:
    counts = sizes(multiples)
    return tuple(map(product, zip(ranked(shape, len(counts), "the input"), counts, strict=True)))


def _tile_shape(x: TensorSpec, multiples: TensorSpec) -> Shape:
    return unknown_dims(x.shape) if multiples.value is None else _tiled(x.shape, multiples.value)


def _tile_grad(call: Call, g: Tensor) -> Any:
    x, multiples = call.inputs
    pairs = run("Reshape", run("Pack", [multiples, shape_of(x, multiples)], axis=1), [-1])
    return (run("Sum", run("Reshape", g, pairs), run("Range", 0, run("Size", pairs), 2)),)


@define(
    "Tile(input: T, multiples: Tmultiples=int32) -> output: T",
    Tmultiples=INDEX,
    shape=_tile_shape,
    grad=_tile_grad,
)
def _tile(x: Array, multiples: Array) -> Array:
    ranked(x.shape, multiples.size, "the input")
    times = sizes(multiples)
    return x if times.count(1) == len(times) else np.tile(x, times)


define(
    "ReverseV2(tensor: T, axis: Tidx=int32) -> output: T",
    lambda x, axis: np.flip(x, to_axes(vector(axis, "axis"), x.ndim)),
    Tidx=INDEX,
    shape=same_shape,
    grad=linear("ReverseV2"),
)


@define("Reverse(tensor: T, dims: bool) -> output: T", shape=same_shape, grad=linear("Reverse"))
def _reverse(x: Array, dims: Array) -> Array:
    ranked(x.shape, len(vector(dims, "dims")), "the input")
    return np.flip(x, tuple(np.flatnonzero(dims)))


def _sequence_shape(x: TensorSpec, lengths: TensorSpec, *, batch_dim: int) -> Shape:
    if x.shape is None:
        return None
    axis, (count,) = to_axis(batch_dim, len(x.shape)), ranked(lengths.shape, 1, "seq_lengths")
    return replace(x.shape, axis, merge_dim(x.shape[axis], count, "the batch sizes"))


@define(
    "ReverseSequence(input: T, seq_lengths: Tlen=int64) -> output: T",
    Tlen=INDEX,
    shape=_sequence_shape,
    grad=linear("ReverseSequence", "seq_dim", "batch_dim"),
)
def _reverse_sequence(x: Array, lengths: Array, *, seq_dim: int, batch_dim: int = 0) -> Array:
    axes = to_axes([batch_dim, seq_dim], x.ndim)
    x = np.moveaxis(x, axes, (0, 1))
    if lengths.shape != x.shape[:1] or ((lengths < 0) | (lengths > x.shape[1])).any():
        raise ValueError(f"seq_lengths must be {len(x)} lengths from 0 to {x.shape[1]}")
    steps, ends = np.arange(x.shape[1]), lengths[:, None]
    sources = np.where(steps < ends, ends - 1 - steps, steps)
    return np.moveaxis(x[np.arange(len(x))[:, None], sources], (0, 1), axes)


@define(
    "Roll(input: T, shift: Tshift, axis: Taxis) -> output: T",
    Tshift=INDEX,
    Taxis=INDEX,
    shape=same_shape,
    grad=lambda call, g: (run("Roll", g, -call.inputs[1], call.inputs[2]),),
)
def _roll(x: Array, shift: Array, axis: Array) -> Array:
    if shift.shape != axis.shape:
        raise ValueError("shift and axis must have one shape")
    return np.roll(x, shift.ravel().tolist(), axis.ravel().tolist())
