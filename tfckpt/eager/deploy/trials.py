"""Inputs to check an export on: the examples, or seeded ones of sizes that the model accepts."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from tfckpt.eager.core import context
from tfckpt.eager.core.limits import running
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.deploy.cut import Cut, End
from tfckpt.eager.errors import OpError, UnknownOpError
from tfckpt.eager.export.flat.resources import shape_of
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.models.model import Model
from tfckpt.eager.opdef.specs import Array
from tfckpt.eager.ops.text.lookup import Table
from tfckpt_formats import dtypes
from tfckpt_formats.errors import InvalidArgumentError, LimitError, option

_USUAL_SIZES = (32, 8, 1, 28, 128, 224)
_RANKS = (2, 4, 3, 1, 0)
_MOST_OWN_SIZES = 24
_MOST_GUESSES = 400
_MOST_GUESSED_ELEMENTS = 1 << 22


class Trial(NamedTuple):
    feeds: list[Array]  # In the order of the cut's inputs.
    expected: list[Array | None]


class _Guess(NamedTuple):
    """What to take for all that the inputs leave open."""

    batch: int = 2  # For a first axis.
    size: int = 32  # For an inner one.
    channels: int | None = None  # For the last of three or more, if not `size`.
    rank: int = 2
    is_timid: bool = False  # Only empty strings, and 0 and 1 for integers.


def find_trials(cut: Cut) -> list[Trial]:
    """One on the examples, or else two of different sizes where the model takes two."""
    if unsupported := cut.model.unsupported_ops(cut.fetches, cut.feeds):
        raise UnknownOpError(
            f"the export cannot be checked, since tfckpt does not run {', '.join(unsupported)}. "
            f"Cut those off, or skip the check with {option('--no-check', 'check=False')}."
        )
    ends, tried, failures = list(cut.inputs.values()), set[object](), []

    def first_to_run(guesses: Iterator[_Guess]) -> Iterator[tuple[_Guess, Trial]]:
        for guess in guesses:
            shapes = tuple(_shape(end, guess) for end in ends)
            takes_counts = any(_is_count(*pair) for pair in zip(ends, shapes, strict=True))
            is_choosy = any(e.example is None and not e.spec.dtype.is_floating for e in ends)
            key = shapes, takes_counts and guess.batch, is_choosy and guess.is_timid
            is_modest = max(map(math.prod, shapes), default=0) <= _MOST_GUESSED_ELEMENTS
            if key in tried or (tried and not is_modest):
                continue
            tried.add(key)
            if len(tried) > _MOST_GUESSES:
                return
            generator = np.random.default_rng(0)
            feeds = [
                _seeded(cut, *each, guess, generator) for each in zip(ends, shapes, strict=True)
            ]
            try:
                yield guess, Trial(feeds, run(cut.model, cut.fetches, cut.feeds, feeds))
                return
            except (OpError, InvalidArgumentError, LimitError) as error:
                failures.append(error)

    for guess, trial in first_to_run(_guesses(cut)):
        return [trial, *(other for _, other in first_to_run(_neighbours(guess)))]
    raise _no_trial(cut, failures[0])


def run(
    model: Model, fetches: Sequence[str], names: Sequence[str], feeds: Sequence[Array]
) -> list[Array | None]:
    """On the executor, leaving the model as it was. A model with state is called twice.

    A tensor that is no array, or is in a branch that was not taken, gives None.
    """
    call = model._call(tuple(fetches), tuple(names), None)
    model._initialize(call)
    inputs = [feed.tensor(wrap(value)) for feed, value in zip(call.feeds, feeds, strict=True)]
    with context.isolated(), _state_kept(call.plan) as has_changed:
        results = _called(call.plan, inputs)
        if has_changed():
            results = _called(call.plan, inputs)
    return [unwrap(each) if each.dtype.is_numpy_compatible else None for each in results]


def _called(plan: Plan, inputs: Sequence[Tensor]) -> list[Tensor]:
    if running.budget:
        running.budget.iterations = 0  # The limits are those of one call.
    return plan(*inputs)


@contextmanager
def _state_kept(plan: Plan) -> Iterator[Callable[[], bool]]:
    acts = any(task.has_effect for each in plan.with_callees() for task in each.tasks)
    held = plan.held() if acts else ()
    tables = {each: (dict(each.entries), each.ready) for each in held if isinstance(each, Table)}
    variables = {
        each: (each.assignments, each.share(each.dtype) if each.initialized else None)
        for each in held
        if isinstance(each, Buffer)
    }

    def changed() -> list[Buffer]:
        return [each for each, (count, _) in variables.items() if each.assignments != count]

    try:
        yield lambda: bool(changed())
    finally:
        for table, (entries, ready) in tables.items():
            table.entries, table.ready = entries, ready
        for variable in changed():
            variable.replace(variables[variable][1])


def _guesses(cut: Cut) -> Iterator[_Guess]:
    examples = [end.example for end in cut.inputs.values() if end.example is not None]
    shapes = [each.shape for each in examples] + [e.spec.shape for e in cut.inputs.values()]
    batches = [*dict.fromkeys([*(shape[0] for shape in shapes if shape and shape[0]), 2, 1])]
    given = [size for each in examples for size in each.shape[1:]]
    own = list(islice(dict.fromkeys(_sizes_in(cut.plan_of(cut.model))), _MOST_OWN_SIZES))
    sizes = [*dict.fromkeys([*given, *_USUAL_SIZES, *own])]
    # A graph may well fix the batch elsewhere than at its input, as in the zeros that start a loop.
    for pairs in (
        product(batches[:1], sizes),
        product(own, sizes[:1]),
        product(batches + own, sizes),
    ):
        for (batch, size), *rest in product(pairs, (None, 3, 1), _RANKS, (False, True)):
            yield _Guess(batch, size, *rest)


def _neighbours(guess: _Guess) -> Iterator[_Guess]:
    for batch, size in ((1, 16), (1, 0), (0, 16)):
        yield guess._replace(batch=guess.batch + batch, size=guess.size + size)


def _sizes_in(plan: Plan) -> Iterator[int]:
    """The sizes that the graph's own weights and shapes have, those nearest its inputs first."""
    for task in plan.tasks:
        for tensor in (value.constant for value in task.inputs if value.constant is not None):
            is_handle = tensor.dtype is dtypes.resource
            shape = shape_of(tensor) if is_handle else tensor.shape
            sizes = [size or 0 for size in shape or ()]
            if tensor.dtype is dtypes.int32 and math.prod(sizes) <= 8:
                sizes = [int(size) for size in unwrap(tensor).flat if size > 0]
                sizes.append(math.prod(sizes))
            yield from (size for size in sizes if 2 < size <= 1 << 16)


