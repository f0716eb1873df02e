from support.op_table import case, floats, ints, refused

IMAGE = floats(2, 5, 6, 4)
VOLUME = floats(1, 4, 3, 5, 2)
ONES = [1, 1, 1, 1]
SAME = {"strides": ONES, "padding": "SAME"}
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
LAYOUTS = [
    SAME,
    STRIDED,
    {"strides": [1, 2, 2, 1], "padding": "VALID"},
    {"strides": ONES, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 3, 0, 0]},
]
DILATED = {**SAME, "dilations": [1, 2, 3, 1]}
CHANNELS_FIRST = {"strides": [1, 1, 2, 2], "padding": "SAME", "data_format": "NCHW"}
SOLID = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
SOLID_CHANNELS_FIRST = {"strides": [1, 1, 1, 2, 1], "padding": "VALID", "data_format": "NCDHW"}
SOLID_DILATED = {"strides": [1] * 5, "padding": "VALID", "dilations": [1, 3, 2, 2, 1]}
DEPTHWISE = "DepthwiseConv2dNative"

# Where TensorFlow has no CPU kernel of its own, it is asked to compile one.
CASES = [
    *(case(op, IMAGE, floats(3, 2, 4, 2), **at) for op in ["Conv2D", DEPTHWISE] for at in LAYOUTS),
    *(case("Conv2D", IMAGE, floats(1, 1, 4, 3), **layout) for layout in LAYOUTS),
    *(case(DEPTHWISE, IMAGE, floats(3, 3, 4, 1), **layout) for layout in LAYOUTS),
    case("Conv2D", IMAGE, floats(2, 2, 4, 2), **DILATED).but(xla=True),
    case(DEPTHWISE, IMAGE, floats(2, 2, 4, 2), **DILATED).but(xla=True, peer_gradient=False),
    *(
        case(op, IMAGE, floats(2, 3, 5, 2), **CHANNELS_FIRST).but(xla=True)
        for op in ["Conv2D", DEPTHWISE]
    ),
    *(case("Conv2D", IMAGE, floats(2, 2, ins, 8), **STRIDED).but(xla=True) for ins in (2, 1)),
    case("Conv2D", IMAGE, floats(2, 2, 4, 3), strides=[1, 3, 1, 1], padding="SAME"),
    case("Conv2D", floats(2, 5, 5, 1), floats(3, 3, 1, 2), **SAME),
    case("Conv2D", ints(1, 3, 3, 2), ints(2, 2, 2, 2), **SAME),
    case("Conv2D", IMAGE[:0], floats(2, 2, 4, 2), **SAME),
    # TensorFlow's gradient in the filter is uninitialised memory here.
    case(DEPTHWISE, IMAGE[:0], floats(2, 2, 4, 2), **SAME).but(peer_gradient=False),
    # Large enough to be unrolled in pieces: of one image, then of several.
    *(
        case("Conv2D", floats(*shape), floats(7, 7, 8, 2), **SAME).but(
            tolerance=1e-3, numeric=False
        )
        for shape in [(2, 80, 80, 8), (7, 30, 30, 8)]
    ),
    refused("Conv2D", IMAGE, floats(2, 2, 3, 2), **SAME),
    refused("Conv2D", IMAGE[0], floats(2, 2, 4, 2), **SAME),
    refused("Conv2D", IMAGE, floats(9, 2, 4, 2), strides=ONES, padding="VALID"),
    refused("Conv2D", IMAGE, floats(2, 2, 4, 2), strides=[2, 1, 1, 1], padding="SAME"),
    refused("Conv2D", IMAGE, floats(2, 2, 4, 2), strides=[1, 0, 1, 1], padding="SAME"),
    refused("Conv2D", IMAGE, floats(2, 2, 4, 2), strides=ONES, padding="FULL"),
    refused(DEPTHWISE, IMAGE, floats(2, 2, 2, 2), **SAME),
    case("Conv2DBackpropInput", [2, 5, 6, 4], floats(3, 2, 4, 2), floats(2, 3, 3, 2), **STRIDED),
    case("Conv2DBackpropInput", [5, 6], floats(3, 2, 4, 2), floats(2, 3, 3, 2), **STRIDED).but(
        gradient=False
    ),
    refused("Conv2DBackpropInput", [2, 9, 6, 4], floats(3, 2, 4, 2), floats(2, 3, 3, 2), **STRIDED),
    case("Conv2DBackpropFilter", IMAGE, [3, 2, 4, 2], floats(2, 3, 3, 2), **STRIDED),
    case(
        f"{DEPTHWISE}BackpropInput", [2, 5, 6, 4], floats(3, 2, 4, 2), floats(2, 3, 3, 8), **STRIDED
    ),
    case(f"{DEPTHWISE}BackpropFilter", IMAGE, [3, 2, 4, 2], floats(2, 3, 3, 8), **STRIDED),
    case("Conv3D", VOLUME, floats(2, 2, 3, 2, 3), **SOLID),
    case("Conv3D", VOLUME, floats(2, 2, 2, 1, 4), **SOLID).but(xla=True),
    case("Conv3D", VOLUME, floats(2, 2, 2, 4, 2), **SOLID_CHANNELS_FIRST).but(xla=True),
    case("Conv3D", VOLUME, floats(2, 2, 2, 2, 3), **SOLID_DILATED).but(xla=True),
    case(
        "Conv3DBackpropInputV2",
        [1, 4, 3, 5, 2],
        floats(2, 2, 3, 2, 3),
        floats(1, 2, 3, 3, 3),
        **SOLID,
    ),
    case("Conv3DBackpropFilterV2", VOLUME, [2, 2, 3, 2, 3], floats(1, 2, 3, 3, 3), **SOLID),
    *(
        case("ExtractImagePatches", IMAGE, ksizes=[1, 2, 3, 1], rates=rates, **layout)
        for rates, layout in [(ONES, STRIDED), ([1, 2, 1, 1], LAYOUTS[2])]
    ),
]
