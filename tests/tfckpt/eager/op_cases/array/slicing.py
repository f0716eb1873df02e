from support.op_table import case, floats, i32, i64, refused, strings

BOX = floats(3, 4, 5)
WORDS = strings([["a", "b", "c"], ["d", "e", ""]])
WINDOWS = [
    ([1, 0], [3, 4], [1, 2], {}),
    ([-1, 9], [-9, 0], [-1, -2], {}),
    ([1, 1], [2, 2], [1, -1], {"begin_mask": 1, "end_mask": 2}),
    ([0, -1], [0, 0], [1, 1], {"ellipsis_mask": 1, "shrink_axis_mask": 2}),
    ([0, 0, 0, 1], [0, 0, 0, 3], [1, 1, 1, 1], {"new_axis_mask": 5, "ellipsis_mask": 2}),
    ([1, 2, 3], [2, 3, 4], [1, 1, 1], {"shrink_axis_mask": 7}),
    ([1, 1], [2, 2], [1, 1], {"new_axis_mask": 1, "shrink_axis_mask": 3}),
    ([2], [1], [1], {}),
]

CASES = [
    *(case("StridedSlice", BOX, *bounds, **masks) for *bounds, masks in WINDOWS),
    case("StridedSlice", WORDS, [0, 1], [1, 2], [1, 1], shrink_axis_mask=3),
    case("StridedSlice", 1.0, i64([0]), i64([0]), i64([1]), new_axis_mask=1),
    refused("StridedSlice", BOX, [3], [4], [1], shrink_axis_mask=1),
    refused("StridedSlice", BOX, [0], [1], [0]),
    refused("StridedSlice", BOX, [0, 0], [1], [1]),
    refused("StridedSlice", BOX, [0] * 4, [1] * 4, [1] * 4),
    refused("StridedSlice", BOX, [0, 0], [1, 1], [1, 1], ellipsis_mask=3),
    case("StridedSliceGrad", [3, 4], [1, 0], [3, 4], [1, 2], floats(2, 2)),
    refused("StridedSliceGrad", [3, 4], [1, 0], [3, 4], [1, 2], floats(2, 1)),
    case("TensorStridedSliceUpdate", floats(3, 4), [1, 0], [3, 4], [1, 2], floats(2, 2)),
    case("Slice", BOX, [1, 0, 2], [2, -1, 1]),
    case("Slice", BOX, i64([3, 0, 0]), i64([0, -1, -1])),
    *(refused("Slice", floats(3), [begin], [size]) for begin, size in [(2, 2), (-1, 1), (0, -2)]),
    case("ConcatV2", [floats(2, 3), floats(2, 1), floats(2, 0)], -1),
    case("ConcatV2", [WORDS, WORDS], i64(0)),
    case("Concat", 0, [floats(2, 3), floats(1, 3)]),
    refused("ConcatV2", [floats(2, 3), floats(3, 1)], 1),
    refused("ConcatV2", [floats(2, 3), floats(2, 3)], 2),
    case("ConcatOffset", 1, [i32([2, 3]), i32([2, 5]), i32([2, 1])]),
    *(case("Pack", [floats(2, 3), floats(2, 3, low=0)], axis=axis) for axis in (0, 1, -1)),
    case("Pack", [i32(1), i32(2)]),
    case("Pack", [strings("a"), strings("b")]),
    refused("Pack", [floats(2), floats(3)]),
    *(case("Unpack", BOX, num=BOX.shape[axis], axis=axis) for axis in (0, -1)),
    case("Unpack", WORDS[0], num=3),
    refused("Unpack", BOX, num=2),
    case("Split", -2, BOX, num_split=2),
    case("Split", 0, floats(0, 2), num_split=3),
    refused("Split", 0, BOX, num_split=2),
    case("SplitV", BOX, [1, -1, 0], 2, num_split=3),
    refused("SplitV", BOX, [1, 1], 2, num_split=2),
]
