"""One node as a function of flat tensors, with a check of size and a memory of results."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import attrgetter, is_
from typing import Any

from tfckpt.eager import context
from tfckpt.eager.buffers import Buffer
from tfckpt.eager.devices import DeviceTensor
from tfckpt.eager.dispatch import dispatch, prepare
from tfckpt.eager.errors import OpError
from tfckpt.eager.graph.flattening import Work
from tfckpt.eager.graph.limits import check_size, running
from tfckpt.eager.operation import Operation
from tfckpt.eager.specs import TensorSpec, is_known
from tfckpt.eager.tensor import Tensor, static_value, unwrap, wrap
from tfckpt_formats import dtypes
from tfckpt_formats.errors import CheckpointError

Kernel = Callable[[Sequence[Tensor]], Sequence[Tensor]]

DEAD = wrap(None, dtypes.variant)  # The value on the untaken side of a TF1 Switch.
SHAPE_READERS = frozenset({"Shape", "ShapeN", "Size", "Rank"})

# Common ops whose outputs are no larger than their inputs. Any other op is checked.
_NEVER_GROWING = (
    SHAPE_READERS
    | {"Reshape", "StridedSlice", "Slice", "Squeeze", "ExpandDims", "Transpose", "Split", "Unpack"}
    | {"BiasAdd", "Relu", "Sigmoid", "Tanh", "Softmax", "Sqrt", "Rsqrt", "Square", "Neg", "Exp"}
    | {"Log", "ZerosLike", "Unique", "ReadVariableOp", "Select", "StopGradient"}
)
_MOST_SIZE_ELEMENTS = 128  # An input that gives sizes, such as a shape or paddings, is small.
_MOST_REMEMBERED_BYTES = 4 << 20
_thread = context.thread
_shape_of = attrgetter("shape")


def naming(node: str, error: CheckpointError) -> CheckpointError:
    """Add the node to an error's message, unless one further in has been named."""
    if not hasattr(error, "node") and error.args and isinstance(error.args[0], str):
        error.args = (f"node {node!r}: {error.args[0]}", *error.args[1:])
        vars(error)["node"] = node
    return error


def guarded_kernel(work: Work, fixed: Sequence[bool], **attrs: Any) -> Kernel:
    """A registered op. `fixed` tells which inputs are constants."""
    prepared = prepare(work.op, {**work.attrs, **attrs})
    unchecked = work.op in _NEVER_GROWING or prepared.definition.composite
    operation: Any = None
    guard: Any = None

    def run(inputs: Sequence[Tensor]) -> list[Tensor]:
        nonlocal operation, guard
        if operation is None:
            bound = prepared.bind([tensor.dtype for tensor in inputs])
            guard = _SizeGuard(bound, fixed) if running.budget and not unchecked else None
            operation = bound
        if guard and (shapes := [*map(_shape_of, inputs)]) != guard.harmless:
            guard.check(inputs, shapes)
        return dispatch(operation, inputs)

    return run


class _SizeGuard:
    """Asks an op's shape rule how large its outputs will be, as seldom as is safe."""

    def __init__(self, operation: Operation, fixed: Sequence[bool]) -> None:
        self._operation, self._fixed = operation, fixed
        self._by_shapes_alone = False
        self._passed: set[tuple[Any, ...]] = set()
        self.harmless: list[Any] | None = None  # Input shapes that need no further look.

    def check(self, inputs: Sequence[Tensor], shapes: list[Any]) -> None:
        constants = [
            static_value(t) if fixed else None for t, fixed in zip(inputs, self._fixed, strict=True)
        ]
        if not self._by_shapes_alone and not self._passed:
            self._by_shapes_alone = self._vet(inputs, constants)
        elif self._by_shapes_alone and tuple(shapes) not in self._passed:
            self._vet(inputs, constants)
        if self._by_shapes_alone:
            self.harmless, key = shapes, tuple(shapes)
        else:
            values = [_small_value(tensor) for tensor in inputs]
            key = (*shapes, *[None if value is None else value.tobytes() for value in values])
            if key not in self._passed:
                self._vet(inputs, values)
        if len(self._passed) > 256:
            self._passed.clear()
        self._passed.add(key)

    def _vet(self, inputs: Sequence[Tensor], values: Sequence[Any]) -> bool:
        """Refuse outputs that are too large, and tell whether all their shapes could be told."""
        shapes: list[Any] = [None]
        specs = [
            TensorSpec(t.shape, t.dtype, value) for t, value in zip(inputs, values, strict=True)
        ]
        with suppress(OpError):  # The kernel will say it better.
            shapes = self._operation.infer(specs)
        for shape, dtype in zip(shapes, self._operation.output_dtypes, strict=False):
            if is_known(shape):
                check_size(shape, dtype)
        return all(map(is_known, shapes))


def _small_value(tensor: Tensor) -> Any:
    if not (tensor.dtype.size and is_known(tensor.shape)):
        return None
    if math.prod(tensor.shape) > (_MOST_SIZE_ELEMENTS if tensor.dtype.is_integer else 1):
        return None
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