def _shape(end: End, guess: _Guess) -> tuple[int, ...]:
    if end.example is not None:
        return tuple(end.example.shape)
    shape = (None,) * guess.rank if end.spec.shape is None else end.spec.shape
    taken = [guess.batch] + [guess.size] * (len(shape) - 1)
    if len(shape) > 2 and guess.channels:
        taken[-1] = guess.channels
    return tuple(a if a is not None else b for a, b in zip(shape, taken, strict=False))


def _is_count(end: End, shape: tuple[int, ...]) -> bool:
    """A lone integer is most often the size of the batch."""
    return end.example is None and end.spec.dtype.is_integer and not shape


def _seeded(
    cut: Cut, end: End, shape: tuple[int, ...], guess: _Guess, generator: np.random.Generator
) -> Array:
    dtype = end.spec.dtype
    if end.example is not None:
        return end.example
    if end.ref in (switches := cut.model._explorer.switches):
        return np.full(shape, switches[end.ref], dtype.numpy)
    if _is_count(end, shape):
        return np.array(1 if guess.is_timid else guess.batch).astype(dtype.numpy)
    if dtype is dtypes.string:
        return np.full(shape, b"" if guess.is_timid else b"1", object)
    if dtype.is_floating or dtype.is_complex:
        return np.asarray(generator.random(shape)).astype(dtype.numpy)
    # Ids and masks come in rows, and lengths do not.
    low, high = (0, 256) if dtype is dtypes.uint8 else (1, 8) if len(shape) == 1 else (0, 2)
    low, high = (0, 2) if guess.is_timid or dtype is dtypes.bool_ else (low, high)
    return np.asarray(generator.integers(low, high, shape)).astype(dtype.numpy)


def _no_trial(cut: Cut, failure: Exception) -> Exception:
    lacking = [name for name, end in cut.inputs.items() if end.example is None]
    if not lacking:
        return failure
    typed = [shlex.quote(f"{name}=example.npy") for name in lacking[:3]]
    examples = option(
        " ".join(f"--input {each}" for each in typed), f"inputs={{{lacking[0]!r}: array}}"
    )
    return InvalidArgumentError(
        f"the export cannot be checked, since the model does not run on made-up inputs: {failure}. "
        f"Give examples, as in {examples}, or skip the check with "
        f"{option('--no-check', 'check=False')}."
    )
