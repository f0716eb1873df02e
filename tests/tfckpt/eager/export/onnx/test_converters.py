"""The op cases through every converter. test_ops.py holds the executor to TensorFlow on them."""

import numpy as np
import pytest

from support import graphs
from support.onnx_runs import in_parts, run_translation, through_onnx, translated
from support.op_cases import CASES
from support.op_runtimes import as_inputs, assert_same, is_inexact, leaves, map_inputs, run_ours
from support.op_table import Case, Program, Scenario, floats
from tfckpt import eager
from tfckpt.eager.core import context
from tfckpt.eager.export.onnx.converters import converted_ops
from tfckpt.eager.export.onnx.converters.table import COMPLEX_CONVERTERS
from tfckpt.eager.export.onnx.symbols import NoConversion

COMPOSITE = {"LSTMBlockCell", "GRUBlockCell", "FusedPadConv2D", "FusedResizeAndPadConv2D"}
FUNCTIONAL = {f"{kind}{op}" for kind in ("", "Stateless") for op in ("If", "Case", "While")}
COVERED = converted_ops() | COMPOSITE | FUNCTIONAL
RANDOM = {"RandomUniform", "RandomStandardNormal", "TruncatedNormal", "RandomUniformInt"}
RANDOM |= {"RandomShuffle", "Multinomial"}


def has(test):
    return lambda case: any(map(test, leaves(as_inputs(case.op, case.inputs))))


def is_text(x):
    return x.dtype == object


def is_off_the_diagonal(case):
    return case.op[-2] == "V" and np.any(case.inputs[1 + ("Set" in case.op)])


# The uses of an op that its converter refuses.
REFUSED = {
    "Add": has(is_text),
    "AsString": lambda case: case.attrs or has(lambda x: x.dtype.kind != "i")(case),
    "Bitcast": lambda case: True,
    "Cast": lambda case: case.attrs.get("Truncate"),
    "Einsum": lambda case: case.attrs["equation"] == "i->ii",
    "Reshape": lambda case: np.array_equal(case.inputs[1], [0, -1]),
    **dict.fromkeys(["PadV2", "SparseCross", "StringToHashBucketFast"], has(is_text)),
    **dict.fromkeys(["GatherNd", "ScatterNd"], lambda case: case.attrs.get("bad_indices_policy")),
    **{
        f"Matrix{op}V{version}": is_off_the_diagonal
        for op in ("Diag", "DiagPart", "SetDiag")
        for version in (2, 3)
    },
}
# Those where onnxruntime gives something else.
DIFFERENT = {
    **dict.fromkeys(["Max", "Min", "Unique"], has(lambda x: is_inexact(x) and np.isnan(x).any())),
    **dict.fromkeys(["Erf", "Erfc"], lambda case: case.tolerance == 1e-13),  # It has only float32.
    "Mean": has(lambda x: x.shape == (0, 3)),  # It gives 0, not NaN.
    **dict.fromkeys(  # It cannot hand these to NumPy.
        ["Cast", "StatelessRandomUniform", "StatelessRandomNormal"],
        lambda case: "bfloat16" in case.attrs.values(),
    ),
}


def is_among(table, case):
    return case.op in table and table[case.op](case)


def is_refused(case):
    is_complex = has(lambda x: x.dtype.kind == "c")(case)
    return is_among(REFUSED, case) or (is_complex and case.op not in COMPLEX_CONVERTERS)


def chosen(kind, wanted):
    return {
        name: case
        for name, case in CASES.items()
        if type(case) is kind and set(case.ops) <= COVERED and wanted(case)
    }


def each(cases):
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


CALLS = chosen(Case, lambda case: not is_refused(case) and not is_among(DIFFERENT, case))
PROGRAMS = chosen(Program, lambda case: not {*RANDOM, "TensorListConcatV2"} & set(case.ops))
GRAPHS = chosen(Scenario, lambda case: "ResourceGather" not in case.ops[0])


