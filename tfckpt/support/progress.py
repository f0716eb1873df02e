"""How long operations tell their caller where they are."""

import threading
from collections.abc import Callable
from typing import TypeAlias

from tfckpt.support.arguments import require_kind

# Called with the bytes done and the bytes in all, perhaps from several threads in turn.
Progress: TypeAlias = Callable[[int, int], None] | None


def require_progress(progress: object) -> None:
    require_kind("progress", progress, Callable, "lambda done, total: print(done / total)")


def counter(progress: Progress, total: int) -> Callable[[int], None]:
    """A function to call with the size of each piece of work that is done."""
    if progress is None:
        return lambda done: None
    require_progress(progress)
    lock, so_far = threading.Lock(), 0

    def advance(done: int) -> None:
        nonlocal so_far
        with lock:
            so_far += done
            progress(min(so_far, total), total)

    return advance


def scaled(progress: Progress, passes: int) -> Progress:
    """For work that reads each byte several times, and is to count it once."""
    if progress is None:
        return None
    require_progress(progress)
    return lambda done, total: progress(done // passes, total // passes)
