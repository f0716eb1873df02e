"""Each edit of a name-based checkpoint, as TensorFlow reads the result."""

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from support.checkpoints import assert_same, boxes, files_in, tf_load, tf_save

WEIGHTS = ["embedding", "hidden/bias", "hidden/kernel", "output/bias", "output/kernel"]
EMA = "/ExponentialMovingAverage"


@pytest.fixture
def before(tf, samples):
    return tf_load(tf, samples / "v2/model.ckpt-300")


@pytest.fixture
def edit(tf, samples, tmp_path):
    return lambda **edits: tf_load(tf, tfckpt.convert(samples / "v2", tmp_path / "m", **edits).path)


def test_rename(edit, before, tmp_path):
    after = edit(
        rename=[(r"^(hidden|output)/", r"net/\1/"), ("embedding", "table")], include=WEIGHTS
    )
    assert_same(
        after,
        {"table": before["embedding"]} | {f"net/{name}": before[name] for name in WEIGHTS[1:]},
    )
    assert len(boxes(tmp_path / "m", "table")) == 4


def test_strip_keeps_moving_averages(edit, before):
    kept = [*WEIGHTS, "global_step", *(name + EMA for name in WEIGHTS[1:])]
    assert_same(edit(strip_optimizer=True), {name: before[name] for name in kept})


def test_use_ema(edit, before):
    expected = {name: before.get(name + EMA, before[name]) for name in [*WEIGHTS, "global_step"]}
    assert not np.array_equal(expected["hidden/bias"], before["hidden/bias"])
    assert_same(edit(use_ema=True, strip_optimizer=True), expected)


@pytest.mark.parametrize("cast", ["bfloat16", {"*": ml_dtypes.bfloat16}])
def test_cast_spares_integers(edit, before, cast):
    expected = {name: value.astype(ml_dtypes.bfloat16) for name, value in before.items()}
    assert_same(edit(cast=cast), expected | {"global_step": before["global_step"]})


def test_cast_of_a_named_integer(edit, before):
    assert_same(edit(cast={"global_step": "int16"}), before | {"global_step": np.int16(300)})


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1e5, "float16"),
        (1e39, "float32"),
        (500.0, "float8_e4m3fn"),
        (np.inf, "float8_e4m3fn"),
        (8.0, "float4_e2m1fn"),
        (2**31, "int32"),
        (-1, "uint64"),
        (np.nan, "int8"),
        (2.0**63, "int64"),
        (8, "int4"),
        (70000, "float16"),
    ],
)
def test_an_overflow_names_every_tensor_and_writes_nothing(tmp_path, value, dtype):
    source, cast = {"a": [value], "fine": [type(value)(1)], "b": [value]}, {"*": dtype}
    for dry_run in (False, True):
        with pytest.raises(tfckpt.InvalidArgumentError, match="overflow in 'a', 'b':"):
            tfckpt.convert(source, tmp_path / "m", cast=cast, dry_run=dry_run)
    assert not list(tmp_path.iterdir())
    assert tfckpt.convert(source, tmp_path / "m", cast=cast, allow_overflow=True).written


def test_what_was_not_finite_is_no_overflow():
    assert (
        str(tfckpt.cast({"w": [np.nan, -np.inf, 65504]}, "float16")["w"][:].tolist())
        == "[nan, -inf, 65504.0]"
    )


def test_partition(edit, before, tmp_path):
    assert_same(edit(partitions={"*": 1, "embedding": "3:1", "output/bias": 9}), before)
    assert boxes(tmp_path / "m", "embedding") == [
        ((0, 0), (100, 6)),
        ((0, 6), (100, 5)),
        ((0, 11), (100, 5)),
    ]
    assert [len(boxes(tmp_path / "m", name)) for name in ("embedding/Adam", "output/bias")] == [
        1,
        3,
    ]


def test_a_float16_variable_restores_in_its_partitions(tf, samples, tmp_path, before):
    result = tfckpt.convert(
        samples / "v2", tmp_path / "m", cast="float16", resize={"embedding": 110}
    )
    assert "'embedding'" in result.notes[0]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        parts = tf.compat.v1.fixed_size_partitioner(4)
        variable = tf.compat.v1.get_variable("embedding", [110, 16], tf.float16, partitioner=parts)
        tf.compat.v1.train.Saver().restore(session, result.path)
        restored = session.run(tf.convert_to_tensor(variable))
    assert np.array_equal(restored[:100], before["embedding"].astype(np.float16))


def test_resize(edit, before):
    after = edit(resize={"embedding": 103, "hidden/kernel": 17})
    for name, rows in (("embedding", 100), ("hidden/kernel", 16), ("hidden/kernel" + EMA, 16)):
        assert np.array_equal(after[name][:rows], before[name])
        np.testing.assert_allclose(after[name][-1], before[name].mean(0), atol=1e-6)
    assert_same(
        {"slot": after["embedding/Adam_1"]},
        {"slot": np.pad(before["embedding/Adam_1"], [(0, 3), (0, 0)])},
    )


def test_resize_keeps_column_partitions():
    grown = tfckpt.resize(tfckpt.partition({"w": [[1.0, 2], [3, 6]]}, {"w": (2, 1)}), {"w": 3})["w"]
    assert grown[:].tolist() == [[1, 2], [3, 6], [2, 4]]
    assert [part.shape for part in grown.slices] == [(3, 1), (3, 1)]


