"""`eager.function`: the same Python, run eagerly or traced into a graph."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

import numpy as np

from tfckpt.eager.core import context, nest
from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.tensor import Tensor, spec_of
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.registry import all_ops, define
from tfckpt.eager.opdef.specs import TensorSpec, are_compatible, describe
from tfckpt.eager.tracing.recording import Trace
from tfckpt.eager.tracing.subgraphs import plan_of
from tfckpt_formats.storage.forks import new_lock

_run_eagerly = False


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Have every `eager.function` run its Python at each call, for debugging.

    Args:
        run_eagerly: True to do so, or False to use the graphs again.

    Example:
        >>> eager.run_functions_eagerly(True)
        >>> eager.function(print)(eager.constant(1))
        <Tensor int32[] on CPU:0: 1>
        >>> eager.run_functions_eagerly(False)
    """
    global _run_eagerly
    _run_eagerly = run_eagerly


@overload
def function(
    func: Callable[..., Any], *, input_signature: Sequence[Any] | None = None
) -> TracedFunction: ...
@overload
def function(
    *, input_signature: Sequence[Any] | None = None
) -> Callable[[Callable[..., Any]], TracedFunction]: ...
def function(
    func: Callable[..., Any] | None = None, *, input_signature: Sequence[Any] | None = None
) -> Any:
    """Trace a function at its first call, and from then on run the graph.

    Tensors and arrays are the graph's parameters. It is traced again for other shapes or dtypes,
    and for other values of any other argument.

    Args:
        func: The Python function.
        input_signature: A `TensorSpec` for each of the first arguments. One graph then serves
            all that fit.

    Returns:
        A `TracedFunction`; without `func`, a decorator that makes one.

    Example:
        >>> @eager.function
        ... def double(x):
        ...     print("tracing")
        ...     return 2 * x
        >>> [int(double(eager.constant(n))) for n in (1, 2)]
        tracing
        [2, 4]
    """
    if func is None:
        return functools.partial(TracedFunction, input_signature=input_signature)
    return TracedFunction(func, input_signature=input_signature)


