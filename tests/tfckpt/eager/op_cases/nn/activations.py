import numpy as np

from support.op_table import case, f32, floats, i64, ints, refused

ACTIVATIONS = ["Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign"]
EDGES = f32([0, 6, -100, 100, 1e-9, np.inf, -np.inf])
SOFT_LABELS = f32([[0.2, 0.3, 0.5], [0, 1, 0]])

CASES = [
    *(
        case(op, value)
        for op in [*ACTIVATIONS, "Softmax", "LogSoftmax"]
        for value in (floats(2, 3, 4, low=-7, high=7), floats(0, 3))
    ),
    *(case(op, -0.5) for op in ACTIVATIONS),
    *(case(op, EDGES[:5]).but(numeric=False) for op in ACTIVATIONS),
    *(case(op, f32([*EDGES, np.nan])).but(gradient=False) for op in ACTIVATIONS),
    *(case(f"{op}Grad", floats(3, 4), floats(3, 4, low=-1, high=7)) for op in ACTIVATIONS),
    *(case(op, ints(9, low=-9)) for op in ["Relu", "Relu6"]),
    case("LeakyRelu", floats(3, 4), alpha=1.5),
    case("LeakyRelu", floats(3, 4), alpha=-0.5),
    *(
        case(op, f32([[1000, 0, -np.inf], [-1e9, -1e9, -1e9]])).but(gradient=False)
        for op in ["Softmax", "LogSoftmax"]
    ),
    case("Softmax", floats(3, 0)).but(gradient=False),
    refused("Softmax", 1.0),
    case("BiasAdd", floats(2, 3, 4), floats(4)),
    case("BiasAdd", floats(2, 3, 4, 2), floats(3), data_format="NCHW"),
    case("BiasAdd", floats(0, 3), floats(3)),
    case("BiasAdd", floats(2, 90, 90, 6), floats(6)).but(gradient=False),
    case("BiasAddV1", floats(2, 3), floats(3)),
    refused("BiasAdd", floats(2, 3), floats(1)),
    refused("BiasAdd", floats(3), floats(3)),
    case("BiasAddGrad", floats(2, 3, 4)),
    case("BiasAddGrad", floats(2, 3, 4, 2), data_format="NCHW"),
    case("L2Loss", floats(2, 3)),
    case("L2Loss", floats(0)),
    case("SoftmaxCrossEntropyWithLogits", floats(2, 3), SOFT_LABELS).but(constant=[1]),
    case("SoftmaxCrossEntropyWithLogits", floats(2, 3), SOFT_LABELS[:1]).but(constant=[1]),
    case("SoftmaxCrossEntropyWithLogits", floats(0, 3), floats(0, 3)),
    refused("SoftmaxCrossEntropyWithLogits", floats(2, 3), floats(2, 4)),
    case("SparseSoftmaxCrossEntropyWithLogits", floats(4, 3), i64([0, 2, 1, 2])),
    case("SparseSoftmaxCrossEntropyWithLogits", f32([[1000, 0]]), [1]),
    case("SparseSoftmaxCrossEntropyWithLogits", floats(0, 3), ints(0)),
    *(refused("SparseSoftmaxCrossEntropyWithLogits", floats(1, 3), [label]) for label in (3, -1)),
    refused("SparseSoftmaxCrossEntropyWithLogits", floats(2, 3), [1]),
]
