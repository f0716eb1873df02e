import numpy as np

from support.op_table import case, f32, floats, i32, i64, ints, refused

EDGES = f32([[0, 1, 1, 3], [-2, -1, 0, np.inf]])
PLACES = i64([[0, 0], [0, 1], [2, 0], [2, 1]]), i64([1, 1, 0, 9]), i64([3, 2])
WEIGHTINGS = [(floats(4), False), (i32([]), False), (f32([]), True)]

COUNTS = [
    case("Bucketize", f32([[-1, 0, 0.1], [5, np.nan, 0.05]]), boundaries=[0.0, 0.1, 4.0]),
    case("Bucketize", i64([0, 1, 2**24 + 3]), boundaries=[0.5, 1.0, 2.0**24 + 4]),
    case("Bucketize", np.array([0.1, 0.2]), boundaries=[0.1]),
    refused("Bucketize", floats(2), boundaries=[1.0, 0.0]),
    *(case(op, EDGES, f32([[1, 5, np.nan], [-3, 0, 9]])) for op in ("LowerBound", "UpperBound")),
    case("UpperBound", i64([[1, 2]]), i64([[2]]), out_type="int64"),
    refused("UpperBound", EDGES, floats(3, 1)),
    case("Bincount", ints(3, 4), 7, floats(3, 4)),
    case("Bincount", ints(9), 12, i64([])),
    refused("Bincount", [-1], 2, f32([])),
    case("DenseBincount", ints(3, 4), 7, floats(3, 4)),
    case("DenseBincount", ints(3, 9), 7, f32([]), binary_output=True),
    case("DenseBincount", ints(9, dtype="int64"), i64(7), i32([])),
    *(case("SparseBincount", *PLACES, i64(3), w, binary_output=b) for w, b in WEIGHTINGS),
    case("SparseBincount", i64([[0], [2]]), [1, 1], i64([3]), 2, f32([])),
    *(
        case("RaggedBincount", i64([0, 2, 2, 4]), PLACES[1], i64(3), w, binary_output=b)
        for w, b in WEIGHTINGS
    ),
    case("HistogramFixedWidth", floats(5, 9), f32([-1, 1.5]), 6),
    case("HistogramFixedWidth", ints(30), [0, 10], 5, dtype="int64"),
]
CASES = [count.but(gradient=False) for count in COUNTS]
