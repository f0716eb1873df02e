"""Waiting for a store, in ways that Ctrl-C can end, and that keep no process from exiting."""

import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextvars import copy_context
from time import sleep
from typing import Any, TypeVar

Result = TypeVar("Result")

_GLANCE_SECONDS = 0.2  # Windows delivers Ctrl-C only between two waits.
_PAUSES = (0.1, 0.4, 1.6)  # Seconds before each further attempt.
_MOST_ASKED_PAUSES = 10
_MOST_ASKED_SECONDS = 120  # In all, for one request.


class BusyError(OSError):
    """A failure that may be gone at the next attempt."""

    def __init__(self, cause: object, asked_seconds: float | None = None) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.asked_seconds = asked_seconds  # How long the server wants us to wait, if it says.


def with_retries(attempt: Callable[[], Result]) -> Result:
    usual = iter(_PAUSES)
    asked: list[float] = []
    while True:
        try:
            return attempt()
        except BusyError as busy:
            if busy.asked_seconds is None:
                pause = next(usual, None)
                if pause is None:
                    raise
            else:
                pause = max(busy.asked_seconds, _PAUSES[0])
                asked.append(pause)
                if len(asked) > _MOST_ASKED_PAUSES or sum(asked) > _MOST_ASKED_SECONDS:
                    raise OSError(
                        f"{busy}; the server says to try again in {pause:,.0f} s"
                    ) from None
        sleep(pause)


def in_background(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Start a call on a thread of its own. Unlike a pool's threads, it is not awaited at exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future


def result_of(future: Future[Result]) -> Result:
    while not future.done():
        wait([future], _GLANCE_SECONDS)
    return future.result()


def on_loop(fs: Any, request: Coroutine[Any, Any, Result]) -> Result:
    """Run a request on a file system's event loop.

    Unlike fsspec's `sync`, Ctrl-C cancels it, so that it writes no more to the caller's buffers.
    """
    import asyncio

    future = asyncio.run_coroutine_threadsafe(request, fs.loop)
    try:
        return result_of(future)
    finally:
        future.cancel()
