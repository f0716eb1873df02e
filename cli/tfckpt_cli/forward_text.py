"""A forward pass as lines that read like a program: `%2 = Relu(%1)  float32[?, 32]  # hidden`."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfckpt.eager import ForwardPass, Operand, Step

_CALLS = re.compile(r"(\w*PartitionedCall\w*|exposed_\d+_call)/")


def forward_lines(forward: "ForwardPass") -> Iterator[str]:
    return _Writer().lines(forward, "")


def spelled_shape(shape: Any) -> str:
    return "[...]" if shape is None else str(list(shape)).replace("None", "?")


class _Writer:
    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}  # Of the steps' results, by name.

    def lines(self, forward: "ForwardPass", indent: str) -> Iterator[str]:
        for step in forward.steps:  # First, since a TF1 loop uses results that come later.
            for output in step.outputs:
                self._numbers[output.name] = len(self._numbers) + 1
        for each in forward.inputs:
            yield f"{indent}input {_short(each.name)}  {_type(each)}"
        for step in forward.steps:
            yield indent + "  " * step.loop_depth + self._step(step)
            for label, body in step.bodies.items():
                yield f"{indent}  {label}:"
                yield from self.lines(body, f"{indent}    ")
        yield f"{indent}return {', '.join(map(self._operand, forward.outputs))}"

    def _step(self, step: "Step") -> str:
        attrs = [f"{name}={_value(value)}" for name, value in step.attrs.items()]
        call = f"{step.op}({', '.join([*map(self._operand, step.inputs), *attrs])})"
        results = ", ".join(map(self._operand, step.outputs))
        if step.op == "Switch":
            results = ", ".join(
                f"{self._operand(each)} if {'true' if each.name.endswith(':1') else 'false'}"
                for each in step.outputs
            )
        parts = [f"{results} = {call}" if results else call, ", ".join(map(_type, step.outputs))]
        return "  ".join([*filter(None, parts), f"# {_short(step.name)}"])

    def _operand(self, operand: "Operand") -> str:
        if operand.kind == "step":
            return f"%{self._numbers.get(operand.name, '?')}"
        if operand.kind == "input":
            return _short(operand.name)
        if operand.value is not None:
            return _value(operand.value)
        if operand.kind == "constant" and operand.dtype in ("int32", "int64") and not operand.shape:
            return "?"  # A size that depends on the inputs.
        return f"{_short(operand.name)} {spelled_shape(operand.shape)}"


def _short(name: str) -> str:
    """Without the calls that lead to it. `run --fetch` takes any unambiguous end of a name."""
    return _CALLS.split(name)[-1]


def _type(operand: "Operand") -> str:
    return f"{operand.dtype or '?'}{spelled_shape(operand.shape)}"


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return "?" if value is None else repr(value)
