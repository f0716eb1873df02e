"""One node as a function of flat tensors, with a check of size and a memory of results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter, is_
from typing import Any

from numpy import ndarray

from tfckpt.eager.core import context
from tfckpt.eager.core.dispatch import dispatch, prepare
from tfckpt.eager.core.limits import check_size, running
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.placement import DeviceTensor
from tfckpt.eager.core.tensor import Tensor, static_value, unwrap, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.errors import OpError
from tfckpt.eager.graph.flatten import Work
from tfckpt.eager.opdef.specs import TensorSpec, is_known
from tfckpt_formats import dtypes
from tfckpt_formats.errors import CheckpointError

Kernel = Callable[[Sequence[Tensor]], Sequence[Tensor]]

DEAD = wrap(None, dtypes.variant)  # The value on the untaken side of a TF1 Switch.

_MOST_SIZE_ELEMENTS = 128  # An input that gives sizes, such as a shape or paddings, is small.
_MOST_REMEMBERED_CHECKS = 512
_MOST_REMEMBERED_BYTES = 4 << 20
_thread = context.thread
_shape_of = attrgetter("shape")
_shape_of_array = attrgetter("_value.shape")  # The same, without a Python call.


def naming(node: str, error: CheckpointError) -> CheckpointError:
    """Add the node to an error's message, unless one further in has been named."""
    if not hasattr(error, "node") and error.args and isinstance(error.args[0], str):
        error.args = (f"node {node!r}: {error.args[0]}", *error.args[1:])
        vars(error)["node"] = node
    return error


def guarded_kernel(work: Work, fixed: Sequence[bool], **attrs: Any) -> Kernel:
    """A registered op. `fixed` tells which inputs are constants."""
    prepared = prepare(work.op, {**work.attrs, **attrs})
    unchecked = prepared.definition.bounded or prepared.definition.composite
    operation: Any = None
    guard: Any = None

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        nonlocal operation, guard
        if operation is None:
            bound = prepared.bind([tensor.dtype for tensor in inputs])
            guard = _SizeGuard(bound, fixed) if running.budget and not unchecked else None
            operation = bound
        if guard:
            try:
                shapes = [*map(_shape_of_array, inputs)]
            except AttributeError:
                shapes = [*map(_shape_of, inputs)]
            if shapes != guard.harmless:
                guard.check(inputs, shapes)
            if guard.unsure:
                return _within_size(dispatch(operation, inputs))
        return dispatch(operation, inputs)

    return run


def _within_size(outputs: list[Tensor]) -> list[Tensor]:
    for output in outputs:
        if output._direct and type(value := output._value) is ndarray:
            budget = running.budget
            if budget and value.nbytes > budget.limits.max_tensor_bytes:
                check_size(value.shape, output.dtype)
    return outputs


class _SizeGuard:
    """Asks an op's shape rule how large its outputs will be, as seldom as is safe."""

    def __init__(self, operation: Operation, fixed: Sequence[bool]) -> None:
        self._operation, self._fixed = operation, fixed
        self._sizers: dict[tuple[Any, ...], list[int]] = {}  # By shapes: whose values matter.
        self._passed: set[tuple[Any, ...]] = set()
        self._last: tuple[list[Any], list[tuple[int, Tensor]]] | None = None  # That passed.
        self.harmless: list[Any] | None = None  # Input shapes that need no further look.
        self.unsure = False  # The rule could not tell, so the outputs themselves are checked.

    def check(self, inputs: Sequence[Tensor], shapes: list[Any]) -> None:
        if (last := self._last) and shapes == last[0] and all(inputs[at] is t for at, t in last[1]):
            return
        if len(self._sizers) + len(self._passed) > _MOST_REMEMBERED_CHECKS:
            self._sizers, self._passed = {}, set()
        sizers = self._sizers.get(key := tuple(shapes))
        if sizers is None:
            small = [place for place, tensor in enumerate(inputs) if _may_give_sizes(tensor)]
            told = self._vet(inputs, [place for place in small if self._fixed[place]])
            sizers = self._sizers[key] = [] if told else small
            self.unsure |= not told and all(map(self._fixed.__getitem__, small))
        if not sizers or all(map(self._fixed.__getitem__, sizers)):
            self.harmless = shapes
            return
        values = [_value_at_hand(inputs[place]) for place in sizers]
        key += tuple([None if value is None else value.tobytes() for value in values])
        if key not in self._passed:
            self.unsure |= not self._vet(inputs, sizers)
            self._passed.add(key)
        self._last = shapes, [(place, inputs[place]) for place in sizers]

    def _vet(self, inputs: Sequence[Tensor], shown: list[int]) -> bool:
        """Refuse outputs that are too large, and tell whether all their shapes could be told."""
        shapes: list[Any] = [None]
        specs = [
            TensorSpec(tensor.shape, tensor.dtype, _value_at_hand(tensor) if at in shown else None)
            for at, tensor in enumerate(inputs)
        ]
        with suppress(OpError):  # The kernel will say it better.
            shapes = self._operation.infer(specs)
        for shape, dtype in zip(shapes, self._operation.output_dtypes, strict=False):
            if is_known(shape):
                check_size(shape, dtype)
        return all(map(is_known, shapes))


