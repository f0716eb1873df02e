from support.op_table import case, floats, refused

IMAGE = floats(2, 3, 4, 3)
SCALE, OFFSET, MEAN = floats(3, low=0.5), floats(3), floats(3, high=1)
VARIANCE = floats(3, low=0.5, high=3)
STATISTICS = [SCALE, OFFSET, MEAN, VARIANCE]
VERSIONS = ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"]


def normalize(op, x, *statistics, **attrs):
    # The other outputs are scratch space, and TensorFlow differentiates only the first.
    return case(op, x, *statistics, **attrs).but(outputs=3, differentiated=1, constant=[3, 4])


def global_normalization(tf, *inputs, **attrs):
    return tf.nn.batch_norm_with_global_normalization(*inputs, **attrs)


CASES = [
    *(
        normalize(op, IMAGE, *STATISTICS, is_training=training, data_format=layout, epsilon=0.01)
        for op in VERSIONS
        for training in (False, True)
        for layout in ("NHWC", "NCHW")
    ),
    normalize(VERSIONS[2], IMAGE, *STATISTICS, exponential_avg_factor=0.25),
    normalize(VERSIONS[2], IMAGE, SCALE, OFFSET, floats(0), floats(0)),
    normalize(VERSIONS[2], floats(2, 2, 1, 2, 3), *STATISTICS, data_format="NDHWC"),
    normalize(VERSIONS[2], IMAGE[:0], *STATISTICS, is_training=False).but(outputs=1),
    normalize(VERSIONS[2], IMAGE.astype("float16"), *STATISTICS).but(gradient=False),
    refused(VERSIONS[2], IMAGE, SCALE[:1], OFFSET, MEAN, VARIANCE, is_training=False),
    refused(VERSIONS[2], IMAGE[0], *STATISTICS),
    *(
        case(
            "BatchNormWithGlobalNormalization",
            *(IMAGE, MEAN, VARIANCE, OFFSET, SCALE),
            variance_epsilon=0.01,
            scale_after_normalization=scaled,
        ).but(oracle=global_normalization)
        for scaled in (True, False)
    ),
    case("LRN", floats(1, 2, 2, 7), depth_radius=2, bias=1.5, alpha=0.3, beta=0.75),
    case("LRN", floats(1, 2, 2, 3)),
    refused("LRN", floats(2, 3)),
]
