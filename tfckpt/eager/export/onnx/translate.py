"""The way in: `translate(plan, inputs, outputs).write(path)`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfckpt.eager.core import context
from tfckpt.eager.core.tensor import Tensor, spec_of, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.export.onnx import write
from tfckpt.eager.export.onnx.assemble import Assembly
from tfckpt.eager.export.onnx.builder import Builder
from tfckpt.eager.export.onnx.nodes import site
from tfckpt.eager.export.onnx.refusals import refuse_gaps
from tfckpt.eager.export.onnx.shorthand import maker_of
from tfckpt.eager.export.onnx.symbols import Compound, Symbol, upstream
from tfckpt.eager.export.onnx.walk import Walk
from tfckpt.eager.graph.node_kernels import DEAD
from tfckpt.eager.graph.plan import Plan
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError

# From the input symbols to the outputs, and to some inner tensors by name.
Program = Callable[[list[Symbol]], tuple[Sequence[Tensor], dict[str, Symbol]]]


class State(NamedTuple):
    """A variable that a call changes. Its input is optional, and its output is its new value."""

    input: str
    output: str
    variable: Buffer


class Translation:
    """A model in ONNX nodes. Large weights stay in the checkpoint until it is written.

    Attributes:
        state: The variables that a call changes.
        tensors: The names of the inner tensors that can be exposed, in running order.
        random: The names of the nodes that draw random numbers.
        left_out: The names of the nodes that only check, for which ONNX has no op.
    """

    def __init__(
        self, program: Program, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]
    ) -> None:
        changed: dict[Buffer, None] = {}
        while True:  # Which variables are state is known only when the walk has assigned to them.
            builder = Builder()
            self.state = _named_state(changed, {*inputs, *outputs})
            self._defaults = {s.input: wrap(s.variable.share(s.variable.dtype)) for s in self.state}
            specs = {**inputs, **{name: spec_of(x) for name, x in self._defaults.items()}}
            self._inputs = {
                name: Symbol(spec.dtype, spec.shape, builder.scope) for name, spec in specs.items()
            }
            builder.variables = {each.variable: self._inputs[each.input] for each in self.state}
            with context.tracing(builder):
                results, self._tensors = program([self._inputs[name] for name in inputs])
            if builder.changed.keys() <= changed.keys():
                break
            changed |= builder.changed

        self._scope = builder.scope
        self._outputs = dict(zip(outputs, results, strict=True))
        self._outputs |= {each.output: builder.variables[each.variable] for each in self.state}
        refuse_gaps(list(self._outputs.values()), builder.lost_effects, self._tensors)
        for name, tensor in [*self._inputs.items(), *self._outputs.items()]:
            _check_end(name, tensor)
        for name, spec in specs.items():
            self._inputs[name].known_shape = spec.shape

        nodes = [each.node for each in upstream(self._outputs.values()) if each.node]
        self.random = sorted({node.origin for node in nodes if node.op.startswith("Random")})
        self.left_out = list(builder.left_out)
        self.tensors = [name for name, symbol in self._tensors.items() if not symbol.after_gap]
        self._assembly = self._assembled(())

    @property
    def fits_one_file(self) -> bool:
        return write.fits_one_file(self._assembly)

    def serialized(self, expose: Iterable[str] = ()) -> bytes:
        """The model with its weights. The `tensors` named in `expose` are further outputs."""
        return write.serialized(self._assembled(expose) if expose else self._assembly)

    def write(self, path: str | os.PathLike[str], expose: Iterable[str] = ()) -> list[Path]:
        """Write the model, and give its files: past 2 GB the weights are in a second one."""
        return write.write(self._assembled(expose) if expose else self._assembly, Path(path))

    def _assembled(self, expose: Iterable[str]) -> Assembly:
        exposed = {name: self._tensors[name] for name in expose if name not in self._outputs}
        assembly = Assembly(self._inputs, self._outputs | exposed, self._scope)
        assembly.constants |= self._defaults
        return assembly


def translate(plan: Plan, inputs: Mapping[str, TensorSpec], outputs: Sequence[str]) -> Translation:
    """A plan as ONNX, with these names for its inputs and its results. No variable changes.

    Raises:
        InexpressibleError: It needs ops that ONNX lacks. All are named.
    """

    def program(arguments: list[Symbol]) -> tuple[Sequence[Tensor], dict[str, Symbol]]:
        walk = Walk(plan, arguments)
        return [*map(_exact_near_zero, walk.results)], walk.tensors()

    return Translation(program, inputs, outputs)


def _exact_near_zero(result: Tensor) -> Tensor:
    """onnxruntime's Sigmoid is off by 1e-7. That is too much only for a small probability."""
    if not (sigmoid := maker_of(result, "Sigmoid")):
        return result
    site().origin = "sigmoid"
    return 1 / (1 + run("Exp", -sigmoid[1][0]))


def _named_state(variables: Iterable[Buffer], taken: set[str]) -> list[State]:
    state = []
    for variable in variables:
        name, number = variable.name, 0
        while not taken.isdisjoint(names := (f"state/{name}", f"new_state/{name}")):
            number += 1
            name = f"{variable.name}_{number}"
        taken.update(names)
        state.append(State(*names, variable))
    return state


def _check_end(name: str, tensor: Tensor | None) -> None:
    if tensor is None:
        raise InvalidArgumentError(f"{name!r} has no value, so it cannot be an output")
    if tensor is DEAD:
        raise InvalidArgumentError(f"{name!r} is inside a branch, so it cannot be an output")
    if (
        isinstance(tensor, Compound)
        or tensor.dtype.is_complex
        or not tensor.dtype.is_numpy_compatible
    ):
        kind = tensor.dtype if tensor.dtype.is_complex else "no array"
        raise UnsupportedError(
            f"{name!r} is {kind}, and an ONNX model takes and gives only real arrays. "
            "Cut the model at another tensor"
        )
