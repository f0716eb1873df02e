"""Graphs that are damaged, greedy or prying, and calls that are mistaken."""

import random
import shutil
import tracemalloc

import numpy as np
import pytest

import tfckpt
from support.graphs import (
    FLOAT,
    ONE,
    call,
    const,
    enter,
    func,
    function,
    functional_loop,
    listed_rows,
    loaded,
    node,
    placeholder,
    recursion,
    restored_variables,
    tf1_loop,
)
from support.platforms import needs_posix
from tfckpt import eager
from tfckpt.eager import Limits

X = placeholder("x")


def doubling_calls(levels):
    text = ONE + call("y", f"f{levels}", "one") + function("f0", "n", ["n"])
    for level in range(levels):
        twice = call("a", f"f{level}", "n"), call("b", f"f{level}", "a:output:0")
        text += function(f"f{level + 1}", "n", ["b:output:0"], *twice)
    return text


DAMAGED = {
    "has a cycle: 'y' <- 'a' <- 'y'": node("y", "Neg", "a") + node("a", "Neg", "y"),
    "has a cycle: 'y' <- 'y'": X + node("y", "Neg", "x", "^y"),
    "has a cycle": X + node("y", "Merge", "x", "a") + node("a", "Neg", "y"),
    "node 'gone' that it lacks": node("y", "Neg", "gone"),
    "defines 'x' more than once": X + X,
    "has no output 3": ONE + node("y", "Neg", "one:3"),
    "lacks an input or output": X + node("a", "Neg", "x") + node("y", "Neg", "a:1"),
    "function 'gone' that the graph lacks": call("y", "gone"),
    "passes 0 arguments": call("y", "f") + function("f", "n", ["n"]),
    "is in no loop": X + node("y", "Exit", "x"),
    "different loops": X + enter("a", "x") + enter("b", "x", "other") + node("y", "Add", "a", "b"),
    "no value outside its loop": X + enter("y", "x"),
    "needs one bool": X + node("y", "Switch", "x", "x"),
    "a resource is no condition": node("v", "VarHandleOp", dtype=FLOAT)
    + node("y", "If", "v", "v", then_branch=func("f"), else_branch=func("f"))
    + function("f", "n", ["n"]),
    "a Const has no value": node("y", "Const"),
    "needs 4 bytes and has 2": node("y", "Const", value='tensor { dtype: 1 tensor_content: "ab" }'),
    "impossible shape": const("y", 1, [-1]),
    "node 'y': MatMul": X + node("y", "MatMul", "x", "x"),
    "must be a bool": X + node("y", "MatMul", "x", "x", transpose_a="i: 3"),
    "has no value yet": node("v", "VariableV2", dtype=FLOAT) + node("y", "Neg", "v"),
    "assertion failed": const("no", False) + node("y", "Assert", "no", "no"),
    "not a graph in text form": X[:-9],
}


@pytest.mark.parametrize(("message", "text"), DAMAGED.items(), ids=list(DAMAGED))
def test_damage_is_named(message, text):
    with pytest.raises(tfckpt.CheckpointError, match=message) as caught:
        loaded(text).run(["y"], {"x": 1.0} if X in text else {})
    assert "graph.pb" in str(caught.value)


def test_only_what_the_fetches_need_matters():
    broken = node("a", "Neg", "a") + node("b", "Neg", "gone") + node("c", "Mystery")
    assert loaded(broken + X + ONE + node("y", "Neg", "one")).run(["y"])[0].numpy() == -1


def test_a_read_of_no_variable_is_refused():
    with pytest.raises(tfckpt.DataLossError, match="'y' lacks an input"):
        loaded(node("y", "ReadVariableOp")).run("y")


def test_the_sound_graphs_that_the_fuzzer_starts_from():
    model = loaded(restored_variables(), checkpoint={"w": np.ones((4, 2), "float32")})
    assert model.run("y")[0].numpy().tolist() == [[3, 3], [3, 3]]
    assert loaded(listed_rows()).run("y")[0].numpy().tolist() == [[1, 2], [1, 2]]


def test_each_value_is_freed_after_its_last_use():
    chain = "".join(node(f"x{at + 1}", "Neg", f"x{at}") for at in range(50))
    model, x = loaded(placeholder("x0") + chain), eager.constant(np.ones(1 << 18, "float32"))
    model.run("x50", {"x0": x})
    tracemalloc.start()
    try:
        model.run("x50", {"x0": x})
        assert 1 << 20 < tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


