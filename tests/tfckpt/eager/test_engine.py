"""`engine="onnxruntime"` gives what TensorFlow gave, and behaves as the NumPy engine does."""

import json
import multiprocessing

import numpy as np
import pytest

import tfckpt
from support.graphs import assert_close
from support.platforms import needs_posix
from tfckpt import eager
from tfckpt.eager.models.onnx_session import OnnxSession

pytest.importorskip("onnxruntime", reason="needs onnxruntime: pip install '.[onnx]'")


@pytest.fixture
def data(samples):
    return np.load(samples / "data.npz")


@pytest.fixture
def model(samples):
    return tfckpt.load_model(samples / "v2", engine="onnxruntime")


@pytest.fixture
def sessions(monkeypatch):
    """Each session that has run, once."""
    used, run = {}, OnnxSession.run
    monkeypatch.setattr(OnnxSession, "run", lambda s, *rest: run(used.setdefault(s, s), *rest))
    return used


def test_one_session_takes_every_batch(model, data, sessions):
    for count in (1, 6):
        assert_close(model.run("logits", {"ids": data["ids"][:count]}), [data["logits"][:count]])
    assert len(sessions) == 1


def test_an_assigned_weight_is_used(model, data):
    model.run("logits", {"ids": data["ids"]})
    model.variables["output/bias"].assign_add(np.ones(3, "float32"))
    assert_close(model.run("logits", {"ids": data["ids"]}), [data["logits"] + 1])


def test_state_carries_on(tf, tmp_path):
    counter = tf.Module()
    counter.total = tf.Variable(1.0)
    add = tf.function(lambda x: counter.total.assign_add(x), [tf.TensorSpec([], name="x")])
    tf.saved_model.save(counter, str(tmp_path), add)
    model = tfckpt.load_model(tmp_path, engine="onnxruntime")
    results = [model.signatures["serving_default"](x=2.0)["output_0"].numpy() for _ in range(3)]
    assert (results, model.trainable_variables[0].numpy()) == ([3, 5, 7], 7)


def test_a_tape_takes_over(model, data, sessions):
    with eager.GradientTape() as tape:
        total = eager.ops.reduce_sum(model.run("logits", {"ids": data["ids"][:2]})[0])
    assert tape.gradient(total, model.variables["output/bias"]).numpy().tolist() == [2, 2, 2]
    assert not sessions


@needs_posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_has_a_session_of_its_own(model, data, sessions):
    ids, expected = data["ids"], data["logits"]

    def work():
        assert_close(model.run("logits", {"ids": ids}), [expected])
        assert len(sessions) == 2

    model.run("logits", {"ids": ids})
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


def test_the_command(cli, samples, data, sessions):
    words = "--input", f"ids={samples / 'ids.npy'}", "--engine", "onnxruntime", "--json"
    found = json.loads(cli("run", samples / "saved_model", *words).stdout)["outputs"]["logits"]
    assert_close([np.float32(found["values"][:4])], [data["keras_logits"][:4]])
    assert sessions
