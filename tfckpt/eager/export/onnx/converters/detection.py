"""Non-max suppression."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.control import Values, conditional, loop
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.known_sizes import sizes_in
from tfckpt.eager.export.onnx.layouts import node, transposed
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    clip,
    dim,
    dims,
    filled,
    flat,
    flat_indices,
    joined,
    like,
    long,
    reshape,
    scattered,
    shaped,
    take,
    top_k,
    where,
)
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes

_FLOAT = dtypes.float32


def _suppress(boxes: Tensor, scores: Tensor, most: Tensor, *thresholds: Tensor) -> Tensor:
    """Rows of [image, class, box], for boxes [image, box, 4] and scores [image, class, box]."""
    boxes, scores = cast(boxes, _FLOAT), cast(scores, _FLOAT)
    limits = [flat(cast(each, _FLOAT)) for each in thresholds]
    return shaped(node("NonMaxSuppression", boxes, scores, joined(most), *limits), (None, 3))


@converts("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def _chosen(boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
    return cast(_suppress(boxes[None], scores[None, None], *limits)[:, 2], dtypes.int32)


@converts("NonMaxSuppression")
def _v1(*inputs: Tensor, iou_threshold: float) -> Tensor:
    return _chosen(*inputs, like(iou_threshold, _FLOAT))


def _with_count(vectors: Sequence[Tensor], most: Tensor, pads: bool) -> list[Tensor]:
    count = run("Size", vectors[0])
    if pads:
        amounts = reshape(joined(0, most - count), 1, 2)
        vectors = [shaped(run("Pad", each, amounts), sizes_in(most)) for each in vectors]
    return [*vectors, count]


@converts("NonMaxSuppressionV4")
def _v4(*inputs: Tensor, pad_to_max_output_size: bool) -> list[Tensor]:
    return _with_count([_chosen(*inputs)], inputs[2], pad_to_max_output_size)


@converts("NonMaxSuppressionV5")
def _v5(*inputs: Tensor, pad_to_max_output_size: bool) -> list[Tensor]:
    boxes, scores, most, threshold, least, sigma = inputs

    def hard() -> Values:
        chosen = _chosen(boxes, scores, most, threshold, least)
        return chosen, take(scores, chosen)

    found = conditional(sigma > 0, lambda: _soft(boxes, scores, most, least, sigma), hard)
    return _with_count(found, most, pad_to_max_output_size)


def _soft(boxes: Tensor, scores: Tensor, most: Tensor, least: Tensor, sigma: Tensor) -> Values:
    """Each chosen box lowers the scores of those that it overlaps."""
    low, high = (run(op, boxes[:, :2], boxes[:, 2:]) for op in ("Minimum", "Maximum"))
    areas, numbers = run("Prod", high - low, 1), arange(dim(scores, 0), dtypes.int32)

    def goes_on(values: Values) -> Tensor:
        chosen, _, waiting = values
        return (run("Size", chosen) < most) & run("Any", waiting > least, 0)

    def choose(values: Values) -> Values:
        chosen, best_scores, waiting = values
        best = run("ArgMax", where(waiting > least, waiting, -np.inf), 0, output_type=dtypes.int32)
        sides = run("Minimum", high, high[best]) - run("Maximum", low, low[best])
        shared = run("Prod", run("Relu", sides), 1)
        overlap = where(shared > 0, shared / (areas + areas[best] - shared), 0)
        lowered = waiting * run("Exp", -0.5 / sigma * overlap * overlap)
        return (
            run("ConcatV2", [chosen, best[None]], 0),
            run("ConcatV2", [best_scores, waiting[best][None]], 0),
            where((numbers != best) & (waiting > least), lowered, -np.inf),
        )

    return loop([like([], dtypes.int32), like([], scores), scores], goes_on, choose)[:2]


@converts("CombinedNonMaxSuppression")
def _combined(boxes: Tensor, scores: Tensor, *limits: Tensor, **attrs: Any) -> list[Tensor]:
    per_class, total, *thresholds = limits
    images, count, classes = (dim(scores, axis) for axis in range(3))
    sets, total = dim(boxes, 2), long(total)  # One set of boxes, or one for each class.
    if attrs["pad_per_class"]:
        total = run("Minimum", total, long(per_class) * classes)
    boxes, scores = transposed(boxes, [0, 2, 1, 3]), transposed(scores, [0, 2, 1])
    by_set = reshape(scores, images * sets, classes // sets, count)
    chosen = _suppress(reshape(boxes, images * sets, count, 4), by_set, per_class, *thresholds)

    places, scores = flat_indices(chosen, dims(by_set)), flat(scores)
    kept = scattered(filled(dims(scores), -np.inf, _FLOAT), places, take(scores, places), "none")
    amounts = reshape(joined(0, 0, 0, total), 2, 2)
    kept = run("PadV2", reshape(kept, images, classes * count), amounts, -np.inf)
    best_scores, best = top_k(kept, total)
    is_found = best_scores > -np.inf
    best = where(is_found, best, 0)
    boxes = reshape(boxes, images, sets * count, 4)
    corners = run("GatherV2", boxes, best % (sets * count), 1, batch_dims=1)
    return [
        where(is_found[..., None], clip(corners, 0, 1) if attrs["clip_boxes"] else corners, 0),
        where(is_found, best_scores, 0),
        cast(best // count, _FLOAT),
        run("Sum", cast(is_found, dtypes.int32), 1),
    ]
