"""Rules files and the lazy layouts under them, against NumPy."""

import json

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from tfckpt.porting import layouts
from tfckpt.reading.source import checkpoint_of
from tfckpt_formats.core.boxes import Box

generator = np.random.default_rng(4)
TENSORS = {
    f"block_{block}/{name}": generator.normal(size=shape).astype("float32")
    for block in range(2)
    for name, shape in [("q", (4, 3)), ("k", (4, 2)), ("fused", (2, 3, 6)), ("noise", ())]
}
RULES = r"""
separator = "."

[[rule]]
concatenate = ['block_(\d)/q', 'block_(\d)/k']
axis = 1
rename = 'h/\1/qk'
transpose = true

[[rule]]
match = 'block_(?P<n>\d)/fused'
reshape = [-1, "d2"]
split = ['h/\g<n>/a', 'h/\g<n>/b']
sizes = [2, 4]
axis = -1
transpose = [1, 0]

[[rule]]
match = 'block_0/noise'

[[rule]]
match = '.*/noise'
drop = true
"""


@pytest.fixture
def port(tmp_path):
    def run(rules, source=TENSORS, name="out.npz", **options):
        (tmp_path / "rules.toml").write_bytes(rules if isinstance(rules, bytes) else rules.encode())
        return tfckpt.port(source, tmp_path / name, rules=tmp_path / "rules.toml", **options)

    return run


@pytest.mark.parametrize(
    "rules", [RULES, RULES.replace("\n", "\r\n").encode("utf-8-sig")], ids=["plain", "windows"]
)
def test_every_step_does_what_numpy_does(port, tmp_path, rules):
    tfckpt.save(tmp_path / "source", TENSORS, partitions={"*/q": 2, "*/fused": (3, 2)})
    report = port(rules, tmp_path / "source")
    expected = {"block_0.noise": TENSORS["block_0/noise"]}
    for n in range(2):
        q, k, fused = (TENSORS[f"block_{n}/{name}"] for name in ("q", "k", "fused"))
        a, b = np.split(fused.reshape(6, 6), [2], -1)
        expected |= {f"h.{n}.qk": np.hstack([q, k]).T, f"h.{n}.a": a.T, f"h.{n}.b": b.T}
    np.testing.assert_equal(dict(np.load(tmp_path / "out.npz")), expected)
    assert report.dropped == {"block_1/noise": "by rule 4"}


def test_tensorflow_reads_the_result_as_whole_tensors(tf, port, tmp_path):
    port(RULES.replace("transpose = true", ""), name="new/model.ckpt")
    found = tf.train.load_variable(str(tmp_path / "new/model.ckpt"), "h.1.qk")
    np.testing.assert_array_equal(found, np.hstack([TENSORS["block_1/q"], TENSORS["block_1/k"]]))
    assert not tfckpt.load_checkpoint(tmp_path / "new")["h.1.qk"].partitioned


@pytest.mark.parametrize("name", ["out.safetensors", "out.h5", "out.ckpt"])
def test_large_tensors_come_out_right_in_any_writers_order(port, tmp_path, name):
    shapes = {"z": (3001, 2900), "m": (3, 3, 70, 130), **{f"a{n}": (900, 1300) for n in range(9)}}
    values = {key: generator.random(shape, np.float32) for key, shape in shapes.items()}
    rules = (
        "[[rule]]\nmatch = 'm'\ntranspose = [3, 2, 0, 1]\n[[rule]]\nmatch = '.*'\ntranspose = true"
    )
    port(rules, values, name, sync=False)
    found = tfckpt.load(tmp_path / name)
    assert np.array_equal(found.pop("m"), values.pop("m").transpose(3, 2, 0, 1))
    assert all(np.array_equal(found[key], value.T) for key, value in values.items())


