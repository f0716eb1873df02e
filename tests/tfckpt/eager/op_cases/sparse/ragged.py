from support.op_table import case, f32, floats, i32, i64, program, refused, strings

SPLITS, OUTER = i64([0, 2, 2, 5]), i64([0, 1, 3])
BY_SPLITS = {"row_partition_types": ["ROW_SPLITS"]}
BY_IDS = {"row_partition_types": ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]}


def through_variants(splits, values, batched):
    def steps(run):
        packed = run("RaggedTensorToVariant", splits, values, batched_input=batched)
        ranks = {"input_ragged_rank": len(splits) - batched, "output_ragged_rank": len(splits)}
        return run("RaggedTensorFromVariant", packed, Tvalues="float32", **ranks)

    return program(["RaggedTensorToVariant", "RaggedTensorFromVariant"], steps)


CASES = [
    through_variants([SPLITS], floats(5, 2), batched=True),
    through_variants([OUTER, SPLITS], floats(5), batched=True),
    through_variants([OUTER, SPLITS], floats(5), batched=False),
    case("RaggedFillEmptyRows", i64([0, 0, 3]), floats(3), i64(5), 0.5),
    case("RaggedRange", [0, 5, 3], [3, 5, -4], [1, 1, -3]),
    case("RaggedRange", 0.0, f32([1, 2.2]), 0.5, Tsplits="int32").but(gradient=False),
    case("RaggedRange", i64(0), i64(3), i64(1)),
    refused("RaggedRange", 0, 3, 0),
    case("RaggedGather", [SPLITS], floats(5, 2), [2, 0, 2, 1], OUTPUT_RAGGED_RANK=1),
    case("RaggedGather", [OUTER, SPLITS], floats(5), i64([[1, 0], [1, 1]]), OUTPUT_RAGGED_RANK=3),
    refused("RaggedGather", [SPLITS], floats(5), [3], OUTPUT_RAGGED_RANK=1),
    case("RaggedTensorToSparse", [SPLITS], floats(5)),
    case("RaggedTensorToSparse", [OUTER, SPLITS], floats(5, 2)),
    refused("RaggedTensorToSparse", [SPLITS], floats(4)),
    case("RaggedTensorToTensor", i64(-1), floats(5), 0.5, [SPLITS], **BY_SPLITS),
    case("RaggedTensorToTensor", i64([4, 2, -1]), floats(5, 2), floats(2), [SPLITS], **BY_SPLITS),
    case(
        "RaggedTensorToTensor",
        [-1, 4],
        strings(list("abc")),
        "",
        [i32(4), i32([0, 0, 2])],
        **BY_IDS,
    ),
    case("RaggedTensorToTensor", i64([-1, 3]), i64([]), i64(0), [i64(2), i64([])], **BY_IDS),
    case(
        "RaggedTensorToTensor",
        i64([-1, 1, -1]),
        floats(5),
        0.0,
        [OUTER, SPLITS],
        row_partition_types=["ROW_SPLITS"] * 2,
    ),
]
