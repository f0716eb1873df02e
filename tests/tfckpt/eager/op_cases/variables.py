import numpy as np

from support.op_table import floats, i32, i64, ints, program, scenario
from tfckpt import eager

UNSHARED = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"  # TensorFlow's name for a variable of its own.


def variable(run, value):
    handle = run("VarHandleOp", dtype=value.dtype.name, shape=value.shape, shared_name=UNSHARED)
    run("AssignVariableOp", handle, value)
    return handle


def life_cycle(run):
    handle = run("VarHandleOp", dtype="float32", shape=None, shared_name=UNSHARED)
    results = [run("VarIsInitializedOp", handle)]
    for value in (floats(2, 3), floats(0)):
        run("AssignVariableOp", handle, value)
        run("DisableCopyOnRead", handle)
        results += [run("VariableShape", handle), run("ReadVariableOp", handle, dtype="float32")]
    results.append(run("VarIsInitializedOp", handle))
    run("DestroyResourceOp", handle)
    return results


def changing(op, start, *inputs):
    def function(run):
        handle = variable(run, start)
        before = run("ReadVariableOp", handle, dtype=start.dtype.name)
        run(op, handle, *inputs)
        return before, run("ReadVariableOp", handle, dtype=start.dtype.name)

    return program([op], function)


def gathering(op, start, indices, **attrs):
    """The values and the gradient against TensorFlow's, and both modes against differences."""

    def gather(table):
        return eager.execute(op, table, indices, dtype=table.dtype, **attrs)

    def with_gradient(runtime, function):
        table = runtime.Variable(start)
        with runtime.GradientTape() as tape:
            rows = function(table)
            loss = rows * rows
        return rows, tape.gradient(loss, table) + runtime.constant(np.zeros_like(start))

    def function(tf):
        eager.check_gradients(lambda t: gather(t) ** 2, eager.Variable(start, "float64"), order=2)
        peer = tf.gather if op == "ResourceGather" else tf.gather_nd
        return with_gradient(eager, gather), with_gradient(tf, lambda t: peer(t, indices, **attrs))

    return scenario([op], function)


CASES = [
    program(
        [
            "VarHandleOp",
            "AssignVariableOp",
            "ReadVariableOp",
            "VarIsInitializedOp",
            "VariableShape",
            "DisableCopyOnRead",
            "DestroyResourceOp",
        ],
        life_cycle,
    ),
    *(
        changing(op, floats(*shape, dtype=dtype), floats(*shape, low=0, dtype=dtype))
        for op in ("AssignAddVariableOp", "AssignSubVariableOp")
        for shape, dtype in [((2, 3), "float32"), ((), "float16"), ((0, 2), "float64")]
    ),
    *(
        changing(f"ResourceScatter{kind}", *inputs)
        for kind in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max")
        for inputs in [
            (floats(4, 3), i32([[2], [0]]), floats(2, 1, 3, low=1)),
            (floats(4, 3, dtype="float16"), i64([1]), np.float16(1.5)),
            (ints(3, 4, low=-50, high=50), i32([1, 2, 1]), ints(3, 4, low=2, high=5)),
            (floats(4, 3), i32([]), floats(0, 3)),
        ]
    ),
    *(
        changing(f"ResourceScatterNd{kind}", floats(4, 3), *inputs)
        for kind in ("Update", "Add", "Sub", "Min", "Max")
        for inputs in [(i32([[2, 1], [0, 0], [2, 1]]), floats(3)), (i64([[3]]), floats(1, 3))]
    ),
    gathering("ResourceGather", floats(5, 2), i32([[4, 0], [4, 1]])),
    gathering("ResourceGather", floats(5), i64(3)),
    gathering("ResourceGather", floats(5, 2), i32([])),
    gathering("ResourceGather", floats(2, 4, 3), i32([[3, 0], [1, 1]]), batch_dims=1),
    gathering("ResourceGatherNd", floats(3, 2), i32([[2, 1], [0, 0], [2, 1]])),
    gathering("ResourceGatherNd", floats(3, 2), i64([[1]])),
]