def check(case, *, feed_all=False, blur=tuple):
    """Unless all are fed, the inputs that are neither floats nor the largest are constants."""
    inputs = as_inputs(case.op, case.inputs)
    largest = max(leaves(inputs), key=lambda x: (x.ndim, x.size), default=None)
    arrays = [x for x in leaves(inputs) if feed_all or is_inexact(x) or x is largest]

    def function(*values):
        fed = dict(zip(map(id, arrays), values, strict=True))
        arguments = map_inputs(lambda x, _: fed.get(id(x), x), inputs)
        return leaves(run_ours(case.op, *arguments, **case.attrs))[: case.outputs]

    if expected := in_parts(function(*arrays)):
        found = through_onnx(function, arrays, blur)
        assert_same(found, expected, case.tolerance, values=case.values and case.op not in RANDOM)


def has_settings(case):
    inputs = leaves(as_inputs(case.op, case.inputs))
    return len(inputs) > 1 and not all(map(is_inexact, inputs))


def test_every_converter_has_cases():
    tested = {op for case in (CALLS | PROGRAMS | GRAPHS).values() for op in case.ops}
    assert " ".join(sorted(COVERED - tested - set(OTHERS))) == ""


@each(CALLS)
def test_known_shapes(case):
    check(case)


@each(CALLS)
def test_unknown_sizes(case):
    """A converter may ask for a size, such as a kernel's, but it must not guess one."""
    if case.attrs.get("incompatible_shape_error") is False:
        return
    try:
        check(case, blur=lambda shape: [None] * len(shape))
    except NoConversion as error:
        assert "must be known" in str(error) or "constant" in str(error)


@each({name: case for name, case in CALLS.items() if has_settings(case)})
def test_fed_settings(case):
    try:
        check(case, feed_all=True)
    except NoConversion as error:
        assert "constant" in str(error)


@each(chosen(Case, is_refused))
def test_refusals(case):
    with pytest.raises(NoConversion, match=r"\w"):
        check(case)


def check_program(program, tolerance=None):
    """Every array of floats that the program gives to an op is fed."""
    arrays = []

    def running(substitute):
        def given(x, _):
            return substitute(x) if isinstance(x, np.ndarray) and is_inexact(x) else x

        return program(
            lambda op, /, *inputs, **attrs: run_ours(
                op, *map_inputs(given, as_inputs(op, inputs)), **attrs
            )
        )

    def function(*values):
        rest = iter(values)
        return running(lambda _: next(rest))

    expected = leaves(running(lambda x: arrays.append(x) or x))
    assert_same(through_onnx(function, arrays), expected, tolerance)


@each(PROGRAMS)
def test_programs(case):
    check_program(case.function, case.tolerance)


def on_variable(op, indices):
    def program(run):
        handle = run("VarHandleOp", dtype="float32", shape=None)
        results = [run("VarIsInitializedOp", handle)]
        run("AssignVariableOp", handle, floats(4, 3))
        run("DisableCopyOnRead", handle)
        results += [run("VarIsInitializedOp", handle), run("VariableShape", handle)]
        return results, run(op, handle, indices, dtype="float32")

    return program


def pieces(run):
    items = run("TensorListSplit", floats(4, 3), [-1, 3], np.array([1, 0, 3]))
    return (
        run("TensorListConcat", items, element_dtype="float32"),
        run("TensorListConcatV2", items, [-1, 3], np.zeros(0, int), element_dtype="float32"),
    )


def lookups(run):
    """The table is filled outside the translation, as a model's initializer fills it."""
    with context.isolated():
        words = eager.execute("HashTableV2", key_dtype="string", value_dtype="float32")
        eager.execute("InitializeTableV2", words, ["-1", "0", "x"], floats(3))
    keys = run("AsString", run("Cast", floats(9, low=-3), DstT="int32"))
    return run("LookupTableFindV2", words, keys, 7.0), run("LookupTableSizeV2", words)


