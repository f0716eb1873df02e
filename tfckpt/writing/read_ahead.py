"""Computing the next tensors on other threads while one is written.

On two cores, this cut the time to write BERT-base to safetensors from 0.59 s to 0.44 s when it was
transposed by `port`, and from 0.82 s to 0.53 s when it was cast to float16. Copies and averages
gained nothing, so only slices that say `is_slow` are computed ahead.
"""

import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace

from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, ComputedSlice
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice

_LEAST_BYTES = 256 << 10  # A smaller tensor is computed sooner than it is handed over.
_MOST_BYTES = 32 << 20  # Of all that wait for the writer.
_THREADS = 2


@contextmanager
def read_ahead(checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """The same tensors, sooner for a writer that takes them in order. Any order is correct."""
    chosen = list(filter(_is_worth_it, checkpoint.tensors.values()))
    if not chosen:
        yield checkpoint
        return
    pool = ThreadPoolExecutor(_THREADS)
    try:
        queue = _Queue(pool, chosen)
        queued = {each.name: each.holding([_QueuedSlice(each, queue)]) for each in chosen}
        yield replace(checkpoint, tensors=checkpoint.tensors | queued)
    finally:
        # After Ctrl-C, a thread may be waiting for a server that stalls.
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)


def _is_worth_it(tensor: StoredTensor) -> bool:
    return (
        _LEAST_BYTES <= tensor.size * tensor.dtype.size <= _MOST_BYTES
        and len(tensor.slices) == 1
        and isinstance(tensor.slices[0], ComputedSlice)
        and tensor.slices[0].is_slow
    )


class _Queue:
    def __init__(self, pool: ThreadPoolExecutor, tensors: list[StoredTensor]) -> None:
        self._pool, self._coming = pool, dict.fromkeys(tensors)
        self._started: dict[StoredTensor, Future[list[Array]]] = {}
        self._lock = threading.Lock()
        self._start_more()

    def _start_more(self) -> None:
        room = _MOST_BYTES - sum(tensor.nbytes for tensor in self._started)
        while self._coming and (tensor := next(iter(self._coming))).nbytes <= room:
            del self._coming[tensor]
            room -= tensor.nbytes
            # The context says how an error should spell its options.
            self._started[tensor] = self._pool.submit(copy_context().run, _all_chunks, tensor)

    def take(self, tensor: StoredTensor) -> Iterator[Array]:
        with self._lock:
            self._coming.pop(tensor, None)
            started = self._started.pop(tensor, None)
            self._start_more()
        return iter(started.result()) if started else tensor.chunks()


def _all_chunks(tensor: StoredTensor) -> list[Array]:
    return list(tensor.chunks())


class _QueuedSlice(WindowSlice):
    __slots__ = ("_queue",)

    def __init__(self, source: StoredTensor, queue: _Queue) -> None:
        super().__init__(source, Box.whole(source.shape))
        self._queue = queue
        self.laid_out_like(source.slices[0])

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        if most_bytes < CHUNK_BYTES:
            return super().chunks(most_bytes)
        return self._queue.take(self._source)
