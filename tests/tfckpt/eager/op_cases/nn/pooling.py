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


def halved(batch, *space, channels):
    """An image with the maxima that TensorFlow's gradient kernels look for, and the attributes."""
    image = floats(batch, *(2 * size for size in space), channels)
    blocks = image.reshape(batch, *(n for size in space for n in (size, 2)), channels)
    window = [1, *[2] * len(space), 1]
    pooled = blocks.max(tuple(range(2, blocks.ndim - 1, 2)))
    return (image, pooled), {"ksize": window, "strides": window, "padding": "VALID"}


PLANAR_PAIR, PLANAR_HALVES = halved(2, 2, 3, channels=3)
SOLID_PAIR, SOLID_HALVES = halved(1, 2, 1, 2, channels=2)

CASES = [
    *(case(op, IMAGE, **layout) for op in ["MaxPool", "AvgPool"] for layout in LAYOUTS),
    *(case(op, IMAGE, **CHANNELS_FIRST).but(xla=True) for op in ["MaxPool", "AvgPool"]),
    *(case(op, IMAGE[:0], **STRIDED) for op in ["MaxPool", "AvgPool"]),
    *(refused(op, IMAGE[0], **STRIDED) for op in ["MaxPool", "AvgPool"]),
    *(case(op, VOLUME, **SOLID) for op in ["MaxPool3D", "AvgPool3D"]),
    case("MaxPool", IMAGE, **EXPLICIT),
    case("MaxPool", FLAT, **STRIDED).but(numeric=False),
    case("MaxPool", ints(1, 5, 5, 2, low=-9, high=0), **STRIDED),
    case(
        "Dilation2D",
        IMAGE,
        floats(2, 3, 3),
        strides=[1, 2, 1, 1],
        rates=[1, 1, 2, 1],
        padding="SAME",
    ).but(gradient=False),
    case("MaxPoolV2", IMAGE, *WINDOW, padding="SAME"),
    *(
        case("MaxPoolWithArgmax", IMAGE, include_batch_in_index=batch, **STRIDED)
        for batch in (False, True)
    ),
    case("AvgPoolGrad", [2, 5, 6, 3], POOLED, **STRIDED),
    case("AvgPool3DGrad", [1, 4, 3, 5, 2], SOLID_POOLED, **SOLID),
    case("MaxPoolGrad", *PLANAR_PAIR, floats(2, 2, 3, 3), **PLANAR_HALVES),
    case("MaxPoolGradGrad", *PLANAR_PAIR, floats(2, 4, 6, 3, low=0), **PLANAR_HALVES),
    case("MaxPool3DGrad", *SOLID_PAIR, floats(1, 2, 1, 2, 2), **SOLID_HALVES),
    case("MaxPool3DGradGrad", *SOLID_PAIR, floats(1, 4, 2, 4, 2, low=0), **SOLID_HALVES),
]
