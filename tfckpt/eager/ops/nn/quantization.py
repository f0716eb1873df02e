"""Rounding floats as a quantized model would, and reading quantized weights."""

from typing import Any, Literal

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, Array, Call, define
from tfckpt.eager.opdef.specs import same_shape
from tfckpt.eager.ops.common import checks
from tfckpt_formats.dtypes import DType

RoundMode = Literal["HALF_TO_EVEN", "HALF_UP"]


def _fake_quant(x: Array, low: Array, high: Array, bits: int, narrow_range: bool) -> Array:
    if not 2 <= bits <= 16:
        raise ValueError("num_bits must be from 2 to 16")
    first, last = int(narrow_range), 2**bits - 1
    step = (high - low) / (last - first)
    # The range is moved a little, so that zero is one of its levels.
    zero = np.floor(np.clip(first - low / step, first, last) + 0.5)
    lowest, highest = (first - zero) * step, (last - zero) * step
    inverse = (last - first) / (high - low)
    levels = np.floor((x.clip(lowest, highest) - lowest) * inverse - (zero - first) + 0.5)
    return np.where(step == 0, 0, levels * step)


def _masked(g: Tensor, mask: Tensor) -> Any:
    return g * execute("Cast", mask, DstT=g.dtype)


def _fake_quant_grad(name: str) -> Any:
    """Straight through inside the range. What was clipped goes to the end that clipped it."""

    def grad(call: Call, g: Tensor) -> Any:
        x, *ends = call.inputs
        like = execute("OnesLike", execute("StopGradient", ends[0] if ends else x))
        below = x < execute(name, like * -np.inf, *ends, **call.attrs)
        above = x > execute(name, like * np.inf, *ends, **call.attrs)
        for_x = _masked(g, ~(below | above))
        if not ends:
            return for_x
        rows = execute("ConcatV2", [[-1], execute("Shape", like)], 0)
        clipped = (execute("Reshape", _masked(g, mask), rows) for mask in (below, above))
        return for_x, *(execute("Sum", part, 0) for part in clipped)

    return grad


@define(
    "FakeQuantWithMinMaxArgs(inputs: float32) -> outputs: float32",
    shape=same_shape,
    grad=_fake_quant_grad("FakeQuantWithMinMaxArgs"),
)
def _with_args(
    x: Array, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Array:
    if min >= max:
        raise ValueError("min must be below max")
    return _fake_quant(x, np.array(min, "f4"), np.array(max, "f4"), num_bits, narrow_range)


def _define_with_vars(name: str, rank: int) -> None:
    @define(
        f"{name}(inputs: float32, min: float32, max: float32) -> outputs: float32",
        shape=same_shape,
        grad=_fake_quant_grad(name),
    )
    def kernel(
        x: Array, low: Array, high: Array, *, num_bits: int = 8, narrow_range: bool = False
    ) -> Array:
        wanted = x.shape[x.ndim - rank :]
        if not low.shape == high.shape == wanted:
            raise ValueError(f"min and max must have the shape {list(wanted)}")
        return _fake_quant(x, low, high, num_bits, narrow_range)


_define_with_vars("FakeQuantWithMinMaxVars", 0)
_define_with_vars("FakeQuantWithMinMaxVarsPerChannel", 1)


def _along(ends: Array, x: Array, axis: int) -> Array:
    """One end of a range, or of one for each slice along an axis, shaped to broadcast."""
    return ends.reshape(() if axis == -1 else (x.shape[axis], *[1] * (x.ndim - axis - 1)))


def _round_trip(
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool = True,
    num_bits: int = 8,
    range_given: bool = False,
    round_mode: RoundMode = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Any:
    if not 0 < num_bits < 63:
        raise ValueError("num_bits must be from 1 to 62")
    if not x.size:
        return x
    if range_given:
        low, high = _along(low, x, axis), _along(high, x, axis)
    else:
        others = tuple(other for other in range(x.ndim) if other != axis)
        low, high = x.min(others, keepdims=True), x.max(others, keepdims=True)
    first = narrow_range - 2 ** (num_bits - 1) if signed_input else 0
    last = 2 ** (num_bits - signed_input) - 1
    largest = np.finfo(x.dtype).max
    from_low = np.where(first * low > 0, first / low, largest)
    scale = np.minimum(from_low, np.where(last * high > 0, last / high, largest))
    step = np.where(scale == from_low, low / first, high / last)
    scaled = (x.clip(first * step, last * step) if range_given else x) * scale
    return (np.rint(scaled) if round_mode == "HALF_TO_EVEN" else np.floor(scaled + 0.5)) * step


def _clipped_grad(call: Call, g: Tensor) -> Any:
    x, low, high = call.inputs
    axis = call.attrs["axis"]
    if axis != -1:
        shape = execute("OneHot", axis, execute("Rank", x), -1, 1)
        low, high = execute("Reshape", low, shape), execute("Reshape", high, shape)
    return (_masked(g, (x >= low) & (x <= high)),)


_RANGE = "input: T, input_min: T, input_max: T"
_RULES: dict[str, Any] = {"T": FLOAT, "shape": same_shape, "widen": True}

define(
    f"QuantizeAndDequantizeV2({_RANGE}) -> output: T",
    _round_trip,
    grad=lambda call, g: (g,),
    **_RULES,
)
define(f"QuantizeAndDequantizeV4({_RANGE}) -> output: T", _round_trip, grad=_clipped_grad, **_RULES)


@define(
    f"QuantizeAndDequantizeV3({_RANGE}, num_bits: int32) -> output: T",
    grad=lambda call, g: (g,),
    **_RULES,
)
def _round_trip_v3(
    x: Array,
    low: Array,
    high: Array,
    bits: Array,
    *,
    signed_input: bool = True,
    range_given: bool = True,
    narrow_range: bool = False,
    axis: int = -1,
) -> Any:
    return _round_trip(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=checks.scalar(bits, "num_bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@define(
    "Dequantize(input: T, min_range: float32, max_range: float32) -> output: dtype=float32",
    T="quantized",
    dtype=FLOAT,
    shape=same_shape,
    grad=None,
)
def _dequantize(
    levels: Array,
    low: Array,
    high: Array,
    *,
    T: DType,
    mode: Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"] = "MIN_COMBINED",
    narrow_range: bool = False,
    axis: int = -1,
) -> Any:
    low, high = _along(low, levels, axis), _along(high, levels, axis)
    first, last = np.iinfo(T.numpy).min, np.iinfo(T.numpy).max
    x = levels.astype(np.float32)
    if mode == "SCALED":
        return x * (np.maximum(low / (first + narrow_range), high / last) if first else high / last)
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = np.where(step == 0, low, np.trunc(low / step + np.copysign(0.5, low)) * step)
    return (x - first) * step + low
