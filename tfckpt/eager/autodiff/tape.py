"""Reverse mode: a tape records the ops that depend on watched tensors, and plays them backwards."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from tfckpt.eager.core import context, nest
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute, notify
from tfckpt.eager.core.gradient_rule import TRAINABLE, backpropagate
from tfckpt.eager.core.indexed_slices import Gradient, IndexedSlices
from tfckpt.eager.core.operators import Operators
from tfckpt.eager.core.recorded_step import Differentiable
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.core.variables import Variable, variable_of
from tfckpt.eager.errors import GradientError
from tfckpt.eager.opdef.specs import are_compatible


class _Output(weakref.ref[Tensor]):
    """A recorded output, held weakly: once nobody has it, no gradient can start from it."""

    __slots__ = ("entry", "key")
    entry: int  # The number of the entry that made it.
    key: int  # Its id, which outlives it.


class _Entry(NamedTuple):
    step: Differentiable
    inputs: Sequence[Tensor]
    outputs: list[_Output]
    spares: list[Tensor] | None  # Twins of several outputs, for when only some are left.


class _Trace:
    """The record itself. It is apart from the tape so that dropping a tape frees it at once."""

    def __init__(self) -> None:
        self.entries: dict[int, _Entry] = {}  # In the order that they ran.
        self.tracked: dict[int, object] = {}  # By id: watched tensors, and outputs of entries.
        self._count = 0
        self._dead: list[_Output] = []
        self._pruning = False

    def add(self, step: Differentiable, inputs: Sequence[Tensor], made: Sequence[Tensor]) -> None:
        self._count += 1
        outputs = []
        spares = [tensor._twin() for tensor in made] if len(made) > 1 else None
        for tensor in made:
            if spares and id(tensor) in self.tracked:  # A handle that only passed through.
                tensor = tensor._twin()
            output = _Output(tensor, self._forget)
            output.entry, output.key = self._count, id(tensor)
            outputs.append(output)
            if tensor._dtype.name in TRAINABLE:
                self.tracked[output.key] = output
        self.entries[self._count] = _Entry(step, inputs, outputs, spares)

    def _forget(self, output: _Output) -> None:
        """Drop an entry with its last output. Its inputs may follow: in a loop, not nested."""
        if self.tracked.get(output.key) is output:
            self.tracked.pop(output.key, None)
        self._dead.append(output)
        if self._pruning:
            return
        self._pruning = True
        try:
            while self._dead:
                number = self._dead.pop().entry
                if self._is_unused(number):
                    self.entries.pop(number, None)
        finally:
            self._pruning = False

    def _is_unused(self, number: int) -> bool:
        entry = self.entries.get(number)
        return entry is None or all(output() is None for output in entry.outputs)

    def clear(self) -> None:
        self.tracked.clear()
        self.entries.clear()


class GradientTape:
    """Records the ops of a `with` block, to differentiate them afterwards.

    For higher orders, nest tapes.

    Args:
        persistent: Whether it can give more than one gradient.
        watch_accessed_variables: Whether trainable variables are watched as they are used.
            Tensors always need `watch`.

    Example:
        >>> w = eager.Variable([1.0, 2.0])
        >>> with eager.GradientTape() as tape:
        ...     loss = ops.reduce_sum(w**2)
        >>> tape.gradient(loss, w)
        <Tensor float32[2] on CPU:0: [2., 4.]>
    """

    def __init__(self, *, persistent: bool = False, watch_accessed_variables: bool = True) -> None:
        self._trace = _Trace()
        self._persistent = persistent
        self._automatic = watch_accessed_variables
        self._variables: dict[int, Variable] = {}
        self._used = False

    def __del__(self) -> None:
        if hasattr(self, "_trace"):
            self._trace.clear()

    def __enter__(self) -> Self:
        recorders = context.current().recorders
        if self in recorders:
            raise GradientError("this tape is recording already")
        context.update(recorders=(self, *recorders))
        return self

    def __exit__(self, *_: object) -> None:
        context.update(recorders=self._others())

    def __len__(self) -> int:
        """The number of ops that the tape holds."""
        return len(self._trace.entries)

    def __bool__(self) -> bool:
        return True

    def _others(self) -> tuple[context.Recorder, ...]:
        return tuple(each for each in context.current().recorders if each is not self)

    def watch(self, tensors: Any) -> None:
        """Record what is computed from some values.

        Args:
            tensors: A tensor or a variable, or lists, tuples and dicts of them.

        Raises:
            GradientError: One is neither a tensor nor a variable.
        """
        for source in nest.leaves(tensors):
            tensor = source_tensor(source)
            if source.dtype.name in TRAINABLE:
                self._trace.tracked[id(tensor)] = tensor
                if isinstance(source, Variable):
                    self._variables[id(source)] = source

    def watched_variables(self) -> tuple[Variable, ...]:
        """List the variables watched so far.

        Returns:
            The variables, in the order of their first use.
        """
        return tuple(self._variables.values())

    @contextmanager
    def stop_recording(self) -> Iterator[None]:
        """Hide the ops of a `with` block from this tape.

        Returns:
            A context manager.
        """
        with context.Scope(recorders=self._others()):
            yield

    def reset(self) -> None:
        """Forget all that was watched and recorded."""
        self._trace.clear()
        self._variables.clear()
        self._used = False

    def record(
        self, operation: Differentiable, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> None:
        """Internal: note an op that ran."""
        tracked = self._trace.tracked
        wanted = False
        for tensor in inputs:
            if id(tensor) in tracked:
                wanted = True
            elif tensor._owner is not None and self._automatic:
                variable = variable_of(tensor)
                if variable is not None and variable.trainable:
                    tracked[id(tensor)] = tensor
                    self._variables[id(variable)] = variable
                    wanted = True
        if wanted:
            for tensor in outputs:
                if tensor._dtype.name in TRAINABLE and id(tensor) not in tracked:
                    return self._trace.add(operation, inputs, outputs)
        return None

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        *,
        unconnected_gradients: str = "none",
    ) -> Any:
        """Differentiate the sum of `target`.

        Args:
            target: A recorded tensor, or lists, tuples and dicts of them.
            sources: The watched tensors and variables to differentiate by, nested likewise.
            output_gradients: A weight for each element of the target. By default ones.
            unconnected_gradients: What a source gets if the target does not depend on it:
                "none" for None, or "zero".

        Returns:
            A gradient for each source, nested as `sources` are. That of gathered rows is an
            `IndexedSlices`.

        Raises:
            GradientError: An op has no gradient, a weight does not fit, or the tape was used.
        """
        if self._used:
            raise GradientError("a tape gives one gradient; for more, make it persistent=True")
        wanted = nest.leaves(sources)
        tensors = [source_tensor(source) for source in wanted]
        targets = nest.leaves(target)
        weights = matching(target, output_gradients, "output_gradients")
        require_unconnected(unconnected_gradients)

        # Each rule's ops go where their inputs are, whatever device scope is open.
        hidden = {} if self._persistent else {"recorders": self._others()}
        with context.Scope(device=None, **hidden):
            gradients: dict[int, Gradient] = {}
            for each, weight in zip(targets, weights, strict=True):
                tensor = _recorded_as(each)
                if id(tensor) in self._trace.tracked:
                    _accumulate(gradients, tensor, _seed(each, weight))
            self._play_backwards(gradients, set(map(id, tensors)))
            results = [
                unconnected(source, unconnected_gradients, gradients.get(id(tensor)))
                for source, tensor in zip(wanted, tensors, strict=True)
            ]
        return nest.shaped_like(sources, results)

    def _play_backwards(self, gradients: dict[int, Gradient], sources: set[int]) -> None:
        """Add to `gradients`, which is by id, until it holds those of the sources."""
        path = self._path_from(sources)
        if not self._persistent:
            self._used = True
            self._trace.clear()
        while path:
            # Popped, so that the memory of each step is given back as soon as it is done.
            entry, outputs, needs = path.pop()
            keys = list(map(id, outputs))
            upstream = [gradients.get(k) if k in sources else gradients.pop(k, None) for k in keys]
            if all(gradient is None for gradient in upstream):
                continue
            if any(output is None for output in outputs):
                # Outer tapes have let the lost outputs go too, so they are shown the twins.
                outputs = [spare._twin() for spare in entry.spares or ()]
                notify(entry.step, entry.inputs, outputs)
            results = backpropagate(entry.step, entry.inputs, outputs, upstream, needs)
            for tensor, result in zip(entry.inputs, results, strict=True):
                if result is not None:
                    _accumulate(gradients, tensor, result)

    def _path_from(self, sources: set[int]) -> list[tuple[_Entry, list[Any], list[bool]]]:
        """The entries that depend on a source, with their outputs and the inputs that do."""
        reached = sources & self._trace.tracked.keys()
        path = []
        for entry in list(self._trace.entries.values()):
            needs = [id(tensor) in reached for tensor in entry.inputs]
            if True in needs:
                outputs = [output() for output in entry.outputs]
                reached.update(
                    [id(t) for t in outputs if t is not None and t._dtype.name in TRAINABLE]
                )
                path.append((entry, outputs, needs))
        return path


def source_tensor(source: Any) -> Tensor:
    """What stands for a tensor or a variable in the ops that use it."""
    if not isinstance(source, Tensor | Variable):
        raise GradientError(
            f"only tensors and variables have gradients, not a {type(source).__name__}; "
            "make one with eager.constant"
        )
    return source.handle if isinstance(source, Variable) else source


def matching(nested: Any, values: Any, what: str) -> list[Any]:
    """One of `values` for each leaf of `nested`."""
    if values is None:
        return [None] * len(nest.leaves(nested))
    listed = isinstance(values, list | tuple) and len(values) == 1
    if listed and not nest.is_nested(nested) and isinstance(values[0], Tensor):
        return [values[0]]  # TensorFlow takes `[weight]` for a single tensor too.
    try:
        return nest.leaves_like(nested, values)
    except (ValueError, KeyError, TypeError):
        raise GradientError(f"{what} must be nested like the tensors that they are for") from None


def fitted(source: Operators, value: Any, what: str) -> Tensor:
    """A weight or a tangent as a tensor, checked against the one that it is for."""
    tensor = as_tensor(value, source.dtype)
    if tensor.dtype is not source.dtype or not are_compatible(tensor.shape, source.shape):
        raise GradientError(
            f"{what} is {tensor.dtype} of shape {tensor.shape}, "
            f"but must be {source.dtype} of shape {source.shape}"
        )
    return tensor


def require_unconnected(choice: str) -> None:
    if choice not in ("none", "zero"):
        raise GradientError(f"unconnected_gradients is 'none' or 'zero', not {choice!r}")


def unconnected(source: Tensor | Variable, choice: str, derivative: Any) -> Any:
    return execute("ZerosLike", source) if derivative is None and choice == "zero" else derivative


def _recorded_as(target: Any) -> Tensor:
    """Reading a variable, or making a sparse gradient dense, would come too late for the tape."""
    if isinstance(target, IndexedSlices):
        return target.values
    return target.handle if isinstance(target, Variable) else as_tensor(target)


def _seed(target: Operators, weight: Any) -> Any:
    if isinstance(target, IndexedSlices):
        if weight is None:
            return execute("OnesLike", target.values)
        return execute("GatherV2", fitted(target, weight, "an output gradient"), target.indices, 0)
    if weight is None:
        return execute("OnesLike", target)
    if not target.dtype.is_numpy_compatible:
        return weight
    return fitted(target, weight, "an output gradient")


def _accumulate(gradients: dict[int, Gradient], tensor: Tensor, gradient: Gradient) -> None:
    earlier = gradients.get(id(tensor))
    if isinstance(gradient, IndexedSlices) and earlier is not None:
        earlier, gradient = gradient, earlier
    gradients[id(tensor)] = gradient if earlier is None else earlier + gradient
