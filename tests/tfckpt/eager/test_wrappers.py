"""The functions of `eager.ops`, called just as their TensorFlow namesakes are."""

import functools

import numpy as np
import pytest

from support.op_runtimes import assert_same
from support.op_table import complexes, floats, ints
from tfckpt import eager
from tfckpt.eager import ops
from tfckpt.eager.errors import OpError

X, Y, BOX = floats(2, 3, low=0.1, high=0.9), floats(3, low=1.1, high=3), floats(2, 3, 4)
FLAGS, IMAGE, VOLUME = ints(2, 3) > 4, floats(1, 6, 5, 2), floats(1, 4, 4, 4, 2)
FILTERS = floats(3, 2, 2, 4)
UNARY = """negative sign square sqrt rsqrt reciprocal exp expm1 log log1p sin cos tan asin acos atan
    sinh cosh tanh asinh atanh sigmoid erf erfc erfinv lgamma floor ceil round is_nan is_inf
    is_finite abs real imag relu relu6 leaky_relu elu selu softplus softsign silu gelu softmax
    log_softmax l2_loss identity stop_gradient shape size rank zeros_like ones_like transpose
    squeeze unstack argmax argmin cumsum cumprod top_k"""
BINARY = """add subtract multiply divide divide_no_nan floordiv floormod pow maximum minimum atan2
    squared_difference xlogy equal not_equal less less_equal greater greater_equal bias_add"""
REDUCTIONS = ["sum", "mean", "prod", "max", "min", "logsumexp"]
RANDOM = {
    "random_uniform": "uniform",
    "random_normal": "normal",
    "truncated_normal": "truncated_normal",
    "random_shuffle": "shuffle",
}


def call(name, *args, **options):
    return pytest.param(name, args, options, id=name)


