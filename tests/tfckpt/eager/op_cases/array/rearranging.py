import numpy as np

from support.op_table import case, floats, i32, i64, refused, strings

BOX = floats(2, 3, 4)
WORDS = strings([["a", "b", "c"], ["d", "e", ""]])

CASES = [
    case("Pad", floats(2, 3), [[1, 0], [2, 1]]),
    case("Pad", floats(0, 3), i64([[1, 1], [0, 0]])),
    case("PadV2", floats(2, 3), [[1, 0], [2, 1]], 7.0).but(constant=[2]),
    case("PadV2", WORDS, [[0, 1], [1, 0]], strings("pad")),
    refused("Pad", floats(2, 3), [[1, 0]]),
    refused("Pad", floats(2), [[-1, 0]]),
    case("MirrorPad", floats(3, 4), [[2, 1], [0, 3]], mode="REFLECT"),
    case("MirrorPad", floats(3, 4), [[3, 1], [0, 2]], mode="SYMMETRIC"),
    refused("MirrorPad", floats(3), [[3, 0]], mode="REFLECT"),
    *(
        case("MirrorPadGrad", floats(6, 5), [[2, 1], [0, 1]], mode=mode)
        for mode in ["REFLECT", "SYMMETRIC"]
    ),
    case("Tile", floats(2, 3), [2, 3]),
    case("Tile", floats(2, 3), [0, 1]),
    case("Tile", WORDS, i64([1, 2])),
    refused("Tile", floats(2, 3), [2]),
    *(case("ReverseV2", BOX, axes) for axes in [[0, -1], i32([])]),
    refused("ReverseV2", BOX, [1, -2]),
    case("Reverse", BOX, np.array([True, False, True])),
    case("ReverseSequence", BOX, i64([3, 1]), seq_dim=1),
    case("ReverseSequence", BOX, [0, 2, 1, 2], seq_dim=0, batch_dim=2),
    refused("ReverseSequence", BOX, [4, 1], seq_dim=1),
    case("Roll", BOX, [1, -5, 1], [1, 2, 1]),
    case("Roll", BOX, 2, -1),
    case("SpaceToBatchND", floats(2, 3, 4, 2), [2, 3], [[1, 0], [0, 2]]),
    case("SpaceToBatchND", floats(1, 4, 2, 2), [2], [[0, 0]]),
    refused("SpaceToBatchND", floats(1, 3, 2), [2], [[0, 0]]),
    case("BatchToSpaceND", floats(12, 2, 2, 2), [2, 3], [[1, 0], [0, 2]]),
    refused("BatchToSpaceND", floats(3, 2, 2), [2], [[0, 0]]),
    case("SpaceToBatch", floats(1, 3, 4, 2), [[1, 0], [0, 0]], block_size=2),
    case("BatchToSpace", floats(4, 2, 2, 2), [[1, 0], [0, 0]], block_size=2),
    case("SpaceToDepth", floats(2, 4, 2, 3), block_size=2),
    case("SpaceToDepth", floats(2, 3, 4, 2), block_size=2, data_format="NCHW").but(xla=True),
    refused("SpaceToDepth", floats(1, 3, 2, 1), block_size=2),
    case("DepthToSpace", floats(2, 1, 3, 8), block_size=2),
    case("DepthToSpace", floats(2, 8, 1, 3), block_size=2, data_format="NCHW").but(xla=True),
    refused("DepthToSpace", floats(1, 2, 2, 3), block_size=2),
]
