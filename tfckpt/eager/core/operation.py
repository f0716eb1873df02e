"""An op bound to its attributes and input dtypes: all is checked once, and then it only runs."""

from __future__ import annotations

import contextvars
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy import ndarray

from tfckpt.eager.core.python_values import read_only
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.attributes import REQUIRED
from tfckpt.eager.opdef.registry import OpDef, find
from tfckpt.eager.opdef.signature import Arg, grouped
from tfckpt.eager.opdef.specs import Shape, TensorSpec, as_shape, describe
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import CheckpointError, LimitError, suggest

Sizes = tuple[int | None, ...]  # For each argument: the length of its list, or None.

MOST_OUTPUTS = 1_000_000  # An attribute of a graph from a file can ask for any number.
# AttributeError is how a kernel for arrays of any dtype fails on a resource or a variant.
KERNEL_FAULTS = (AttributeError, ValueError, IndexError, TypeError, ArithmeticError)

# Kernels give infinities and NaNs without a warning. `np.errstate` would double an op's cost.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")
_new = object.__new__


class Operation:
    """One op with all its attributes. A custom device is given these, and they can be pickled.

    Attributes:
        name: The op's name, such as "MatMul".
        attrs: Every attribute, with the defaults and the inferred dtypes.
        input_dtypes, output_dtypes: The dtype of each flat input and output.
        input_sizes, output_sizes: For each argument, the length of its list, or None for a
            single tensor.

    Example:
        >>> class Spy(eager.LoggingDevice):
        ...     def execute(self, operation, inputs):
        ...         print(operation.name, operation.attrs["transpose_b"])
        ...         return super().execute(operation, inputs)
        >>> with Spy():
        ...     product = ops.matmul([[1.0]], [[2.0]], transpose_b=True)
        MatMul True
    """

    def __init__(
        self,
        definition: OpDef,
        attrs: Mapping[str, Any],
        input_dtypes: Sequence[DType],
        input_sizes: Sizes | None = None,
    ) -> None:
        self.definition = definition
        self.name = definition.name
        self.attrs = _checked_attrs(definition, attrs)
        self.input_dtypes = tuple(input_dtypes)
        self.input_sizes = self._sizes_from_attrs() if input_sizes is None else input_sizes
        self._infer_attrs()
        self._fill_defaults()
        outputs = [self._dtypes_of(arg) for arg in definition.outputs]
        self.output_dtypes = tuple(dtype for group in outputs for dtype in group)
        self.output_sizes = tuple(
            len(group) if arg.is_list else None
            for arg, group in zip(definition.outputs, outputs, strict=True)
        )
        self.composite = definition.composite
        self.grad = definition.grad
        self.jvp = definition.jvp
        self.from_user = definition.from_user
        self.kernel = self._flat_kernel()
        self.takes_arrays = all(dtype.is_numpy_compatible for dtype in self.input_dtypes)
        self.gives_arrays = all(dtype.is_numpy_compatible for dtype in self.output_dtypes)
        # Most ops give one array, and `compute_one` is a short way for them.
        single = self.output_sizes == (None,) and self.output_dtypes[0].is_numpy_compatible
        self.array_dtype = self.output_dtypes[0].numpy if single and not self.composite else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.name, self.attrs, self.input_dtypes, self.input_sizes)

    def __repr__(self) -> str:
        return f"<Operation {self.name}({', '.join(self._chosen_attrs())})>"

    def compute(self, values: Sequence[Any]) -> list[Any]:
        """Run the kernel in this process.

        Args:
            values: An array or a resource for each flat input.

        Returns:
            An array or a resource for each flat output.

        Raises:
            OpError: A shape or a value does not fit.
        """
        try:
            return self.conform(QUIET.copy().run(self.kernel, *values))
        except KERNEL_FAULTS as error:
            raise self.fault(error, values) from error

    def compute_one(self, values: Sequence[Any]) -> Tensor:
        """Internal: `compute` and `wrap` in one, for an op with an `array_dtype`. Calls count."""
        try:
            result = QUIET.copy().run(self.kernel, *values)
            if type(result) is not ndarray or result.dtype is not self.array_dtype:
                result = QUIET.copy().run(np.asarray, result, self.array_dtype)
        except KERNEL_FAULTS as error:
            raise self.fault(error, values) from error
        output = _new(Tensor)
        output._value = result
        output._dtype = self.output_dtypes[0]
        return output

    def conform(self, result: Any) -> list[Any]:
        """Internal: what a kernel returned, as flat values of the declared dtypes."""
        values = self._flattened(result)
        if len(values) != len(self.output_dtypes):
            raise ValueError(f"gave {len(values)} outputs, not {len(self.output_dtypes)}")
        for place, dtype in enumerate(self.output_dtypes):
            value = values[place]
            if dtype.is_numpy_compatible and (
                type(value) is not ndarray or value.dtype is not dtype.numpy
            ):
                values[place] = QUIET.copy().run(np.asarray, value, dtype.numpy)
        return values

    def expand(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Internal: run a composite op, whose kernel works on tensors and calls `execute`."""
        try:
            return self._flattened(self.kernel(*inputs))
        except KERNEL_FAULTS as error:
            if isinstance(error, CheckpointError):  # An inner op has named itself.
                raise
            raise self.fault(error, inputs) from error

    def infer(self, specs: Sequence[TensorSpec]) -> list[Shape]:
        """Find the outputs' shapes, without running the op.

        Args:
            specs: What is known of each flat input.

        Returns:
            The shape of each flat output, with None for what the specs do not tell.

        Raises:
            OpError: The shapes do not fit the op.
        """
        try:
            return self._shapes(specs)
        except KERNEL_FAULTS as error:
            raise self.fault(error, specs) from error

    def fault(self, error: Exception, inputs: Sequence[Any]) -> Exception:
        """Word a kernel's error for the user.

        Args:
            error: What the kernel raised.
            inputs: The flat inputs that it was given.

        Returns:
            The error to raise, which names the op and those inputs.
        """
        given = [
            describe(dtype, getattr(value, "shape", ()) if dtype.is_numpy_compatible else ())
            for value, dtype in zip(inputs, self.input_dtypes, strict=True)
        ]
        shown = given if len(given) <= 8 else [*given[:8], "..."]
        kind = type(error) if isinstance(error, CheckpointError) else OpError
        return kind(f"{self.name}({', '.join(shown + self._chosen_attrs())}): {error}")

    def _chosen_attrs(self) -> list[str]:
        """The attributes worth showing: not those at their default, nor those of the inputs."""
        op = self.definition
        implied = {name for arg in op.inputs for name in _attrs_of(arg)}
        return [
            f"{name}={value if isinstance(value, DType) else reprlib.repr(value)}"
            for name, value in self.attrs.items()
            if name not in implied and repr(value) != repr(op.attributes[name].default)
        ]

    def _shapes(self, specs: Sequence[TensorSpec]) -> list[Shape]:
        rule, count = self.definition.shape, len(self.output_dtypes)
        result = None
        if rule is not None:
            attrs = self._select(self.definition.shape_attrs)
            result = QUIET.copy().run(rule, *grouped(specs, self.input_sizes), **attrs)
        if result is None or not count:
            return [None] * count
        if self.output_sizes == (None,):
            return [as_shape(result)]
        groups = (item if isinstance(item, list) else [item] for item in result)
        return [as_shape(shape) for group in groups for shape in group]

    def _flattened(self, result: Any) -> list[Any]:
        sizes = self.output_sizes
        if len(sizes) <= 1:
            return [] if not sizes else [result] if sizes[0] is None else list(result)
        if sizes.count(None) == len(sizes):
            return list(result)
        pairs = zip(result, sizes, strict=True)
        return [value for item, size in pairs for value in ([item] if size is None else item)]

    def _select(self, names: list[str] | None) -> dict[str, Any]:
        return self.attrs if names is None else {name: self.attrs[name] for name in names}

    def _flat_kernel(self) -> Callable[..., Any]:
        """The kernel as a function of flat inputs, wrapped only in the steps that it needs."""
        op = self.definition
        attrs = self._select(op.kernel_attrs)
        kernel = partial(op.kernel, **attrs) if attrs else op.kernel
        if any(arg.is_list for arg in op.inputs):
            kernel = partial(_call_grouped, kernel, self.input_sizes)
        halves = [dtype.is_floating and dtype.size < 4 for dtype in self.input_dtypes]
        if op.widen and any(halves):
            kernel = partial(_call_widened, kernel, halves)
        if op.from_user:
            kernel = partial(_call_guarded, kernel, bool(op.outputs))
        if op.checked:
            kernel = partial(_call_checked, kernel, _shape_check(self._shapes, self.input_dtypes))
        return kernel

    def _sizes_from_attrs(self) -> Sizes:
        """Where the lists are in flat inputs. One length that no attribute gives is the rest."""
        args = self.definition.inputs
        lengths = {
            arg.name: self.attrs[name] if arg.count_attr else len(self.attrs[name])
            for arg in args
            if (name := arg.count_attr or arg.list_attr or "") in self.attrs
        }
        unknown = [arg for arg in args if arg.is_list and arg.name not in lengths]
        rest = len(self.input_dtypes) - sum(lengths.values()) - sum(not a.is_list for a in args)
        lengths |= {arg.name: rest // len(unknown) for arg in unknown}
        sizes = tuple(lengths.get(arg.name) for arg in args)
        counts = [1 if size is None else size for size in sizes]
        if sum(counts) != len(self.input_dtypes) or min(counts, default=0) < 0:
            raise OpError(f"{self.definition.signature} was given {len(self.input_dtypes)} inputs")
        return sizes

    def _infer_attrs(self) -> None:
        op = self.definition
        sources = dict.fromkeys(self.attrs, "the attribute")

        def settle(name: str, value: Any, arg: Arg) -> None:
            if self.attrs.get(name) is None:
                self.attrs[name] = op.attributes[name].convert(op.name, value)
                sources[name] = arg.name
            elif self.attrs[name] != value:
                problem = f"{op.name}: {name} is {self.attrs[name]} by {sources[name]}"
                if isinstance(value, int):
                    raise OpError(f"{problem}, but {arg.name} has {value} tensors")
                raise DTypeError(f"{problem}, but {arg.name} is {value}; cast one of them")

        for arg, given in zip(op.inputs, grouped(self.input_dtypes, self.input_sizes), strict=True):
            if arg.list_attr:
                settle(arg.list_attr, tuple(given), arg)
                continue
            if arg.count_attr:
                settle(arg.count_attr, len(given), arg)
            for dtype in given if arg.is_list else [given]:
                if arg.type_attr:
                    settle(arg.type_attr, dtype, arg)
                elif dtype is not arg.dtype:
                    raise DTypeError(f"{op.name}: {arg.name} must be {arg.dtype}, not {dtype}")

    def _fill_defaults(self) -> None:
        for name, attribute in self.definition.attributes.items():
            if name not in self.attrs:
                if attribute.default is REQUIRED:
                    raise OpError(f"{self.name} needs the attribute {name}, {attribute.type.name}")
                self.attrs[name] = attribute.default

    def _dtypes_of(self, arg: Arg) -> Sequence[DType]:
        if arg.list_attr:
            return self.attrs[arg.list_attr]  # type: ignore[no-any-return]
        count = self.attrs[arg.count_attr] if arg.count_attr else 1
        if count < 0:
            raise OpError(f"{self.name}: attribute {arg.count_attr} is negative: {count}")
        if count > MOST_OUTPUTS:
            raise LimitError(f"{self.name} would give {count:,} tensors; at most {MOST_OUTPUTS:,}")
        dtype = arg.dtype or self.attrs[arg.type_attr or ""]
        if dtype is None:
            raise OpError(f"{self.name} needs the attribute {arg.type_attr}, a dtype")
        return [dtype] * int(count)


def _attrs_of(arg: Arg) -> tuple[str | None, ...]:
    return arg.type_attr, arg.count_attr, arg.list_attr


def _rebuild(name: str, *arguments: Any) -> Operation:
    return Operation(find(name), *arguments)


def _checked_attrs(op: OpDef, attrs: Mapping[str, Any]) -> dict[str, Any]:
    checked = {}
    for name, value in attrs.items():
        if name in op.attributes:
            checked[name] = op.attributes[name].convert(op.name, value)
        elif name != "name" and name not in op.ignore.split():
            hint = suggest(name, op.attributes) or f" It has: {', '.join(op.attributes) or 'none'}."
            raise OpError(f"{op.name} has no attribute {name!r}.{hint}")
    return checked


def _call_grouped(kernel: Callable[..., Any], sizes: Sizes, *values: Any) -> Any:
    return kernel(*grouped(values, sizes))


def _call_widened(kernel: Callable[..., Any], halves: list[bool], *values: Any) -> Any:
    pairs = zip(values, halves, strict=True)
    return kernel(*[value.astype(dtypes.float32.numpy) if half else value for value, half in pairs])


def _call_guarded(kernel: Callable[..., Any], has_outputs: bool, *values: Any) -> Any:
    """A user's kernel must neither change a tensor, nor have a missing `return` read as NaN."""
    result = kernel(*[read_only(each) if isinstance(each, ndarray) else each for each in values])
    if result is None and has_outputs:
        raise ValueError("its kernel returned None")
    return result


def _call_checked(kernel: Callable[..., Any], check: Callable[..., None], *values: Any) -> Any:
    check(*[getattr(value, "shape", ()) for value in values])
    return kernel(*values)


def _shape_check(rule: Callable[..., Any], input_dtypes: Sequence[DType]) -> Callable[..., None]:
    @lru_cache(64)
    def check(*shapes: Shape) -> None:
        rule(list(map(TensorSpec, shapes, input_dtypes)))

    return check
