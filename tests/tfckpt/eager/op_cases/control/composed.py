"""Ops that exporters and graph optimizers leave in models."""

from support.graphs import both_runs
from support.op_table import case, f32, floats, i32, program, scenario, strings
from tfckpt.eager import execute

# One image only: TensorFlow's fused kernels give every image of a batch the first one's result.
IMAGE, KERNEL = floats(1, 5, 4, 3), floats(3, 3, 3, 2)
PADDINGS = i32([[0, 0], [1, 2], [2, 1], [0, 0]])
CONVOLUTION = {"mode": "REFLECT", "strides": [1, 2, 2, 1], "padding": "SAME"}


def top_k(tf):
    """TensorFlow no longer runs this op, only its successor."""
    ours = [each.numpy() for each in execute("TopK", IMAGE, k=2)]
    return ours, [each.numpy() for each in tf.raw_ops.TopKV2(input=IMAGE, k=2)]


def bucketizing(tf):
    """TensorFlow has dropped this kernel too. It was a lower bound, short of the end."""
    values, ends = f32([-1, 0, 0.5, 1, 2, 9]), f32([0, 1, 2])
    ours = execute("BoostedTreesBucketize", [values, values], [ends, f32([])])
    theirs = [tf.searchsorted(ends[:-1], values, side="left"), tf.zeros(6, tf.int32)]
    return [each.numpy() for each in ours], [each.numpy() for each in theirs]


def fused(tf):
    def build(x):
        given = {"input": x, "paddings": PADDINGS, "filter": KERNEL, **CONVOLUTION}
        resizing = {"size": [7, 6], "resize_align_corners": True}
        return tf.raw_ops.FusedPadConv2D(**given), tf.raw_ops.FusedResizeAndPadConv2D(
            **given, **resizing
        )

    return both_runs(tf, build, IMAGE)


def by_device(tf):
    def build():
        return [tf.raw_ops.DeviceIndex(device_names=names) for names in (["GPU", "CPU"], ["GPU"])]

    return both_runs(tf, build)


def assigning(run):
    handle = run("VarHandleOp", dtype="float32", shape=[3, 4], shared_name="sliced")
    run("AssignVariableOp", handle, floats(3, 4))
    before = run("ReadVariableOp", handle, dtype="float32")
    bounds = i32([1, 0]), i32([2, 0]), i32([1, 2])
    run("ResourceStridedSliceAssign", handle, *bounds, f32([7, 8]), end_mask=2, shrink_axis_mask=1)
    return before, run("ReadVariableOp", handle, dtype="float32")


def sharding(tf):
    from tensorflow.compiler.tf2xla.python import xla

    return both_runs(tf, xla.sharding, IMAGE)


CASES = [
    *(
        case("ToBool", x).but(gradient=False)
        for x in (f32(0), f32([0]), i32(2), i32([]), strings(""))
    ),
    program(
        ["FakeParam"], lambda run: run("Shape", run("FakeParam", dtype="float32", shape=[2, 3]))
    ),
    program(["ResourceStridedSliceAssign"], assigning),
    scenario(["TopK"], top_k),
    scenario(["FusedPadConv2D", "FusedResizeAndPadConv2D"], fused).but(tolerance=1e-4),
    scenario(["DeviceIndex"], by_device),
    scenario(["XlaSharding"], sharding),
    scenario(["BoostedTreesBucketize"], bucketizing),
]
