import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pytest

import tfckpt
from tfckpt import eager
from tfckpt.eager import execute
from tfckpt.eager.core import dispatch
from tfckpt.eager.core.dispatch import prepare
from tfckpt.eager.opdef.specs import Shape
from tfckpt_formats import dtypes


def floats(*shape):
    return eager.constant(np.ones(shape, np.float32))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: execute("MatMul", floats(2, 3), floats(2, 3)), ["MatMul", "float32[2, 3]"]),
        (lambda: floats(2) + floats(3), ["AddV2", "float32[2]", "float32[3]"]),
        (lambda: floats(2) + np.ones(2), ["AddV2", "float32", "float64"]),
        (lambda: eager.constant([1]) * 0.5, ["Mul", "0.5", "int32"]),
        (lambda: execute("Exp", [1, 2]), ["Exp", "int32"]),
        (lambda: execute("LogicalNot", floats(1)), ["LogicalNot", "bool", "float32"]),
        (lambda: execute("Matmul", 1, 2), ["Matmul", "'MatMul'"]),
        (lambda: execute("AddV2", 1), ["AddV2", "2 inputs"]),
        (lambda: execute("AddN", floats(1)), ["AddN", "list"]),
        (lambda: execute("AddN", [floats(1)], N=2), ["AddN", "N is 2"]),
        (lambda: execute("Cast", 1), ["Cast", "DstT"]),
        (lambda: execute("Cast", 1, DstT="float33"), ["Cast", "DstT", "float33"]),
        (lambda: execute("Sum", 1, [], keepdims=True), ["Sum", "keepdims", "'keep_dims'"]),
        (lambda: execute("Sum", 1, [], keep_dims="yes"), ["Sum", "keep_dims", "bool", "yes"]),
    ],
)
def test_an_error_names_the_op_and_what_it_was_given(call, words):
    with pytest.raises(tfckpt.InvalidArgumentError) as caught:
        call()
    assert [word for word in words if word not in str(caught.value)] == []


def test_an_earlier_call_excuses_nothing():
    small = eager.constant([1], "uint8")
    assert int(small + 3) == 4
    with pytest.raises(eager.DTypeError, match=r"AddV2.*300"):
        small + 300
    execute("Pack", [small], axis=1)
    with pytest.raises(eager.OpError, match="axis"):
        execute("Pack", [small], axis=1.0)
    with pytest.raises(eager.OpError, match="list"):
        execute("Pack", small, axis=1)
    assert [execute("Identity", n).dtype for n in (1, 2**40, 1.0)] == ["int32", "int64", "float32"]


def test_plain_numbers_follow_the_tensors():
    assert (eager.constant(1.0, "float64") * 0.1).numpy() == 0.1
    assert (floats() * np.sqrt(2.0)).dtype == "float32"
    assert float(execute("AddV2", 1, 2.5)) == 3.5
    assert execute("ConcatV2", [[1, 2], floats(1)], 0).numpy().tolist() == [1, 2, 1]


def test_inputs_go_by_name_as_in_raw_ops():
    assert execute("MatMul", a=floats(2, 3), b=floats(4, 3), transpose_b=True).shape == (2, 4)


def test_numpy_neither_warns_nor_is_silenced():
    with warnings.catch_warnings(action="error"):
        assert np.isinf((floats() / 0).numpy())
        with pytest.raises(RuntimeWarning):
            np.ones(1) / 0


def test_a_registered_op_runs_infers_and_differentiates(scratch_ops):
    @eager.register_op(
        "Scale(x: T) -> y: T",
        T="float",
        shape=lambda x: x.shape,
        grad=lambda call, g: g * call.attrs["by"],
    )
    def scale(x, *, by: float = 2.0):
        return x * by

    assert float(execute("Scale", 3.0, by=4)) == 12
    assert eager.infer_shapes("Scale", (None, 2)) == [(None, 2)]
    assert "Scale" in eager.list_ops()
    eager.check_gradients(lambda x: execute("Scale", x * x, by=3), [[1.0, 2.0]], order=2)
    with pytest.raises(eager.OpError, match="registered already"):
        eager.register_op("FFT(x: T) -> y: T", scale)
    with pytest.raises(eager.OpError, match="name: type"):
        eager.register_op("Odd(x) -> y: T", scale)


