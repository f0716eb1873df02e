"""Complex arithmetic, on real and imaginary parts."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

from tfckpt.eager.core.dispatch import dispatch
from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.complex_pairs import Pair, as_pair
from tfckpt.eager.export.onnx.converters.table import COMPLEX_CONVERTERS, converts
from tfckpt.eager.export.onnx.shorthand import cast, dims, shaped
from tfckpt.eager.opdef.specs import is_known
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.common.shape_rules import broadcast
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_complex = partial(converts, into=COMPLEX_CONVERTERS)

# Ops that do to each part what they do to the whole.
_LINEAR = (
    "Add AddV2 AddN Sub Neg Sum Mean Cumsum Identity StopGradient EnsureShape ZerosLike Fill "
    "Reshape ExpandDims Squeeze Transpose BroadcastTo Tile Slice StridedSlice Pad PadV2 ConcatV2 "
    "Pack Unpack Split SplitV ReverseV2 Roll Gather GatherV2 GatherNd Select SelectV2"
)


def _on_part(operation: Operation, inputs: Sequence[Tensor], part: int) -> list[Tensor]:
    parts = [as_pair(x).parts[part] if x.dtype.is_complex else x for x in inputs]
    attrs = {
        name: value
        for name, value in operation.attrs.items()
        if not (isinstance(value, DType) and value.is_complex)
    }
    real = Operation(operation.definition, attrs, [x.dtype for x in parts], operation.input_sizes)
    return dispatch(real, parts)


def _on_both(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [*map(Pair, _on_part(operation, inputs, 0), _on_part(operation, inputs, 1))]


COMPLEX_CONVERTERS.update(dict.fromkeys(_LINEAR.split(), _on_both))
COMPLEX_CONVERTERS.update(dict.fromkeys(("Shape", "Size", "Rank"), partial(_on_part, part=0)))


@_complex("Complex")
def _pair(real: Tensor, imaginary: Tensor) -> Pair:
    if not is_known(real.shape) or real.shape != imaginary.shape:
        shape = run("BroadcastArgs", dims(real), dims(imaginary))
        both = broadcast(real.shape, imaginary.shape)
        real, imaginary = (shaped(run("BroadcastTo", x, shape), both) for x in (real, imaginary))
    return Pair(real, imaginary)


@_complex("Cast")
def _cast(x: Tensor, *, DstT: DType) -> Tensor:
    real, imaginary = as_pair(x).parts if x.dtype.is_complex else (x, run("ZerosLike", x))
    if not DstT.is_complex:
        return cast(real, DstT)
    part = dtypes.float32 if DstT is dtypes.complex64 else dtypes.float64
    return Pair(cast(real, part), cast(imaginary, part))


def _squared_length(z: Pair) -> Tensor:
    return z.real * z.real + z.imaginary * z.imaginary


def _product(x: Pair, y: Pair, times: Callable[[Tensor, Tensor], Tensor] = operator.mul) -> Pair:
    real = times(x.real, y.real) - times(x.imaginary, y.imaginary)
    return Pair(real, times(x.real, y.imaginary) + times(x.imaginary, y.real))


def _conjugate(z: Pair) -> Pair:
    return Pair(z.real, -z.imaginary)


def _quotient(x: Pair, y: Pair) -> Pair:
    return Pair(*(part / _squared_length(y) for part in _product(x, _conjugate(y)).parts))


def _exp(z: Pair) -> Pair:
    return Pair(*(run("Exp", z.real) * run(op, z.imaginary) for op in ("Cos", "Sin")))


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "Real": lambda z: z.real,
    "Imag": lambda z: z.imaginary,
    "ComplexAbs": lambda z: run("Sqrt", _squared_length(z)),
    "Angle": lambda z: run("Atan2", z.imaginary, z.real),
    "Conj": _conjugate,
    "Mul": _product,
    "Square": lambda z: _product(z, z),
    "Div": _quotient,
    "RealDiv": _quotient,
    "Exp": _exp,
}


def _on_pairs(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: formula(*map(as_pair, inputs))


for _name, _formula in _FORMULAS.items():
    _complex(_name)(_on_pairs(_formula))


@_complex("MatMul")
def _matmul(a: Tensor, b: Tensor, *, transpose_a: bool, transpose_b: bool) -> Pair:
    times = partial(run, "MatMul", transpose_a=transpose_a, transpose_b=transpose_b)
    return _product(as_pair(a), as_pair(b), times)
