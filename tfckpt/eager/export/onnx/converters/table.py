"""The converters by op name, and how to write one.

    @converts("Relu6")
    def _relu6(x: Tensor) -> Tensor:
        return node("Clip", x, like(0, x), like(6, x))

Like a kernel, a converter takes the op's inputs by position and the attributes that it names by
keyword. `node` makes an ONNX node. `run` and Python's operators make TensorFlow ops, which are
folded or converted in their turn. What cannot be done raises `NoConversion`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.attributes import wanted_by
from tfckpt.eager.opdef.signature import grouped

Function = TypeVar("Function", bound=Callable[..., Any])
Converter = Callable[[Operation, Sequence[Tensor]], list[Tensor]]

CONVERTERS: dict[str, Converter] = {}
COMPLEX_CONVERTERS: dict[str, Converter] = {}  # For when an input or an output is complex.


def converts(*ops: str, into: dict[str, Converter] = CONVERTERS) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        wanted = wanted_by(function)

        def convert(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
            attrs = operation.attrs
            if wanted is not None:
                attrs = {name: attrs[name] for name in wanted if name in attrs}
            result = function(*grouped(inputs, operation.input_sizes), **attrs)
            return [] if result is None else [result] if isinstance(result, Tensor) else [*result]

        into.update(dict.fromkeys(ops, convert))
        return function

    return register