def test_constants_are_folded_once_and_variables_are_not():
    text = restored_variables() + const("c", 3.0) + node("root", "Sqrt", "c")
    model = loaded(text + node("z", "Mul", "root", "read"), checkpoint={"w": np.ones((4, 2), "f4")})
    with eager.device(log := eager.LoggingDevice()):
        model.run("z")
    assert ("Sqrt" in str(log.records), "Mul" in str(log.records)) == (False, True)
    for factor in (1, 2):
        model.variables["w"].assign(np.full((4, 2), factor, "f4"))
        assert model.run("z")[0].numpy() == pytest.approx(factor * 3**0.5)


def test_a_very_deep_graph_needs_no_deep_stack():
    chain = "".join(node(f"x{at + 1}", "Neg", f"x{at}") for at in range(3001))
    assert float(loaded(placeholder("x0") + chain).run(["x3001"], {"x0": 2.0})[0]) == -2


@pytest.mark.parametrize(
    ("limit", "graph", "within", "past"),
    [
        ("max_iterations", tf1_loop, 21, 22),
        ("max_iterations", functional_loop, 21, 22),
        ("max_call_depth", recursion, 19, 20),
    ],
)
def test_limits_are_exact_and_adjustable(limit, graph, within, past):
    limits = Limits(**{limit: 20})
    model = loaded(graph(within), limits=limits)
    assert [int(model.run("y")[0]) for _ in range(2)] == [within, within]
    with pytest.raises(tfckpt.LimitError, match=f"{limit}=20"):
        loaded(graph(past), limits=limits).run("y")
    assert int(loaded(graph(past)).run("y")[0]) == past


def test_endless_recursion_is_refused():
    itself = ONE + call("y", "f", "one") + function("f", "n", ["g:output:0"], call("g", "f", "n"))
    for text in (itself, recursion(-1)):
        with pytest.raises(tfckpt.LimitError, match="max_call_depth=64"):
            loaded(text).run("y")
    with pytest.raises(tfckpt.LimitError, match="stack"):
        loaded(recursion(-1), limits=Limits(max_call_depth=10**6)).run("y")


def test_calls_that_multiply_are_refused():
    with pytest.raises(tfckpt.LimitError, match="max_nodes"):
        loaded(doubling_calls(60), limits=Limits(max_nodes=5000)).run("y")


HUGE = const("huge", [10**6, 10**6])
COLUMN = const("column", 1.0, [10**6, 1]) + const("row", 1.0, [1, 10**6])
GREEDY = {
    "Const": const("y", 1.0, [10**6, 10**6]),
    "Fill": HUGE + node("y", "Fill", "huge", "x"),
    "Tile": HUGE + const("cell", [[1.0]]) + node("y", "Tile", "cell", "huge"),
    "BroadcastTo": HUGE + node("y", "BroadcastTo", "x", "huge"),
    "RandomUniform": HUGE + node("y", "RandomUniform", "huge", dtype=FLOAT),
    "Range": const("end", 1e12) + node("y", "Range", "x", "end", "x"),
    "Pad": const("cell", [[1.0]]) + const("by", 10**6, [2, 2]) + node("y", "Pad", "cell", "by"),
    "AddV2": COLUMN + node("y", "AddV2", "column", "row"),
    "MatMul": COLUMN + node("y", "MatMul", "column", "row"),
    "Gather": COLUMN + const("ids", 0, [10**6]) + node("y", "Gather", "row", "ids"),
    "OneHot": const("ids", 0, [10**6])
    + const("n", 10**6)
    + node("y", "OneHot", "ids", "n", "x", "x"),
    "Resize": HUGE
    + const("image", 1.0, [1, 1, 1, 1])
    + node("y", "ResizeBilinear", "image", "huge"),
    "TensorListStack": HUGE
    + ONE
    + node("list", "TensorListReserve", "huge", "one", element_dtype=FLOAT)
    + node("y", "TensorListStack", "list", "huge", element_dtype=FLOAT),
}


@pytest.mark.parametrize("text", GREEDY.values(), ids=list(GREEDY))
def test_a_huge_tensor_is_refused_before_it_is_made(text):
    with pytest.raises(tfckpt.LimitError, match="max_tensor_bytes"):
        loaded(X + text).run(["y"], {"x": 1.0})


