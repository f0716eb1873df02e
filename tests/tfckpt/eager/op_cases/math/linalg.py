import numpy as np

from support.op_table import case, complexes, floats, program, refused

SQUARES = floats(2, 3, 3) + 4 * np.eye(3, dtype="float32")
COMPLEX = complexes(3, 3) + 4 * np.eye(3, dtype="complex64")
POSITIVE = SQUARES @ SQUARES.mT / 16
BOTH = (False, True)


def factors(op, matrices, **attrs):
    """The sign of each vector of a factor is free, so compare magnitudes."""
    return program([op], lambda run: [np.abs(part) for part in run(op, matrices, **attrs)])


EXACT = [
    *(case("MatrixInverse", m, adjoint=flag) for m in (SQUARES, COMPLEX) for flag in BOTH),
    refused("MatrixInverse", floats(2, 3)),
    case("MatrixDeterminant", SQUARES / 4),
    case("MatrixDeterminant", COMPLEX / 4),
    case("LogMatrixDeterminant", -SQUARES),
    *(case("MatrixSolve", SQUARES, floats(2, 3, 2), adjoint=flag) for flag in BOTH),
    refused("MatrixSolve", np.zeros((2, 2), "float32"), floats(2, 1)),
    *(
        case("MatrixTriangularSolve", SQUARES, floats(3, 2), lower=lower, adjoint=flag)
        for lower in BOTH
        for flag in BOTH
    ),
    *(
        case("MatrixSolveLs", floats(*shape), floats(shape[0], 2), np.array(ridge)).but(
            gradient=False
        )
        for shape in [(5, 3), (2, 4)]
        for ridge in (0.0, 0.5)
    ),
    case("Cholesky", POSITIVE[:, :1, :1]),
    # The gradient is for a symmetric change, and differences move one triangle.
    case("Cholesky", POSITIVE).but(numeric=False),
    case("Qr", floats(2, 4, 3)).but(values=False, gradient=False),
    factors("Qr", floats(2, 3, 4)),
    case("Qr", floats(4, 3), full_matrices=True).but(gradient=False),
    case("Svd", floats(2, 4, 3), compute_uv=False).but(outputs=1, order=1),
    case("Svd", floats(4, 3), full_matrices=True).but(values=False, gradient=False),
    factors("Svd", floats(2, 3, 5)),
    case("SelfAdjointEigV2", POSITIVE, compute_v=False).but(outputs=1, gradient=False),
    factors("SelfAdjointEigV2", POSITIVE),
]
CASES = [exact.but(tolerance=1e-4) for exact in EXACT]
