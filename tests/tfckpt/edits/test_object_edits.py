"""After each edit of an object-based checkpoint, TensorFlow restores the matching model whole."""

import shutil

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, files_in
from tfckpt import eager

KINDS = ["keras2 legacy", "keras2", "keras3"]


@pytest.fixture
def build(tf, tf_keras, keras):
    def build(kind, seed, rows=5, dtype="float32", **optimizer_options):
        """A model after two updates, and its optimizer."""
        library = keras if kind == "keras3" else tf_keras
        library.utils.set_random_seed(seed)
        layers = library.layers
        model = library.Sequential(
            [
                library.Input((2,), dtype="int32"),
                layers.Embedding(rows, 3, name="words", dtype=dtype),
                layers.BatchNormalization(dtype=dtype),
                layers.Dense(3, name="head", dtype=dtype),
            ]
        )
        optimizers = library.optimizers.legacy if "legacy" in kind else library.optimizers
        optimizer = optimizers.Adam(0.1, **optimizer_options)
        for _ in range(2):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(model(np.array([[0, 1], [2, 4]]), training=True) ** 3)
            weights = model.trainable_variables
            optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return model, optimizer

    return build


@pytest.fixture
def edit(tf, tmp_path):
    def edit(saved, restored, **edits):
        source = tf.train.Checkpoint(**saved).write(tmp_path / "source")
        path = tfckpt.convert(source, tmp_path / "edited", **edits).path
        tf.train.Checkpoint(**restored).read(path).assert_consumed()
        return path

    return edit


def values(holder):
    variables = holder.variables() if callable(holder.variables) else holder.variables
    return [np.asarray(variable).tolist() for variable in variables]


@pytest.mark.parametrize("kind", KINDS)
def test_strip(build, edit, kind):
    (model, optimizer), (fresh, _) = build(kind, 0), build(kind, 1)
    path = edit({"model": model, "optimizer": optimizer}, {"model": fresh}, strip_optimizer=True)
    assert values(fresh) == values(model)
    assert len(tfckpt.load(path)) == len(model.variables)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("edits", "names"),
    [
        ({"rename": {"^model/": "net/", r"\boptimizer/": "adam/"}}, ("net", "adam")),
        ({"partitions": {"*": 2}, "max_shard_size": 40}, ("model", "optimizer")),
    ],
)
def test_optimizer_state_comes_along(tf, build, edit, kind, edits, names):
    old, new = build(kind, 0), build(kind, 1)
    edit({"model": old[0], "optimizer": old[1]}, dict(zip(names, new, strict=True)), **edits)
    assert list(map(values, new)) == list(map(values, old))


@pytest.mark.parametrize("kind", KINDS)
def test_resize_grows_the_slots(build, edit, kind):
    (model, optimizer), (larger, its_optimizer) = build(kind, 0), build(kind, 1, rows=7)
    saved, restored = (
        {"model": model, "optimizer": optimizer},
        {"model": larger, "optimizer": its_optimizer},
    )
    edit(
        saved,
        restored,
        resize={
            "optimizer/_trainable_variables/0/*" if kind == "keras3" else "words/embeddings": 7
        },
    )
    np.testing.assert_allclose(values(larger)[0][6], np.mean(values(model)[0], 0), atol=1e-6)
    slots = [slot for slot in values(its_optimizer) if np.shape(slot) == (7, 3)]
    assert [(np.any(slot[:5]), np.any(slot[5:])) for slot in slots] == [(True, False)] * 2


@pytest.mark.parametrize("kind", ["keras2", "keras3"])
def test_use_ema(build, edit, kind):
    (model, optimizer), (fresh, _) = build(kind, 0, use_ema=True), build(kind, 1)
    edit(
        {"model": model, "optimizer": optimizer},
        {"model": fresh},
        use_ema=True,
        strip_optimizer=True,
    )
    assert values(fresh) != values(model)
    optimizer.finalize_variable_values(model.trainable_variables)
    assert values(fresh) == values(model)


def test_cast(build, edit):
    (model, _), (wide, _) = build("keras2", 0), build("keras2", 1, dtype="float64")
    edit({"model": model}, {"model": wide}, cast="float64")
    assert values(wide) == values(model)


@pytest.mark.parametrize("edits", [{"names": "variable"}, {"rename": {VALUE: ""}}])
def test_plain_names_make_a_name_based_checkpoint(tf, tmp_path, edits):
    source = tf.train.Checkpoint(w=tf.Variable(5, name="w")).write(tmp_path / "source")
    result = tfckpt.convert(source, tmp_path / "plain", **edits)
    assert "by variable names" in result.notes[0]
    target = tf.train.Checkpoint(w=tf.Variable(0, name="w"))
    target.read(result.path).assert_consumed()
    assert int(target.w) == 5


def tree(tf, leaves):
    """Nested modules from {"a/b": value}; `|` is a slash within a name."""
    root = tf.Module()
    for path, value in leaves.items():
        *scopes, leaf = (edge.replace("|", "/") for edge in path.split("/"))
        node = root
        for scope in scopes:
            if not hasattr(node, scope):
                setattr(node, scope, tf.Module())
            node = getattr(node, scope)
        setattr(node, leaf, value)
    return root