CALLS = [
    *(call(name, X) for name in UNARY.split()),
    *(call(name, X, Y) for name in BINARY.split()),
    *(call(name, complexes(3)) for name in ["abs", "real", "imag"]),
    *(call(name, FLAGS, FLAGS[0]) for name in ["logical_and", "logical_or"]),
    *(call(name, FLAGS) for name in ["logical_not", "reduce_all", "reduce_any", "where"]),
    *(call(f"reduce_{kind}", BOX) for kind in REDUCTIONS),
    *(call(f"reduce_{kind}", BOX, [0, -1], keepdims=True) for kind in REDUCTIONS),
    *(call(f"segment_{kind}", Y, [0, 0, 1]) for kind in REDUCTIONS[:5]),
    *(call(f"unsorted_segment_{kind}", Y, [1, 0, 1], 2) for kind in ["sum", "prod", "max", "min"]),
    call("acosh", Y),
    call("add_n", [X, X]),
    call("divide", ints(3), 4),
    call("divide", 2, Y),
    call("clip_by_value", X, 0.3, 0.6),
    call("cast", Y, "int32"),
    call("bitcast", Y, "int32"),
    call("where", FLAGS, X, 0),
    call("check_numerics", X, "x"),
    call("moments", BOX, [0, 1]),
    call("argmax", BOX, -1, output_type="int32"),
    call("cumsum", X, 1, exclusive=True, reverse=True),
    call("top_k", BOX, 2),
    call("matmul", X, X, transpose_b=True),
    call("matmul", X, BOX),
    call("matmul", complexes(2, 3, 2), complexes(3, 2), transpose_a=True),
    call("einsum", "ij,j", X, Y),
    call("einsum", "...j,j,ajk->...ka", X, Y, BOX),
    call("band_part", BOX, -1, 0),
    call("fill", [2], 0.5),
    call("zeros", [2, 3]),
    call("zeros", [], "string"),
    call("ones", (2,), "bool"),
    call("zeros_like", X, "int32"),
    call("eye", 2, 3),
    call("range", 4),
    call("range", 0, 1, 0.25),
    call("range", 4, dtype="float32"),
    call("one_hot", [0, 2], 3),
    call("one_hot", [0, 2], 3, on_value=5, off_value=-1, axis=0),
    call("reshape", BOX, [-1, 4]),
    call("reshape", Y[:1], []),
    call("expand_dims", X, -1),
    call("squeeze", IMAGE, 0),
    call("transpose", BOX, [0, 2, 1]),
    call("broadcast_to", Y, [2, 3]),
    call("tile", X, [2, 1]),
    *(call("pad", X, [[1, 0], [0, 2]], mode) for mode in ["CONSTANT", "reflect"]),
    call("pad", X, [[1, 0], [0, 2]], constant_values=7),
    call("reverse", X, [1]),
    call("roll", X, 1, 1),
    call("concat", [X, X], -1),
    call("stack", [X, X], 1),
    call("split", BOX, 2, -1),
    call("split", BOX, [1, -1], 1),
    call("slice", X, [1, 0], [1, -1]),
    call("strided_slice", BOX, [1, 0], [2, 2], shrink_axis_mask=1),
    call("gather", BOX, [2, 0], axis=1),
    call("gather", X, [[2], [0]], batch_dims=1),
    call("embedding_lookup", X, [1, 1]),
    call("gather_nd", X, [[1, 2]]),
    call("scatter_nd", [[1], [3]], [5, 6], [4]),
    call("tensor_scatter_nd_update", Y, [[1]], [9.0]),
    call("tensor_scatter_nd_add", Y, [[1]], [9.0]),
    call("unique", [3, 1, 3]),
    call("gelu", BOX, approximate=True),
    call("softmax", BOX, 0),
    call("log_softmax", BOX, -2),
    call("softmax_cross_entropy_with_logits", labels=X, logits=BOX[..., 0]),
    call("sigmoid_cross_entropy_with_logits", labels=X, logits=BOX[..., 0] * 50),
    call("sparse_softmax_cross_entropy_with_logits", labels=[2, 0], logits=X),
    call("sparse_softmax_cross_entropy_with_logits", labels=ints(2, 3, high=4), logits=BOX),
    call("conv1d", IMAGE[0], FILTERS[0], 2, "SAME"),
    call("conv2d", IMAGE, FILTERS, [2, 1], "VALID"),
    call("conv2d", IMAGE, FILTERS, 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
    call("conv2d", IMAGE, FILTERS, 1, "SAME", dilations=2),
    call("conv3d", VOLUME, floats(2, 2, 2, 2, 3), [1, 2, 2, 2, 1], "SAME"),
    call("depthwise_conv2d", IMAGE, FILTERS, [1, 1, 1, 1], "SAME", dilations=[2, 2]),
    call("conv2d_transpose", IMAGE, floats(3, 3, 4, 2), [1, 12, 10, 4], 2),
    *(call(name, IMAGE, 3, 2, "SAME") for name in ["max_pool2d", "avg_pool2d", "max_pool"]),
    *(call(name, VOLUME, 2, 2, "VALID") for name in ["max_pool", "avg_pool"]),
    call("batch_normalization", X, Y, Y, None, Y, 1e-3),
]
DRAWS = [
    call("random_uniform", [2, 3], -1, 4),
    call("random_uniform", [5], 2, 90, "int64"),
    call("random_normal", [2, 3], 1.0, 0.5),
    call("truncated_normal", [7]),
    call("random_shuffle", BOX[0]),
    call("dropout", BOX, 0.4),
]


def namesake(tf, name):
    if name in RANDOM:
        return getattr(tf.random, RANDOM[name])
    return next(
        getattr(m, name) for m in (tf, tf.math, tf.nn, tf.linalg, tf.debugging) if hasattr(m, name)
    )


def test_every_function_is_called_and_documented():
    functions = set(ops.__all__) - {"TopK", "Unique"}
    assert {each.values[0] for each in CALLS + DRAWS} | {"set_seed"} == functions
    for name in functions:
        assert f"ops.{name}(" in getattr(ops, name).__doc__


@pytest.mark.parametrize(("name", "args", "options"), CALLS)
def test_same_as_tensorflow(tf, name, args, options):
    tensors = [tf.constant(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    assert_same(getattr(ops, name)(*args, **options), namesake(tf, name)(*tensors, **options))


@pytest.mark.parametrize("global_seed", [None, 5])
@pytest.mark.parametrize(("name", "args", "options"), DRAWS)
def test_seeds_give_tensorflows_numbers(tf, name, args, options, global_seed):
    def draws(set_seed, function):
        set_seed(global_seed)
        drawn = [function(*args, seed=3) for _ in range(2)]
        set_seed(None)
        return drawn

    assert_same(
        draws(ops.set_seed, getattr(ops, name)), draws(tf.random.set_seed, namesake(tf, name))
    )


def test_set_seed_makes_unseeded_draws_repeat():
    def draws(seed):
        ops.set_seed(seed)
        return [ops.random_normal([4]).numpy().tolist() for _ in range(2)]

    first, second = draws(1)
    assert first != second
    assert draws(1) == [first, second]
    assert draws(None) != draws(None)


def test_rows_of_a_variable_have_a_sparse_gradient():
    table = eager.Variable(floats(9, 2))
    with eager.GradientTape() as tape:
        loss = ops.reduce_sum(ops.gather(table, [[7, 1]]))
    assert tape.gradient(loss, table).indices.numpy().tolist() == [7, 1]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (functools.partial(ops.matmul, X, X), r"MatMul\(float32\[2, 3\], float32\[2, 3\]\).*inner"),
        (
            functools.partial(ops.gather, X, [0, 2]),
            r"GatherV2.*indices\[1\] = 2 is not in \[0, 2\)",
        ),
        (functools.partial(ops.conv2d, IMAGE, FILTERS, 1, "FULL"), "Conv2D.*padding.*FULL"),
        (functools.partial(ops.add, X, ints(3)), "AddV2.*float32.*int32"),
        (functools.partial(ops.softmax, X, 2), "axis 2"),
        (functools.partial(ops.where, FLAGS, X), "both"),
        (functools.partial(ops.dropout, X, 1), "rate"),
        (functools.partial(ops.sigmoid_cross_entropy_with_logits, Y, X), "do not fit"),
        (functools.partial(ops.sparse_softmax_cross_entropy_with_logits, ints(3, 2), BOX), "fit"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(OpError, match=message):
        mistake()
