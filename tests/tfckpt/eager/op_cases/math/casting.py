import numpy as np

from support.op_table import case, complexes, f32, floats, i32, ints, refused, strings

TARGETS = ["float64", "float16", "bfloat16", "int32", "int64", "int8", "bool", "complex64"]

CASES = [
    *(case("Cast", floats(2, 3, low=-9, high=9), DstT=to).but(numeric=False) for to in TARGETS),
    *(case("Cast", ints(2, 3, low=-300, high=300), DstT=to) for to in TARGETS),
    *(case("Cast", ints(2, 3) > 4, DstT=to) for to in TARGETS),
    case("Cast", floats(2, 3), DstT="float64"),
    case("Cast", floats(0, 3), DstT="float32"),
    case("Cast", f32([0, np.nan, -0.5]), DstT="bool").but(numeric=False),
    case("Cast", complexes(3), DstT="float32"),
    case("Cast", floats(9), DstT="bfloat16", Truncate=True).but(tolerance=0, gradient=False),
    case("Cast", floats(9), DstT="float16", Truncate=True).but(tolerance=0, gradient=False),
    refused("Cast", strings(["1"]), DstT="float32"),
    refused("Cast", floats(2), DstT="string"),
    case("Bitcast", ints(2, 3), type="float32"),
    case("Bitcast", ints(2, 3), type="uint8"),
    case("Bitcast", ints(3, 2), type="int64"),
    case("Bitcast", i32(7), type="int16"),
    refused("Bitcast", ints(2, 3), type="int64"),
    case("Complex", floats(2, 3), floats(3)),
    case("Complex", floats(2, dtype="float64"), floats(2, dtype="float64"), Tout="complex128"),
    *(case(op, complexes(2, 3)) for op in ["Real", "Imag", "Angle", "ComplexAbs", "Conj"]),
    case("ComplexAbs", np.complex128([3 + 4j, 0]), Tout="float64").but(numeric=False),
]
