"""Traces within a trace: the functions of If, Case and While, and of custom gradients.

What they use from outside is *lifted*: it becomes a further argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from tfckpt.eager.core.gradient_rule import backpropagate
from tfckpt.eager.core.indexed_slices import densified
from tfckpt.eager.core.limits import Limits
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.recorded_step import CustomStep, record_gradient
from tfckpt.eager.core.tensor import Tensor, spec_of, static_value
from tfckpt.eager.errors import OpError
from tfckpt.eager.graph.graph_ops import NATIVE
from tfckpt.eager.graph.plan import Plan, Planner
from tfckpt.eager.graph.resources import Resources
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt.eager.ops.control.control import results_of
from tfckpt_formats.graphs.structure import Function

if TYPE_CHECKING:
    from tfckpt.eager.tracing.recording import Trace


def plan_of(function: Function) -> Plan:
    return Planner(function.graph, Resources(), Limits()).function_plan(function)


def needs_node(operation: Operation, inputs: Sequence[Tensor]) -> bool:
    """A choice that is known already is traced as taken, and a loaded model's loop unrolled."""
    role = operation.definition.role
    if role is Role.WHILE:
        return not isinstance(operation.attrs["body"], Plan)
    if role not in (Role.IF, Role.CASE) or static_value(inputs[0]) is not None:
        return False
    return not isinstance(_functions(operation)[0], Plan)


def _functions(operation: Operation) -> Sequence[Any]:
    is_loop = operation.definition.role is Role.WHILE
    names = ("cond", "body") if is_loop else ("then_branch", "else_branch")
    return operation.attrs.get("branches") or [operation.attrs[name] for name in names]


def _traced(
    outer: Trace, name: str, python: Any, specs: Sequence[TensorSpec]
) -> tuple[Trace, list[Tensor]]:
    trace = type(outer)(name, outer)
    arguments = [trace.parameter(f"arg_{place}", spec) for place, spec in enumerate(specs)]
    results = trace.run(partial(results_of, python, arguments))
    for result in results:
        if result is not None:
            trace.ref_of(result)
    return trace, results


def add_control_flow(
    trace: Trace, operation: Operation, inputs: Sequence[Tensor]
) -> tuple[Sequence[Tensor], list[Tensor]]:
    """Add an If, Case or While node. Gives all its inputs, and its outputs."""
    op, role, functions = operation.name, operation.definition.role, _functions(operation)
    if role is Role.WHILE:
        traced = _traced_loop(trace, functions, [*map(spec_of, inputs)])
    else:
        specs = [*map(spec_of, inputs[1:])]
        traced = [_traced(trace, "branch", function, specs) for function in functions]
    lifted = [
        *{key: each for inner, _ in traced for key, (each, _) in inner.lifted.items()}.values()
    ]
    outputs = traced[-1][1]
    if role is Role.WHILE:
        specs = [*traced[1][0].parameters.values()]
        traced[1] = traced[1][0], [*outputs, *lifted]
    else:
        specs = reduce(partial(_covering, op), ([*map(spec_of, each)] for _, each in traced))

    made = [inner.function(results, lifted) for inner, results in traced]
    trace.library.update({function.name: function for function in made})
    names = [function.name for function in made]
    inputs = [*inputs, *lifted]
    types = tuple(tensor.dtype for tensor in inputs)
    attrs: dict[str, Any] = {"Tin": types[1:], "Tout": tuple(spec.dtype for spec in specs)}
    if role is Role.WHILE:
        attrs = {"T": types, "cond": names[0], "body": names[1]}
    elif role is Role.CASE:
        attrs["branches"] = tuple(names)
    else:
        attrs |= {"Tcond": types[0], "then_branch": names[0], "else_branch": names[1]}
    plain = [TensorSpec(spec.shape, spec.dtype) for spec in specs]
    return inputs, [*trace.add(op, inputs, attrs, plain, any(each.effects for each in made))]


def _traced_loop(
    outer: Trace, functions: Sequence[Any], specs: list[TensorSpec]
) -> list[tuple[Trace, list[Tensor]]]:
    """Trace the body again, with less known of the shapes, for as long as it changes them."""
    while True:
        body = _traced(outer, "body", functions[1], specs)
        wider = _covering("While", specs, [*map(spec_of, body[1])])
        if wider == specs:
            return [_traced(outer, "cond", functions[0], specs), body]
        specs = wider


def _covering(op: str, first: list[TensorSpec], second: list[TensorSpec]) -> list[TensorSpec]:
    """What is known of tensors that may be either."""
    types = [[spec.dtype.name for spec in specs] for specs in (first, second)]
    if types[0] != types[1]:
        raise OpError(f"{op}: its tensors are {types[0]} in one place and {types[1]} in another")

    def either(a: TensorSpec, b: TensorSpec) -> TensorSpec:
        if a.shape is None or b.shape is None or a.rank != b.rank:
            return TensorSpec(None, a.dtype)
        pairs = zip(a.shape, b.shape, strict=True)
        return TensorSpec([x if x == y else None for x, y in pairs], a.dtype)

    return [*map(either, first, second)]


def add_custom_gradient(
    trace: Trace, step: CustomStep, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """Pass the outputs through a node that tells the tapes of the gradient, when it is run."""

    def backward(*upstream: Tensor) -> list[Tensor | None]:
        gradients = backpropagate(step, inputs, outputs, upstream, [True] * len(inputs))
        return [None if gradient is None else densified(gradient) for gradient in gradients]

    specs = [*map(spec_of, outputs)]
    inner, gradients = _traced(trace, "gradient", backward, specs)
    lifted = [tensor for tensor, _ in inner.lifted.values()]
    plan = plan_of(inner.function([each for each in gradients if each is not None], lifted))
    flows = [gradient is not None for gradient in gradients]
    run = partial(_with_gradient, step.name, plan, len(outputs), flows)
    attrs = {"run": run, "T": tuple(output.dtype for output in outputs)}
    passed = trace.add(NATIVE, [*outputs, *inputs, *lifted], attrs, specs)
    for output, new in zip(outputs, passed, strict=True):
        trace.redirect(output, new)


def _with_gradient(
    name: str,
    plan: Callable[..., list[Tensor]],
    count: int,
    flows: list[bool],
    given: Sequence[Tensor],
) -> list[Tensor]:
    outputs = [output._twin() for output in given[:count]]
    inputs, lifted = given[count : count + len(flows)], given[count + len(flows) :]

    def backward(*upstream: Tensor) -> list[Tensor | None]:
        gradients = iter(plan(*upstream, *lifted))
        return [next(gradients) if flowing else None for flowing in flows]

    record_gradient(name, inputs, outputs, backward)
    return outputs
