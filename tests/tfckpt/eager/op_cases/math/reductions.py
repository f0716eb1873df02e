import numpy as np

from support.op_table import case, f32, floats, i32, i64, ints, refused

NUMERIC = ["Sum", "Mean", "Prod", "Max", "Min", "EuclideanNorm"]
AXES = [1, [0, -1], i32([]), i64([0, 1, 2])]
TIED = f32([[1, 3, 3, 0], [2, 2, 0, 0]])


def wide_mean(tf, x, axis):
    return tf.cast(tf.reduce_mean(tf.cast(x, "float32"), axis), x.dtype)


CASES = [
    *(
        case(op, floats(2, 3, 4), axes, keep_dims=keep)
        for op in NUMERIC
        for axes in AXES
        for keep in (False, True)
    ),
    *(case(op, floats(0, 3), axis).but(numeric=False) for op in NUMERIC for axis in (0, 1)),
    *(case(op, ints(3, 4, low=-9), 1) for op in NUMERIC[:5]),
    *(case(op, ints(0, 2), 0) for op in ["Sum", "Prod", "Max", "Min"]),
    *(case(op, TIED, 1).but(numeric=False) for op in ["Max", "Min", "Prod"]),
    *(case(op, f32([1, np.nan, 2]), 0).but(gradient=False) for op in NUMERIC),
    *(case(op, ints(2, 3, 2) > 3, axes) for op in ["All", "Any"] for axes in AXES),
    *(refused(op, floats(2, 3), 2) for op in NUMERIC),
    refused("Sum", floats(2, 3), [1, -1]),
    case("Sum", 2.0, i32([])),
    # TensorFlow's CPU kernel stops counting at 2048 here, so its float32 kernel is the judge.
    case("Mean", np.ones((5000, 2), "float16"), 0).but(gradient=False, oracle=wide_mean),
    case("Mean", np.full(9, 120, "int8"), 0),
    *(
        case(op, data, axis, output_type=dtype)
        for op in ["ArgMax", "ArgMin"]
        for data, axis, dtype in [(floats(2, 3, 4), 1, "int64"), (TIED, -1, "int32")]
    ),
    case("ArgMax", floats(0, 3), 1),
    case("ArgMax", f32([1, np.nan, 2]), 0),
    refused("ArgMax", floats(0, 3), 0),
    refused("ArgMin", floats(2, 3), 2),
    *(
        case(op, floats(2, 4, low=0.3), axis, exclusive=exclusive, reverse=reverse)
        for op in ["Cumsum", "Cumprod"]
        for axis, exclusive, reverse in [(1, False, False), (0, True, False), (-1, True, True)]
    ),
    case("Cumprod", f32([[2, 0, 3, 0], [0, 2, 3, 4]]), 1).but(peer_gradient=False),
    case("Cumsum", ints(5), 0, reverse=True),
    case("Cumsum", floats(0, 2), 0, exclusive=True),
    case("TopKV2", floats(3, 6), 2),
    case("TopKV2", TIED, 3).but(numeric=False),
    case("TopKV2", ints(2, 2, 300, dtype="uint8"), 5, index_type="int64"),
    case("TopKV2", floats(5), 0),
    case("TopKV2", floats(0, 3), 2),
    refused("TopKV2", floats(3), 4),
    *(
        case("CumulativeLogsumexp", floats(2, 4) * 90, 1, exclusive=flag, reverse=flag).but(
            gradient=False
        )
        for flag in (False, True)
    ),
    *(case("NthElement", floats(2, 5), 1, reverse=flag) for flag in (False, True)),
    refused("NthElement", floats(2, 5), 5),
    case("InTopKV2", TIED, [2, 3], 1),
    case("InTopKV2", f32([[1, np.nan], [1, 2], [1, 2]]), [0, 5, 0], 2),
    case("InTopK", floats(4, 5), ints(4, high=5), k=2),
]
