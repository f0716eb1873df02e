"""Every op's one definition. Families of ops are imported when one of theirs is first wanted."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from tfckpt.eager.errors import GradientError, OpError, UnknownOpError
from tfckpt.eager.opdef.attributes import REQUIRED, Attribute, attr_type, declared_by, wanted_by
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.signature import Arg, op_name, parse_signature
from tfckpt.eager.opdef.specs import Array as Array
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import suggest

if TYPE_CHECKING:
    from tfckpt.eager.core.tensor import Tensor

FLOAT = "float"
COMPLEX = "complex"
INEXACT = "float complex"
INTEGER = "int uint"
REAL = "float int uint"
NUMBER = "float complex int uint"
INDEX = "int32 int64"

Rule = Callable[..., Any]
Kernel = TypeVar("Kernel", bound=Rule)


@dataclass(slots=True)
class Call:
    """One run of an op, as its gradient rule sees it.

    Attributes:
        name: The op's name.
        inputs: A tensor for each input, or a list of them for a list input.
        outputs: The same for the outputs.
        output: The first output.
        attrs: Every attribute, with the defaults.
        needs: Whether the gradient of each input is wanted.

    Example:
        >>> def gradient(call, g):
        ...     return g * call.output * call.attrs["rate"]
        >>> @eager.register_op("Growth(x: T) -> y: T", grad=gradient)
        ... def growth(x, *, rate: float = 2.0):
        ...     return np.exp(rate * x)
        >>> eager.check_gradients(lambda x: eager.execute("Growth", x), [0.5])
    """

    name: str
    inputs: Sequence[Any]  # A tensor for each input, or a list of them for a list input.
    outputs: Sequence[Any]
    attrs: dict[str, Any]
    needs: Sequence[bool]  # Whether the gradient of each input is wanted.

    @property
    def output(self) -> Any:
        return self.outputs[0]


def pass_through(call: Call, gradient: Tensor) -> Tensor:
    """The gradient rule of an op that gives back its input. A sparse gradient stays sparse."""
    return gradient


def undefined_gradient(call: Call, *_: object) -> None:
    raise GradientError(f"{call.name} has no gradient; put stop_gradient after it to go without")


@dataclass(frozen=True, eq=False)
class OpDef:
    """What `define` was told. It is parsed at first use, which keeps importing a family cheap."""

    name: str
    signature: str
    kernel: Rule
    shape: Rule | None
    grad: Rule | None
    jvp: Rule | None
    stateful: bool
    composite: bool = False
    widen: bool = False
    checked: bool = False
    bounded: bool = False
    role: Role = Role.PLAIN
    ignore: str = ""
    allowed: dict[str, str] = field(default_factory=dict)
    from_user: bool = False  # Its kernel and rules are checked as they run.

    @cached_property
    def inputs(self) -> tuple[Arg, ...]:
        return parse_signature(self.signature)[0]

    @cached_property
    def outputs(self) -> tuple[Arg, ...]:
        return parse_signature(self.signature)[1]

    @cached_property
    def attributes(self) -> dict[str, Attribute]:
        """Those that the signature implies, and those that the kernel declares."""
        found = {}
        for arg in (*self.inputs, *self.outputs):
            implied = {arg.type_attr: DType, arg.count_attr: int, arg.list_attr: Sequence[DType]}
            for name, annotation in implied.items():
                if name and (name not in found or arg.default):
                    default = arg.default if arg.default and annotation is DType else REQUIRED
                    found[name] = Attribute(name, attr_type(annotation), default)
        for name, attribute in declared_by(self.kernel).items():
            if name not in found or attribute.default is not REQUIRED:
                found[name] = attribute
        for name, allowed in self.allowed.items():
            if name not in found:
                raise OpError(f"{self.name} has no option or type attribute named {name!r}")
            found[name] = found[name]._replace(allowed=allowed)
        return found

    @cached_property
    def kernel_attrs(self) -> list[str] | None:
        return wanted_by(self.kernel)

    @cached_property
    def shape_attrs(self) -> list[str] | None:
        return wanted_by(self.shape) if self.shape else []


_OPS: dict[str, OpDef] = {}
_imported: set[str] = set()


def define(
    signature: str,
    kernel: Rule | None = None,
    /,
    *,
    shape: Rule | None = None,
    grad: Rule | None = undefined_gradient,
    jvp: Rule | None = None,
    stateful: bool = False,
    composite: bool = False,
    widen: bool = False,
    checked: bool = False,
    bounded: bool = False,
    role: Role = Role.PLAIN,
    ignore: str = "",
    **allowed: str,
) -> Callable[[Kernel], Kernel]:
    """Define a built-in op; without `kernel`, as a decorator.

    The options that `register_op` does not have:
        composite: The kernel takes tensors and calls `execute` itself.
        widen: The kernel is given float32 in place of 16-bit floats.
        checked: The shape rule checks the inputs before the kernel runs.
        bounded: A model may skip checking the size of its outputs, which saves time on a common
            op. They must be no larger than its inputs, or the kernel must check for itself.
        role: What the planner of a graph may assume about it.
        ignore: Attributes of TensorFlow's that are accepted and make no difference here.
    """

    def add(kernel: Kernel) -> Kernel:
        rules = (kernel, shape, grad, jvp)
        flags = (stateful, composite, widen, checked, bounded)
        _add(OpDef(op_name(signature), signature, *rules, *flags, role, ignore, allowed))
        return kernel

    if kernel is not None:
        add(kernel)
    return add


def _add(op: OpDef) -> None:
    if _OPS.setdefault(op.name, op) is not op:
        raise OpError(f"an op named {op.name} is registered already")


def register_op(
    signature: str,
    kernel: Rule | None = None,
    /,
    *,
    shape: Rule | None = None,
    grad: Rule | None = undefined_gradient,
    jvp: Rule | None = None,
    stateful: bool = False,
    **allowed: str,
) -> Callable[[Kernel], Kernel]:
    """Add an op, to be run by `execute` and by models. Without `kernel`, this is a decorator.

    Args:
        signature: Its name, inputs and outputs, as in "Scale(x: T) -> y: T". A type is a dtype,
            a type attribute (`T`), a list (`N*T`), or a list of mixed dtypes (`*Tlist`).
        kernel: Computes it on arrays. Its keyword-only parameters are the op's attributes.
        shape: Gives the outputs' shapes from a `TensorSpec` for each input.
        grad: `grad(call, *output_gradients)` is given a `Call`, and gives a gradient for each
            input. None means that none flows; by default, asking for one is an error.
        jvp: `jvp(call, *tangents)`, for forward mode. By default it is derived from `grad`.
        stateful: Whether it has effects, so that a graph must neither fold nor drop it.
        **allowed: The dtypes that a type attribute may be, as in `T="float int"`.

    Returns:
        A decorator that registers a kernel and gives it back.

    Raises:
        OpError: The signature is malformed, or the name is taken.

    Example:
        >>> @eager.register_op(
        ...     "Times(x: T) -> y: T",
        ...     T="float",
        ...     shape=lambda x: x.shape,
        ...     grad=lambda call, g: g * call.attrs["by"],
        ... )
        ... def times(x, *, by: float = 2.0):
        ...     return x * by
        >>> eager.execute("Times", 2.0, by=3.0)
        <Tensor float32[] on CPU:0: 6.>
    """
    parse_signature(signature)
    all_ops()  # A clash with a family that is not imported yet would otherwise show much later.

    def add(kernel: Kernel) -> Kernel:
        rules = (kernel, shape, grad, jvp)
        op = OpDef(op_name(signature), signature, *rules, stateful, allowed=allowed, from_user=True)
        _ = op.attributes  # A misspelt option is refused now, while the name is still free.
        _add(op)
        return kernel

    if kernel is not None:
        add(kernel)
    return add


def _modules_under(package: str) -> Iterator[str]:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__, package + "."):
        yield module.name
        if module.ispkg:
            yield from _modules_under(module.name)


@cache
def _family_names() -> tuple[str, ...]:
    ops = importlib.import_module("tfckpt.eager.ops")  # By name, so that start-up imports no op.
    return (*(f"{ops.__name__}.{name}" for name in ops.FAMILIES), *_modules_under(ops.__name__))


def _families() -> Iterator[str]:
    """Those still to import. A graph can ask for an op that does not exist at every node."""
    return (name for name in _family_names() if name not in _imported)


def _import(family: str) -> None:
    importlib.import_module(family)
    _imported.add(family)


def lookup(name: str) -> OpDef | None:
    if name not in _OPS:
        for family in _families():
            _import(family)
            if name in _OPS:
                break
    return _OPS.get(name)


def find(name: str) -> OpDef:
    op = lookup(name)
    if op is None:
        raise UnknownOpError(f"there is no op named {name!r}.{suggest(str(name), _OPS)}")
    return op


def all_ops() -> dict[str, OpDef]:
    for family in _families():
        _import(family)
    return dict(_OPS)


def list_ops() -> list[str]:
    """List the ops that `execute` and models can run.

    Returns:
        Their names, sorted.

    Example:
        >>> "MatMul" in eager.list_ops()
        True
    """
    return sorted(all_ops())
