"""Using the results of `stats`, `diff` and `port`, and calling those functions wrongly."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import tfckpt

MANY = {f"encoder/layer_{n}/attention/kernel": np.full((2, 3), float(n)) for n in range(500)}


@pytest.fixture
def run(tmp_path):
    for step, value in enumerate([1.0, np.nan]):
        tfckpt.save(tmp_path / f"model-{step}", {**dict.fromkeys(MANY, value), "fine": 1.0})
    return tmp_path


def test_reprs_fit_a_screen(run):
    results = [
        tfckpt.stats(MANY),
        tfckpt.stats(run, all_steps=True),
        tfckpt.diff(MANY, {f"new/{name}": value for name, value in MANY.items()}),
        tfckpt.diff({"text": b"a" * 10_000}, {"text": b"b" * 10_000}).values[0],
        tfckpt.port(MANY, run / "out.npz", to="torch", dry_run=True),
    ]
    assert max(len(repr(result)) for result in results) < 24 * 80
    assert "'encoder/layer_0/attention/kernel'" in repr(results[0])
    assert "and 497 more" in repr(results[0])


def test_statistics_are_indexed_by_name():
    result = tfckpt.stats(MANY)
    assert {name: result[name].mean for name in result} == {k: v.mean() for k, v in MANY.items()}
    assert "encoder/layer_7/attention/kernel" in result and "kernel" not in result
    with pytest.raises(KeyError, match="Did you mean 'encoder/layer_7/attention/kernel'"):
        result["layer_7/"]
    with pytest.raises(tfckpt.InvalidArgumentError, match="indexed by a tensor's name"):
        result[0]
    assert pickle.loads(pickle.dumps(result)) == result
    assert list(dataclasses.asdict(result)) == ["path", "format", "finite", "tensors"]
    assert tfckpt.stats(MANY, exclude="*")  # A result without rows is true, as it always was.


def test_a_history_holds_the_tensors_that_went_bad(run):
    history = tfckpt.stats(run, all_steps=True)
    assert {name: history[name].step for name in history} == dict.fromkeys(MANY, 1)
    with pytest.raises(KeyError, match="no tensor named 'fine' went bad"):
        history["fine"]


def test_a_comparison_gathers_the_rows_of_a_name():
    a = {"same": 1, "old": np.arange(5), "both": np.float32(1), "grown": np.zeros(2)}
    b = {"same": 1, "new": np.arange(5), "both": np.float64(3), "grown": np.zeros(3)}
    result = tfckpt.diff(a, b)
    assert list(result) == ["both", "grown", "new", "old"]
    assert (result["both"].dtype.b, result["both"].values.largest) == ("float64", 2)
    assert (result["grown"].shape.b, result["grown"].only_in) == ((3,), None)
    assert (result["old"].only_in, result["new"].only_in) == ("a", "b")
    assert result["old"].rename == result["new"].rename == tfckpt.Rename("old", "new", "equal")
    with pytest.raises(KeyError, match="no difference"):
        result["same"]


def test_stats_includes_and_excludes(samples, run, cli):
    chosen = tfckpt.stats(samples / "v1", "embedding", include=["*/bias"], exclude="output/*")
    assert list(chosen) == ["embedding", "hidden/bias"]
    assert tfckpt.stats(run, all_steps=True, exclude="encoder/*").finite
    assert tfckpt.stats(run, all_steps=True, include="fine").finite
    printed = cli("stats", samples / "v1", "--include", "*/bias", "--exclude", "out*", "--json")
    assert [row["name"] for row in json.loads(printed.stdout)["tensors"]] == ["hidden/bias"]
    assert cli("stats", run, "--all-steps", "--check").exit_code == 1
    assert cli("stats", run, "--all-steps", "--check", "--exclude", "encoder/*").exit_code == 0


@pytest.mark.parametrize(
    ("function", "keywords", "shown"),
    [
        ("stats", {"glob": 3}, 'glob="'),
        ("stats", {"exclude": [None]}, 'exclude="'),
        ("stats", {"progress": True}, "progress=lambda done, total"),
        ("report", {"progress": True}, "progress=lambda done, total"),
        ("diff", {"b": MANY, "atol": "1e-6"}, "atol=1e-6"),
        ("diff", {"b": MANY, "include": True}, 'include="'),
        ("report", {"output": None}, 'output="report.html"'),
        ("port", {"dst": "m.npz", "to": "torch", "settings": "kind=dense"}, 'settings={"'),
        ("port", {"dst": "m.npz", "rules": {"a": "b"}}, 'rules="my_model.toml"'),
        ("port", {"dst": "m.npz", "to": "torch", "keep": "a"}, "keep= goes only with like="),
        ("port", {"dst": "m.npz", "to": "jax"}, "give to= one of 'transformers'"),
    ],
)
def test_a_wrong_argument_shows_the_right_form(function, keywords, shown, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfckpt.InvalidArgumentError) as refusal:
        getattr(tfckpt, function)(MANY, **keywords)
    assert shown in str(refusal.value) and "--" not in str(refusal.value)