def test_the_size_is_checked_at_every_call():
    text = placeholder("dims", "INT32") + X + node("fill", "Fill", "dims", "x")
    model = loaded(
        text + node("y", "MatMul", "x", "x", transpose_b="b: true"),
        limits=Limits(max_tensor_bytes=400),
    )
    assert model.run("fill", {"dims": [100], "x": 1.0})[0].shape == (100,)
    assert model.run("y", {"x": np.ones((10, 1))})[0].shape == (10, 10)
    for fetch, feeds in [("fill", {"dims": [101], "x": 1.0}), ("y", {"x": np.ones((11, 1))})]:
        with pytest.raises(tfckpt.LimitError, match="max_tensor_bytes=400"):
            model.run(fetch, feeds)


def test_unsupported_ops_are_all_named_before_anything_runs(tmp_path):
    text = "".join(
        [
            ONE + const("path", str(tmp_path / "written")) + placeholder("n", "INT32"),
            node("write", "WriteFile", "path", "path") + node("save", "SaveV2", "path"),
            node("fail", "Assert", "one") + node("python", "PyFunc", "one", "^fail"),
            node(
                "y",
                "If",
                "n",
                "python",
                "^write",
                "^save",
                then_branch=func("f"),
                else_branch=func("f"),
            ),
            function("f", "n", ["eager:output:0"], node("eager", "EagerPyFunc", "n")),
        ]
    )
    model = loaded(text)
    assert model.unsupported_ops(["y"], ["n"]) == ["EagerPyFunc", "PyFunc", "SaveV2", "WriteFile"]
    with pytest.raises(tfckpt.UnsupportedError, match="EagerPyFunc, PyFunc, SaveV2, WriteFile"):
        model.run(["y"], {"n": 1})
    assert not list(tmp_path.iterdir())


def test_a_missing_op_can_be_registered(scratch_ops):
    model = loaded(X + node("y", "Triple", "x"))
    assert model.unsupported_ops(["y"], ["x"]) == ["Triple"]
    eager.register_op("Triple(x: T) -> y: T", lambda x: 3 * x)
    assert float(model.run("y", {"x": 2.0})[0]) == 6


@pytest.fixture
def reader(tmp_path):
    """A model in a folder that reads the file that it is told to, beside a secret."""
    (tmp_path / "model/assets").mkdir(parents=True)
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "model/.hidden").write_text("secret")
    (tmp_path / "model/assets/words").write_text("words")
    (tmp_path / "model/graph.pbtxt").write_text(
        placeholder("x", "STRING") + node("y", "ReadFile", "x")
    )
    model = tfckpt.load_model(tmp_path / "model")
    return lambda path: model.run("y", {"x": str(path)})[0].numpy()


@pytest.mark.parametrize("path", ["words", "assets/words", "/home/author/words", r"C:\data\words"])
def test_a_model_reads_its_own_assets(reader, path):
    assert reader(path) == b"words"


@pytest.mark.parametrize(
    "path", ["{}/secret", "../secret", "assets/../../secret", ".hidden", "link", ""]
)
def test_a_model_reads_nothing_else(reader, tmp_path, path):
    (tmp_path / "model/assets/link").symlink_to(tmp_path / "secret")
    with pytest.raises(tfckpt.UnsupportedError, match="may not read outside"):
        reader(path.format(tmp_path))
    with (
        pytest.raises(tfckpt.UnsupportedError, match="may not read outside"),
        eager.AsyncExecutor(),
    ):
        reader(path.format(tmp_path))


