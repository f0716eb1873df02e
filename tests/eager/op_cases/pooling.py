from support.op_table import case, floats, ints, refused

IMAGE = floats(2, 5, 6, 3)
VOLUME = floats(1, 4, 3, 5, 2)
STRIDED = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 2, 1], "padding": "SAME"}
LAYOUTS = [
    STRIDED,
    {**STRIDED, "padding": "VALID"},
    {"ksize": [1, 3, 3, 1], "strides": [1, 1, 1, 1], "padding": "SAME"},
    {"ksize": [1, 5, 6, 1], "strides": [1, 1, 1, 1], "padding": "VALID"},
]
EXPLICIT = {**STRIDED, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 1, 0, 1, 0, 0]}
CHANNELS_FIRST = {**STRIDED, "ksize": [1, 1, 3, 2], "strides": [1, 1, 2, 2], "data_format": "NCHW"}
SOLID = {"ksize": [1, 2, 2, 3, 1], "strides": [1, 2, 1, 2, 1], "padding": "SAME"}
POOLED, SOLID_POOLED = floats(2, 3, 3, 3), floats(1, 2, 3, 3, 2)
FLAT = floats(1, 4, 4, 1) * 0
WINDOW = [STRIDED["ksize"], STRIDED["strides"]]

CASES = [
    *(case(op, IMAGE, **layout) for op in ["MaxPool", "AvgPool"] for layout in LAYOUTS),
    *(case(op, IMAGE, **CHANNELS_FIRST).but(xla=True) for op in ["MaxPool", "AvgPool"]),
    *(case(op, IMAGE[:0], **STRIDED) for op in ["MaxPool", "AvgPool"]),
    *(refused(op, IMAGE[0], **STRIDED) for op in ["MaxPool", "AvgPool"]),
    *(case(op, VOLUME, **SOLID) for op in ["MaxPool3D", "AvgPool3D"]),
    case("MaxPool", IMAGE, **EXPLICIT).but(gradient=False),
    case("MaxPool", FLAT, **STRIDED).but(numeric=False),
    case("MaxPool", ints(1, 5, 5, 2, low=-9, high=0), **STRIDED),
    case("MaxPoolV2", IMAGE, *WINDOW, padding="SAME"),
    *(
        case("MaxPoolWithArgmax", IMAGE, include_batch_in_index=batch, **STRIDED)
        for batch in (False, True)
    ),
    case("AvgPoolGrad", [2, 5, 6, 3], POOLED, **STRIDED),
    refused("AvgPoolGrad", [2, 9, 6, 3], POOLED, **STRIDED),
    case("AvgPool3DGrad", [1, 4, 3, 5, 2], SOLID_POOLED, **SOLID),
    case("MaxPoolGrad", IMAGE, POOLED, POOLED, **STRIDED),
    # These kernels of TensorFlow look for the pooled values in the input.
    case("MaxPoolGradGrad", FLAT, FLAT[:, :2, :2], floats(1, 4, 4, 1), **STRIDED).but(
        constant=[0, 1]
    ),
    case("MaxPool3DGrad", VOLUME * 0, SOLID_POOLED * 0, SOLID_POOLED, **SOLID).but(constant=[0, 1]),
    case("MaxPool3DGradGrad", VOLUME * 0, SOLID_POOLED * 0, VOLUME, **SOLID).but(constant=[0, 1]),
]
