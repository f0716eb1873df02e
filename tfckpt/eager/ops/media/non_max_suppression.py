"""Non-max suppression: choosing the best of overlapping boxes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import FLOAT, Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.common.checks import scalar
from tfckpt.eager.ops.common.shape_rules import dim, known

# From one box's number and those of others, to its overlap with each.
_Overlap = Callable[[int, Array], Array]


def _intersection_over_union(boxes: Array, scores: Array, threshold: float) -> _Overlap:
    if scores.ndim != 1 or boxes.shape != (len(scores), 4):
        raise ValueError("there must be four coordinates for each score")
    if not 0 <= threshold <= 1:
        raise ValueError("iou_threshold must be from 0 to 1")
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(axis=1)

    def overlap(box: int, others: Array) -> Array:
        sides = (np.minimum(high[box], high[others]) - np.maximum(low[box], low[others])).clip(0)
        shared = sides[:, 0] * sides[:, 1]
        return np.where(shared > 0, shared / (areas[box] + areas[others] - shared), 0)

    return overlap


def _suppress(
    overlap: _Overlap, scores: Array, most: int, threshold: float, least: float, sigma: float = 0
) -> tuple[Array, Array]:
    """The chosen boxes and their scores. With a sigma, overlap lowers a score instead."""
    if most < 0 or sigma < 0:
        raise ValueError("max_output_size and soft_nms_sigma must not be negative")
    waiting = np.flatnonzero(scores > least)
    scores = scores[waiting]
    chosen: list[int] = []
    chosen_scores = []
    while len(chosen) < most and waiting.size:
        best = scores.argmax()
        chosen.append(waiting[best])
        chosen_scores.append(scores[best])
        overlaps = overlap(waiting[best], waiting)
        if sigma:
            scores = scores * np.exp(-0.5 / sigma * overlaps * overlaps)
        kept = scores > least if sigma else overlaps <= threshold
        kept[best] = False
        waiting, scores = waiting[kept], scores[kept]
    return np.array(chosen, np.int32), np.array(chosen_scores, scores.dtype)


def _padded(values: Array, length: int) -> Array:
    padded = allocate.filled([length, *values.shape[1:]], values.dtype)
    padded[: len(values)] = values
    return padded


def _selected_shape(*inputs: TensorSpec, pad_to_max_output_size: bool) -> Shape:
    return (known(inputs[2]) if pad_to_max_output_size else None,)


_INPUTS = "boxes: T=float32, scores: T, max_output_size: int32"
_THRESHOLDS = "iou_threshold: T_threshold=float32, score_threshold: T_threshold"
_RULES: dict[str, Any] = {"T": FLOAT, "grad": None, "widen": True}


@define(
    f"NonMaxSuppressionV5({_INPUTS}, iou_threshold: T, score_threshold: T, soft_nms_sigma: T) "
    "-> selected_indices: int32, selected_scores: T, valid_outputs: int32",
    shape=lambda *inputs, pad_to_max_output_size: [
        *[_selected_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size)] * 2,
        (),
    ],
    **_RULES,
)
def _v5(
    boxes: Array, scores: Array, *settings: Array, pad_to_max_output_size: bool = False
) -> tuple[Array, Array, int]:
    most, threshold, least, sigma = (scalar(value, "each threshold") for value in settings)
    overlap = _intersection_over_union(boxes, scores, threshold)
    chosen, chosen_scores = _suppress(overlap, scores, most, threshold, least, sigma)
    length = most if pad_to_max_output_size else len(chosen)
    return _padded(chosen, length), _padded(chosen_scores, length), len(chosen)


@define(
    f"NonMaxSuppressionV4({_INPUTS}, {_THRESHOLDS}) "
    "-> selected_indices: int32, valid_outputs: int32",
    shape=lambda *inputs, pad_to_max_output_size: [
        _selected_shape(*inputs, pad_to_max_output_size=pad_to_max_output_size),
        (),
    ],
    **_RULES,
)
def _v4(*inputs: Array, pad_to_max_output_size: bool = False) -> tuple[Array, int]:
    chosen, _, count = _v5(*inputs, np.array(0), pad_to_max_output_size=pad_to_max_output_size)
    return chosen, count


def _vector(*inputs: TensorSpec) -> Shape:
    return (None,)


@define(
    f"NonMaxSuppressionV3({_INPUTS}, {_THRESHOLDS}) -> selected_indices: int32",
    shape=_vector,
    **_RULES,
)
def _v3(*inputs: Array) -> Any:
    return _v4(*inputs)[0]


@define(
    f"NonMaxSuppressionV2({_INPUTS}, iou_threshold: T_threshold=float32) "
    "-> selected_indices: int32",
    shape=_vector,
    **_RULES,
)
def _v2(*inputs: Array) -> Any:
    return _v3(*inputs, np.array(-np.inf))


@define(
    "NonMaxSuppression(boxes: float32, scores: float32, max_output_size: int32) "
    "-> selected_indices: int32",
    shape=_vector,
    grad=None,
)
def _v1(*inputs: Array, iou_threshold: float = 0.5) -> Any:
    return _v2(*inputs, np.array(iou_threshold))


@define(
    "NonMaxSuppressionWithOverlaps(overlaps: float32, scores: float32, max_output_size: int32, "
    "overlap_threshold: float32, score_threshold: float32) -> selected_indices: int32",
    shape=_vector,
    grad=None,
)
def _with_overlaps(overlaps: Array, scores: Array, *settings: Array) -> Array:
    if scores.ndim != 1 or overlaps.shape != scores.shape * 2:
        raise ValueError("overlaps must have a row and a column for each score")
    most, threshold, least = (scalar(value, "each threshold") for value in settings)
    return _suppress(lambda box, others: overlaps[others, box], scores, most, threshold, least)[0]


def _combined_shape(boxes: TensorSpec, *inputs: TensorSpec, pad_per_class: bool) -> list[Shape]:
    batch, classes = dim(boxes, 0), dim(inputs[0], 2)
    per_class, count = known(inputs[1]), known(inputs[2])
    if pad_per_class:
        count = count and per_class and classes and min(count, per_class * classes)
    return [(batch, count, 4), (batch, count), (batch, count), (batch,)]


@define(
    "CombinedNonMaxSuppression(boxes: float32, scores: float32, max_output_size_per_class: int32, "
    "max_total_size: int32, iou_threshold: float32, score_threshold: float32) -> "
    "nmsed_boxes: float32, nmsed_scores: float32, nmsed_classes: float32, valid_detections: int32",
    shape=_combined_shape,
    grad=None,
)
def _combined(
    boxes: Array,
    scores: Array,
    *settings: Array,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
) -> tuple[Array, ...]:
    per_class, total, threshold, least = (scalar(value, "each limit") for value in settings)
    checks.require_rank(scores, 3, "the scores")
    batch, _, classes = scores.shape
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    total = min(total, per_class * classes) if pad_per_class else total
    # A detection is a row of four coordinates, a score and a class.
    detections = allocate.filled([batch, total, 6], np.float32)
    counts = np.zeros(batch, np.int32)
    for image in range(batch):
        found = [np.empty((0, 6), np.float32)]
        for label in range(classes):
            own_boxes, own_scores = boxes[image, :, label], scores[image, :, label]
            overlap = _intersection_over_union(own_boxes, own_scores, threshold)
            chosen, best = _suppress(overlap, own_scores, per_class, threshold, least)
            found.append(np.column_stack([own_boxes[chosen], best, np.full_like(best, label)]))
        rows = np.concatenate(found)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")[:total]]
        detections[image, : len(rows)], counts[image] = rows, len(rows)
    corners = detections[..., :4].clip(0, 1) if clip_boxes else detections[..., :4]
    return corners, detections[..., 4], detections[..., 5], counts