def test_a_glob_may_use_the_new_name(edit, before):
    after = edit(rename={"^hidden/": "h/"}, cast={"h/bias": "float64"}, include="hidden/bias")
    assert_same(after, {"h/bias": before["hidden/bias"].astype(np.float64)})


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"rename": {"^(hidden|output)": "x"}}, "collide.*'hidden/bias', 'output/bias'"),
        ({"rename": {"^hiden": "x"}}, "matches no tensor"),
        ({"rename": {"(": "x"}}, "cannot rename"),
        ({"rename": {"^embedding$": ""}}, "no name"),
        ({"exclude": "nope"}, "'nope' matches no tensor"),
        ({"cast": {"nope*": "float16"}}, "matches no tensor"),
        ({"cast": "flaot16"}, "Did you mean 'float16'"),
        ({"cast": "bfloat16", "format": "v1"}, "v1 cannot hold 'beta1_power'"),
        ({"partitions": {"global_step": 2}}, "no axis 0.*'global_step'"),
        ({"partitions": {"embedding": 0}}, "count of 1 or more"),
        ({"resize": {"embedding": 99}}, "cannot resize 'embedding'"),
        ({"max_shard_size": "big"}, "not a size"),
    ],
)
def test_refusals_come_before_any_output(samples, tmp_path, edits, message):
    with pytest.raises(tfckpt.CheckpointError, match=message):
        tfckpt.convert(samples / "v2", tmp_path / "new/m", **edits)
    assert not list(tmp_path.iterdir())


def test_edits_compose_without_reading(samples, tmp_path):
    for file in samples.glob("v2/*300.index"):
        (tmp_path / file.name).write_bytes(file.read_bytes())
    edited = tfckpt.resize(tfckpt.strip_optimizer(tfckpt.use_ema(tmp_path)), {"embedding": 120})
    edited = tfckpt.partition(tfckpt.cast(tfckpt.rename(edited, {"^e": "E"}), "float16"), {"E*": 2})
    assert repr(edited["Embedding"]) == "<StoredTensor 'Embedding': float16 [120, 16] in 2 slices>"


def test_average(tf, samples, tmp_path, before):
    older = tf_load(tf, samples / "v2/model.ckpt-100")
    expected = {n: ((older[n].astype(float) + before[n]) / 2).astype(np.float32) for n in before}
    path = tfckpt.save(tmp_path / "m", tfckpt.average(samples / "v2", last=2))
    assert_same(tf_load(tf, path), expected | {"global_step": before["global_step"]})
    assert len(boxes(path, "embedding")) == 4


def test_average_sums_wide():
    assert tfckpt.average([{"w": np.float16(60000)}] * 3).get_tensor("w") == np.float16(60000)


def test_average_refuses_what_does_not_match(samples):
    with pytest.raises(tfckpt.InvalidArgumentError, match="'b', 'w' differ"):
        tfckpt.average([{"w": [1.0], "b": 1.0}, {"w": [1.0, 2.0]}])
    with pytest.raises(tfckpt.InvalidArgumentError, match="last 3 of its 2"):
        tfckpt.average(samples / "v2", last=3)


def test_merge_unites_the_slices_of_workers(tf, tmp_path):
    first = tf_save(tf, tmp_path / "0", [("w", "3 0,2", [1, 2]), ("step", "", 7), ("a", "", 0)])
    second = tf_save(tf, tmp_path / "1", [("w", "3 2,1", [3]), ("step", "", 7)], "v1")
    merged = tf_load(tf, tfckpt.save(tmp_path / "m", tfckpt.merge([first, second, first])))
    assert {name: value.tolist() for name, value in merged.items()} == {
        "w": [1, 2, 3],
        "step": 7,
        "a": 0,
    }
    with pytest.raises(tfckpt.DataLossError, match="'w'.*hole"):
        tfckpt.save(tmp_path / "m", tfckpt.merge([first]))
    overlapping = tf_save(tf, tmp_path / "2", [("w", "3 1,2", [2, 3]), ("step", "", 8)])
    with pytest.raises(tfckpt.InvalidArgumentError, match="collide: 'step', 'w'"):
        tfckpt.merge([first, overlapping])


def test_convert_replaces_only_with_force(samples, tmp_path):
    tfckpt.convert(samples / "v1", tmp_path / "m", format="v1")
    written = files_in(tmp_path)
    with pytest.raises(FileExistsError, match="force=True"):
        tfckpt.convert(samples / "v2", tmp_path / "m")
    assert files_in(tmp_path) == written
    assert tfckpt.convert(tmp_path, tmp_path, include="embedding", force=True).format == "v1"
    assert tfckpt.list_variables(tmp_path) == [("embedding", [100, 16])]


def test_a_glob_of_new_names_acts_as_one_of_old_names(edit, before):
    after = edit(rename={"^": "net/"}, cast={"net/*": "float64"}, partitions={"net/*": 2})
    assert (after["net/global_step"].dtype, after["net/embedding"].dtype) == ("int64", "float64")


def test_an_edit_that_leaves_nothing_is_refused(edit, tmp_path):
    with pytest.raises(tfckpt.InvalidArgumentError, match="no tensor would be left"):
        edit(exclude="*")
    assert not files_in(tmp_path)


def test_rows_are_whole_numbers(samples):
    with pytest.raises(TypeError):
        tfckpt.resize(samples / "v2", {"embedding": 100.5})


def test_a_sharded_bundle_becomes_v1_at_the_path_asked_for(tf, samples, before, tmp_path):
    tfckpt.convert(samples / "v2", tmp_path / "m", format="v1")
    assert_same(tf_load(tf, tmp_path / "m"), before)


def test_in_place_under_another_spelling_of_the_folder(tmp_path, monkeypatch):
    tfckpt.save(tmp_path / "run/m", {"w": np.ones(2)})
    monkeypatch.chdir(tmp_path / "run")
    tfckpt.convert(tmp_path / "run", ".", cast="float16", force=True)
    assert tfckpt.load("m")["w"].dtype == np.float16
