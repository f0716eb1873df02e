"""Graphs for tests: built by TensorFlow, or written by hand as text."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import tfckpt


def loaded(graph_def, **options):
    """A model of a GraphDef given as a message, as bytes or as text."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph.pb")
        if isinstance(graph_def, str):
            graph_def = graph_def.encode()
        path.write_bytes(
            graph_def if isinstance(graph_def, bytes) else graph_def.SerializeToString()
        )
        return tfckpt.load_model(path, **options)


def session_run(tf, graph_def, fetches, feeds):
    """What TensorFlow computes from the bytes of a GraphDef."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
        return session.run(list(fetches), feeds)


@contextmanager
def control_flow(v1, tf1):
    """With `tf1`, conditionals and loops are built of Switch and Merge."""
    if tf1:
        v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def both_runs(tf, build, *values, tf1_control_flow=False):
    """Our results and TensorFlow's, for the graph of `build(*placeholders)`."""
    v1 = tf.compat.v1
    with tf.Graph().as_default() as graph:
        inputs = [v1.placeholder(tf.as_dtype(np.asarray(x).dtype), np.shape(x)) for x in values]
        with control_flow(v1, tf1_control_flow):
            fetches = [each.name for each in tf.nest.flatten(build(*inputs))]
    feeds = {each.name: value for each, value in zip(inputs, values, strict=True)}
    graph_def = graph.as_graph_def().SerializeToString()
    ours = [np.asarray(each) for each in loaded(graph_def).run(fetches, feeds)]
    return ours, session_run(tf, graph_def, fetches, feeds)


def assert_close(ours, theirs):
    for mine, other in zip(ours, theirs, strict=True):
        mine, other = (
            np.asarray(mine),
            np.asarray(other, object if isinstance(other, bytes) else None),
        )
        if other.dtype.kind in "fc":
            np.testing.assert_allclose(mine, other, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(mine, other, strict=True)


def node(name, op, *inputs, **attrs):
    """A node as text. Each attribute is the text of its value, such as `type: DT_FLOAT`."""
    parts = [f'input: "{each}"' for each in inputs]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return f'node {{ name: "{name}" op: "{op}" {" ".join(parts)} }}\n'


def const(name, value, shape=None):
    """A constant of ints, floats, bools or text. With `shape`, its last value fills that."""
    array = np.asarray(value)
    dtype, field = {
        "i": ("INT32", "int_val"),
        "f": ("FLOAT", "float_val"),
        "b": ("BOOL", "bool_val"),
        "U": ("STRING", "string_val"),
    }[array.dtype.kind]
    dims = " ".join(f"dim {{ size: {size} }}" for size in shape or array.shape)
    values = " ".join(f"{field}: {each!r}" for each in array.ravel().tolist())
    tensor = f"tensor {{ dtype: DT_{dtype} tensor_shape {{ {dims} }} {values} }}"
    return node(name, "Const", value=tensor, dtype=f"type: DT_{dtype}")


def placeholder(name, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}")


def function(name, parameters, results, *nodes, dtype="INT32"):
    """A library with one function, whose parameters and results all have one type."""
    signature = [f'input_arg {{ name: "{each}" type: DT_{dtype} }}' for each in parameters]
    signature += [f'output_arg {{ name: "r{at}" type: DT_{dtype} }}' for at in range(len(results))]
    returns = [f'ret {{ key: "r{at}" value: "{each}" }}' for at, each in enumerate(results)]
    body = "".join(each.replace("node {", "node_def {", 1) for each in nodes)
    head = f'signature {{ name: "{name}" {" ".join(signature)} }}'
    return f"library {{ function {{ {head} {body} {' '.join(returns)} }} }}\n"


def func(name):
    return f'func {{ name: "{name}" }}'


FLOAT, INT = "type: DT_FLOAT", "type: DT_INT32"
ONE = const("one", 1)


def call(name, callee, *inputs):
    return node(name, "PartitionedCall", *inputs, f=func(callee), Tout=f"list {{ {INT} }}")


def enter(name, source, frame="loop", constant="false"):
    return node(name, "Enter", source, frame_name=f's: "{frame}"', is_constant=f"b: {constant}")


def tf1_loop(limit):
    """`y` counts up to a limit."""
    return "".join(
        [
            ONE + const("limit", limit) + enter("start", "one"),
            enter("step", "one", constant="true") + enter("end", "limit", constant="true"),
            node("i", "Merge", "start", "next") + node("less", "Less", "i", "end"),
            node("switch", "Switch", "i", "less") + node("y", "Exit", "switch"),
            node("more", "AddV2", "switch:1", "step") + node("next", "NextIteration", "more"),
        ]
    )


def functional_loop(limit):
    return "".join(
        [
            ONE + node("y", "While", "one", cond=func("test"), body=func("step")),
            function(
                "test",
                "i",
                ["less:z:0"],
                const("n", limit),
                node("less", "Less", "i", "n:output:0"),
            ),
            function("step", "i", ["more:z:0"], ONE, node("more", "AddV2", "i", "one:output:0")),
        ]
    )


def recursion(depth):
    """`y` is `depth`, by a function that calls itself through a conditional."""
    choose = node("if", "If", "n", "n", then_branch=func("down"), else_branch=func("stop"))
    down = [node("less", "Sub", "n", "one:output:0"), call("rest", "count", "less:z:0")]
    down += [ONE, node("sum", "AddV2", "rest:output:0", "one:output:0")]
    return "".join(
        [
            const("depth", depth) + call("y", "count", "depth"),
            function("count", "n", ["if:output:0"], choose),
            function("down", "n", ["sum:z:0"], *down) + function("stop", "n", ["n"]),
        ]
    )


def restored_variables():
    """`y` needs both halves of the key `w`: one a TF1 variable, and the other a resource."""
    shape = "shape { dim { size: 2 } dim { size: 2 } }"
    return "".join(
        [
            node("old", "VariableV2", dtype=FLOAT, shape=shape),
            node("new", "VarHandleOp", dtype=FLOAT, shape=shape),
            const("keys", ["w", "w"]) + const("slices", ["4 2 0,2:-", "4 2 2,2:0,2"]),
            const("path", "model") + node("load", "RestoreV2", "path", "keys", "slices"),
            node("a", "Assign", "old", "load") + node("b", "AssignVariableOp", "new", "load:1"),
            node("save/restore_all", "NoOp", "^a", "^b"),
            node("read", "ReadVariableOp", "new", dtype=FLOAT),
            node("more", "AssignAdd", "old", "read") + node("y", "AddV2", "more", "read"),
        ]
    )


def listed_rows():
    """`y` is some rows that went through a tensor list and a tensor array."""
    return "".join(
        [
            ONE + const("rows", [[1.0, 2.0], [3.0, 4.0]]) + const("width", [2]) + const("zero", 0),
            node("list", "TensorListFromTensor", "rows", "width"),
            node("row", "TensorListGetItem", "list", "zero", "width", element_dtype=FLOAT),
            node("set", "TensorListSetItem", "list", "one", "row"),
            node("all", "TensorListStack", "set", "width", element_dtype=FLOAT),
            const("two", 2) + node("array", "TensorArrayV3", "two", dtype=FLOAT),
            node("flow", "TensorArrayUnpack", "array", "all", "array:1"),
            node("y", "TensorArrayPack", "array", "flow", dtype=FLOAT),
        ]
    )
