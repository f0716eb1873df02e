import numpy as np

from support.op_table import case, complexes, f32, floats, i32, i64, refused, strings

INDICES, SHAPE = i64([[0, 1], [0, 3], [2, 0], [3, 1], [3, 2]]), i64([5, 4])
SPARSE = INDICES, floats(5), SHAPE
SHUFFLED = INDICES[[3, 1, 4, 0, 2]], floats(5), SHAPE
OTHER = i64([[0, 1], [1, 1], [3, 2]]), floats(3), SHAPE
EMPTY = INDICES[:0], floats(0), SHAPE
WORDS = strings(list("abcde"))
ROWS = floats(4, 2, 3), [3, 0, 0, 2, 3], [0, 0, 2, 2, 2]
REDUCTIONS = [([1], False), ([0], True), ([0, -1], False), ([], False)]
SETS = i32([[1, 2, 2], [5, 4, 3], [0, 0, 0], [9, 9, 8], [1, 1, 1]])
SPARSE_SETS = INDICES, i32([2, 7, 1, 8, 9]), SHAPE

CASES = [
    case("SparseToDense", INDICES, SHAPE, floats(5), 0.5),
    case("SparseToDense", INDICES, SHAPE, WORDS, "?"),
    case("SparseToDense", [3, 1], [4], 2.0, 0.0, validate_indices=False).but(peer_gradient=False),
    case("SparseToDense", 2, [4], 1, 0),
    case("SparseToDense", EMPTY[0], SHAPE, i64([]), i64(-1)),
    refused("SparseToDense", SHUFFLED[0], SHAPE, floats(5), 0.0),
    refused("SparseToDense", [-1], [4], 1, 0),
    *(case("SparseReshape", INDICES, SHAPE, i64(new)) for new in ([-1], [2, -1, 5], [5, 4])),
    case("SparseReshape", EMPTY[0], i64([3, 0]), i64([-1, 2])),
    refused("SparseReshape", INDICES, SHAPE, i64([3, -1])),
    *(case("SparseFillEmptyRows", *sparse, 0.5) for sparse in (SPARSE, SHUFFLED, EMPTY)),
    case("SparseFillEmptyRows", INDICES, WORDS, SHAPE, ""),
    case("SparseFillEmptyRows", INDICES[:2], i64([4, 5]), i64([1, 4]), i64(0)),
    refused("SparseFillEmptyRows", INDICES, floats(5), i64([2, 4]), 0.0),
    case("SparseReorder", *SHUFFLED),
    case("SparseSlice", *SPARSE, i64([0, 1]), i64([4, 9])),
    case("SparseSplit", i64(0), *SPARSE, num_split=3).but(gradient=False),
    *(
        case("SparseConcat", *map(list, zip(SPARSE, OTHER, strict=True)), concat_dim=axis).but(
            gradient=False
        )
        for axis in (0, -1)
    ),
    *(case(f"SparseSegment{kind}", *ROWS) for kind in ("Sum", "Mean", "SqrtN")),
    *(case(f"SparseSegment{kind}WithNumSegments", *ROWS, 5) for kind in ("Sum", "Mean", "SqrtN")),
    case("SparseSegmentMean", floats(4), i64([1, 1, 0]), i64([0, 1, 2])),
    case("SparseSegmentSum", floats(4, 2), i32([]), i32([])).but(peer_gradient=False),
    refused("SparseSegmentSum", floats(4, 2), [0, 1], [1, 0]),
    refused("SparseSegmentSum", floats(4, 2), [-1], [0]),
    case("SparseTensorDenseMatMul", *SHUFFLED, floats(4, 3)),
    case("SparseTensorDenseMatMul", *SPARSE, floats(3, 5), adjoint_a=True, adjoint_b=True),
    case("SparseTensorDenseMatMul", INDICES, complexes(5), SHAPE, complexes(5, 2), adjoint_a=True),
    case("SparseTensorDenseMatMul", *EMPTY, floats(4, 3)),
    refused("SparseTensorDenseMatMul", *SPARSE, floats(3, 3)),
    case("SparseTensorDenseAdd", *SPARSE, floats(5, 4)),
    case("SparseDenseCwiseAdd", *SPARSE, floats(5, 1)).but(peer_gradient=False),
    case("SparseDenseCwiseMul", *SPARSE, floats(4)),
    case("SparseDenseCwiseDiv", *SPARSE, floats(5, 4, low=1)),
    case("SparseAdd", *SPARSE, *OTHER, 0.0).but(constant=[6]),
    case("SparseAdd", INDICES, i32([1, 0, 3, 4, 5]), SHAPE, OTHER[0], i32([-1, 1, 1]), SHAPE, 2),
    case("SparseAddGrad", floats(5), INDICES[:2], INDICES[1:], INDICES).but(peer_gradient=False),
    *(
        case(f"SparseSparse{op}", *SPARSE, *OTHER).but(gradient=False)
        for op in ("Maximum", "Minimum")
    ),
    *(case("SparseReduceSum", *SPARSE, i32(axes), keep_dims=keep) for axes, keep in REDUCTIONS),
    *(
        case(f"SparseReduce{op}", *SHUFFLED, i32(axes), keep_dims=keep).but(gradient=False)
        for op in ("Max", "MaxSparse", "SumSparse")
        for axes, keep in REDUCTIONS[:2]
    ),
    case("SparseSoftmax", *SPARSE),
    *(
        case("DenseToDenseSetOperation", SETS, SETS[::-1, :2], set_operation=operation)
        for operation in ("a-b", "b-a", "intersection", "union")
    ),
    case("DenseToSparseSetOperation", SETS, *SPARSE_SETS, set_operation="intersection"),
    case(
        "SparseToSparseSetOperation",
        *(INDICES, WORDS, SHAPE),
        *(OTHER[0], WORDS[:3], SHAPE),
        set_operation="union",
    ),
    case("SetSize", *SPARSE_SETS),
    case("SparseToDense", INDICES, SHAPE, np.ones(5, bool), np.array(False)),
    case("SparseReorder", INDICES[:0], f32([]), SHAPE),
]