@needs_posix("symbolic links")
def test_a_model_cache_of_links_works(tmp_path):
    (tmp_path / "blobs").mkdir()
    (tmp_path / "snapshot/assets").mkdir(parents=True)
    files = {
        "saved_model.pb": const("x", "words") + node("y", "ReadFile", "x"),
        "assets/words": "hi",
    }
    for number, (name, content) in enumerate(files.items()):
        (tmp_path / f"blobs/{number}").write_text(content)
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / f"blobs/{number}")
    assert tfckpt.load_model(tmp_path / "snapshot").run("y")[0].numpy() == b"hi"


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "needs a value for 'ids'"),
        ({"idz": [[1, 2, 3, 4]]}, "no input 'idz'. It takes 'ids'"),
        ({"ids": [1, 2, 3, 4]}, r"'ids' must be int32\[\?, 4\], not int32\[4\]"),
        ({"ids": [[0.5, 1, 2, 3]]}, "'ids'.*cannot be converted to int32"),
        ({"ids": [[2**40, 1, 2, 3]]}, "'ids'.*out of the range of int32"),
        ({"ids": eager.constant([[1, 2, 3, 4]], "int64")}, "'ids' must be int32, not int64"),
        ({"ids": [[1, 2, 3, 100]]}, "embedding.*100"),
    ],
)
def test_wrong_inputs_are_named(samples, inputs, message):
    with pytest.raises(tfckpt.InvalidArgumentError, match=message):
        tfckpt.load_model(samples / "saved_model").signatures["serving_default"](**inputs)


def test_wrong_names_get_a_suggestion(samples):
    with pytest.raises(KeyError, match="Did you mean 'serving_default'"):
        tfckpt.load_model(samples / "saved_model").signatures["serving"]
    model = tfckpt.load_model(samples / "v2")
    with pytest.raises(KeyError, match="Did you mean 'logits'"):
        model.run(["logist:0"])
    with pytest.raises(KeyError, match="has 1 output"):
        model.run(["logits:1"])


def test_an_untaken_branch_has_no_value():
    model = loaded(X + placeholder("flag", "BOOL") + node("y", "Switch", "x", "flag"))
    assert float(model.run("y:1", {"x": 1.0, "flag": True})[0]) == 1
    with pytest.raises(
        tfckpt.InvalidArgumentError, match="'y:0' is in a branch that was not taken"
    ):
        model.run("y:0", {"x": 1.0, "flag": True})


@pytest.mark.parametrize(("producer", "fits"), [(21, True), (22, False)])
def test_an_old_placeholder_without_dimensions_takes_any_shape(producer, fits):
    model = loaded(node("x", "Placeholder", dtype=FLOAT, shape="shape {}") + f"version: {producer}")
    assert (model.placeholders["x:0"].shape is None) == fits


def test_missing_pieces_are_named(samples, tmp_path):
    shutil.copy(samples / "saved_model/saved_model.pb", tmp_path)
    for path, message in [
        (tmp_path, "checkpoint is not beside it"),
        (samples / "object", "weights, but no graph"),
        (samples / "saved_modl", "Did you mean 'saved_model'"),
    ]:
        with pytest.raises(FileNotFoundError, match=message):
            tfckpt.load_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output/bias": None}, "no tensor 'output/bias'"),
        ({"output/bias": np.zeros(1, "float32")}, r"float32\[3\] in the graph, but float32\[1\]"),
        ({"output/bias": np.zeros(3)}, r"but float64\[3\]"),
        ({"embedding": np.zeros((200, 16), "float32")}, "restores the slice"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(samples, change, message):
    weights = {k: v for k, v in (tfckpt.load(samples / "v1") | change).items() if v is not None}
    with pytest.raises(tfckpt.CheckpointError, match=message):
        tfckpt.load_model(samples / "v2", checkpoint=weights).run(
            "logits", {"ids": [[0, 30, 60, 90]]}
        )


def test_random_damage_gives_only_our_errors(samples, tmp_path):
    shutil.copytree(samples / "saved_model", tmp_path, dirs_exist_ok=True)
    sound, generator, refused = (tmp_path / "saved_model.pb").read_bytes(), random.Random(0), 0
    for _ in range(150):
        damaged = bytearray(sound)
        for _ in range(20):
            damaged[generator.randrange(len(sound))] ^= 1
        (tmp_path / "saved_model.pb").write_bytes(damaged)
        try:
            tfckpt.load_model(tmp_path).signatures["serving_default"](ids=[[1, 2, 3, 4]])
        except tfckpt.CheckpointError:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize("rows", [1000, 100_000])
def test_an_output_whose_size_depends_on_values_is_limited(rows):
    model = loaded(X + node("y", "Where", "x"), limits=Limits(max_tensor_bytes=8 * rows))
    assert model.run(["y"], {"x": np.zeros((rows, 1), "f")})[0].shape == (0, 2)
    with pytest.raises(tfckpt.LimitError, match="max_tensor_bytes"):
        model.run(["y"], {"x": np.ones((rows, 1), "f")})
