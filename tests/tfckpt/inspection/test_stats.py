"""`stats` against NumPy in float64, and against exact arithmetic where that would round."""

import json
import math
import statistics

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from support.checkpoints import flip
from support.damage import DATA

RANDOM = np.random.default_rng(0)


def measured(value):
    return tfckpt.stats({"x": value}).tensors[0]


def assert_describes(found, value):
    wide = np.asarray(value).astype(np.float64).ravel()
    finite = wide[np.isfinite(wide)]
    assert (found.count, found.zeros) == (wide.size, (wide == 0).sum())
    assert (found.nan, found.inf) == (np.isnan(wide).sum(), np.isinf(wide).sum())
    assert (found.min, found.max) == (finite.min(), finite.max())
    expected = finite.mean(), finite.std(), np.linalg.norm(finite)
    assert (found.mean, found.std, found.norm) == pytest.approx(expected, rel=1e-9, abs=1e-12)
    assert sum(found.histogram) == finite.size
    assert list(found.histogram) == np.histogram(finite, 32)[0].tolist()


@pytest.mark.parametrize("size", [50, 300_001])
@pytest.mark.parametrize(
    "dtype",
    ["f2", "f4", "f8", "i1", "u1", "i8", "?", ml_dtypes.bfloat16, ml_dtypes.float8_e5m2],
)
def test_every_kind_of_number(dtype, size):
    value = np.random.default_rng(1).normal(size=size) * 30
    value = (value > 0 if dtype == "?" else abs(value) if dtype == "u1" else value).astype(dtype)
    assert_describes(measured(value), value)


@pytest.mark.parametrize("offset", [0, 5, -5])
def test_many_small_tensors_with_non_finite_values(offset):
    values = {f"t{n:03}": RANDOM.uniform(-1, 1, size=(4, 5)) + offset for n in range(200)}
    values["t007"][0, :4] = np.nan, np.inf, -np.inf, 0
    result = tfckpt.stats(values)
    assert not result.finite
    for found, value in zip(result.tensors, values.values(), strict=True):
        assert_describes(found, value)


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.h5", "m.npz"])
def test_a_large_partitioned_tensor_in_any_format(tmp_path, name):
    value = RANDOM.normal(size=(1500, 1500)).astype("f4")
    value[:100], value[-1, -1] = np.nan, np.inf
    path = tfckpt.save(tmp_path / name, {"w": value}, partitions={"w": (3, 1)}, sync=False)
    assert_describes(tfckpt.stats(path).tensors[0], value)


@pytest.mark.parametrize(
    "value",
    [
        1e15 + RANDOM.normal(size=1000),
        (1e6 + RANDOM.normal(size=1000)).astype("f4"),
        np.full(1000, 60_000, "f2") - np.arange(1000, dtype="f2"),
        2**62 + RANDOM.integers(100, size=1000),
        np.array([2**64 - 1, 2**64 - 4], "u8"),
        np.array([-(2**63), 2**63 - 1, 2**62]),
        RANDOM.normal(size=1000) * 1e300,
        RANDOM.normal(size=1000) * 1e-300,
        np.array([3e38, -2e38], "f4"),
    ],
)
def test_large_offsets_and_extreme_sizes(value):
    found, exact = measured(value), value.tolist()
    assert (found.min, found.max, sum(found.histogram)) == (min(exact), max(exact), len(exact))
    expected = statistics.mean(exact), statistics.pstdev(exact), math.hypot(*exact)
    assert (found.mean, found.std, found.norm) == pytest.approx(expected, rel=1e-11, abs=0)


def test_tensors_without_figures():
    for value in ([b"text"], np.zeros((0, 2)), [np.nan, np.inf]):
        assert (measured(value).mean, measured(value).histogram) == (None, ())
    constant = measured(np.full(9, 0.1))
    assert (constant.mean, constant.std, constant.histogram[0]) == (0.1, 0, 9)


def test_complex_values_count_as_magnitudes():
    found = measured(np.array([3 + 4j, complex(np.inf, np.nan), complex(0, np.inf)], "c8"))
    assert (found.max, found.nan, found.inf) == (5, 1, 1)


@pytest.fixture
def run(tmp_path):
    for step in (5, 10, 20, 100):
        values = {"a": [np.nan if step >= 20 else 1], "b": [np.inf if step >= 100 else 1], "c": [1]}
        tfckpt.save(tmp_path / f"model-{step}", values, update_state=True)
    return tmp_path


def test_the_first_bad_step_of_each_tensor(run):
    flip(f"{run}/model-10{DATA}", 0)
    history = tfckpt.stats(run, all_steps=True)
    assert [(step.step, step.bad_tensors, bool(step.error)) for step in history.steps] == [
        *[(5, 0, False), (10, 0, True), (20, 1, False), (100, 2, False)]
    ]
    onsets = [(each.name, each.step, each.last_good) for each in history.tensors]
    assert onsets == [("a", 20, str(run / "model-5")), ("b", 100, str(run / "model-20"))]


def test_steps_of_other_formats(tmp_path):
    for epoch, value in ((9, 1.0), (10, np.nan)):
        tfckpt.save(tmp_path / f"weights.{epoch}-0.{99 - epoch}.h5", {"a": [value]})
    assert [each.step for each in tfckpt.stats(tmp_path, all_steps=True).tensors] == [10]


def test_the_command(cli, run):
    assert cli("stats", run).exit_code == cli("stats", run, "c", "--check").exit_code == 0
    assert cli("stats", run, "--check").exit_code == 1
    printed = json.loads(cli("stats", run, "--json").stdout)
    assert [(each["nan"], each["inf"]) for each in printed["tensors"]] == [(1, 0), (0, 1), (0, 0)]
    result = cli("stats", run, "--all-steps", "--check")
    assert (result.exit_code, result.stdout.split("\t")[:2]) == (1, ["a", "20"])
    assert f"last good checkpoint is {run / 'model-10'}" in result.stdout


@pytest.fixture
def diverging(tmp_path):
    """All stays finite. One kernel explodes at step 40, and one never moves."""
    generator = np.random.default_rng(0)
    kernel, frozen = generator.normal(size=(2, 4, 4))
    for step, growth in {10: 1, 20: 1.1, 30: 1.2, 40: 300, 50: 1e7}.items():
        values = {"a/kernel": kernel * growth, "b/kernel": frozen, "learning_rate": step / 100}
        tfckpt.save(tmp_path / f"model-{step}", values | {"a/kernel/Adam": kernel * step**4})
    return tmp_path, np.linalg.norm(kernel)


def test_a_history_has_norms_changes_and_the_step_that_blew_up(diverging):
    folder, norm = diverging
    history = tfckpt.stats(folder, all_steps=True)
    series = history.series["a/kernel"]
    assert series.norms == pytest.approx(norm * np.array([1, 1.1, 1.2, 300, 1e7]))
    assert series.changes[:3] == [None, pytest.approx(0.1), pytest.approx(0.1 / 1.1)]
    assert history.series["learning_rate"].values == pytest.approx([0.1, 0.2, 0.3, 0.4, 0.5])
    assert [(each.name, each.step) for each in history.blow_ups] == [("a/kernel", 40)]
    assert (history.finite, history.last_good) == (True, str(folder / "model-30"))


def test_a_diff_has_relative_changes_and_names_what_is_frozen(diverging):
    folder, _ = diverging
    comparison = tfckpt.diff(folder / "model-10", folder / "model-30", include="*/kernel")
    (change,) = comparison.values
    assert (change.relative_change, change.cosine) == pytest.approx((0.2, 1))
    assert comparison.unchanged == ["b/kernel"]
