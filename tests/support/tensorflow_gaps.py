"""Where TensorFlow raises, and so cannot be the oracle of test_ops.py.

Those tests fail if it raises anywhere else, or no longer raises for an op that is listed here.
"""

# The dtypes that it refuses for all of an op's float32 inputs at once.
_OPS_BY_REFUSED_DTYPES = {
    ("float16", "bfloat16", "float64"): (
        "AdjustContrastv2 AdjustHue AdjustSaturation AudioSpectrogram BatchMatMulV3 "
        "CombinedNonMaxSuppression Complex CropAndResize CropAndResizeGradImage "
        "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
        "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 GRUBlockCell ImageProjectiveTransformV2 "
        "ImageProjectiveTransformV3 InTopK InTopKV2 Mfcc NonMaxSuppression "
        "NonMaxSuppressionWithOverlaps ParseExample ParseExampleV2 ParseSingleExample RFFT RFFT2D "
        "RFFT3D ResizeBicubicGrad ResizeBilinearGrad ScaleAndTranslate ScaleAndTranslateGrad"
    ),
    ("bfloat16", "float64"): (
        "BlockLSTM BlockLSTMV2 LRN LSTMBlockCell NonMaxSuppressionV2 NonMaxSuppressionV3 "
        "NonMaxSuppressionV4 NonMaxSuppressionV5"
    ),
    ("float16", "bfloat16"): (
        "ApproximateEqual Bincount Bucketize CTCBeamSearchDecoder CTCGreedyDecoder Cholesky "
        "DecodeCSV DenseBincount Erfinv HistogramFixedWidth LinSpace LogMatrixDeterminant "
        "MatrixDeterminant MatrixSolve MatrixSolveLs MatrixTriangularSolve Mod Ndtri "
        "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 RaggedBincount "
        "RaggedRange Rint SelfAdjointEigV2 SparseAdd SparseAddGrad SparseBincount Svd ToBool "
        "TruncateMod"
    ),
    ("float16", "float64"): (
        "AvgPool3D AvgPool3DGrad MaxPool3D MaxPool3DGrad MaxPool3DGradGrad SparseMatMul"
    ),
    ("bfloat16",): ("Diag DiagPart Digamma Lgamma MatrixInverse Qr SparseSoftmax"),
    ("float16",): ("Where"),
}
REFUSED_DTYPES = {
    op: dtypes for dtypes, ops in _OPS_BY_REFUSED_DTYPES.items() for op in ops.split()
}

# It has no gradient for these, so finite differences are the only judge of ours.
WITHOUT_GRADIENT = {
    "CropAndResizeGradImage",
    "DeepCopy",
    "GuaranteeConst",
    "IRFFT3D",
    "InplaceAdd",
    "InplaceSub",
    "InplaceUpdate",
    "Mod",
    "RFFT3D",
    "ResizeNearestNeighborGrad",
    "ScaleAndTranslateGrad",
    "Snapshot",
    "TruncateMod",
}