def hashes(run):
    """Numbers of every length, since the hash of a text depends on that."""
    digits = np.arange(19.0)
    sizes = run("Mul", floats(19, low=1, high=9, dtype="float64"), 10**digits)
    numbers = run("Cast", run("ConcatV2", [sizes, -sizes, sizes * 0], 0), DstT="int64")
    rows, dense = np.array([[0, 0], [0, 1], [2, 0]]), run("Reshape", numbers[:6], [3, 2])
    options = {"hashed_output": True, "out_type": "int64", "internal_type": "int64"}
    return run("StringToHashBucketFast", run("AsString", numbers), num_buckets=2**62 + 1), run(
        "SparseCross",
        *([rows] * 2, [numbers[20:23], numbers[9:12]], [np.array([3, 2])] * 2, [dense]),
        **options,
        num_buckets=1000,
        hash_key=956888297470,
    )


def diagonals(run):
    return (
        run("MatrixDiagV2", floats(2, 3), 0, -1, 5, 9.0),
        run("MatrixDiagPartV2", floats(2, 3, 4), 0, 9.0),
        [run(f"MatrixSetDiagV{version}", floats(2, 4, 3), floats(2, 3), 0) for version in (2, 3)],
    )


def signs(run):
    return run("Bitcast", run("Cast", floats(6) * 9, DstT="int64"), type="uint64")


# For ops whose own cases use what ONNX lacks, or test gradients.
OTHERS = {
    **dict.fromkeys(
        ["ResourceGather", "VarHandleOp", "AssignVariableOp", "VarIsInitializedOp"],
        on_variable("ResourceGather", [[3, 0]]),
    ),
    **dict.fromkeys(
        ["ResourceGatherNd", "ReadVariableOp", "VariableShape", "DisableCopyOnRead"],
        on_variable("ResourceGatherNd", [[3, 0]]),
    ),
    **dict.fromkeys(["TensorListSplit", "TensorListConcat", "TensorListConcatV2"], pieces),
    **dict.fromkeys(["AsString", "LookupTableFindV2", "LookupTableSizeV2"], lookups),
    **dict.fromkeys(["MatrixDiagV2", "MatrixDiagPartV2"], diagonals),
    **dict.fromkeys(["MatrixSetDiagV2", "MatrixSetDiagV3"], diagonals),
    **dict.fromkeys(["StringToHashBucketFast", "SparseCross"], hashes),
    "Bitcast": signs,
}


@pytest.mark.parametrize("program", dict.fromkeys(OTHERS.values()))
def test_other_programs(program):
    check_program(program)


@each(GRAPHS)
def test_graphs(tf, case, monkeypatch):
    class OnOnnx:
        def __init__(self, graph_def):
            self.model = loaded(graph_def)

        def run(self, fetches, feeds):
            return run_translation(translated(self.model, fetches, feeds), feeds)

    loaded = graphs.loaded
    monkeypatch.setattr(graphs, "loaded", OnOnnx)
    assert_same(*case.function(tf), case.tolerance)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("RandomUniform", [[4000]], {"dtype": "float32"}),
        ("RandomStandardNormal", [[4000]], {"dtype": "float64"}),
        ("TruncatedNormal", [[4000]], {"dtype": "float32"}),
        ("RandomUniformInt", [[4000], -7, 90], {}),
        ("RandomShuffle", [np.arange(4000)], {}),
        ("Multinomial", [np.linspace([0], [3], 60, axis=1), 4000], {}),
    ],
)
def test_distributions(op, inputs, attrs):
    def draw():
        return run_ours(op, *inputs, **attrs, seed=1)

    [found], expected = through_onnx(draw, []), np.asarray(draw())
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    spread = float(expected.std())
    assert np.quantile(found, shares) == pytest.approx(
        np.quantile(expected, shares), abs=spread / 3
    )
    assert abs(np.corrcoef(found.ravel(), np.arange(found.size))[0, 1]) < 0.1
