"""The asynchronous executor: ops run in order on a thread, and give pending tensors at once."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent import futures
from contextlib import suppress
from typing import Any, Self

from tfckpt.eager.core import context
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.placement import HOST, Device
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.errors import CancelledError, OpError
from tfckpt.eager.opdef.specs import Array, Shape, TensorSpec, describe, is_known
from tfckpt_formats.storage.forks import renew_in_children

MOST_PENDING = 10_000  # Past this many ops, the caller waits for the oldest.


class _Failure:
    """An op's error. Everything that depends on that op shares this one object."""

    def __init__(self, error: Exception) -> None:
        self.error = error
        self.raised = False

    def throw(self) -> None:
        self.raised = True
        raise self.error.with_traceback(None)


Outcome = list[Any] | _Failure


class PendingTensor(Tensor):
    """An output of an op that may not have run yet."""

    def __init__(
        self,
        future: futures.Future[Outcome],
        operation: Operation,
        position: int,
        shape: Shape,
        device: Device,
    ) -> None:
        self._future = future
        self._op_name = operation.name
        self._position = position
        self._dtype = operation.output_dtypes[position]
        self._expected = shape
        self._device = None if device is HOST else device

    @property
    def shape(self) -> Shape:
        """Waits for the op only if its shape rule could not tell."""
        if not self._dtype.is_numpy_compatible:
            return ()
        return self._expected if is_known(self._expected) else self._resolve().shape

    def _twin(self) -> Tensor:
        twin = object.__new__(PendingTensor)
        twin._dtype = self._dtype
        vars(twin).update(vars(self), _owner=None)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self._resolve(), self._dtype)

    def _outcome(self) -> Outcome:
        try:
            return self._future.result()
        except futures.CancelledError:
            return _Failure(CancelledError(f"{self._op_name} was cancelled before it ran"))

    def _resolve(self) -> Any:
        outcome = self._outcome()
        return outcome.throw() if isinstance(outcome, _Failure) else outcome[self._position]

    def _peek(self) -> Array | None:
        ready = self._dtype.is_numpy_compatible and self._status() == "ready"
        return self._resolve() if ready else None

    def _status(self) -> str:
        if not self._future.done():
            return "pending"
        return "failed" if isinstance(self._outcome(), _Failure) else "ready"

    def _summary(self) -> str:
        status = self._status()
        if status == "ready":
            return describe(self._dtype, self.shape)
        return f"{describe(self._dtype, self._expected)} ({status})"


class AsyncExecutor:
    """Within its `with` block, this thread's ops run on another and return pending tensors.

    An op's error is raised on resolving any tensor that depends on it, and by `wait`. Leaving the
    block waits, and raises an error that nobody has seen.

    Example:
        >>> with eager.AsyncExecutor() as executor:
        ...     y = ops.matmul([[2.0]], [[3.0]])  # Returns at once.
        ...     executor.wait()
        >>> y.numpy()
        array([[6.]], dtype=float32)
    """

    def __init__(self) -> None:
        self._thread = futures.ThreadPoolExecutor(1, "tfckpt-eager")
        self._queue: deque[futures.Future[Outcome]] = deque()
        self._failures: list[_Failure] = []
        renew_in_children(self)

    def _after_fork(self) -> None:
        """The thread stayed with the parent, and so did the ops that it had not finished."""
        self._thread = futures.ThreadPoolExecutor(1, "tfckpt-eager")
        for future in self._queue:
            if not (future.done() or future.cancel()):
                future.set_exception(futures.CancelledError())

    def __enter__(self) -> Self:
        if (outer := context.current().executor) is not None:
            outer.drain()
        context.open_scope(executor=self)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        context.close_scope()
        if kind is not None and not issubclass(kind, Exception):  # Such as Ctrl-C.
            self.cancel()
        self.drain()
        self._failures = [each for each in self._failures if not (kind or each.raised)]
        self.wait()

    @property
    def pending(self) -> int:
        """The number of ops that have not finished."""
        return sum(not future.done() for future in list(self._queue))

    def drain(self) -> None:
        """Wait until every op has finished, whether or not it failed."""
        futures.wait([future for future in list(self._queue) if not future.cancelled()])

    def wait(self) -> None:
        """Wait until every op has finished, and raise the first error since the last wait."""
        self.drain()
        self._queue.clear()
        failures, self._failures = self._failures, []
        if failures:
            failures[0].throw()

    def cancel(self) -> int:
        """Drop the ops that have not started. Their tensors raise `CancelledError` when resolved.

        Returns:
            How many were dropped.
        """
        waiting = [future for future in list(self._queue) if not future.done()]
        return sum(future.cancel() for future in reversed(waiting))

    def _submit(
        self, device: Device, operation: Operation, inputs: Sequence[Tensor]
    ) -> list[Tensor]:
        shapes: list[Shape] = [None] * len(operation.output_dtypes)
        with suppress(OpError):  # The kernel will find the same fault, in its turn.
            shapes = operation.infer([_expected_spec(tensor) for tensor in inputs])
        future = self._thread.submit(context.inheriting(self._run), operation, inputs)
        queue = self._queue
        queue.append(future)
        while queue and (queue[0].done() or len(queue) > MOST_PENDING):
            with suppress(futures.CancelledError):
                queue.popleft().result()
        return [
            PendingTensor(future, operation, position, shape, device)
            for position, shape in enumerate(shapes)
        ]

    def _run(self, operation: Operation, inputs: Sequence[Tensor]) -> Outcome:
        for tensor in inputs:
            if isinstance(tensor, PendingTensor) and isinstance(bad := tensor._outcome(), _Failure):
                return bad
        try:
            return operation.compute([unwrap(tensor) for tensor in inputs])
        except Exception as error:
            failure = _Failure(error)
            self._failures.append(failure)
            return failure


def _expected_spec(tensor: Tensor) -> TensorSpec:
    shape = tensor._expected if isinstance(tensor, PendingTensor) else tensor.shape
    return TensorSpec(shape, tensor.dtype, tensor._peek())
