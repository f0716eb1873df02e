"""The state of one thread: its tapes, its tracer, its device scope and its executor."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from tfckpt.eager.backends.async_executor import AsyncExecutor
    from tfckpt.eager.core.operation import Operation
    from tfckpt.eager.core.placement import Device
    from tfckpt.eager.core.recorded_step import Differentiable
    from tfckpt.eager.core.tensor import Tensor

Result = TypeVar("Result")


class Recorder(Protocol):
    """A tape or an accumulator: told of each op after it has run."""

    def record(
        self, operation: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None: ...


class Tracer(Protocol):
    """Builds a graph: given each op in place of running it."""

    def record(self, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]: ...


class State:
    """Never changed: a scope puts a new one in place, and the old one back."""

    __slots__ = ("device", "direct", "executor", "idle", "recorders", "tracer")

    def __init__(
        self,
        recorders: tuple[Recorder, ...] = (),
        tracer: Tracer | None = None,
        device: Device | None = None,
        executor: AsyncExecutor | None = None,
    ) -> None:
        self.recorders = recorders  # The tapes, and then the accumulators from the outside in.
        self.tracer = tracer
        self.device = device
        self.executor = executor
        self.direct = tracer is None and device is None and executor is None
        self.idle = self.direct and not recorders


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.state = State()
        self.scopes: list[Scope] = []  # Those that `with device:` and `with executor:` opened.


thread = _PerThread()


def current() -> State:
    return thread.state


def update(**changes: Any) -> None:
    state = thread.state
    kept = {name: getattr(state, name) for name in ("recorders", "tracer", "device", "executor")}
    thread.state = State(**kept | changes)


class Scope:
    """Changes some fields of the state, and on exit puts only those back."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes
        self._saved: list[dict[str, Any]] = []

    def __enter__(self) -> None:
        self._saved.append({name: getattr(thread.state, name) for name in self._changes})
        update(**self._changes)

    def __exit__(self, *_: object) -> None:
        update(**self._saved.pop())


def open_scope(**changes: Any) -> None:
    """Enter a scope on behalf of an object that several threads may use in a `with` at once."""
    scope = Scope(**changes)
    scope.__enter__()
    thread.scopes.append(scope)


def close_scope() -> None:
    thread.scopes.pop().__exit__()


class Inherited(threading.local):
    """Per-thread settings that kernels also see when an executor or a device runs them.

    Each subclass has one instance, and pickles as a reference to it.
    """

    def __init__(self) -> None:
        _inherited[type(self)] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _instance_of, (type(self),)


_inherited: dict[type[Inherited], Inherited] = {}


def _instance_of(kind: type[Inherited]) -> Inherited:
    return _inherited[kind]


def inheriting(work: Callable[..., Result]) -> Callable[..., Result]:
    """`work`, for a thread or a worker to run under this thread's `Inherited` settings."""
    snapshot = [(each, vars(each).copy()) for each in list(_inherited.values()) if vars(each)]
    return partial(_run_under, snapshot, work)


def _run_under(
    snapshot: list[tuple[Inherited, dict[str, Any]]], work: Callable[..., Result], *arguments: Any
) -> Result:
    for settings, values in snapshot:
        vars(settings).update(values)
    try:
        return work(*arguments)
    finally:
        for settings, _ in snapshot:
            vars(settings).clear()


def tracing(tracer: Tracer | None) -> AbstractContextManager[None]:
    """Send ops to a tracer, or with None run them again, out of sight of the open tapes."""
    return Scope(recorders=(), tracer=tracer, device=None)


def isolated() -> AbstractContextManager[None]:
    """Run ops as a new thread would, which is how the inside of a device sees them."""
    return Scope(recorders=(), tracer=None, device=None, executor=None)
