"""Preparing the next tensors on other threads while one is written: transposing takes time."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice

_LEAST_BYTES = 256 << 10  # A smaller tensor is read sooner than it is handed over.
_MOST_BYTES = 32 << 20  # Of all that wait for the writer.
_THREADS = 2


@contextmanager
def read_ahead(checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """The same tensors, sooner for a writer that takes them in order. Any order is correct."""
    tensors = checkpoint.tensors.values()
    chosen = [
        each for each in tensors if _LEAST_BYTES <= each.size * each.dtype.size <= _MOST_BYTES
    ]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        queue = _Queue(pool, chosen)
        yield checkpoint.holding([*tensors, *(_queued(tensor, queue) for tensor in chosen)])
    finally:
        pool.shutdown(cancel_futures=True)


class _Queue:
    def __init__(self, pool: ThreadPoolExecutor, tensors: list[StoredTensor]) -> None:
        self._pool, self._coming = pool, deque(tensors)
        self._started: dict[StoredTensor, Future[list[Array]]] = {}
        self._start_more()

    def _start_more(self) -> None:
        room = _MOST_BYTES - sum(tensor.nbytes for tensor in self._started)
        while self._coming and (room := room - self._coming[0].nbytes) >= 0:
            tensor = self._coming.popleft()
            self._started[tensor] = self._pool.submit(list, tensor.chunks())

    def take(self, tensor: StoredTensor) -> Iterator[Array]:
        started = self._started.pop(tensor, None)
        self._start_more()
        return iter(started.result()) if started else tensor.chunks()


class _QueuedSlice(WindowSlice):
    __slots__ = ("_queue",)

    def __init__(self, source: StoredTensor, queue: _Queue) -> None:
        super().__init__(source, Box.whole(source.shape))
        self._queue = queue

    def chunks(self, most_bytes: int = CHUNK_BYTES) -> Iterator[Array]:
        if most_bytes < CHUNK_BYTES:
            return super().chunks(most_bytes)
        return self._queue.take(self._source)


def _queued(tensor: StoredTensor, queue: _Queue) -> StoredTensor:
    parts = [_QueuedSlice(tensor, queue)]
    return StoredTensor(tensor.name, tensor.dtype, tensor.shape, parts, tensor.path)
