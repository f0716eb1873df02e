from support.op_table import case, f32, floats, ints, scenario
from tfckpt import eager

X = floats(4, 5, 3)
LOW, HIGH = f32([-1, 0.2, -1.7]), f32([1.3, 1.5, -0.1])
ROUND_TRIPS = [
    {},
    {"signed_input": False, "num_bits": 4, "range_given": True},
    {"narrow_range": True, "range_given": True, "round_mode": "HALF_UP"},
]

ROUNDED = [
    case("FakeQuantWithMinMaxArgs", X * 4),
    case("FakeQuantWithMinMaxArgs", X, min=0.1, max=1.0, num_bits=4, narrow_range=True),
    case("FakeQuantWithMinMaxVars", X, -0.7, 1.1),
    case("FakeQuantWithMinMaxVars", X, 0.0, 0.0).but(gradient=False),
    case("FakeQuantWithMinMaxVarsPerChannel", X, LOW, HIGH, num_bits=5),
    *(case("QuantizeAndDequantizeV2", X, -1.0, 1.5, **attrs) for attrs in ROUND_TRIPS),
    case("QuantizeAndDequantizeV2", X, LOW, HIGH, axis=2),
    case("QuantizeAndDequantizeV3", X, -1.0, 1.5, 6),
    case("QuantizeAndDequantizeV4", X, -1.0, 1.5, range_given=True),
]
# With levels this close, differences see the slope that the gradient pretends there is.
FINE = [
    case("FakeQuantWithMinMaxArgs", X[0], min=-1.0, max=1.0, num_bits=16),
    case("FakeQuantWithMinMaxVars", X[0], -0.7, 1.1, num_bits=16),
    case("FakeQuantWithMinMaxVarsPerChannel", X[0], LOW, HIGH, num_bits=16),
    case("QuantizeAndDequantizeV2", X, -3.0, 3.0, num_bits=56, range_given=True),
    case("QuantizeAndDequantizeV3", X, -3.0, 3.0, 56),
    case("QuantizeAndDequantizeV4", X, -1.5, 1.5, num_bits=56, range_given=True),
]


def dequantize(dtype, mode):
    def compare(tf):
        levels = ints(40, low=0 if dtype == "quint8" else -128, high=128, dtype=dtype[1:])
        theirs = tf.bitcast(levels, tf.as_dtype(dtype))
        return (
            eager.execute("Dequantize", eager.constant(levels, dtype), -1.3, 2.0, mode=mode),
            tf.raw_ops.Dequantize(input=theirs, min_range=-1.3, max_range=2.0, mode=mode),
        )

    return scenario(["Dequantize"], compare)


CASES = [
    *(fine.but(constant=[1, 2], order=1) for fine in FINE),
    *(rounded.but(numeric=False) for rounded in ROUNDED),
    *(
        dequantize(dtype, mode)
        for dtype in ("quint8", "qint8")
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
    ),
]
