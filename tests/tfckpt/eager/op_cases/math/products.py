import itertools

from support.op_table import case, complexes, floats, ints, refused

FLAGS = list(itertools.product([False, True], repeat=2))
EQUATIONS = {
    "ij,jk->ik": [(2, 3), (3, 4)],
    "abc,cde->abde": [(2, 3, 4), (4, 2, 3)],
    "aecd,abcd->acbe": [(2, 3, 2, 4), (2, 5, 2, 4)],
    "...ij,...jk->...ik": [(2, 1, 2, 3), (4, 3, 2)],
    "a...c,cd->d...a": [(2, 3, 2, 4), (4, 3)],
    "i,j->ij": [(2,), (3,)],
    "ij,ij->": [(2, 3), (2, 3)],
    "ijk,kl->i": [(2, 3, 4), (4, 2)],
    "ii,ij->j": [(3, 3), (3, 2)],
    ",i->i": [(), (3,)],
    "ab,bc->ca": [(2, 0), (0, 3)],
    "ij->ji": [(2, 3)],
    "ij->i": [(2, 3)],
    "ii->": [(3, 3)],
    "iji->ij": [(3, 2, 3)],
    "i->ii": [(3,)],
}


def matrix(*shape, flipped):
    return floats(*shape).swapaxes(-1, -2).copy() if flipped else floats(*shape)


CASES = [
    *(
        case(op, matrix(*left, flipped=a), matrix(*right, flipped=b), **{first: a, second: b})
        for op, first, second, left, right in [
            ("MatMul", "transpose_a", "transpose_b", (2, 3), (3, 4)),
            ("BatchMatMul", "adj_x", "adj_y", (2, 2, 3), (2, 3, 4)),
            ("BatchMatMulV2", "adj_x", "adj_y", (2, 1, 2, 3), (3, 3, 4)),
            ("BatchMatMulV2", "adj_x", "adj_y", (2, 2, 3), (3, 4)),
        ]
        for a, b in FLAGS
    ),
    case("MatMul", floats(2, 0), floats(0, 3)),
    case("MatMul", ints(2, 3), ints(3, 2)),
    case("MatMul", complexes(3, 2), complexes(3, 2), transpose_a=True),
    case("BatchMatMulV2", complexes(2, 3, 2), complexes(3, 2), adj_x=True),
    case("BatchMatMulV2", floats(2, 2, 0), floats(0, 3)),
    case("BatchMatMulV3", floats(2, 2, 3), floats(3, 4), Tout="float32"),
    case("BatchMatMulV3", ints(2, 9, dtype="int8"), ints(9, 4, dtype="int8"), Tout="int32"),
    refused("MatMul", floats(2, 3), floats(2, 3)),
    refused("MatMul", floats(3), floats(3, 2)),
    refused("MatMul", floats(2, 2), floats(2, 2, dtype="float64")),
    refused("BatchMatMul", floats(1, 2, 3), floats(2, 3, 2)),
    refused("BatchMatMulV2", floats(3, 2, 3), floats(2, 3, 2)),
    refused("BatchMatMulV2", floats(3), floats(3, 2)),
    *(
        case("Einsum", [floats(*shape) for shape in shapes], equation=equation)
        for equation, shapes in EQUATIONS.items()
    ),
    refused("Einsum", [floats(2, 3), floats(4, 2)], equation="ij,jk->ik"),
    refused("Einsum", [floats(2, 3)], equation="ijk->i"),
    refused("Einsum", [floats(2, 3)], equation="ij"),
    case("SparseMatMul", floats(3, 2), floats(3, 4), transpose_a=True, a_is_sparse=True),
    case("Cross", floats(2, 3), floats(2, 3, low=0)),
    refused("Cross", floats(2), floats(2)),
]
