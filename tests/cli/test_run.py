"""`tfckpt run` and `tfckpt signatures`."""

import json
import shutil

import numpy as np
import pytest

from support.graphs import assert_close, const, node, placeholder


@pytest.fixture(autouse=True)
def in_a_copy_of_the_samples(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "samples"))


def expected(name):
    return np.load("data.npz")[name][:4]


@pytest.mark.parametrize("value", ["ids.npy", "data.npz", "data.npz[ids]", "JSON"])
def test_each_way_to_give_an_input(cli, value):
    value = value.replace("JSON", str(np.load("ids.npy").tolist()))
    result = json.loads(cli("run", "saved_model", "--input", f"ids={value}", "--json").stdout)
    logits = result["outputs"]["logits"]
    assert (result["signature"], logits["dtype"]) == ("serving_default", "float32")
    assert_close([np.float32(logits["values"][:4])], [expected("keras_logits")])


def test_fetches_go_to_a_file_that_numpy_reads(cli):
    words = ["run", "v2", "--input", "ids:0=ids.npy", "--fetch", "logits:0", "-o", "out.npz"]
    assert cli(*words).exit_code == 0
    assert_close([np.load("out.npz")["logits:0"]], [expected("logits")])
    again = cli(*words)
    assert (again.exit_code, "--force" in again.stderr) == (2, True)
    assert cli(*words, "--force", "--fetch", "activations").exit_code == 0
    assert np.load("out.npz")["activations"].shape == (4, 32)


def test_an_activation_inside_a_signature(cli):
    result = cli("run", "saved_model", "-i", "ids=ids.npy", "--fetch", "hidden/Relu")
    assert result.stdout.startswith("hidden/Relu  float32 [4, 32]\n[[")


def test_strings_go_in_and_out(cli, tmp_path):
    (tmp_path / "g.pbtxt").write_text(placeholder("x", "STRING") + node("y", "Identity", "x"))
    np.save("words.npy", ["é", "\x1b[2J"])
    for value in ("words.npy", '["é", "\\u001b[2J"]'):
        words = ["run", tmp_path / "g.pbtxt", "-i", f"x={value}", "--fetch", "y"]
        assert json.loads(cli(*words, "--json").stdout)["outputs"]["y"]["values"] == [
            "é",
            "\x1b[2J",
        ]
        assert "\x1b" not in cli(*words).stdout
    assert cli(*words, "-o", "out.npz").exit_code == 0
    assert np.load("out.npz")["y"].tolist() == ["é".encode(), b"\x1b[2J"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("saved_model", "needs a value for 'ids'"),
        ("saved_model -i ids", "NAME=VALUE"),
        ("saved_model -i ids=gone.npy", "gone.npy: there is no such file"),
        ("saved_model -i ids=hello", "quote it as JSON"),
        ("saved_model -i ids=[[1,2", "not JSON"),
        ("saved_model -i ids=pickled.npy", "never unpickled"),
        ("saved_model -i ids=ids.npy --signature serve", "It has 'serving_default'"),
        ("saved_model -i ids=ids.npy --max-tensor-bytes 100B", "max_tensor_bytes=100"),
        ("saved_model -i ids=ids.npy --tags train", "no graph has the tags"),
        ("v2 -i ids=ids.npy", "--fetch"),
    ],
)
def test_mistakes_are_explained(cli, words, message):
    np.save("pickled.npy", np.array([{}], object))
    result = cli("run", *words.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_signatures(cli):
    [signature] = json.loads(cli("signatures", "saved_model", "--json").stdout)[
        "signatures"
    ].values()
    assert signature["inputs"]["ids"] == {
        "dtype": "int32",
        "shape": [None, 4],
        "tensor": "serving_default_ids:0",
    }
    assert (signature["supported"], signature["unsupported_ops"]) == (True, [])
    assert "output\tlogits\tfloat32\t[?, 3]" in cli("signatures", "saved_model").stdout
    assert "/hidden/Relu\tRelu" in cli("signatures", "saved_model", "--nodes").stdout


def test_an_unsupported_signature_is_a_finding(cli, tmp_path):
    graph = const("x", 1.0) + node("a", "Mystery", "x") + node("y", "PyFunc", "a")
    output = 'outputs { key: "y" value { name: "y:0" dtype: DT_FLOAT } }'
    signature = f'signature_def {{ key: "odd" value {{ {output} }} }}'
    (tmp_path / "saved_model.pbtxt").write_text(
        f"meta_graphs {{ graph_def {{ {graph} }} {signature} }}"
    )
    result = cli("signatures", tmp_path)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (
        1,
        "odd: unsupported ops: Mystery, PyFunc",
    )

    (tmp_path / "frozen.pbtxt").write_text(graph)
    found = json.loads(cli("signatures", tmp_path / "frozen.pbtxt", "--json").stdout)
    assert found["ends"] == {"y": ["Mystery", "PyFunc"]}


def test_a_kernel_that_refuses_a_size_names_the_flag(cli, tmp_path):
    np.save(tmp_path / "x.npy", np.ones(100_000, "f"))
    (tmp_path / "g.pbtxt").write_text(placeholder("x") + node("y", "Where", "x"))
    words = ["--fetch", "y", "--input", f"x={tmp_path / 'x.npy'}", "--max-tensor-bytes", "500KB"]
    assert "raise it: --max-tensor-bytes" in cli("run", tmp_path / "g.pbtxt", *words).stderr
