import numpy as np

from support.op_table import case, complexes, f32, floats, i32, i64, ints, refused, strings

EDGES = f32([0.0, -0.0, 0.5, -1.5, 2.5, 1, -1, 30, -30, 200, -200, np.inf, -np.inf, np.nan])
ANYWHERE = """Abs Neg Sign Square Exp Expm1 Sin Cos Sinh Cosh Atan Asinh Tanh Sigmoid Erf Erfc Floor
    Ceil Round Rint IsNan IsInf IsFinite""".split()  # noqa: SIM905
POSITIVE = ["Sqrt", "Rsqrt", "Log", "Log1p", "Reciprocal", "Inv"]
WITHIN_ONE = ["Asin", "Acos", "Atanh", "Tan", "Erfinv", "Ndtri"]
WITH_COMPLEX = ["Neg", "Square", "Exp", "Log", "Sqrt", "Rsqrt", "Sin", "Tanh", "Sigmoid", "Sign"]


def added(tf, inputs, shape):
    """Only TensorFlow's graph optimizer knows how to run AccumulateNV2."""
    return tf.add_n(inputs)


CASES = [
    *(case(op, floats(3, 4)) for op in ANYWHERE),
    *(case(op, floats(3, 4, low=0.3, high=3)) for op in POSITIVE),
    *(case(op, floats(3, 4, low=0.1, high=0.9)) for op in WITHIN_ONE),
    *(case(op, 0.7) for op in ANYWHERE + POSITIVE + WITHIN_ONE),
    *(case(op, floats(0, 2)) for op in ANYWHERE + POSITIVE + WITHIN_ONE),
    *(case(op, EDGES).but(gradient=False) for op in ANYWHERE + POSITIVE + WITHIN_ONE),
    *(case(op, complexes(2, 3)) for op in WITH_COMPLEX),
    *(case(op, ints(5, low=-9)) for op in ["Abs", "Neg", "Sign", "Square", "Round"]),
    *(case(op, np.linspace(-6, 6, 97)).but(tolerance=1e-13) for op in ["Erf", "Erfc"]),
    *(case(op, f32(np.linspace(-6, 6, 97))).but(tolerance=1e-6) for op in ["Erf", "Erfc"]),
    *(case(op, floats(300, 300)).but(gradient=False) for op in ["Erf", "Erfc", "Sigmoid"]),
    case("Acosh", floats(3, 4, low=1.2, high=4)),
    case("Ndtri", np.array([1e-200, 1e-12, 0.5, 1 - 1e-9])).but(gradient=False),
    case("Lgamma", floats(3, 4, low=0.2, high=9)).but(order=1),
    case("Lgamma", f32([-2.5, -0.1, 0, -3, 1, 2, 1e6, np.inf])).but(gradient=False),
    case("Digamma", floats(3, 4, low=0.2, high=9)).but(gradient=False),
    case("Digamma", f32([-2.5, -0.1, 1e6])).but(gradient=False),
    *(
        case(op, floats(2, 3, low=0.2, high=0.9), floats(2, 3))
        for op in ["SqrtGrad", "RsqrtGrad", "TanhGrad", "SigmoidGrad", "ReciprocalGrad", "InvGrad"]
    ),
    *(
        case(op, complexes(3), complexes(1, 3)[0]).but(peer_gradient=False)
        for op in ["SqrtGrad", "TanhGrad"]
    ),
    refused("Sqrt", ints(3)),
    refused("Neg", strings(["a"])),
]

# Each binary op, and the range that its operands come from.
BINARY = {
    **dict.fromkeys(["AddV2", "Add", "Sub", "Mul", "MulNoNan", "SquaredDifference"], (-2, 2)),
    **dict.fromkeys(["Maximum", "Minimum", "Atan2"], (-2, 2)),
    **dict.fromkeys(["RealDiv", "Div", "DivNoNan", "Pow", "Xlogy", "Xlog1py", "Xdivy"], (0.5, 3)),
    **dict.fromkeys(["FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"], (0.5, 3)),
    **dict.fromkeys(["Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"], (-2, 2)),
}
SHAPE_PAIRS = [((2, 3), (2, 3)), ((2, 1, 3), (4, 1)), ((), (3,)), ((2, 3), ()), ((0, 3), (1, 3))]
DIVISIONS = ["Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"]
GUARDED = ["DivNoNan", "Xlogy", "Xlog1py", "Xdivy", "MulNoNan"]

