from support.op_table import case, floats, i64, ints, refused

ALIGNMENTS = ["RIGHT_LEFT", "LEFT_RIGHT"]

# TensorFlow's gradients of the V2 ops align the diagonals as V3 does, and so are wrong.
CASES = [
    *(
        case("MatrixBandPart", floats(2, 3, 4), i64(lower), i64(upper))
        for lower, upper in [(-1, 0), (1, 2), (0, -1)]
    ),
    case("MatrixBandPart", ints(3, 3) > 2, 0, 1),
    refused("MatrixBandPart", floats(3), 0, 0),
    refused("MatrixBandPart", floats(3, 3), 4, 0),
    case("Diag", floats(3)),
    case("Diag", floats(2, 2)),
    case("DiagPart", floats(2, 3, 2, 3)),
    refused("DiagPart", floats(2, 3)),
    case("MatrixDiag", floats(2, 3)),
    case("MatrixDiagPart", floats(2, 3, 4)),
    case("MatrixSetDiag", floats(2, 3, 4), floats(2, 3)),
    refused("MatrixSetDiag", floats(3, 4), floats(4)),
    *(
        case("MatrixDiagV3", floats(2, 3), k, rows, columns, 9.0).but(constant=[4])
        for k, rows, columns in [(0, -1, -1), (1, -1, -1), (-1, -1, 5), (0, 4, 3)]
    ),
    *(
        case("MatrixDiagV3", floats(2, 4, 3), [-1, 2], -1, -1, 9.0, align=align).but(constant=[4])
        for align in ALIGNMENTS
    ),
    case("MatrixDiagV2", floats(2, 3), [0, 1], -1, -1, 0.0).but(constant=[4], peer_gradient=False),
    refused("MatrixDiagV3", floats(3), 0, 2, 2, 0.0),
    *(
        case("MatrixDiagPartV3", floats(2, 3, 4), k, 9.0, align=align).but(constant=[2])
        for k in [0, -1, [-2, 2]]
        for align in ALIGNMENTS
    ),
    case("MatrixDiagPartV2", floats(3, 4), [-1, 2], 9.0).but(constant=[2], peer_gradient=False),
    refused("MatrixDiagPartV3", floats(3, 3), 3, 0.0),
    case("MatrixSetDiagV3", floats(2, 3, 4), floats(2, 2), 2),
    case("MatrixSetDiagV3", floats(3, 4), floats(4, 3), [-1, 2]),
    case("MatrixSetDiagV2", floats(3, 4), floats(4, 3), [-1, 2]).but(peer_gradient=False),
]
