"""Sharing work among threads, which end before the call returns, unless Ctrl-C ends it."""

import os
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import TypeAlias, TypeVar

Job: TypeAlias = Callable[[], object]
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8
_GLANCE_SECONDS = 0.2  # Windows delivers Ctrl-C only between two waits.
_per_thread = threading.local()


def thread_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


def run_jobs(jobs: Sequence[Job], threads: int) -> None:
    """Run jobs on this thread and helpers. A failure stops the rest; the earliest is raised."""
    waiting, caller = enumerate(jobs), threading.current_thread()
    failures: dict[int, BaseException] = {}

    def work() -> None:
        for position, job in waiting:
            if failures:
                return
            try:
                job()
            except BaseException as error:
                failures[position] = error
                if isinstance(error, KeyboardInterrupt) and threading.current_thread() is caller:
                    raise

    # A job that reads is already one of several at work, and starts no threads of its own.
    nested = getattr(_per_thread, "sharing", False)
    helpers = 0 if nested else min(threads, len(jobs)) - 1

    def share() -> None:
        _per_thread.sharing = nested or helpers > 0
        try:
            work()
        finally:
            _per_thread.sharing = nested

    started = [
        threading.Thread(target=copy_context().run, args=(share,), daemon=True)
        for _ in range(helpers)
    ]
    try:
        for thread in started:
            thread.start()
        share()
        for thread in started:
            while thread.is_alive():
                thread.join(_GLANCE_SECONDS)
    except KeyboardInterrupt as interrupt:
        # The helpers take no further job. They are not awaited, since a server may be stalling.
        failures[-1] = interrupt
        raise
    if failures:
        raise failures[min(failures)]


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int | None = None
) -> list[Result]:
    """The function's result for each item, in order. By default, each processor gets a thread."""
    results: dict[int, Result] = {}

    def run(position: int) -> None:
        results[position] = function(items[position])

    positions = range(len(items))
    run_jobs([partial(run, position) for position in positions], threads or thread_count())
    return [results[position] for position in positions]