class TracedFunction:
    """What `eager.function` gives: a Python function with its graphs.

    Attributes:
        python_function: The function as it was written.
        input_signature: The specs that it was given, or None.

    Example:
        >>> double = eager.function(lambda x: 2 * x)
        >>> double.get_concrete_function(eager.TensorSpec([None]))
        <ConcreteFunction <lambda>(x: float32[?]) -> float32[?]>
    """

    def __init__(
        self, python: Callable[..., Any], *, input_signature: Sequence[Any] | None
    ) -> None:
        functools.update_wrapper(self, python, updated=())
        self.python_function = python
        self.input_signature = input_signature
        self._signature = inspect.signature(python)
        self._graphs: dict[Hashable, ConcreteFunction] = {}
        self._lock = new_lock()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Each instance gets its own graphs, which go when it does."""
        if instance is None:
            return self
        key = f"_traced_{id(self)}"
        bound = vars(instance).get(key)
        if bound is None or bound.python_function.__self__ is not instance:
            method = types.MethodType(self.python_function, instance)
            bound = vars(instance)[key] = function(method, input_signature=self.input_signature)
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph for these arguments, tracing it first if there is none.

        Args:
            *args, **kwargs: Those of the Python function.

        Returns:
            Its results, as tensors.

        Raises:
            OpError: An argument does not fit the `input_signature`.
        """
        arguments = self._bound(args, kwargs)
        pattern = nest.map_leaves(_spec_or_itself, arguments) | self._declared()
        if _run_eagerly or context.current().tracer:
            return _call(self.python_function, self._signature, _fitted(pattern, arguments))
        return self._graph(pattern)._run(arguments)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Find or trace the graph for some arguments, without running it.

        Args:
            *args, **kwargs: Those of the Python function, where a `TensorSpec` can stand for a
                tensor. By default the `input_signature`.

        Returns:
            The graph.
        """
        if not (args or kwargs):
            args = tuple(self.input_signature or ())
        pattern = nest.map_leaves(_spec_or_itself, self._bound(args, kwargs))
        return self._graph(pattern | self._declared())

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments

    def _declared(self) -> dict[str, Any]:
        if self.input_signature is None:
            return {}
        if not all(isinstance(leaf, TensorSpec) for leaf in nest.leaves(self.input_signature)):
            raise OpError("an input_signature is a list of eager.TensorSpec")
        return self._signature.bind_partial(*self.input_signature).arguments

    def _graph(self, pattern: dict[str, Any]) -> ConcreteFunction:
        layout = repr(nest.map_leaves(lambda _: 0, pattern))
        key = layout, *map(_identity, nest.leaves(pattern))
        with self._lock:
            if key not in self._graphs:
                self._graphs[key] = ConcreteFunction(self.python_function, pattern)
            return self._graphs[key]


class ConcreteFunction:
    """One traced graph. Call it, `register` it as an op, or export it with `as_graph_def`.

    Attributes:
        name: That of the Python function.
        inputs, outputs: A `TensorSpec` for each, by the name of its tensor in the graph.

    Example:
        >>> graph = eager.function(ops.square).get_concrete_function(eager.TensorSpec([None]))
        >>> graph([2.0, 3.0])
        <Tensor float32[2] on CPU:0: [4., 9.]>
        >>> list(graph.inputs)
        ['x:0']
    """

    def __init__(self, python: Callable[..., Any], pattern: dict[str, Any]) -> None:
        self._python, self._signature, self._pattern = python, inspect.signature(python), pattern
        self.name: str = getattr(python, "__name__", type(python).__name__)
        trace = Trace(self.name)

        def parameter(name: str, leaf: Any) -> Any:
            plain = name.strip("_") if name.isascii() else ""
            return trace.parameter(plain or "input", leaf) if isinstance(leaf, TensorSpec) else leaf

        arguments = {
            name: nest.map_leaves(functools.partial(parameter, name), value)
            for name, value in pattern.items()
        }
        results = trace.run(lambda: _call(python, self._signature, arguments))
        tensors = [leaf for leaf in nest.leaves(results) if leaf is not None]
        self._results = nest.map_leaves(lambda leaf: leaf is not None, results)
        self._function = trace.function(tensors)
        self._plan = plan_of(self._function)
        self.inputs = {f"{name}:0": spec for name, spec in trace.parameters.items()}
        refs = [ref for ref, _ in self._function.results.values()]
        self.outputs = {str(ref): _spec_or_itself(t) for ref, t in zip(refs, tensors, strict=True)}

    @property
    def ops(self) -> list[str]:
        """The op of each node, in the order that they were traced."""
        return [node.op for node in self._function.graph.nodes.values()]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the graph.

        Args:
            *args, **kwargs: Those of the Python function. Any that are not tensors were fixed
                by tracing, and can be left out.

        Returns:
            Its results, as tensors.

        Raises:
            OpError: An argument does not fit what was traced.
        """
        given = self._signature.bind_partial(*args, **kwargs).arguments
        arguments = self._pattern | given
        if context.current().tracer:
            return _call(self._python, self._signature, _fitted(self._pattern, arguments))
        return self._run(arguments)

    def _run(self, arguments: dict[str, Any]) -> Any:
        pairs = zip(nest.leaves(self._pattern), _leaves(self._pattern, arguments), strict=True)
        results = iter(self._plan(*[leaf for spec, leaf in pairs if isinstance(spec, TensorSpec)]))
        return nest.map_leaves(lambda present: next(results) if present else None, self._results)

    def register(self, name: str) -> None:
        """Make it an op of its tensors: `graph.register("Affine"); eager.execute("Affine", x)`.

        Args:
            name: The op's name, of letters, digits and `_`.

        Raises:
            OpError: The name is taken, or is not of that form.
        """
        specs = list(self.outputs.values())

        def kernel(*tensors: Tensor) -> Any:
            given = iter(tensors)
            arguments = nest.map_leaves(
                lambda leaf: next(given) if isinstance(leaf, TensorSpec) else leaf, self._pattern
            )
            call = inspect.BoundArguments(self._signature, arguments)
            results = [
                leaf for leaf in nest.leaves(self(*call.args, **call.kwargs)) if leaf is not None
            ]
            return results[0] if len(results) == 1 else results

        if not (name.isascii() and name.isidentifier()):
            raise OpError(f"{name!r} cannot be an op's name; use letters, digits and _")
        inputs = ", ".join(f"{key[:-2]}: {spec.dtype}" for key, spec in self.inputs.items())
        outputs = ", ".join(f"{key}: {dtype}" for key, (_, dtype) in self._function.results.items())
        shapes = specs[0].shape if len(specs) == 1 else [spec.shape for spec in specs]
        all_ops()  # So that a clash with a built-in op shows now.
        define(
            f"{name}({inputs}) -> {outputs}",
            kernel,
            shape=lambda *_: shapes,
            composite=True,
            stateful=bool(self._function.effects),
        )

    def as_graph_def(self) -> bytes:
        """Export the graph for TensorFlow, with the variables' present values.

        Returns:
            A binary GraphDef. Feed it `inputs`, and fetch `outputs`.
        """
        from tfckpt.eager.export.graphdef import export  # Late: protobuf is slow to import.

        return export(self._function, list(self.inputs.values()))

    def __repr__(self) -> str:
        inputs = (f"{key[:-2]}: {describe(s.dtype, s.shape)}" for key, s in self.inputs.items())
        outputs = (describe(spec.dtype, spec.shape) for spec in self.outputs.values())
        return f"<ConcreteFunction {self.name}({', '.join(inputs)}) -> {', '.join(outputs)}>"