@pytest.mark.parametrize(
    ("annotation", "given", "parsed", "wrong"),
    [
        (int, np.int64(3), 3, True),
        (float, 3, 3.0, "3"),
        (bool, np.True_, True, 1),
        (str, b"a", "a", 1),
        (Literal["SAME", "VALID"], b"SAME", "SAME", "same"),
        (tfckpt.DType, np.int8, dtypes.int8, 3),
        (Shape, [-1, 2], (None, 2), [1.5]),
        (Callable[..., Any], len, len, 3),
        (Sequence[int], [1, 2], (1, 2), [1, 2.5]),
        (list[str], ["a"], ("a",), "a"),
        (int | None, None, None, "1"),
    ],
    ids=str,
)
def test_attributes_are_typed(scratch_ops, annotation, given, parsed, wrong):
    seen = []
    eager.register_op("Probe()", _taking(annotation, seen))
    execute("Probe", option=given)
    assert [(value, type(value)) for value in seen] == [(parsed, type(parsed))]
    with pytest.raises(eager.OpError, match="Probe: attribute option must be"):
        execute("Probe", option=wrong)


def _taking(annotation, seen):
    def kernel(*, option: annotation):
        seen.append(option)

    return kernel


def test_a_prepared_op_takes_flat_inputs_and_pickles():
    step = prepare("ConcatV2", {"_output_shapes": []})
    assert step([floats(1), floats(2), eager.constant(0)])[0].shape == (3,)
    operation = pickle.loads(pickle.dumps(step.bind([dtypes.int8, dtypes.int8, dtypes.int32])))
    assert (operation.attrs["N"], operation.output_dtypes) == (2, (dtypes.int8,))


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "shapes"),
    [
        ("MatMul", [(None, 3), (5, 3)], {"transpose_b": True}, [(None, 5)]),
        ("AddV2", [eager.TensorSpec([None, 1], "int8"), (4,)], {}, [(None, 4)]),
        ("Reshape", [(2, 6), [-1, 4]], {}, [(3, 4)]),
        ("ConcatV2", [[(None, 2), (7, 3)], 1], {}, [(7, 5)]),
        ("Split", [0, (4, None)], {"num_split": 2}, [(2, None), (2, None)]),
        ("GatherV2", [eager.Variable(np.ones((9, 2))), (None,), 0], {}, [(None, 2)]),
        ("Exp", [None], {}, [None]),
        ("MatMul", [[2, 3], [3, None]], {}, [(2, None)]),
        ("Fill", [[2, 3], []], {}, [(2, 3)]),
    ],
)
def test_shapes_are_inferred(op, inputs, attrs, shapes):
    assert eager.infer_shapes(op, *inputs, **attrs) == shapes


def test_inference_finds_a_contradiction():
    with pytest.raises(eager.OpError, match=r"MatMul\(float32\[\?, 3\], float32\[4, 5\]"):
        eager.infer_shapes("MatMul", (None, 3), (4, 5))


@pytest.mark.parametrize(
    ("kernel", "words"), [(lambda x: np.add(x, 1, out=x), "read-only"), (lambda x: None, "None")]
)
def test_a_faulty_kernel_changes_no_tensor_and_gives_no_value(scratch_ops, kernel, words):
    eager.register_op("Faulty(x: T) -> y: T", kernel)
    x = eager.constant([1.0])
    with pytest.raises(eager.OpError, match=f"Faulty.*{words}"):
        eager.execute("Faulty", x)
    assert float(x) == 1


def test_a_misspelt_option_is_refused_and_leaves_the_name_free(scratch_ops):
    with pytest.raises(eager.OpError, match="'gradient'"):
        eager.register_op("Same(x: T) -> y: T", lambda x: x, gradient=lambda call, g: g)
    assert "Same" not in eager.list_ops()


def test_a_resource_in_an_arrays_place_is_an_error_that_names_the_op():
    with pytest.raises(eager.OpError, match="Unique.*resource"):
        eager.execute("Unique", eager.Variable([1.0]).handle)


def test_attributes_that_are_equal_but_not_the_same_are_told_apart():
    for alpha in (0.0, -0.0, 0, 0.0):
        scaled = execute("LeakyRelu", eager.constant(-1.0), alpha=alpha).numpy()
        assert np.signbit(scaled) == np.signbit(-1.0 * alpha)
    execute("LeakyRelu", floats(), alpha=1)
    with pytest.raises(eager.OpError, match="must be a float"):
        execute("LeakyRelu", floats(), alpha=True)


def test_nan_attributes_do_not_fill_the_cache(scratch_ops):
    for _ in range(50):
        assert np.isnan(execute("LeakyRelu", eager.constant(-1.0), alpha=float("nan")).numpy())
    assert len(dispatch._operations) < 5


def test_graphs_tell_the_zeros_apart():
    @eager.function
    def inverses(x, zero):
        return x / zero, x / eager.constant(0.0), x / eager.constant(-0.0)

    for zero, sign in [(0.0, 1), (-0.0, -1), (0, 1)]:
        results = [float(each) for each in inverses(eager.constant(1.0), zero)]
        assert results == [sign * np.inf, np.inf, -np.inf]
