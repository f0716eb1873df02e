"""Constants and graph files, and a frozen graph read as a checkpoint."""

import numpy as np
import pytest

import tfckpt
from support.graphs import const, node, placeholder
from tfckpt_formats import dtypes

NUMERIC = [d for d in dtypes.ALL if d.size and not (d.extended and d.size == 1)]
TEXT = placeholder("x") + const("w", [1.5, 2.5], [2, 2]) + const("word", "é") + "# The end.\n"


def frozen_file(tf, folder, tensors):
    graph = tf.compat.v1.GraphDef()
    for name, tensor in tensors.items():
        graph.node.add(name=name, op="Const").attr["value"].tensor.CopyFrom(tensor)
    (folder / "frozen.pb").write_bytes(graph.SerializeToString())
    return folder / "frozen.pb"


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_constants_in_every_spelling(tf, tmp_path, dtype):
    values = np.array([-3, 0, 100, 7]).astype(dtype.numpy)
    theirs = tf.as_dtype(dtype.name)
    tensors = {
        "raw": tf.make_tensor_proto(values, theirs),
        "scalar": tf.make_tensor_proto(values[:1], theirs, shape=[]),
        "repeated": tf.make_tensor_proto(values[:1], theirs, shape=[2, 3]),
        "empty": tf.make_tensor_proto(values[:0], theirs),
    }
    with tfckpt.load_checkpoint(frozen_file(tf, tmp_path, tensors)) as reader:
        expected = {"raw": values, "scalar": values[0], "empty": values[:0]}
        for name, value in (expected | {"repeated": np.full((2, 3), values[0])}).items():
            assert reader[name].dtype is dtype
            np.testing.assert_array_equal(reader.get_tensor(name), value, strict=True)


def test_strings_listed_and_raw(tf, tmp_path):
    words = [b"", b"a\0", b"x" * 200]
    raw = tf.make_tensor_proto(words)
    del raw.string_val[:]
    raw.tensor_content = b"\x00\x02\xc8\x01" + b"".join(words)
    assert tf.io.parse_tensor(raw.SerializeToString(), tf.string).numpy().tolist() == words
    found = tfckpt.load(
        frozen_file(tf, tmp_path, {"raw": raw, "listed": tf.make_tensor_proto(words)})
    )
    assert [each.tolist() for each in found.values()] == [words, words]


@pytest.mark.parametrize(
    "saved", [TEXT, "\ufeff" + TEXT, TEXT.replace("\n", "\r\n"), "\n\n# A graph.\n" + TEXT.strip()]
)
def test_text_as_editors_save_it(tmp_path, saved):
    (tmp_path / "graph.pbtxt").write_bytes(saved.encode())
    found = tfckpt.load(tmp_path / "graph.pbtxt")
    assert {name: value.tolist() for name, value in found.items()} == {
        "w": [[1.5, 2.5], [2.5, 2.5]],
        "word": "é".encode(),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.encode("latin-1"), "not a graph in text form"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\n\x09\n\x01w\x12\x05Co", "damaged or cut short"),
        (b"", "empty"),
        (node("w", "Const").encode(), "'w'.*has no value"),
        (const("w", 1.0, [10**6, 10**6]).encode(), "'w'.*limit"),
    ],
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "graph.pb").write_bytes(content)
    with pytest.raises(tfckpt.CheckpointError, match=f"graph.pb.*{message}"):
        tfckpt.load(tmp_path / "graph.pb")
