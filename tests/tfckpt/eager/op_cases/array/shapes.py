import numpy as np

from support.op_table import case, complexes, f32, floats, i32, i64, ints, refused, strings

WORDS = strings([["a", "b", "c"], ["d", "e", ""]])
COPIES = ["Identity", "Snapshot", "DeepCopy", "GuaranteeConst", "StopGradient"]

CASES = [
    *(
        case(op, value)
        for op in [*COPIES, "ZerosLike", "OnesLike", "Shape", "Size", "Rank"]
        for value in (floats(2, 3), floats(0, 2), i32(4))
    ),
    *(case(op, WORDS) for op in ["Identity", "ZerosLike", "Shape"]),
    case("PreventGradient", floats(2), message="no").but(gradient=False),
    case("IdentityN", [floats(2), ints(3), floats(1, 2)]),
    case("CheckNumerics", floats(3), message="logits"),
    case("CheckNumericsV2", floats(3), message="logits"),
    refused("CheckNumerics", f32([1, np.inf]), message="logits"),
    case("EnsureShape", floats(2, 3), shape=[None, 3]),
    refused("EnsureShape", floats(2, 3), shape=[None, 4]),
    case("Shape", floats(2, 3), out_type="int64"),
    case("Size", floats(2, 3), out_type="int64"),
    case("ShapeN", [floats(2, 3), floats(4)]),
    *(case("Reshape", floats(2, 6), to) for to in [[3, 4], [-1, 2, 2], i64([-1])]),
    case("Reshape", floats(1), i32([])),
    case("Reshape", floats(0, 3), [-1, 3]),
    case("Reshape", floats(0, 3), [0, -1]),
    *(refused("Reshape", floats(2, 6), to) for to in [[5], [-1, 5], [-1, -1], [-2, 6]]),
    *(case("ExpandDims", floats(2, 3), axis) for axis in [0, -1, [1]]),
    refused("ExpandDims", floats(2, 3), 3),
    case("Squeeze", floats(1, 2, 1)),
    case("Squeeze", floats(1, 2, 1), squeeze_dims=[-1]),
    refused("Squeeze", floats(1, 2), squeeze_dims=[1]),
    case("Transpose", floats(2, 3, 4), [1, 2, 0]),
    case("Transpose", floats(2, 3, 4), [-1, 0, 1]).but(peer_gradient=False),
    case("Transpose", WORDS, i64([1, 0])),
    case("ConjugateTranspose", complexes(2, 3), [1, 0]),
    refused("Transpose", floats(2, 3), [0, 0]),
    case("InvertPermutation", [2, 0, 1]),
    refused("InvertPermutation", [2, 0, 0]),
    case("BroadcastTo", floats(3, 1), [2, 3, 4]),
    case("BroadcastTo", 1.0, [0, 2]),
    refused("BroadcastTo", floats(3), [2]),
    case("BroadcastArgs", [2, 1, 3], [4, 1]),
    refused("BroadcastArgs", [2], [3]),
    case("BroadcastGradientArgs", [2, 1, 3], [4, 1]),
    case("BroadcastGradientArgs", [1, 3], [1, 3]),
    case("BroadcastGradientArgs", i32([]), [1, 3]),
    case("Fill", [2, 3], 1.5),
    case("Fill", i64([2, 0]), 1.5),
    case("Fill", [2], strings("a")),
    refused("Fill", [-1], 1.5),
    refused("Fill", [2], [1.5, 2.5]),
    case("Empty", [2, 3], dtype="float32", init=True),
    *(case("Range", *bounds) for bounds in [(2, 11, 3), (5, 0, -2), (3, 3, 1), (0.0, 1.0, 0.3)]),
    case("Range", i64(2**60), i64(2**60 + 3), i64(1)),
    refused("Range", 0, 5, 0),
    refused("Range", 5, 0, 1),
    *(case("LinSpace", 1.0, 2.0, count) for count in (5, 1)),
    *(
        case("OneHot", [[0, 2], [-1, 5]], 3, 2.0, 0.5, axis=a).but(peer_gradient=False)
        for a in (-1, 1)
    ),
    case("OneHot", i64(1), 3, 1, 0),
    case("OneHot", np.uint8([1, 200]), 300, strings("on"), strings("off"), axis=0),
    refused("OneHot", [0], -1, 1, 0),
]