def test_damage_that_is_met_while_reading_ahead_stops_the_port(port, tmp_path):
    tfckpt.save(tmp_path / "source", {"a": np.ones((300, 300)), "b": np.ones((300, 300))})
    data = tmp_path / "source.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-1] + b"x")
    with pytest.raises(tfckpt.DataLossError, match="'b'"):
        port("[[rule]]\nmatch = '.'\ntranspose = true", tmp_path / "source")
    assert not (tmp_path / "out.npz").exists()


def test_what_no_rule_takes_is_listed_and_nothing_is_written(port, tmp_path):
    with pytest.raises(tfckpt.UnsupportedError) as refusal:
        port("[[rule]]\nmatch = '.*/(q|k|noise)'")
    assert str(refusal.value).splitlines()[1:3] == [
        f"  'block_{n}/fused' [2, 3, 6]" for n in (0, 1)
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["rules.toml"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("axis = 1", "axis 1", r"not valid TOML.*line 6"),
        (r"'h/\1/qk'", r'"h/\1/qk"', "line 7.*single quotes"),
        ("transpose = true", "transpos = true", "line 8, rule 1: .* Did you mean 'transpose'"),
        ("transpose = true", "transpose = 'yes'", "line 8, rule 1: transpose is 'yes'"),
        ("transpose = true", "separator = '.'", "line 8, rule 1: .* above the first"),
        ('separator = "."', "version = 3", "line 2: version is 3"),
        ("axis = 1", "axis = 0", "line 5, rule 1: cannot concatenate 'block_0/q'"),
        ("axis = 1", "axis = 2", "line 5, rule 1: .* no axis 2"),
        (r"(\d)/k'", r"(0)/k'", "line 5, rule 1: each pattern must .* 'block_1/q'"),
        (r"(\d)/k'", r"\d/k'", "line 5, rule 1: each pattern needs the same groups"),
        (r"h/\1/qk", r"h/\2/qk", "line 7, rule 1: .*invalid group reference 2"),
        (r"h/\1/qk", "h/$1/qk", r"line 7, rule 1: a group is written \\1"),
        (r"h/\1/qk", "h/${1}/qk", r"line 7, rule 1: a group is written \\1"),
        (r"h/\1/qk", "qk", "line 7, rule 1: .* the same name, 'qk'"),
        ('[-1, "d2"]', "[5, -1]", r"line 12, rule 2: cannot reshape 'block_0/fused' .*\[2, 3, 6\]"),
        ('[-1, "d2"]', '[-1, "d3"]', "line 12, rule 2: .* no axis for d3"),
        ('[-1, "d2"]', "[-1, -1]", "line 12, rule 2: only one size"),
        ("[2, 4]", "[2, 3]", "line 13, rule 2: cannot split"),
        ("[2, 4]", "[6]", "line 14, rule 2: sizes needs one size for each"),
        ("[1, 0]", "[1, 1]", "line 16, rule 2: .* each of its axes once"),
        ("'block_0/noise'", "'block_0/nois'", "line 19, rule 3: .* Did you mean 'block_0/noise'"),
        ("'block_0/noise'", "'block_0/q'", "line 19, rule 3: .* only what is taken"),
        ("match = 'block_0/noise'", "rename = 'a'", "line 18, rule 3: a rule needs either match"),
        ("'.*/noise'", "'*/noise'", r"line 22, rule 4: .*write \.\* and not \*"),
        ("drop = true", "drop = true\nrename = 'a'", "line 24, rule 4: a rule that drops"),
        ("[[rule]]", "[[rules]]", "line 4: there is no key 'rules' here. Did you mean 'rule'"),
    ],
)
def test_a_mistake_is_reported_with_its_place(port, old, new, message):
    assert old in RULES
    with pytest.raises(tfckpt.InvalidArgumentError, match=rf"rules\.toml.*{message}"):
        port(RULES.replace(old, new))


@pytest.mark.parametrize(
    ("setting", "first"), [("names = 'variable'", "hidden"), ("", "model/layer_with_weights-1")]
)
def test_object_based_checkpoints_match_by_key_or_variable(port, samples, setting, first):
    report = port(f"{setting}\n[[rule]]\nmatch = '.*'", samples / "object")
    assert f"{first}/kernel" in [tensor.name for tensor in report.tensors]
    assert len(report.tensors) == 5


