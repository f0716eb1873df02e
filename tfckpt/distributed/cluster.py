"""Reaching a cluster, and giving its workers something to do."""

import pickle
import uuid
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any, Generic, TypeVar

import cloudpickle
import distributed

from tfckpt_formats.errors import InvalidArgumentError, StorageError
from tfckpt_formats.storage.forks import new_lock
from tfckpt_formats.storage.remote.urls import shown

Argument = TypeVar("Argument")
Value = TypeVar("Value")

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_MOST_KEPT = 8


class ClusterError(StorageError):
    """The cluster cannot be reached, or has lost a worker that the work needed."""


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client of a scheduler's address or of a cluster. A client that is given stays open."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    where = shown(str(scheduler))
    # Given nothing, a client would start a cluster of its own.
    if not scheduler or not (isinstance(scheduler, str) or hasattr(scheduler, "scheduler_address")):
        raise InvalidArgumentError(
            f"{where!r} is no scheduler. Give its address, as in tcp://10.0.0.5:8786, or a Client."
        )
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        cause = "" if isinstance(error, OSError) else f" ({error})"
        raise ClusterError(
            f"{where}: no Dask scheduler answers there{cause}. "
            "Give the address that `dask scheduler` prints."
        ) from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise ClusterError(
                f"{where}: this scheduler has no workers. Start some with `dask worker {where}`."
            ) from None
        yield client


@contextmanager
def losses_explained() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker as error:
        raise ClusterError(
            f"workers kept dying on the task {error.task}, most likely for lack of memory. "
            "Give them more, or use smaller chunks."
        ) from error
    except (CancelledError, distributed.client.FutureCancelledError) as error:
        raise ClusterError(f"the cluster dropped the work: {error}") from error


def map_on_cluster(
    scheduler: Any, function: Callable[[Argument], Value], arguments: Iterable[Argument]
) -> Iterator[Value]:
    """`map` on the workers. What a lost worker was doing is done again by another."""
    with connected(scheduler) as client, losses_explained():
        # Bound to the function, the arguments are safe from Dask's search for keys in them.
        calls = [partial(function, argument) for argument in arguments]
        futures = client.map(_call, calls, key=f"tfckpt-{uuid.uuid4().hex}", pure=False)
        try:
            yield from (pickle.loads(future.result()) for future in futures)
        finally:
            if client.status == "running":
                client.cancel(futures)


def _call(function: Callable[[], object]) -> bytes:
    """Dask's own encoding would turn a named tuple into a plain one."""
    return pickle.dumps(function())


_kept: OrderedDict[str, Any] = OrderedDict()
_keeping = new_lock()


def _forget(token: str) -> None:
    _kept.pop(token, None)


class PerProcess(Generic[Value]):
    """A value that each worker makes once for all its tasks, such as an open checkpoint.

    So an index is parsed once per worker, and a slice is checksummed once, however many read it.
    """

    def __init__(self, make: Callable[[], Value]) -> None:
        # As bytes, since the scheduler unpickles each task, and must not open files to do so.
        self._recipe = cloudpickle.dumps(make)
        self.token = uuid.uuid4().hex

    def get(self) -> Value:
        with _keeping:
            value: Value = _kept.pop(self.token, None) or pickle.loads(self._recipe)()
            _kept[self.token] = value
            if len(_kept) > _MOST_KEPT:
                _kept.popitem(last=False)
        return value

    @contextmanager
    def on(self, client: Any) -> Iterator[None]:
        """Have the workers let go at the end: an open file keeps its space, even if deleted."""
        try:
            yield
        finally:
            if client.status == "running":
                client.run(_forget, self.token, on_error="ignore")

    def __dask_tokenize__(self) -> str:
        return self.token