def _call(python: Callable[..., Any], signature: inspect.Signature, arguments: Any) -> Any:
    bound = inspect.BoundArguments(signature, arguments)
    return python(*bound.args, **bound.kwargs)


def _spec_or_itself(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic):
        return TensorSpec(leaf.shape, leaf.dtype)
    if isinstance(leaf, Tensor) and leaf.dtype.is_numpy_compatible:
        return TensorSpec(leaf.shape, leaf.dtype)
    return leaf


def _identity(leaf: Any) -> Hashable:
    """What tells one graph's argument from another's. The graph keeps the object alive."""
    if isinstance(leaf, TensorSpec):
        return leaf
    if isinstance(leaf, int | float | complex | str | bytes):
        return type(leaf).__name__, repr(leaf)  # Since 1 == 1.0 == True, and nan != nan.
    if isinstance(leaf, Hashable) and not hasattr(leaf, "__array__"):
        return leaf
    return id(leaf)


def _fitted(pattern: dict[str, Any], arguments: dict[str, Any]) -> Any:
    return nest.shaped_like(pattern, _leaves(pattern, arguments))


def _leaves(pattern: dict[str, Any], arguments: dict[str, Any]) -> list[Any]:
    """The arguments at the pattern's leaves: a tensor that fits for each spec."""
    found: list[Any] = []
    for name, expected in pattern.items():
        try:
            leaves = nest.leaves_like(expected, arguments[name])
        except (LookupError, TypeError, ValueError):
            raise OpError(f"the argument {name!r} is not laid out as it was traced") from None
        found += map(functools.partial(_checked, name), nest.leaves(expected), leaves)
    return found


def _checked(name: str, expected: Any, given: Any) -> Any:
    if not isinstance(expected, TensorSpec):
        if given is not expected and _identity(given) != _identity(expected):
            raise OpError(f"the argument {name!r} was traced as {expected!r}, and is {given!r}")
        return given
    if isinstance(given, TensorSpec):
        raise OpError(f"the argument {name!r} needs a value")
    tensor = as_tensor(given, expected.dtype)
    if tensor.dtype is not expected.dtype or not are_compatible(expected.shape, tensor.shape):
        found = spec_of(tensor)
        raise (OpError if tensor.dtype is expected.dtype else DTypeError)(
            f"the argument {name!r} must be {describe(expected.dtype, expected.shape)}, "
            f"not {describe(found.dtype, found.shape)}"
        )
    return tensor
