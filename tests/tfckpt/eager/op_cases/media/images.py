import numpy as np

from support.op_table import case, f32, floats, i32, ints, refused

IMAGES = floats(2, 5, 7, 3)
PIXELS = ints(1, 6, 4, 2, high=256, dtype="uint8")
COLOURS = np.concatenate(
    [floats(2, 4, 3, low=0, high=1), f32([[[0] * 3, [0.5] * 3, [1, 1, 0], [0, 1, 1]]])]
)
ALIGNMENTS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
FILTERS = "lanczos1 lanczos3 lanczos5 gaussian box triangle keyscubic mitchellcubic"
PLACEMENT = f32([0.6, 1.7]), f32([0.4, -1])
CROPS = f32([[0, 0, 1, 1], [0.1, 0.9, 0.8, 0.2], [-0.3, 0.2, 1.2, 0.7]]), [1, 0, 1]
TRANSFORMS = f32(
    [[0.9, -0.4, -9.2, 0.4, 0.9, -1.3, 0, 0], [3.1, 0.2, -20.3, 0.1, 4.2, -3, 0.02, 0.01]]
)
FILL_MODES = ["CONSTANT", "REFLECT", "WRAP", "NEAREST"]
BOXES, SCORES = floats(30, 4, low=0, high=1), floats(30, low=0, high=1)

LINEAR = [
    *(
        case(op, IMAGES, size, **alignment)
        for op in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
        for alignment in ALIGNMENTS
        for size in ([9, 4], [1, 14])
    ),
    *(
        case(op, PIXELS, [3, 9])
        for op in ("ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor")
    ),
    refused("ResizeBilinear", IMAGES, [0, 4]),
    refused("ResizeBilinear", IMAGES[0], [4, 4]),
    *(
        case(op, floats(2, 3, 9, 3), IMAGES, half_pixel_centers=True).but(
            constant=[1], peer_gradient=False
        )
        for op in ("ResizeBilinearGrad", "ResizeBicubicGrad")
    ),
    case("ResizeNearestNeighborGrad", IMAGES, [3, 9]),
    *(
        case("ScaleAndTranslate", IMAGES, [4, 13], *PLACEMENT, kernel_type=name).but(
            constant=[2, 3]
        )
        for name in FILTERS.split()
    ),
    case("ScaleAndTranslate", IMAGES, [3, 9], *PLACEMENT, antialias=False).but(constant=[2, 3]),
    case("ScaleAndTranslateGrad", floats(2, 3, 9, 3), IMAGES, *PLACEMENT).but(constant=[1, 2, 3]),
    *(
        case("CropAndResize", IMAGES, *CROPS, size, method=method, extrapolation_value=7.0).but(
            constant=[1]
        )
        for method in ("bilinear", "nearest")
        for size in ([4, 3], [1, 1])
    ),
    refused("CropAndResize", IMAGES, CROPS[0], [0, 0, 2], [2, 2]),
    case("CropAndResizeGradImage", floats(3, 2, 4, 3), *CROPS, [2, 5, 7, 3], T="float32").but(
        constant=[1]
    ),
    case("AdjustContrastv2", IMAGES, 1.7),
]
OTHERS = [
    *(
        case("ResizeArea", IMAGES, size, align_corners=align)
        for size in ([2, 3], [8, 7])
        for align in (False, True)
    ),
    *(
        case(
            "ImageProjectiveTransformV3",
            *(IMAGES, TRANSFORMS, [6, 12], 0.5),
            interpolation=interpolation,
            fill_mode=mode,
        ).but(tolerance=1e-4)
        for interpolation in ("BILINEAR", "NEAREST")
        for mode in FILL_MODES
    ),
    case("ImageProjectiveTransformV2", PIXELS, TRANSFORMS[:1], [5, 15], interpolation="NEAREST"),
    case("RGBToHSV", COLOURS),
    case("HSVToRGB", COLOURS),
    *(case("AdjustHue", COLOURS, delta) for delta in (0.3, -0.8)),
    *(case("AdjustSaturation", COLOURS * 255, scale) for scale in (0.4, 3.0)),
    refused("RGBToHSV", floats(2, 4)),
    case("NonMaxSuppression", BOXES, SCORES, 30, iou_threshold=0.1),
    case("NonMaxSuppressionV2", BOXES, SCORES.round(1), 8, 0.2),
    case("NonMaxSuppressionV3", BOXES, SCORES, 30, 0.2, 0.4),
    case("NonMaxSuppressionV3", BOXES[:0], SCORES[:0], 3, 0.2, 0.4),
    case("NonMaxSuppressionV4", BOXES, SCORES, 30, 0.0, 0.4, pad_to_max_output_size=True),
    *(case("NonMaxSuppressionV5", BOXES, SCORES, 20, 0.2, 0.3, sigma) for sigma in (0.0, 0.1)),
    case("NonMaxSuppressionWithOverlaps", floats(9, 9, low=0, high=1), SCORES[:9], 9, 0.7, 0.0),
    refused("NonMaxSuppressionV2", BOXES, SCORES, 3, 1.5),
    case("CombinedNonMaxSuppression", floats(2, 9, 1, 4), floats(2, 9, 3), 3, 12, 0.1, 0.0),
    case(
        "CombinedNonMaxSuppression",
        *(floats(1, 9, 2, 4), floats(1, 9, 2), i32(2), 12, 0.1, -1.0),
        pad_per_class=True,
        clip_boxes=False,
    ),
]
CASES = LINEAR + [other.but(gradient=False) for other in OTHERS]
