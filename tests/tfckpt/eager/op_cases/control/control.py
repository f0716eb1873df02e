"""Calls, conditionals, loops, tensor lists and tensor arrays."""

import numpy as np

from support.graphs import both_runs
from support.op_table import case, floats, i32, i64, program, refused, scenario

ROWS = floats(4, 3)
ANY = np.int32(-1)
FLOAT = {"element_dtype": "float32"}


def in_graph(ops, build, *values, **options):
    """`build(tf, *placeholders)` makes a graph that has these ops."""

    def run(tf):
        def checked(*inputs):
            results = build(tf, *inputs)
            graph = tf.compat.v1.get_default_graph()
            assert set(ops) <= {each.type for each in graph.get_operations()}
            return results

        return both_runs(tf, checked, *values, **options)

    return scenario(ops, run)


def calls(tf, x):
    counter = tf.function(lambda x: x + tf.random.uniform([], 0, 0))
    return tf.function(lambda x: (x * 2, x - 1))(x), counter(x)


def noisy(tf, x):
    return x + tf.random.uniform([], 0, 0)


def conditionals(tf, x, flag):
    return [
        tf.cond(test, lambda step=step: step(x) * 2, lambda: -x)
        for test in (flag, ~flag)
        for step in (tf.identity, lambda x: noisy(tf, x))
    ]


def cases(tf, x, index):
    steps = (tf.identity, tf.square, tf.negative)
    branches = [tf.function(step).get_concrete_function(x) for step in steps]
    return [
        op(branch_index=index + shift, input=[x], Tout=[x.dtype], branches=branches)
        for shift in (-2, -1, 0, 5)
        for op in (tf.raw_ops.Case, tf.raw_ops.StatelessCase)
    ]


def loops(tf, x, count):
    return [
        tf.while_loop(lambda i, _: i < count, lambda i, y, f=step: (i + 1, f(y) * x), (0, x))
        for step in (tf.identity, lambda x: noisy(tf, x))
    ]


def stack_of(run, handle):
    return run("TensorListStack", handle, i32([3]), **FLOAT)


def pushing(run):
    empty = run("EmptyTensorList", i32([3]), -1, **FLOAT)
    one = run("TensorListPushBack", empty, ROWS[0])
    two, other = (run("TensorListPushBack", one, row) for row in ROWS[1:3])
    rest, last = run("TensorListPopBack", two, ANY, **FLOAT)
    lists = [empty, one, two, other, rest]
    return last, [(stack_of(run, each), run("TensorListLength", each)) for each in lists]


def setting(run):
    blank = run("TensorListReserve", i32([-1]), 3, **FLOAT)
    first = run("TensorListSetItem", blank, 1, ROWS[0])
    second = run("TensorListSetItem", first, 1, ROWS[1])
    longer = run("TensorListSetItem", first, 5, ROWS[2], resize_if_index_out_of_bounds=True)
    lists = [first, second, longer, run("TensorListResize", longer, 2)]
    items = [run("TensorListGetItem", first, at, ANY, **FLOAT) for at in (0, 1)]
    shape = run("TensorListElementShape", blank, shape_type="int64")
    return items, shape, [stack_of(run, each) for each in lists]


def scattering(run):
    indices = i32([5, 0, 2, 3])
    whole = run("TensorListFromTensor", ROWS, i32([3]))
    lists = [
        run("TensorListScatter", ROWS, indices, i32([3])),
        run("TensorListScatterV2", ROWS, indices, i32([3]), 8),
        run("TensorListScatterIntoExistingList", whole, ROWS[:2], i32([3, 1])),
    ]
    picked = run("TensorListGather", whole, i32([3, 3, 0]), ANY, **FLOAT)
    return picked, [stack_of(run, each) for each in lists]


def splitting(run):
    pieces = run("TensorListSplit", ROWS, i32([-1, 3]), i64([1, 0, 3]))
    padded = run("TensorListResize", pieces, 4)
    return (
        run("TensorListConcat", pieces, **FLOAT),
        run("TensorListConcatV2", padded, i32([-1, 3]), i64([1, 0, 3, 2]), **FLOAT),
    )


def optionals(run):
    some, none = run("OptionalFromValue", [ROWS, i32(2)]), run("OptionalNone")
    shapes = {"output_types": ["float32", "int32"], "output_shapes": [[4, 3], []]}
    return run("OptionalGetValue", some, **shapes), [
        run("OptionalHasValue", o) for o in (some, none)
    ]


def arrays(tf, x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, clear_after_read=False)
    array = array.scatter([3, 1, 0, 2], x).write(5, x[0])
    pieces = tf.TensorArray(tf.float32, 2, infer_shape=False).split(x, [1, 3])
    results = [array.read(1), array.gather([5, 4, 0]), array.size(), pieces.concat()]
    with tf.control_dependencies(results), tf.control_dependencies([array.close()]):
        return [tf.identity(each) for each in results]


def checks(tf, x):
    before = [
        tf.no_op(),
        tf.Assert(tf.reduce_all(x < 9), [x]),
        tf.raw_ops.PrintV2(input="", end=""),
    ]
    with tf.control_dependencies(before):
        return tf.compat.v1.Print(x, [x], first_n=0)


def named(prefix, names, suffix=""):
    return [prefix + name + suffix for name in names.split(",")]


CASES = [
    in_graph(["PartitionedCall", "StatefulPartitionedCall"], calls, ROWS),
    in_graph(["If", "StatelessIf"], conditionals, ROWS, True),
    in_graph(["Case", "StatelessCase"], cases, ROWS, i32(1)),
    in_graph(["While", "StatelessWhile"], loops, ROWS, i32(3)),
    in_graph(["While", "StatelessWhile"], loops, ROWS, i32(0)),
    in_graph(["NoOp", "Print", "PrintV2"], checks, ROWS),
    case("Assert", np.array(True), [ROWS]).but(gradient=False),
    refused("Assert", np.array(False), [ROWS]),
    program(["EmptyTensorList", *named("TensorList", "PushBack,PopBack,Length,Stack")], pushing),
    program(named("TensorList", "Reserve,SetItem,GetItem,Resize,ElementShape"), setting),
    program(
        named("TensorList", "FromTensor,Scatter,ScatterV2,ScatterIntoExistingList,Gather"),
        scattering,
    ),
    program(named("TensorList", "Split,Concat,ConcatV2"), splitting),
    program(named("Optional", "FromValue,None,GetValue,HasValue"), optionals),
    in_graph(
        named("TensorArray", ",Scatter,Write,Split,Read,Gather,Size,Concat,Close", "V3"),
        arrays,
        ROWS,
        tf1_control_flow=True,
    ),
]
