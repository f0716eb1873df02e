"""Reading labels from the [time, batch, classes] logits of a model trained with CTC."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfckpt.eager.opdef.registry import Array, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.shape_rules import dim
from tfckpt.eager.ops.common.sparse_tensors import as_sparse, sparse_shapes

_SCORE = "float32 float64"
_INPUTS = "inputs: T=float32, sequence_length: int32"

# For each sequence of labels, the log probability that it ends in a blank, and in its last label.
_Beam = dict[tuple[int, ...], tuple[float, float]]


def _sequences(logits: Array, lengths: Array) -> list[Array]:
    checks.require_rank(logits, 3, "the inputs")
    if lengths.shape != logits.shape[1:2]:
        raise ValueError("there must be one length for each sequence")
    checks.require_below(lengths, len(logits) + 1, "sequence_length")
    return [logits[:length, row] for row, length in enumerate(lengths)]


def _merged(labels: Any) -> Any:
    labels = np.asarray(labels, np.int64)
    return labels[np.diff(labels, prepend=-1) != 0]


def _batch_size(logits: TensorSpec, lengths: TensorSpec) -> int | None:
    return dim(logits, 1) or dim(lengths, 0)


@define(
    f"CTCGreedyDecoder({_INPUTS}) "
    "-> decoded_indices: int64, decoded_values: int64, decoded_shape: int64, log_probability: T",
    T=_SCORE,
    shape=lambda *inputs: [*sparse_shapes(2), (_batch_size(*inputs), 1)],
    grad=None,
)
def _greedy(
    logits: Array, lengths: Array, *, merge_repeated: bool = False, blank_index: int = -1
) -> tuple[Array, ...]:
    sequences = _sequences(logits, lengths)
    blank = range(logits.shape[2])[blank_index]
    paths = [steps.argmax(axis=1) for steps in sequences]
    labels = [path[path != blank] for path in (map(_merged, paths) if merge_repeated else paths)]
    costs = np.array([-steps.max(axis=1).sum() for steps in sequences])
    return *as_sparse(*ragged_rows.flatten(labels, np.int64)), costs[:, None]


def _either(first: float, second: float) -> float:
    """The sum of two probabilities, all as logarithms."""
    high, low = (first, second) if first > second else (second, first)
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))


def _advance(beam: _Beam, scores: list[float], width: int) -> _Beam:
    """The likeliest sequences after one more step. The last class is the blank."""

    def before(labels: tuple[int, ...], label: int) -> float:
        # The same label twice needs a blank between.
        return beam[labels][0] if labels[-1:] == (label,) else _either(*beam[labels])

    def candidates() -> Iterator[tuple[tuple[int, ...], tuple[float, float]]]:
        # At most `width` of a sequence's extensions are in the beam already, and one is a repeat.
        likely = heapq.nlargest(2 * width + 1, range(len(scores) - 1), key=scores.__getitem__)
        for labels, (in_blank, in_label) in beam.items():
            stays = in_label
            if labels and labels[:-1] in beam:
                stays = _either(stays, before(labels[:-1], labels[-1]))
            ending = stays + scores[labels[-1]] if labels else -math.inf
            yield labels, (_either(in_blank, in_label) + scores[-1], ending)
            for label in likely:
                if (longer := (*labels, label)) not in beam:
                    yield longer, (-math.inf, before(labels, label) + scores[label])

    return dict(heapq.nlargest(width, candidates(), key=lambda item: _either(*item[1])))


def _beam_shape(logits: TensorSpec, lengths: TensorSpec, *, top_paths: int) -> list[Any]:
    paths: list[list[Shape]] = [[shape] * top_paths for shape in sparse_shapes(2)]
    return [*paths, (_batch_size(logits, lengths), top_paths)]


@define(
    f"CTCBeamSearchDecoder({_INPUTS}) -> decoded_indices: top_paths*int64, "
    "decoded_values: top_paths*int64, decoded_shape: top_paths*int64, log_probability: T",
    T=_SCORE,
    shape=_beam_shape,
    grad=None,
)
def _beam_search(
    logits: Array, lengths: Array, *, beam_width: int, top_paths: int, merge_repeated: bool = True
) -> tuple[Any, ...]:
    allocate.require_room([beam_width, *logits.shape[::2]], np.int64)
    paths: list[list[Any]] = [[] for _ in range(top_paths)]
    totals = allocate.filled([lengths.size, top_paths], np.float64)
    for row, steps in enumerate(_sequences(logits, lengths)):
        beam: _Beam = {(): (0.0, -math.inf)}
        for scores in (steps - np.logaddexp.reduce(steps, axis=1, keepdims=True)).tolist():
            beam = _advance(beam, scores, beam_width)
        if len(beam) < top_paths:
            raise ValueError(f"the beam has only {len(beam)} paths")
        for rank, labels in enumerate(list(beam)[:top_paths]):
            paths[rank].append(_merged(labels) if merge_repeated else labels)
            totals[row, rank] = _either(*beam[labels])
    decoded = [as_sparse(*ragged_rows.flatten(path, np.int64)) for path in paths]
    return *map(list, zip(*decoded, strict=True)), totals
