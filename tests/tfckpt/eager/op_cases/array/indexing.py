import numpy as np

from support.op_table import case, f32, floats, i32, i64, ints, refused, strings

BOX = floats(3, 4, 2)
WORDS = strings(["b", "a", "b", "", "a"])
ROWS = [[2], [0], [2]]

CASES = [
    case("GatherV2", BOX, [[2, 0], [2, 1]], 0),
    case("GatherV2", BOX, i64([[3, 0], [3, 1]]), 1),
    case("GatherV2", BOX, 1, -1),
    case("GatherV2", BOX, i32([]), 0),
    case("GatherV2", BOX, ints(3, 5, high=4), 1, batch_dims=1),
    case("GatherV2", BOX, ints(3, 5, high=2), 2, batch_dims=1),
    case("GatherV2", BOX, ints(3, 4, 3, high=2), 2, batch_dims=-1),
    case("GatherV2", WORDS, 1, 0),
    case("Gather", BOX, [2, 2, 0]),
    *(refused("GatherV2", BOX, [index], 0) for index in (3, -1)),
    refused("GatherV2", BOX, ints(2, 2, high=2), 1, batch_dims=1),
    refused("GatherV2", BOX, [0], 3),
    case("GatherNd", BOX, [[0, 1], [2, 3], [0, 1]]),
    case("GatherNd", BOX, i64([2, 3, 1])).but(peer_gradient=False),
    case("GatherNd", BOX, ints(2, 2, 1, high=3)),
    case("GatherNd", BOX, ints(0, 2)),
    case("GatherNd", BOX, ints(2, 0)).but(peer_gradient=False),
    case("GatherNd", WORDS, [1]),
    case("GatherNd", BOX, [[0], [7]], bad_indices_policy="IGNORE").but(gradient=False),
    *(refused("GatherNd", BOX, [index]) for index in ([0, 4], [-1, 0], [0, 0, 0, 0])),
    case("ScatterNd", ROWS, floats(3, 2), [4, 2]),
    case("ScatterNd", i64([[0, 1], [1, 0]]), floats(2), i64([2, 2])),
    case("ScatterNd", [[0], [7]], floats(2), [3], bad_indices_policy="IGNORE").but(gradient=False),
    refused("ScatterNd", [[4]], floats(1), [4]),
    refused("ScatterNd", ROWS, floats(3, 1), [4, 2]),
    *(
        case(f"TensorScatter{kind}", floats(4, 2), ROWS, floats(3, 2, low=-1))
        for kind in ["Add", "Sub", "Max", "Min"]
    ),
    case("TensorScatterUpdate", floats(4, 2), [[2], [0]], floats(2, 2)),
    case("TensorScatterUpdate", floats(4, 2), ints(0, 2), floats(0)),
    case("TensorScatterUpdate", WORDS, [[1]], strings(["z"])),
    refused("TensorScatterUpdate", floats(4), [[-1]], floats(1)),
    *(
        case(f"Inplace{kind}", floats(4, 2), [2, 0], floats(2, 2))
        for kind in ["Update", "Add", "Sub"]
    ),
    case("DynamicPartition", BOX, [2, 0, 2], num_partitions=3),
    case("DynamicPartition", BOX, ints(3, 4, high=2), num_partitions=2),
    refused("DynamicPartition", BOX, [2, 0, 2], num_partitions=2),
    *(
        case(op, [i32([[0, 3]]), i32(2), i32([1])], [floats(1, 2, 2), floats(2), floats(1, 2)])
        for op in ["DynamicStitch", "ParallelDynamicStitch"]
    ),
    case("DynamicStitch", [i32([0, 1, 2]), i32([1])], [i32([4, 5, 6]), i32([1])]),
    refused("DynamicStitch", [i32([-1])], [floats(1)]),
    *(case("Where", value) for value in [ints(3, 4) > 4, f32([0, 2, np.nan])]),
    *(
        case(op, value, out_idx=dtype).but(gradient=False)
        for op in ["Unique", "UniqueWithCounts"]
        for value, dtype in [(ints(20), "int32"), (WORDS, "int64"), (floats(0), "int32")]
    ),
    case("Unique", f32([1, np.nan, 0, -0.0, np.nan, 1])).but(gradient=False),
    refused("Unique", ints(2, 2)),
    case("UniqueV2", ints(2, 9, high=2), [1]),
    case("UniqueWithCountsV2", ints(9, 2, high=2), [0]),
    case("UniqueV2", ints(9), i32([])),
    case("ListDiff", [1, 5, 3, 5, 2], [3, 1]),
    case("ListDiff", WORDS, strings(["a"]), out_idx="int64"),
    case("UnravelIndex", [2, 5, 7], [3, 3]),
    refused("UnravelIndex", [9], [3, 3]),
]
