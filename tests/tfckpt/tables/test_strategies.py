"""Each id keeps its vector through the edits, as TensorFlow's own lookups see it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfckpt
from support.checkpoints import tf_load
from support.embeddings import WIDTH, looked_up, trained

EDITS = ["partition", "resize", "vocabulary", "assign"]


@pytest.fixture(scope="module")
def mod(tf, tmp_path_factory):
    """11 ids in 3 partitions, with their graph."""
    return trained(tf, tmp_path_factory.mktemp("mod") / "model-7", 11, 3, "mod")


@pytest.fixture
def bare(mod, tmp_path):
    """The same without the graph."""
    shutil.copytree(Path(mod[0]).parent, tmp_path / "bare", ignore=lambda *_: ["model-7.meta"])
    return tmp_path / "bare" / "model-7"


def check_random_edits(tf, folder, seed, strategy, edits):
    random = np.random.default_rng(seed)
    rows, parts, has_graph = int(random.integers(7, 30)), int(random.integers(2, 6)), seed % 3 > 0
    source, expected = trained(
        tf, folder / "a/m", rows, parts, strategy, graph=has_graph, resource=seed % 2 == 0
    )
    options = {} if has_graph else {"strategies": {"emb": strategy}}
    weight, slot, average = expected
    new_row = np.stack([weight.mean(0), np.full(WIDTH, slot.min()), average.mean(0)])[:, None]
    if "vocabulary" in edits:
        old = [f"w{n}" for n in range(rows)]
        picks = random.permutation(rows + 4)[: random.integers(6, rows + 4)]
        options["vocabulary"] = {"emb": (old, [f"w{n}" for n in picks])}
        expected = np.concatenate([expected, new_row], 1)[:, np.minimum(picks, rows)]
        new_row[::2, 0], new_row[1] = expected[::2].mean(1), expected[1].min()
    if "resize" in edits:
        more = int(random.integers(1, 9))
        options["resize"] = {"emb": expected.shape[1] + more}
        expected = np.concatenate([expected, new_row.repeat(more, 1)], 1)
    if "assign" in edits:
        expected[0] = random.random(expected[0].shape)
        options["assign"] = {"emb": expected[0]}
    if "partition" in edits:
        parts = int(random.choice([n for n in range(1, 7) if n != parts]))
        options["partitions"] = {"emb": parts}
    path = tfckpt.convert(source, folder / "b/m", sync=False, **options).path
    assert_allclose(looked_up(tf, path, expected.shape[1], parts, strategy), expected, rtol=1e-6)
    assert_allclose(tfckpt.load_table(path, "emb", strategy=strategy), expected[0], rtol=1e-6)


@pytest.mark.parametrize("strategy", ["mod", "div"])
@pytest.mark.parametrize(("seed", "edits"), list(enumerate([*zip(EDITS), EDITS])))
def test_tensorflow_finds_each_id_after_an_edit(tf, tmp_path, seed, strategy, edits):
    check_random_edits(tf, tmp_path, seed, strategy, edits)


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["mod", "div"])
@pytest.mark.parametrize("seed", range(5, 50))
def test_tensorflow_finds_each_id_after_any_edits(tf, tmp_path, seed, strategy):
    edits = [edit for bit, edit in enumerate(EDITS) if (seed % 15 + 1) >> bit & 1]
    check_random_edits(tf, tmp_path, seed, strategy, edits)


def test_a_table_goes_by_id_and_a_reader_by_stored_order(tf, mod):
    path, expected = mod
    table = tfckpt.load_table(path, "emb")
    assert (table.strategy, table.notes) == ("mod", [])
    assert_array_equal(table[[10, 0, 4]], expected[0][[10, 0, 4]])
    assert_array_equal(tfckpt.load_table(path, "emb/Adagrad"), expected[1])
    stored = tf_load(tf, path)["emb"]
    assert_array_equal(tfckpt.load_checkpoint(path)["emb"][[10, 0, 4]], stored[[10, 0, 4]])


def test_edits_remember_the_strategy_along_a_chain(tf, mod, tmp_path):
    path, expected = mod
    joined = tfckpt.rename(tfckpt.partition(path, {"emb": 1}), {"^emb": "other"})
    assert_array_equal(joined["other"], expected[0])
    cut = tfckpt.rename(tfckpt.partition(joined, {"other": 5}), {"^other": "emb"})
    done = tfckpt.convert(cut, tmp_path / "m")
    assert_array_equal(looked_up(tf, done.path, 11, 5, "mod"), expected)
    assert not (tmp_path / "m.meta").exists()
    assert "'mod:5'" in " ".join(done.notes)


def test_without_a_graph_rows_stay_and_a_note_says_so(tf, mod, bare, tmp_path):
    for name, edit in {"partitions": {"emb": 4}, "resize": {"emb": 12}}.items():
        done = tfckpt.convert(bare, tmp_path / name, **{name: edit})
        assert_array_equal(tf_load(tf, done.path)["emb"][:11], tf_load(tf, mod[0])["emb"])
        assert '"div" was assumed' in done.notes[0]
    assert "strategy='mod'" in tfckpt.load_table(bare, "emb").notes[0]


def test_the_graph_of_another_step_tells(mod, bare):
    shutil.copy(f"{mod[0]}.meta", bare.with_name("model-0.meta"))
    assert_array_equal(tfckpt.load_table(bare, "emb"), mod[1][0])


def test_a_damaged_graph_is_named(bare):
    bare.with_name("model-7.meta").write_bytes(b"\xff" * 40)
    assert "model-7.meta" in tfckpt.load_table(bare, "emb").notes[0]


def test_a_graph_for_other_partitions_is_not_trusted(mod, bare, tmp_path):
    path = tfckpt.convert(bare, tmp_path / "cut/m", partitions={"emb": 4}).path
    shutil.copy(f"{mod[0]}.meta", f"{path}.meta")
    with pytest.raises(tfckpt.InvalidArgumentError, match="in 3 partitions, but it is stored in 4"):
        tfckpt.load_table(path, "emb")
    assert_array_equal(tfckpt.load_table(path, "emb", strategy="mod:3"), mod[1][0])


@pytest.mark.parametrize("name", ["t.safetensors", "t.npz", "t.h5"])
def test_another_format_keeps_the_stored_order_and_says_so(mod, tmp_path, name):
    done = tfckpt.convert(mod[0], tmp_path / name)
    assert "row i is not id i" in " ".join(done.notes)
    assert tfckpt.diff(mod[0], done.path).same
    assert_array_equal(tfckpt.load_table(done.path, "emb", strategy="mod"), mod[1][0])


def test_port_puts_the_ids_in_order(mod, bare, tmp_path):
    def ported(source, **options):
        report = tfckpt.port(source, tmp_path / "t.npz", to="torch", force=True, **options)
        return np.load(tmp_path / "t.npz")["emb.weight"], " ".join(report.notes)

    assert_array_equal(ported(mod[0])[0], mod[1][0])
    assert_array_equal(ported(mod[0], use_ema=True)[0], mod[1][2])
    assert_array_equal(ported(bare, strategies={"emb": "mod"})[0], mod[1][0])
    assert '"div" was assumed' in ported(bare)[1]


def test_different_partitions_are_matched_by_id(tf, mod, tmp_path):
    path, expected = mod
    other, theirs = trained(tf, tmp_path / "other/m", 11, 4, "mod", seed=1)
    mean = tfckpt.convert(tfckpt.average([path, other]), tmp_path / "mean/m").path
    assert_allclose(looked_up(tf, mean, 11, 4, "mod"), (expected + theirs) / 2, rtol=1e-6)

    recut = tfckpt.partition(path, {"emb": 5})
    assert tfckpt.diff(path, recut).same
    assert not tfckpt.diff(path, other).same
    assert_array_equal(tfckpt.load_table(tfckpt.merge([path, recut]), "emb"), expected[0])

    # The slots come from one input, and must follow the weight of the other.
    merged = tfckpt.merge([path, tfckpt.select(other, include="emb")], prefer="last")
    assert_array_equal(tfckpt.load_table(merged, "emb"), theirs[0])
    assert_array_equal(tfckpt.load_table(merged, "emb/Adagrad"), expected[1])


def test_a_preferred_table_does_not_get_the_strategy_of_the_one_it_replaces(mod):
    values = np.arange(22, dtype="f").reshape(11, 2)
    merged = tfckpt.merge([tfckpt.partition({"emb": values}, {"emb": 3}), mod[0]], prefer="first")
    assert_array_equal(tfckpt.load_table(merged, "emb"), values)


def test_other_lookups_in_a_saved_model(tf, tmp_path):
    v1, ids = tf.compat.v1, np.arange(7)
    lookups = {
        "sparse": lambda table, each: v1.nn.embedding_lookup_sparse(
            table, each, None, combiner="sum"
        ),
        "safe": v1.nn.safe_embedding_lookup_sparse,
        "both": lambda table, _: sum(v1.nn.embedding_lookup(table, ids, s) for s in ("mod", "div")),
    }
    with tf.Graph().as_default(), v1.Session() as session:
        each = tf.SparseTensor(np.stack([ids, 0 * ids], 1), ids, [7, 1])
        cut = v1.fixed_size_partitioner(3)
        found = {
            n: f(v1.get_variable(n, [7, 2], partitioner=cut), each) for n, f in lookups.items()
        }
        session.run(v1.global_variables_initializer())
        expected = session.run(found)
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"ids": each.values}, found)
    for name, strategy in {"sparse": "mod", "safe": "div"}.items():
        table = tfckpt.load_table(tmp_path / "model", name)
        assert (table.strategy, table.notes) == (strategy, [])
        assert_array_equal(table, expected[name])
    with pytest.raises(tfckpt.InvalidArgumentError, match="so an id has two rows"):
        tfckpt.partition(tmp_path / "model", {"both": 2})
    with pytest.raises(tfckpt.InvalidArgumentError, match="would break the SavedModel"):
        tfckpt.convert(tmp_path / "model", tmp_path / "model", partitions={"sparse": 2}, force=True)


@pytest.mark.parametrize(("parts", "rows"), [(2, 7), (3, 9), (1, 7)])
def test_slots_that_keras_saves_part_by_part(tf, tf_keras, tmp_path, parts, rows):
    v1 = tf.compat.v1

    def slots_by_id(parts, rows, restore=None):
        with tf.Graph().as_default(), v1.Session() as session:
            cut = v1.fixed_size_partitioner(parts) if parts > 1 else None
            table = v1.get_variable("emb", [rows, 2], partitioner=cut)
            weights, ids = list(table) if cut else [table], np.arange(7)
            loss = tf.reduce_sum(v1.nn.embedding_lookup(weights, ids) ** 2)
            optimizer = tf_keras.optimizers.legacy.Adam()
            step = optimizer.get_updates(loss, weights)
            found = v1.nn.embedding_lookup([optimizer.get_slot(w, "m") for w in weights], ids)
            if restore:
                v1.train.Saver().restore(session, restore)
            else:
                session.run(v1.global_variables_initializer())
                session.run(step)
                v1.train.Saver().save(session, str(tmp_path / "a/m"))
            return session.run(found)

    expected = slots_by_id(3, 7)
    assert list(tfckpt.strip_optimizer(tmp_path / "a")) == ["emb"]
    edits = {"partitions": {"emb": parts}, "resize": {"emb": rows}}
    path = tfckpt.convert(tmp_path / "a", tmp_path / "b/m", **edits).path
    assert_array_equal(slots_by_id(parts, rows, path), expected)


@pytest.mark.parametrize("text", ["modulo", "mod:0", "div:2", None])
def test_an_unknown_strategy_is_refused(text):
    with pytest.raises(tfckpt.InvalidArgumentError, match="is no partition strategy"):
        tfckpt.partition({"emb": np.eye(3)}, {"emb": 2}, strategies={"emb": text})


def test_part_keys_are_one_table(tf, tmp_path):
    values = np.arange(24.0).reshape(12, 2)
    parts = {f"t/part_{n}": values[n::11] for n in range(11)}
    parts |= {f"{key}/Adagrad": -part for key, part in parts.items()}
    assert_array_equal(tfckpt.load_table(parts, "t", strategy="mod"), values)
    done = tfckpt.convert(parts, tmp_path / "m", partitions={"t": 1}, strategies={"t": "mod"})
    np.testing.assert_equal(tf_load(tf, done.path), {"t": values, "t/Adagrad": -values})
    assert done["t/part_10"].edits == ["joined into t"]
    del parts["t/part_4"]
    with pytest.raises(tfckpt.InvalidArgumentError, match="part_4 of 't' is missing"):
        tfckpt.partition(parts, {"t": 1})


def test_the_other_spelling_of_a_table_points_to_the_stored_one(samples, tmp_path):
    with pytest.raises(KeyError, match=r"slice 1 of 'embedding'.*25:50"):
        tfckpt.load_variable(samples / "v2", "embedding/part_1")
    tfckpt.save(tmp_path / "m", {"t/part_0": np.eye(2), "t/part_1": np.eye(2)})
    with pytest.raises(KeyError, match="partitions={'t': 1} joins"):
        tfckpt.load_variable(tmp_path / "m", "t")
