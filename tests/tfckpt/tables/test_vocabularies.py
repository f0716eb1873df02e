"""Rows by word, and moving them to another vocabulary."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfckpt
from support.checkpoints import tf_load

WORDS = ["cat", "naïve", "new york", "\u2028"]
MODEL = {"t": np.arange(4.0)}


def table_of(folder, content, rows=4):
    (folder / "v.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return tfckpt.load_table({"t": np.arange(rows)}, "t", vocabulary=folder / "v.txt")


@pytest.mark.parametrize(
    ("start", "between", "end"),
    [
        ("", "\n", ""),
        ("\ufeff", "\r\n", "\r\n"),
        ("", "\r", "\r"),
        ("", "\n", "\n\n \n"),
        (" ", " \n\t", " \n"),
        ("\n", "\n\n", "\n"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, start, between, end):
    table = table_of(tmp_path, start + between.join(WORDS) + end)
    assert list(table) == WORDS
    assert table[WORDS[::-1]].tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("tokens", [["", "[UNK]", "a", "b"], ["the", " the", " ", "a"]])
def test_blanks_and_spaces_that_are_meant(tmp_path, tokens):
    assert list(table_of(tmp_path, "\n".join(tokens))) == tokens


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a\nb\n".encode("utf-16"), "not UTF-8"),
        ("a\né\n".encode("latin-1"), "line 2: this is not UTF-8"),
        ("a\n\nb\n", "line 2: this line is blank"),
        ("word\na\nb\nc\nd\n", "5 tokens.*has 4 rows"),
        ("a\t9\nb\t5\n", "columns"),
        ("\n", "no tokens"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, content, cause):
    with pytest.raises(tfckpt.InvalidArgumentError, match=f"v.txt.*{cause}"):
        table_of(tmp_path, content)


def test_unknown_repeated_and_missing_words(tmp_path):
    table = table_of(tmp_path, "horse\nox\nox\n")
    assert list(table) == ["horse", "ox", "ox", "<id:3>"]
    assert "ids 0 to 2, of the 4" in table.notes[0]
    assert ("horse" in table, "Horse" in table, table[b"horse"]) == (True, False, 0)
    with pytest.raises(KeyError, match="no word 'hrose'.*'horse'"):
        table[["horse", "hrose"]]
    with pytest.raises(
        tfckpt.InvalidArgumentError, match="'ox' is there twice, for the ids 1 and 2"
    ):
        table["ox"]
    with pytest.raises(FileNotFoundError, match="absent.txt"):
        tfckpt.load_table(MODEL, "t", vocabulary="absent.txt")
    with pytest.raises(tfckpt.InvalidArgumentError, match="nothing tells which vocabulary"):
        tfckpt.load_table(MODEL, "t")["cat"]


def test_a_mapping_gives_the_ids():
    table = tfckpt.load_table(MODEL, "t", vocabulary={"b": 3, "a": 1})
    assert (table[["a", "b"]].tolist(), list(table)) == ([1, 3], ["<id:0>", "a", "<id:2>", "b"])


@pytest.mark.parametrize("kind", ["asset", "columns", "constants", "mutable"])
def test_the_models_own_vocabulary(tf, tmp_path, kind):
    words, ids, lookup = (
        tf.constant(["cat", "dog", "eel"]),
        tf.constant([3, 1, 2], "int64"),
        tf.lookup,
    )
    model, file = tf.Module(), tmp_path / "words.txt"
    file.write_text("3,cat\n1,dog\n2,eel\n" if kind == "columns" else "dog\neel\ncat\n")
    if kind == "mutable":
        model.ids = lookup.experimental.MutableHashTable("string", "int64", 0)
        model.ids.insert(words, ids)
    elif kind == "constants":
        model.ids = lookup.StaticHashTable(lookup.KeyValueTensorInitializer(words, ids), 0)
    else:
        columns = (1, "int64", 0, None, ",") if kind == "columns" else (-2, "int64", -1)
        offset = int(kind == "asset")
        filler = lookup.TextFileInitializer(
            str(file), "string", *columns, value_index_offset=offset
        )
        model.ids = lookup.StaticHashTable(filler, 0)
    model.t = tf.Variable(np.eye(4), name="t")
    tf.saved_model.save(model, str(tmp_path / "model"))
    expected = tf.gather(model.t, model.ids.lookup(words))
    assert_array_equal(tfckpt.load_table(tmp_path / "model", "t")[["cat", "dog", "eel"]], expected)
    moved = tfckpt.vocabulary(tmp_path / "model", {"t": ("auto", ["cat", "eel"])})
    assert_array_equal(moved["t"], np.eye(4)[[0, 3, 2]])


@pytest.mark.parametrize("suffix", ["", ".keras"])
def test_the_vocabulary_of_a_keras_layer(tf, tf_keras, tmp_path, suffix):
    layers = tf_keras.layers
    split = layers.TextVectorization()
    split.adapt(["cat dog dog", "eel dog eel"])
    model = tf_keras.Sequential([tf_keras.Input((), dtype="string"), split, layers.Embedding(5, 2)])
    model.save(tmp_path / f"model{suffix}")
    reader = tfckpt.load_checkpoint(tmp_path / f"model{suffix}")
    (name,) = (key for key in reader if reader[key].shape == (5, 2))
    expected = model(tf.constant(["cat dog eel"]))[0]
    assert_array_equal(tfckpt.load_table(reader, name)[["cat", "dog", "eel"]], expected)


@pytest.mark.parametrize("count", [5, 16])
def test_a_new_vocabulary_gets_the_rows_of_tensorflows_warm_start(tf, tmp_path, count):
    v1, random = tf.compat.v1, np.random.default_rng(count)
    old, new = tmp_path / "old.txt", tmp_path / "new.txt"
    old.write_text("".join(f"w{n}\n" for n in range(11)))
    new.write_text("".join(f"w{n}\n" for n in random.permutation(18)[:count]))
    values, blank = random.random((11, 2), "f"), partial(tf.fill, value=np.nan)
    source = tfckpt.save(tmp_path / "a/m", {"emb": values}, partitions={"emb": 3})
    with tf.Graph().as_default(), v1.Session() as session:
        table = v1.get_variable("emb", [count, 2], partitioner=v1.fixed_size_partitioner(3))
        info = v1.train.VocabInfo(str(new), count, 0, str(old), backup_initializer=blank)
        v1.train.warm_start(source, var_name_to_vocab_info={"emb": info})
        session.run(v1.global_variables_initializer())
        warm = session.run(tf.convert_to_tensor(table))
    done = tfckpt.convert(source, tmp_path / "b/m", vocabulary={"emb": (old, new)})
    expected = np.where(np.isnan(warm), values.mean(0), warm)
    np.testing.assert_allclose(tf_load(tf, done.path)["emb"], expected, rtol=1e-6)
    assert f"gets {np.isnan(warm[:, 0]).sum()} new ones" in " ".join(done.notes)


def test_buckets_for_unknown_words_stay_at_the_end():
    assert tfckpt.vocabulary(MODEL, {"t": (["a", "b"], ["b"])})["t"][:].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ((WORDS, ["ox"]), "no token in common"),
        ((WORDS, ["cat", "ox", "ox"]), "'ox' is there twice"),
        ((["a", "a"], ["a"]), "'a' is there twice"),
        (({"a": 0, "b": 2}, ["a"]), "gaps"),
        ("old.txt,new.txt", "old.txt', 'new.txt"),
    ],
)
def test_a_change_that_cannot_be_made(change, cause):
    with pytest.raises(tfckpt.InvalidArgumentError, match=cause):
        tfckpt.vocabulary(MODEL, {"t": change})
