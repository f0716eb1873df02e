"""`assign` keeps a tensor's dtype, shape and partitions, or refuses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfckpt
from support.checkpoints import boxes, tf_load

MODEL = {"w": np.zeros((2, 2), "f2"), "step": np.int32(9), "text": np.array([b"a", b"b"], object)}
NEW = np.array([[1.5, -2], [3, 400]], "f2")


def test_tensorflow_restores_what_was_assigned(tf, tmp_path):
    def objects():
        return tf.train.Checkpoint(step=tf.Variable(9, name="global_step"), w=tf.Variable([0.0, 0]))

    source = objects().write(str(tmp_path / "a"))
    done = tfckpt.convert(source, tmp_path / "b", assign={"global_step": 0, "w/*": [1, 2]})
    (new := objects()).read(done.path).assert_consumed()
    assert (int(new.step), new.w.numpy().tolist()) == (0, [1, 2])
    assert [change.edits for change in done.changes] == [["is assigned"]] * 2


def test_partitions_are_kept(tf, samples, tmp_path):
    values = np.arange(1600).reshape(100, 16)
    path = tfckpt.convert(samples / "v2", tmp_path / "m", assign={"embedding": values}).path
    assert_array_equal(tf_load(tf, path)["embedding"], values.astype("f"), strict=True)
    assert boxes(path, "embedding") == boxes(samples / "v2", "embedding")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("v.json", "\ufeff[[1.5, -2],\r\n [3, 4e2]]"),
        ("v.csv", "\ufeff1.5,-2\r\n\r\n3,400\r\n,\r\n"),
        ("V.CSV", '"1.5";"-2"\n3; 400'),
        ("v.tsv", "1.5\t-2\r3\t400"),
        ("v.txt", "# from savetxt\n 1.5  -2\n3 4.0e+02\n"),
    ],
)
def test_a_value_from_a_text_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert_array_equal(tfckpt.assign(MODEL, {"w": tmp_path / name})["w"], NEW, strict=True)


def test_a_value_from_an_array_or_another_checkpoint(tmp_path):
    np.save(tmp_path / "v.npy", np.asfortranarray(NEW.astype(">f8")))
    other = tfckpt.save(tmp_path / "other.npz", {"w": NEW, "v": -NEW})
    for value, expected in [(tmp_path / "v.npy", NEW), (other, NEW), (f"{other}[v]", -NEW)]:
        assert_array_equal(tfckpt.assign(MODEL, {"w": value})["w"], expected, strict=True)


def test_one_value_fills_a_tensor():
    result = tfckpt.load(tfckpt.assign(MODEL, {"w": 2, "text": "é", "step": 3.0}))
    np.testing.assert_equal(result, {"w": NEW * 0 + 2, "text": ["é".encode()] * 2, "step": 3})


def test_a_large_value_is_judged_as_it_is_written(tmp_path):
    values = np.zeros(1 << 20)
    values[-1] = 0.5
    with pytest.raises(tfckpt.InvalidArgumentError, match="fractions"):
        tfckpt.convert({"n": values.astype("i1")}, tmp_path / "m.npz", assign={"n": values})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("step", 0.5),
        ("step", 2**31),
        ("w", 1e9),
        ("w", [1, 2]),
        ("w", 1j),
        ("text", 1),
        ("w", b"a"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(name, value):
    with pytest.raises(tfckpt.InvalidArgumentError, match=f"'{name}' is .* cannot be assigned"):
        tfckpt.assign(MODEL, {name: value})


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("v.csv", "a,b\n1,2\n3,4", "line 1: 'a' is not a number"),
        ("v.csv", "1,5;2\n3;4", "line 1: '1,5' is not a number"),
        ("v.csv", "1,2\n3", "line 2: it has 1 numbers"),
        ("v.json", "[1,", "not valid JSON"),
        ("v.npy", "text", "not a .npy file"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(tfckpt.CheckpointError, match=f"{name}.*{cause}"):
        tfckpt.assign(MODEL, {"w": tmp_path / name})


def test_pickled_objects_are_not_loaded(tmp_path):
    np.save(tmp_path / "v.npy", MODEL["text"])
    with pytest.raises(tfckpt.UnsupportedError, match="pickled"):
        tfckpt.assign(MODEL, {"text": tmp_path / "v.npy"})