CASES += [
    *(
        case(op, floats(*left, low=low, high=high), floats(*right, low=low + 0.01, high=high))
        for op, (low, high) in BINARY.items()
        for left, right in SHAPE_PAIRS
    ),
    *(refused(op, floats(2, 3), floats(2)) for op in BINARY),
    *(refused(op, floats(2), ints(2)) for op in BINARY),
    *(case(op, i32([7, -7, 7, -7, 0, 6]), i32([2, 2, -2, -2, 3, -3])) for op in DIVISIONS),
    *(case(op, i64([2**62 + 1, -(2**62) - 1]), i64(3)) for op in DIVISIONS),
    *(case(op, f32([7.5, -7.5, 1]), f32([-2, 2, 0.1])).but(gradient=False) for op in DIVISIONS),
    *(refused(op, i32([1, 2]), i32([1, 0])) for op in DIVISIONS),
    *(
        case(op, f32([0, 0, 2, 0, np.inf]), f32([0, -1, 0, np.nan, 0])).but(gradient=False)
        for op in GUARDED
    ),
    *(
        case(op, EDGES[:, None], EDGES).but(gradient=False)
        for op in ["Maximum", "Minimum", "RealDiv", "Less", "Equal", "NotEqual", "Pow"]
    ),
    *(case(op, f32([1, 2, 3]), 2.0).but(numeric=False) for op in ["Maximum", "Minimum"]),
    *(
        case(op, complexes(2, 3), complexes(3))
        for op in ["AddV2", "Mul", "RealDiv", "SquaredDifference"]
    ),
    *(case(op, ints(2, 3), ints(3)) for op in ["AddV2", "Sub", "Mul", "Pow", "Maximum", "Less"]),
    *(case("Pow", floats(40, 30), power).but(numeric=False) for power in [2.0, 3.0, -1.0]),
    *(
        case(op, floats(9, 80, 80, 4), floats(4)).but(gradient=False)
        for op in ["AddV2", "Sub", "Mul"]
    ),
    case("Pow", f32([0, -2, 2]), f32([2, 2, 0])).but(numeric=False),
    refused("Pow", i32([2]), i32([-1])),
    case("AddV2", np.int8([127]), np.int8([1])),
    case("Add", strings(["a", "b"]), strings("c")),
    case("Add", strings("a"), strings("c")),
    case("Equal", strings(["a", "b"]), strings("a")),
    case("NotEqual", strings("a"), strings("a")),
    case("Equal", ints(2), ints(3), incompatible_shape_error=False),
    case("NotEqual", ints(2), ints(3), incompatible_shape_error=False),
    case("ApproximateEqual", f32([1, 2]), f32([1.05, 2.5]), tolerance=0.1),
    case("AddN", [floats(2, 3), floats(2, 3, low=0), floats(2, 3, high=0)]),
    case("AddN", [floats(0)]),
    case("AccumulateNV2", [floats(2), floats(2, low=0)], shape=[2]).but(oracle=added),
    refused("AddN", [floats(2, 3), floats(3)]),
    case("ClipByValue", floats(3, 4), -1.0, 1.0),
    case("ClipByValue", floats(3, 4), floats(3, 4, high=-0.5), floats(3, 4, low=0.5)),
    *(case(op, ints(2, 3) > 4, ints(3) > 4) for op in ["LogicalAnd", "LogicalOr"]),
    case("LogicalNot", ints(2, 3) > 4),
    *(case(op, ints(2, 3, low=-9), ints(3)) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
    *(case(op, i32([5, -5, 5, -5]), i32([1, 2, 40, -1])) for op in ["LeftShift", "RightShift"]),
    case("Invert", ints(4, dtype="uint8")),
    case("PopulationCount", ints(6, low=-99, high=99)),
    case("SelectV2", ints(2, 1) > 4, floats(2, 3), floats(3)),
    case("SelectV2", np.True_, floats(0, 3), 1.0),
    case("SelectV2", ints(2) > 4, strings(["a", "b"]), strings("")),
    case("Select", ints(2, 3) > 4, floats(2, 3), floats(2, 3, low=0)),
    case("Select", np.array([True, False]), floats(2, 2), floats(2, 2, low=0)),
    case("Select", np.False_, floats(2, 3), floats(2, 3, low=0)),
    refused("Select", ints(3) > 4, floats(2, 3), floats(2, 3)),
    refused("Select", ints(2, 3) > 4, floats(2, 3), floats(3)),
]
