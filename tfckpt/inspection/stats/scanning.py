"""One or two passes over the values of many tensors, on threads."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from tfckpt.inspection.blocks import (
    BATCH_BYTES,
    SMALL_BYTES,
    chunks_of,
    computable,
    pieces,
)
from tfckpt.inspection.stats.moments import Extremes
from tfckpt.reading.load import read_all
from tfckpt.support.batching import batched, require_bounded
from tfckpt.support.progress import Progress, counter, scaled
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.core.threads import parallel_map

Result = TypeVar("Result")

_HELD_BYTES = 1 << 20  # Up to this size, values stay in memory for the second pass.


class Group:
    """Tensors of one dtype and size, read as blocks with a row for each."""

    def __init__(self, tensors: list[StoredTensor], advance: Callable[[int], None]) -> None:
        self.tensors, self.advance = tensors, advance
        self._held: list[Array] = []

    def blocks(self) -> Iterator[Array]:
        """Real numbers: complex ones come as their magnitudes."""
        for stored in self.stored_blocks():
            block = computable(stored)
            if block.dtype.kind == "c":
                block = np.where(np.isnan(block), np.nan, abs(block.astype(np.complex128)))
            yield block
            self.advance(stored.nbytes)

    def stored_blocks(self) -> Iterable[Array]:
        first = self.tensors[0]
        if len(self.tensors) > 1:
            self._held = self._held or [np.stack([v.reshape(-1) for v in read_all(self.tensors)])]
            return self._held
        first.require_covered()
        blocks = (piece[None] for part in first.slices for piece in pieces(chunks_of(part)))
        if first.nbytes > _HELD_BYTES:
            return blocks
        self._held = self._held or list(blocks)
        return self._held

    def extremes(self) -> Extremes:
        extremes = Extremes(len(self.tensors))
        for block in self.blocks():
            extremes.add(block)
        return extremes


def scan(
    tensors: Sequence[StoredTensor],
    measure: Callable[[Group], Iterable[Result]],
    passes: int,
    progress: Progress,
) -> dict[str, Result]:
    """What `measure` gives for each tensor that holds numbers, by name."""
    # NaN, infinity and overflow are expected, and warn of nothing.
    with np.errstate(all="ignore"):
        require_bounded(tensors)
        alike = defaultdict(list)
        for tensor in tensors:
            if tensor.dtype.size and tensor.size:
                alike[tensor.nbytes, tensor.dtype.name].append(tensor)
        size = sum(nbytes * len(same) for (nbytes, _), same in alike.items())
        advance = counter(scaled(progress, passes), passes * size)
        # The largest first, so that the threads finish together.
        batches = [
            batch
            for (nbytes, _), same in sorted(alike.items(), reverse=True)
            for batch in batched(same, _size, BATCH_BYTES // 4 if nbytes <= SMALL_BYTES else 0)
        ]
        results = parallel_map(lambda batch: list(measure(Group(batch, advance))), batches)
        return {
            tensor.name: result
            for batch, measured in zip(batches, results, strict=True)
            for tensor, result in zip(batch, measured, strict=True)
        }


def _size(tensor: StoredTensor) -> int:
    return tensor.nbytes
