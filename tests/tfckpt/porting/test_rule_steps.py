"""Arithmetic in new names, and the steps that rearrange gates and cut tensors, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import tfckpt

X = np.random.default_rng(5).normal(size=(4, 6, 3)).astype("float32")


@pytest.fixture
def port(tmp_path):
    def run(rules, source, version="version = 2"):
        (tmp_path / "rules.toml").write_text(f"{version}\n[[rule]]\n{rules}")
        report = tfckpt.port(source, tmp_path / "out.safetensors", rules=tmp_path / "rules.toml")
        return tfckpt.load(report.path), report

    return run


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (r"layer.{2*\1}", ["layer.0", "layer.6", "layer.20"]),
        (r"{ (n + 2) * 2 - 2 }/\2", ["2/w", "8/w", "22/w"]),
        (r"{\g<n> // 4}.{\1 % 4}", ["0.0", "0.3", "2.2"]),
        (r"{-\1 + 11:03}", ["011", "008", "001"]),
        (r"{{\1}}\1{n}", ["{}0", "{3}33", "{10}1010"]),
    ],
)
def test_arithmetic_on_captured_numbers(port, name, expected):
    source = {"conv/w": X[0], "conv_3/w": X[1], "conv_10/w": X[2]}
    found, _ = port(f"match = 'conv(?:_(?P<n>\\d+))?/(w)'\nrename = '{name}'", source)
    np.testing.assert_equal(found, dict(zip(expected, source.values(), strict=True)))


@pytest.mark.parametrize("version", ["version = 1", ""])
def test_braces_stay_text_in_version_1_and_a_note_says_so(port, version):
    found, report = port("match = 'a(1)'\nrename = 'b{2*\\1}'", {"a1": X}, version)
    assert list(found) == ["b{2*1}"]
    assert "line 4, rule 1" in report.notes[0]
    assert "version = 2" in report.notes[0]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (r"{\1 - 2}", "is -1 for 'a1'"),
        (r"{2 // (\1 - 1)}", "divides by zero"),
        (r"{\2 + 1}", "needs a number, but 'a1' has 'a'"),
        (r"{\3}", "group 3, which the pattern lacks"),
        (r"{N}", "group N, which the pattern lacks"),
        (r"{1}", r"uses no group"),
        (r"{\1 / 2}", "may hold only"),
        (r"{9 ** \1}", "may hold only"),
        (r"{2\1}", "may hold only"),
        (r"{\1 + 0.5}", "may hold only"),
        (r'{\1("")}', "may hold only"),
        (r'{__import__("os")}', "which the pattern lacks"),
        (r"{\1:99999}", "only a width"),
        (r"{\1", "no partner"),
        (r"${1}", r"a group is written \\1"),
        ("{" + "-" * 300 + r"\1}", "200 characters"),
    ],
)
def test_what_is_not_arithmetic_is_refused(port, name, message):
    with pytest.raises(tfckpt.InvalidArgumentError, match=f"line 4, rule 1: .*{message}"):
        port(f"match = '(?=.(1))(a)1'\nrename = '{name}'", {"a1": X})


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("slice = '1:'", X[1:]),
        ("slice = '[..., :-1]'", X[..., :-1]),
        ("slice = '-1, 2:5'", X[-1, 2:5]),
        ("slice = '0, 0, 0'", X[0, 0, 0]),
        ("slice = '::-1, ..., 1'", X[::-1, ..., 1]),
        ("slice = ':, 1::2, 2:0:-1'", X[:, 1::2, 2:0:-1]),
        ("reorder = [1, 0, 2]\naxis = -2", X[:, [2, 3, 0, 1, 4, 5]]),
        ("reorder = [1, 2, 0]\naxis = 2", X[..., [1, 2, 0]]),
        ("add = 1", X + 1),
        ("add = [0, 0.5]", X + np.float32([0, 0, 0.5, 0.5])[:, None, None]),
        ("transpose = [1, 0, 2]\nslice = ':2'", X.transpose(1, 0, 2)[:2]),
        (
            "steps = [{reshape = [2, 2, -1]}, {transpose = [1, 0, 2]}, {reshape = [4, -1]}, "
            "{reorder = [1, 0], axis = 1}]\ntranspose = true",
            np.roll(X[[0, 2, 1, 3]].reshape(4, 18), 9, 1).T,
        ),
    ],
)
def test_a_step_does_what_numpy_does(port, tmp_path, steps, expected):
    tfckpt.save(tmp_path / "source", {"x": X}, partitions={"x": (2, 1)})
    found, _ = port(f"match = 'x'\n{steps}", tmp_path / "source")
    np.testing.assert_array_equal(found["x"], expected, strict=True)


def test_sums_constants_and_tensors_that_serve_twice(port):
    a, b = X.astype(ml_dtypes.bfloat16)[:2]
    rules = """match = 'a'\nrename = 'row'\nslice = '0'\nadd = 1.0\nreuse = true
        [[rule]]\nsum = ['a', 'b']\nrename = 'both'
        [[rule]]\nfill = 0\nshape = []\ndtype = 'int64'\nrename = 'count'
        [[rule]]\nfill = 0.5\nshape = [2, 3]\nrename = 'halves'"""
    found, report = port(rules, {"a": a, "b": b})
    expected = {"row": a[0] + a.dtype.type(1), "both": a + b, "count": np.int64(0)}
    expected["halves"] = np.full((2, 3), 0.5, "float32")
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, strict=True)
    assert report["both"].sources == ("a", "b")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("match = 'x'\nslice = '1;'", "NumPy's notation"),
        ("match = 'x'\nslice = '::0'", "NumPy's notation"),
        ("match = 'x'\nslice = '..., ...'", "NumPy's notation"),
        ("match = 'x'\nslice = [1, 2]", "NumPy's notation"),
        ("match = 'x'\nslice = ':5'", r"cannot slice 'x' .*\[4, 6, 3\].* no position 5"),
        ("match = 'x'\nslice = '4'", "no position 4"),
        ("match = 'x'\nslice = '2:2'", "nothing would be left"),
        ("match = 'x'\nslice = ':, :, :, 0'", "no axis 3"),
        ("match = 'x'\nreorder = [0, 0]", "each once"),
        ("match = 'x'\nreorder = [0, 2, 1]", "does not divide into 3 equal parts"),
        ("match = 'n'\nadd = 0.5", "cannot add to 'n' .* only for floats"),
        ("match = 'x'\nadd = nan", "must be a number"),
        ("match = 'x'\nsteps = [{split = ['a', 'b']}]", "each of steps has one of"),
        ("match = 'x'\nsteps = [{reshape = [5]}]", "do not fill"),
        ("match = 'x'\nsteps = [{slice = '1', axis = 1}]", "axis goes with"),
        ("match = 'x'\nshape = [1]", "shape goes with fill"),
        ("rename = 'y'\nsum = ['x', 'n']", "one shape and one dtype"),
        ("rename = 'y'\nfill = 0", "needs a shape"),
        ("rename = 'y'\nshape = [99999, 99999]\nfill = 0", "at most"),
        ("rename = 'y'\nfill = 300\nshape = []\ndtype = 'int8'", "int8 cannot hold 300"),
        ("rename = 'y'\ndtype = 'string'\nfill = 0\nshape = []", "no dtype of floats"),
    ],
)
def test_a_step_that_does_not_fit_is_refused_with_its_line(port, rule, message):
    with pytest.raises(tfckpt.InvalidArgumentError, match=f"line 4, rule 1: .*{message}"):
        port(rule, {"x": X, "n": np.arange(3)})
