"""Which tensors of a model each tensor of its TFLite, TF.js or ONNX conversion was made from.

Converters give names such as `tfl.pseudo_qconst3`, so only values can tell. A small probe of each
candidate ranks them, and the best are then held against the tensor in full.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from tfckpt.inspection.diff.compare_values import Tolerance
from tfckpt.inspection.diff.comparison import Derived
from tfckpt.inspection.diff.converted.batch_norms import (
    EPSILONS,
    BatchNorm,
    batch_norms,
    scope_and_role,
)
from tfckpt.inspection.diff.converted.fit import Fit, Result, probe, probe_places, scaled_misfits
from tfckpt.inspection.diff.converted.layouts import (
    Layout,
    Piece,
    layouts_between,
    pieces_of,
    squeezed,
)
from tfckpt.inspection.diff.renames import Unmatched
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.quantized import real_values
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor

_MOST_ELEMENTS = 1 << 28  # Two tensors are in memory at a time.
_TRIES = 3
_LEAST_PER_CHANNEL = 4  # With fewer elements, some scales would fit anything.
# To count as a changed copy. Unrelated tensors of this size do not come so close.
_MOST_UNEXPLAINED, _LEAST_ELEMENTS = 0.1, 16
_FOLDED = "batch normalization folded in"
_CHANGED = "values changed"


class _Candidate(NamedTuple):
    sources: tuple[str, ...]
    steps: tuple[str, ...]
    value: Callable[[], Array]  # Its elements in the result's order.
    is_computed: bool = False


class _Attempt(NamedTuple):
    sources: tuple[str, ...]
    steps: tuple[str, ...]
    fit: Fit
    norm: BatchNorm | None = None


def explain(
    source: Unmatched, converted: Unmatched, side: Literal["a", "b"], tolerance: Tolerance
) -> list[Derived]:
    """`side` is that of the converted model."""
    by_shape: dict[tuple[int, ...], dict[str, StoredTensor]] = defaultdict(dict)
    for name, tensor in _weights(converted.tensors).items():
        by_shape[tensor.shape][name] = tensor
    explainer, found = _Explainer(source), []
    # Kernels first, since they tell which bias goes with which normalization.
    for shape in sorted(by_shape, key=lambda shape: len(squeezed(shape)) < 2):
        if not (candidates := explainer.candidates(shape)):
            continue
        places = probe_places(shape)
        probes = np.stack([probe(candidate.value(), places) for candidate in candidates])
        for name, tensor in by_shape[shape].items():
            result = Result(tensor, tolerance)
            if best := explainer.best(result, candidates, probes, probe(result.value, places)):
                origin = source.tensors[best.sources[0]]
                steps = [*best.steps, *_storing(origin, tensor)]
                steps += [] if best.fit.is_within_rounding else [_CHANGED]
                found.append(Derived(name, side, list(best.sources), steps, best.fit.largest))
    return sorted(found, key=lambda derived: (derived.sources, derived.steps))


def _weights(tensors: Mapping[str, StoredTensor]) -> dict[str, StoredTensor]:
    return {
        name: tensor
        for name, tensor in tensors.items()
        if real_values(tensor).dtype.is_floating
        and 0 < tensor.size <= _MOST_ELEMENTS
        and not (tensor.quantization and tensor.quantization.scheme == "unknown")
    }


def _storing(origin: StoredTensor, result: StoredTensor) -> list[str]:
    if result.quantization and result.quantization.scheme != "cast":
        return [f"quantized to {result.dtype}"]
    return [] if origin.dtype is result.dtype else [f"cast to {result.dtype}"]


class _Explainer:
    def __init__(self, source: Unmatched) -> None:
        self._tensors = {name: real_values(t) for name, t in _weights(source.tensors).items()}
        self._read = lru_cache(1)(lambda name: self._tensors[name].read())
        self._pieces: dict[int, list[tuple[str, Piece]]] = defaultdict(list)
        self._scope_of: dict[str, str] = {}
        self._vectors: dict[tuple[str, int], list[str]] = defaultdict(list)
        for name, tensor in self._tensors.items():
            for piece in pieces_of(tensor.shape):
                self._pieces[piece.box.size].append((name, piece))
            self._scope_of[name] = scope_and_role(name, source.labels.get(name, name))[0]
            if tensor.ndim == 1:
                self._vectors[self._scope_of[name], tensor.size].append(name)
        self._norms: dict[int, list[BatchNorm]] = defaultdict(list)
        for norm in batch_norms(self._tensors, source.labels):
            self._norms[norm.channels].append(norm)
        self._kernel_before: dict[str, str] = {}  # By the name of a folded normalization's mean.
        self._used: set[tuple[str, ...]] = set()

    def candidates(self, shape: Shape) -> list[_Candidate]:
        copies = [
            _Candidate(
                (name,), piece.steps + layout.steps, partial(self._laid, name, piece, layout)
            )
            for name, piece in self._pieces[prod(shape)]
            for layout in layouts_between(piece.box.shape, shape)
        ]
        norms = self._norms[prod(shape)] if len(squeezed(shape)) < 2 else []
        return copies + [each for norm in norms for each in self._vectors_from(norm)]

    def _laid(self, name: str, piece: Piece, layout: Layout) -> Array:
        return layout.view_of(piece.box.view_of(self._read(name)))

    def _vectors_from(self, norm: BatchNorm) -> Iterator[_Candidate]:
        """It becomes a part of a bias or, with no layer to fold into, a product and a sum."""
        scaling, all_four = norm.sources("gamma", "variance"), tuple(sorted(norm.names.values()))
        kernel = self._kernel_before.get(norm.names["mean"])
        biases = self._vectors[self._scope_of[kernel], norm.channels] if kernel else []
        for epsilon in EPSILONS:
            shift = partial(norm.shift, epsilon)
            yield _Candidate(
                scaling, ("joined into one factor",), partial(norm.scale, epsilon), True
            )
            yield _Candidate(all_four, ("joined into one bias",), shift, True)
            for bias in biases[:_TRIES]:
                shifted = partial(shift, self._read(bias).astype(np.float64))
                yield _Candidate((bias, *all_four), (_FOLDED,), shifted, True)

    def best(
        self, result: Result, candidates: list[_Candidate], probes: Array, found: Array
    ) -> _Attempt | None:
        if result.low == result.high and (result.stored.size > 1 or result.low in (0, 1)):
            return None  # Any fresh bias would fit. Names are the better guide to these.
        attempts = []
        for attempt in self._attempts(result, candidates, probes, found):
            attempts.append(attempt)
            if attempt.fit.is_within_rounding:
                break
        else:
            close = [each for each in attempts if each.fit.unexplained <= _MOST_UNEXPLAINED]
            if not close or result.stored.size < _LEAST_ELEMENTS:
                return None
            attempt = min(close, key=lambda each: each.fit.unexplained)
        self._used.add(attempt.sources)
        if attempt.norm:
            self._kernel_before[attempt.norm.names["mean"]] = attempt.sources[0]
        return attempt

    def _attempts(
        self, result: Result, candidates: list[_Candidate], probes: Array, found: Array
    ) -> Iterator[_Attempt]:
        shape = result.stored.shape
        is_used = [candidate.sources in self._used for candidate in candidates]
        misfits = np.square(probes - found).reshape(len(probes), -1).sum(1)
        for number in np.lexsort((is_used, misfits))[:_TRIES]:
            sources, steps, value, is_computed = candidates[number]
            fit = result.fit(value().reshape(shape), is_computed=is_computed)
            yield _Attempt(sources, steps, fit)
        axes = [a for a, size in enumerate(shape) if 1 < size <= prod(shape) // _LEAST_PER_CHANNEL]
        if axes:
            misfits = np.stack([scaled_misfits(probes, found, axis) for axis in axes], 1)
            for place in np.argsort(misfits, None, "stable")[:_TRIES]:
                number, which = divmod(int(place), len(axes))
                yield from self._scaled(result, candidates[number], axes[which])

    def _scaled(self, result: Result, candidate: _Candidate, axis: int) -> Iterator[_Attempt]:
        shape = result.stored.shape
        laid_out = candidate.value().reshape(shape)
        along = [-1 if each == axis else 1 for each in range(len(shape))]
        scales, weights = result.best_scales(laid_out, axis)
        folds = [(norm, norm.scale(eps)) for norm in self._norms[shape[axis]] for eps in EPSILONS]
        if folds:
            misses = [(weights * np.square(scale - scales)).sum() for _, scale in folds]
            norm, scale = folds[int(np.nan_to_num(misses, nan=np.inf).argmin())]
            fit = result.fit(laid_out, scale.reshape(along), is_computed=True)
            sources = candidate.sources + norm.sources("gamma", "variance")
            yield _Attempt(sources, (*candidate.steps, _FOLDED), fit, norm)
        fit = result.fit(laid_out, scales.reshape(along), is_computed=True)
        if fit.is_within_rounding:
            yield _Attempt(candidate.sources, (*candidate.steps, f"scaled along axis {axis}"), fit)
