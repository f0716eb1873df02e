"""The tracer of a translation. It folds each op, or else gives it to its converter."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor, spec_of, unwrap, wrap
from tfckpt.eager.export.onnx.converters import converted_ops, converter_for
from tfckpt.eager.export.onnx.known_sizes import knowing, moved_sizes
from tfckpt.eager.export.onnx.nodes import Site
from tfckpt.eager.export.onnx.shorthand import LARGE_BYTES, byte_count, shaped
from tfckpt.eager.export.onnx.symbols import Deferred, NoConversion, Symbol, is_constant
from tfckpt.eager.opdef.specs import Array, Shape, is_known

_MOST_DEFERRED_READS = 16  # Past this, a constant is made once and kept.


class Builder(Site):
    def record(self, operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
        convert = converter_for(operation)
        if operation.composite and convert is None:
            return operation.expand(inputs)
        shapes = operation.infer([spec_of(each) for each in inputs])
        if _can_fold(operation, inputs):
            made = sum(map(byte_count, shapes, operation.output_dtypes))
            taken = sum(byte_count(each.shape, each.dtype) for each in inputs)
            # An op such as Fill is better left to the runtime than stored as its result.
            if convert is None or made <= max(LARGE_BYTES, taken):
                return _folded(operation, inputs, shapes, made > LARGE_BYTES)
        if convert is None:
            is_covered = operation.name in converted_ops()
            raise NoConversion("it is covered only for real numbers" if is_covered else "")

        outputs = [shaped(*each) for each in zip(convert(operation, inputs), shapes, strict=True)]
        for output in outputs:
            is_new = not any(output is each for each in inputs)
            if is_new and isinstance(output, Symbol) and output.scope is self.scope:
                output.made_by = operation, inputs
        if elements := moved_sizes(operation, inputs):
            return [knowing(*each) for each in zip(outputs, elements, strict=True)]
        return outputs


def _can_fold(operation: Operation, inputs: Sequence[Tensor]) -> bool:
    is_plain = not (operation.composite or operation.definition.stateful)
    on_arrays = operation.takes_arrays and operation.gives_arrays
    return is_plain and on_arrays and all(map(is_constant, inputs))


def _folded(
    operation: Operation, inputs: Sequence[Tensor], shapes: list[Shape], is_large: bool
) -> list[Tensor]:
    def compute() -> list[Array]:
        return operation.compute([unwrap(each) for each in inputs])

    for shape, dtype in zip(shapes, operation.output_dtypes, strict=True):
        check_size([size or 0 for size in shape or ()], dtype)
    reads = sum(each.reads for each in inputs if isinstance(each, Deferred))
    if is_large and 0 < reads <= _MOST_DEFERRED_READS and all(map(is_known, shapes)):
        return [
            Deferred(dtype, shapes[at], partial(lambda at: compute()[at], at), reads=reads)
            for at, dtype in enumerate(operation.output_dtypes)
        ]
    return [*map(wrap, compute(), operation.output_dtypes)]