@pytest.mark.parametrize(
    ("edits", "paths"),
    [
        ({"rename": {"/a/": "/z/"}}, ["z/w", "z/b", "c/w"]),
        ({"rename": {"/w/": "/kernel/"}}, ["a/kernel", "a/b", "c/kernel"]),
        (
            {"rename": {"^m/": "m/outer/inner/"}},
            ["outer/inner/a/w", "outer/inner/a/b", "outer/inner/c/w"],
        ),
        ({"rename": {"/a/": "/"}}, ["w", "b", "c/w"]),
        ({"rename": {"/a/b/": "/c/b/"}}, ["a/w", "c/b", "c/w"]),
        ({"rename": {"/a/w/": "/new/w/"}}, ["new/w", "a/b", "c/w"]),
        ({"rename": {"/a/": "/t/", "/c/": "/a/", "/t/": "/c/"}}, ["c/w", "c/b", "a/w"]),
        ({"rename": {"/c/": "/x..y.Sz/"}}, ["a/w", "a/b", "x.y|z/w"]),
        ({"include": "m/a/*"}, ["a/w", "a/b"]),
        ({"exclude": "m/c/*"}, ["a/w", "a/b"]),
    ],
)
def test_objects_move_to_where_their_keys_say(tf, edit, edits, paths):
    saved = tree(tf, {path: tf.Variable(n) for n, path in enumerate(["a/w", "a/b", "c/w"], 1)})
    variables = {path: tf.Variable(0) for path in paths}
    edit({"m": saved}, {"m": tree(tf, variables)}, **edits)
    assert [int(variable) for variable in variables.values()] == [1, 2, 3][: len(paths)]


def test_a_dropped_variable_does_not_pass_as_restored(tf, edit):
    def module():
        return tree(tf, {"a": tf.Variable(1), "b": tf.Variable(2)})

    with pytest.raises(AssertionError):
        edit({"m": module()}, {"m": module()}, exclude="m/b/*")


def test_tables_and_iterators_are_renamed(tf, edit):
    def table():
        return tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)

    old, new = ({"table": table(), "data": iter(tf.data.Dataset.range(9))} for _ in range(2))
    old["table"].insert(["a"], tf.constant([5], tf.int64))
    next(old["data"])
    edit(old, {f"my_{name}": each for name, each in new.items()}, rename={"^": "my_"})
    assert (int(new["table"].lookup(tf.constant("a"))), int(next(new["data"]))) == (5, 1)


def test_merge_and_average_keep_a_graph_that_restores(tf, build, tmp_path):
    (model, optimizer), (fresh, its_optimizer) = (
        build("keras2 legacy", 0),
        build("keras2 legacy", 1),
    )
    parts = [
        tf.train.Checkpoint(extra=tf.Variable(4.0), model=model).write(tmp_path / "a"),
        tf.train.Checkpoint(model=model, optimizer=optimizer).write(tmp_path / "b"),
    ]
    merged = tfckpt.merge(parts)
    path = tfckpt.save(tmp_path / "m", tfckpt.average([merged, merged]))
    target = tf.train.Checkpoint(extra=tf.Variable(0.0), model=fresh, optimizer=its_optimizer)
    target.read(path).assert_consumed()
    assert (float(target.extra), values(fresh), values(its_optimizer)) == (
        4,
        values(model),
        values(optimizer),
    )


@pytest.mark.parametrize(
    "edits",
    [{"cast": "float16"}, {"rename": {"kernel": "w"}}, {"exclude": "*bias*"}, {"format": "v1"}],
)
def test_an_edit_may_not_break_the_saved_model_that_it_overwrites(samples, tmp_path, edits):
    model = shutil.copytree(samples / "saved_model", tmp_path / "model")
    with pytest.raises(tfckpt.InvalidArgumentError, match="break the SavedModel"):
        tfckpt.convert(model, model, force=True, **edits)
    assert files_in(model / "variables") == files_in(samples / "saved_model/variables")


def test_a_saved_model_loads_after_a_harmless_edit_in_place(tf, samples, tmp_path):
    model, data = (
        shutil.copytree(samples / "saved_model", tmp_path / "model"),
        np.load(samples / "data.npz"),
    )
    tfckpt.convert(model, model, partitions={"embedding/*": 3}, max_shard_size="3KB", force=True)
    logits = tf.saved_model.load(model).signatures["serving_default"](ids=data["ids"])["logits"]
    np.testing.assert_allclose(logits, data["keras_logits"], atol=1e-5)


def test_loaded_variables_go_back_under_their_keys_from_any_dict(tf, tmp_path):
    def objects(value):
        variables = {name: tf.Variable(value, name=f"my_{name}") for name in "ab"}
        return variables | {"data": iter(tf.data.Dataset.range(9))}

    source = tf.train.Checkpoint(**objects(5.0)).write(tmp_path / "source")
    loaded, fresh = eager.load(source, names="variable"), objects(0.0)
    tf.train.Checkpoint(**fresh).read(tfckpt.save(tmp_path / "all", dict(loaded))).assert_consumed()
    assert (float(fresh["a"]), float(fresh["b"])) == (5, 5)
    some = tfckpt.save(tmp_path / "some", {"my_a": loaded["my_a"], "other": loaded["my_b"]})
    assert sorted(tfckpt.load(some)) == [f"a{VALUE}", "other"]
