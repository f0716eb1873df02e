"""How much a graph may ask for. A few bytes of graph can describe any amount of work."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields

from tfckpt.eager.core.context import Inherited
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import InvalidArgumentError, LimitError, option


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What one call of a model may use. Past a limit, the call raises `LimitError`.

    Args:
        max_call_depth: How deep functions may call functions, recursion included.
        max_iterations: The turns of all loops, and the branches taken, together.
        max_tensor_bytes: The size of the largest tensor.
        max_nodes: The nodes of a graph, after its calls are inlined.

    Raises:
        InvalidArgumentError: A limit is not a positive int.

    Example:
        >>> limits = eager.Limits(max_iterations=10_000_000)
        >>> model = tfckpt.load_model("sample_checkpoints/saved_model", limits=limits)
    """

    max_call_depth: int = 64  # Functions calling functions, recursion included.
    max_iterations: int = 1_000_000  # Turns of all loops, and branches taken, together.
    max_tensor_bytes: int = 4 << 30
    max_nodes: int = 1_000_000  # After inlining.

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int) or value < 1:
                raise InvalidArgumentError(f"{field.name} must be a positive int, not {value!r}")

    def refusal(self, limit: str, what: str, way_out: str | None = None) -> LimitError:
        """Internal: the error for passing a limit, which says how to raise it."""
        return LimitError(
            f"{what}, past the limit {limit}={getattr(self, limit):,}. If the model is sound, "
            f"raise it: {way_out or _option_for(limit)}"
        )


def _option_for(limit: str) -> str:
    return option(f"--{limit.replace('_', '-')}", f"limits=tfckpt.eager.Limits({limit}=...)")


class Budget:
    """What is left of the limits, during one call."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.iterations = self.depth = 0
        # Worded now, since a kernel may run where nothing tells of the command line.
        self.size_option = _option_for("max_tensor_bytes")

    def spend_iteration(self) -> None:
        self.iterations += 1
        if self.iterations > self.limits.max_iterations:
            raise self.limits.refusal("max_iterations", "the loops keep turning")


class _Running(Inherited):
    budget: Budget | None = None


running = _Running()


@contextmanager
def limited(limits: Limits) -> Iterator[None]:
    """Put this thread under limits, unless it already is."""
    outer = running.budget
    running.budget = outer or Budget(limits)
    try:
        yield
    except RecursionError:
        raise LimitError("the functions call each other deeper than Python's stack goes") from None
    finally:
        running.budget = outer


def check_size(shape: Iterable[int], dtype: DType) -> None:
    """Refuse a tensor that the running graph may not make. Outside a graph there is no limit."""
    if running.budget:
        sizes = [int(size) for size in shape]
        nbytes, limits = math.prod(sizes) * (dtype.size or 8), running.budget.limits
        if nbytes > limits.max_tensor_bytes:
            what = f"a {dtype} tensor of shape {sizes} would take {nbytes:,} bytes"
            raise limits.refusal("max_tensor_bytes", what, running.budget.size_option)
