"""Ops that call functions, choose between them or repeat them, and ops that only check.

A function attribute is anything that takes tensors and gives tensors, or the name of an op. The
ops inside it go through `execute`, so gradients flow through all of these.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfckpt.eager.core.as_tensor import as_tensor
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.limits import running
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.errors import DTypeError, OpError
from tfckpt.eager.opdef.registry import Array, define, pass_through
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import same_shape
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

Branch = TypeVar("Branch")
Function = Callable[..., Any]


def results_of(function: Function | str, inputs: Sequence[Tensor]) -> list[Any]:
    results = execute(function, *inputs) if isinstance(function, str) else function(*inputs)
    if not isinstance(results, list | tuple):
        return [] if results is None else [as_tensor(results)]
    return [each if each is None else as_tensor(each) for each in results]


def _is_true(condition: Tensor) -> bool:
    """A scalar is true unless it is zero or empty; any other tensor, unless it has no elements."""
    value = unwrap(condition)
    if not condition.dtype.is_numpy_compatible:
        raise DTypeError(f"a {condition.dtype} is no condition")
    return bool(value.size if value.ndim else value)


def chosen_branch(op: str, selector: Tensor, branches: Sequence[Branch]) -> Branch:
    """An If has its `then` branch first. A Case takes its last for an index out of range."""
    if op.endswith("If"):
        return branches[not _is_true(selector)]
    if selector.shape or selector.dtype is not dtypes.int32 or not branches:
        raise OpError(f"{op} needs a scalar int32 index, and at least one branch")
    index = int(unwrap(selector))
    return branches[index if 0 <= index < len(branches) else -1]


def _spend() -> None:
    if running.budget:
        running.budget.spend_iteration()


def _call(args: list[Tensor], *, f: Function, Tout: Sequence[DType] = ()) -> list[Tensor]:
    return results_of(f, args)


def _if(
    cond: Tensor,
    inputs: list[Tensor],
    *,
    then_branch: Function,
    else_branch: Function,
    Tout: Sequence[DType] = (),
) -> list[Tensor]:
    _spend()
    return results_of(chosen_branch("If", cond, (then_branch, else_branch)), inputs)


def _case(
    index: Tensor, inputs: list[Tensor], *, branches: Sequence[Function], Tout: Sequence[DType] = ()
) -> list[Tensor]:
    _spend()
    return results_of(chosen_branch("Case", index, branches), inputs)


def _while(inputs: list[Tensor], *, cond: Function, body: Function) -> list[Tensor]:
    while _is_true(*results_of(cond, inputs)):
        _spend()
        results = results_of(body, inputs)
        if len(results) != len(inputs):
            raise ValueError(f"the body gives {len(results)} loop variables, not {len(inputs)}")
        inputs = results
    return inputs


for _name in ("PartitionedCall", "StatefulPartitionedCall"):
    define(
        f"{_name}(args: *Tin) -> output: *Tout",
        _call,
        composite=True,
        stateful=_name.startswith("Stateful"),
        ignore="config config_proto executor_type",
    )

for _prefix in ("", "Stateless"):
    for _signature, _kernel, _role in (
        ("If(cond: Tcond, input: *Tin) -> output: *Tout", _if, Role.IF),
        ("Case(branch_index: int32, input: *Tin) -> output: *Tout", _case, Role.CASE),
        ("While(input: *T) -> output: *T", _while, Role.WHILE),
    ):
        define(
            _prefix + _signature,
            _kernel,
            composite=True,
            stateful=not _prefix,
            role=_role,
            ignore="output_shapes parallel_iterations",
        )


@define("Assert(condition: bool, data: *T)", grad=None, stateful=True)
def _assert(condition: Array, data: list[Array], *, summarize: int = 3) -> None:
    if condition.size != 1:
        raise ValueError("the condition must be a scalar")
    if not condition:
        shown = (value.ravel()[: summarize if summarize >= 0 else 100].tolist() for value in data)
        raise ValueError(f"the assertion failed: {' '.join(map(str, shown))[:1000]}")


define("NoOp()", lambda: None, grad=None, role=Role.PASS)

# A library does not print, least of all what a stranger's graph tells it to.
define(
    "Print(input: T, data: *U) -> output: T",
    lambda value, data: value,
    shape=same_shape,
    grad=pass_through,
    ignore="message first_n summarize",
)
define("PrintV2(input: string)", lambda text: None, grad=None, ignore="output_stream end")


class _Optional:
    """The value of an optional variant: some tensors, or None. TF2 conditionals make these."""

    def __init__(self, components: list[Tensor] | None) -> None:
        self.components = components


def _components(optional: Tensor) -> list[Tensor] | None:
    if not isinstance(value := unwrap(optional), _Optional):
        raise ValueError("the variant is not an optional")
    return value.components


@define(
    "OptionalGetValue(optional: variant) -> components: *output_types",
    composite=True,
    ignore="output_shapes",
)
def _optional_value(optional: Tensor) -> list[Tensor]:
    if (components := _components(optional)) is None:
        raise ValueError("the optional has no value")
    return components


define(
    "OptionalFromValue(components: *Toutput_types) -> optional: variant",
    lambda components: wrap(_Optional(components), dtypes.variant),
    composite=True,
)
define(
    "OptionalNone() -> optional: variant",
    lambda: wrap(_Optional(None), dtypes.variant),
    composite=True,
)
define(
    "OptionalHasValue(optional: variant) -> has_value: bool",
    lambda optional: as_tensor(_components(optional) is not None),
    composite=True,
)