def _may_give_sizes(tensor: Tensor) -> bool:
    most = _MOST_SIZE_ELEMENTS if tensor.dtype.is_integer else 1
    return bool(tensor.dtype.size) and is_known(tensor.shape) and math.prod(tensor.shape) <= most


def _value_at_hand(tensor: Tensor) -> Any:
    # A pending value is worth waiting for. One on another device may not be ours to fetch.
    elsewhere = _thread.state.tracer or isinstance(tensor, DeviceTensor)
    return static_value(tensor) if elsewhere else unwrap(tensor)


def remembering(run: Kernel) -> Kernel:
    """Give the last outputs again for the very same inputs, unless somebody is looking on."""
    last: Any = None

    def recall(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        nonlocal last
        if not _thread.state.idle:
            return run(inputs)
        if (seen := last) and all(map(is_, inputs, seen[0])):
            return seen[1]  # type: ignore[no-any-return]
        outputs = run(inputs)
        last = (inputs, outputs) if all(map(_worth_keeping, outputs)) else None
        return outputs

    return recall


def _worth_keeping(tensor: Tensor) -> bool:
    value = static_value(tensor)
    return value is not None and value.nbytes <= _MOST_REMEMBERED_BYTES


def remembering_shapes(run: Kernel) -> Kernel:
    """Give the same tensors for the same shapes, so that `remembering` works on what follows."""
    last: Any = None

    def recall(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        nonlocal last
        if not _thread.state.idle:
            return run(inputs)
        shapes = [*map(_shape_of, inputs)]
        if not (seen := last) or seen[0] != shapes:
            seen = last = shapes, run(inputs)
        return seen[1]  # type: ignore[no-any-return]

    return recall


def remembering_outputs(run: Kernel, positions: Sequence[int]) -> Kernel:
    """The same for outputs that hold a shape, such as that of a sparse tensor."""
    last: dict[int, tuple[Any, Tensor]] = {}

    def recall(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        outputs = list(run(inputs))
        for position in positions if _thread.state.idle else ():
            if outputs[position]._direct:
                sizes, seen = outputs[position]._value.tolist(), last.get(position)
                if not seen or seen[0] != sizes:
                    seen = last[position] = sizes, outputs[position]
                outputs[position] = seen[1]
        return outputs

    return recall


def remembering_reads(run: Kernel) -> Kernel:
    """Give the same tensor for a variable until it is assigned to, for the same reason."""
    last: Any = None

    def recall(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        nonlocal last
        buffer = inputs[0]._value if _thread.state.idle and inputs and inputs[0]._direct else None
        if type(buffer) is not Buffer:
            return run(inputs)
        if not (seen := last) or seen[0]._value is not buffer._value:
            seen = last = run(inputs)
        return seen  # type: ignore[no-any-return]

    return recall