def test_rules_go_before_a_target(port, samples, tmp_path):
    port("[[rule]]\nmatch = 'embedding'\nrename = 'table'", samples / "v1", to="torch")
    assert np.load(tmp_path / "out.npz").files[:2] == ["table", "hidden.weight"]


def test_the_shipped_rules_serve_by_name(corpus, tmp_path):
    report = tfckpt.port(corpus / "real/tf1-bert-tiny", tmp_path / "out.npz", rules="bert")
    assert "cls.predictions.bias" in [tensor.name for tensor in report.tensors]


def test_shipped_rules_blame_the_checkpoint_and_not_their_own_lines(samples, tmp_path):
    with pytest.raises(tfckpt.UnsupportedError, match="not a usual bert checkpoint") as refusal:
        tfckpt.port(samples / "v1", tmp_path / "out.npz", rules="bert")
    assert ".toml" not in str(refusal.value)


def test_the_command_prints_a_table_or_json_and_needs_force(cli, samples, tmp_path):
    arguments = "port", samples / "v2", tmp_path / "out.safetensors", "--to", "torch"
    rows = [line.split("\t") for line in cli(*arguments, "--dry-run").stdout.splitlines()]
    assert ["hidden/kernel", "hidden.weight", "[32, 16]", "transpose"] in rows
    assert ["hidden/kernel/Adam", "-", "", "dropped: optimizer state"] in rows
    assert not list(tmp_path.iterdir())
    report = json.loads(cli(*arguments, "--json").stdout)
    assert report["written"]
    assert report["modules"]["hidden"] == "nn.Linear(16, 32)"
    assert "--force" in cli(*arguments).stderr
    assert cli(*arguments, "--force").exit_code == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "say what to port to"),
        (["--rules", "absent.toml"], "no such rules file"),
        (["--to", "torch", "--keep", "head.*"], "--keep goes only with --like"),
        (["--to", "torch", "--use-ema"], "no moving averages"),
        (["--to", "torch", "--exclude", "hiden/*"], "matches no tensor"),
    ],
)
def test_bad_requests_exit_2(cli, samples, tmp_path, flags, message):
    result = cli("port", samples / "v1", tmp_path / "out.npz", *flags)
    assert result.exit_code == 2
    assert message in result.stderr


@given(st.data())
def test_any_window_of_any_chain_of_layouts_is_numpys(data):
    def draw_between(low, high):
        return data.draw(st.integers(low, high))

    value = np.arange(360).reshape(3, 4, 5, 6)
    tensor = checkpoint_of({"x": value}).tensors["x"]
    for step in data.draw(st.lists(st.sampled_from("trs"), min_size=1, max_size=4)):
        if step == "t":
            axes = data.draw(st.permutations(range(value.ndim)))
            value, tensor = value.transpose(axes), layouts.transposed(tensor, axes)
        elif step == "r":
            shape = data.draw(st.sampled_from([(360,), (1, 40, 9), (2, 2, 90), (15, 1, 8, 3)]))
            value, tensor = value.reshape(shape), layouts.reshaped(tensor, shape)
        else:
            axis = draw_between(0, value.ndim - 1)
            cut = draw_between(0, value.shape[axis])
            parts = layouts.split(tensor, [cut, value.shape[axis] - cut], axis)
            value, tensor = np.roll(value, -cut, axis), layouts.concatenated(parts[::-1], axis)
    start = tuple(draw_between(0, size - 1) for size in value.shape)
    sizes = tuple(draw_between(1, n - first) for n, first in zip(value.shape, start, strict=True))
    np.testing.assert_array_equal(tensor.read(Box(start, sizes)), value[Box(start, sizes).index])
    np.testing.assert_array_equal(np.concatenate(list(tensor.chunks(400))), value.ravel())
