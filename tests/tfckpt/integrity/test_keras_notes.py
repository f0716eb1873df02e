"""`verify` says that Keras 3 will not load a file just where Keras 3 does not."""

import shlex
import shutil

import numpy as np
import pytest

import tfckpt
from support.served import randomize

X = np.random.default_rng(0).normal(size=(2, 4, 4, 2)).astype("float32")
ROWS = "layers.Reshape([4, 8])(x)"
CASES = {
    "layers.BatchNormalization()(layers.Conv2D(2, 2)(x))": "",
    f"layers.LSTM(2)({ROWS})": "time_major",
    f"layers.Bidirectional(layers.GRU(2))({ROWS})": "time_major",
    "layers.DepthwiseConv2D(2)(x)": "groups",
    "layers.SeparableConv2D(2, 2)(x)": "groups",
    "layers.Conv2DTranspose(2, 2)(x)": "groups",
    "layers.MultiHeadAttention(1, 2)(x, x)": "query_shape",
    "layers.SpatialDropout2D(0.5)(x)": "noise_shape",
    "layers.LocallyConnected2D(1, 2)(x)": "no LocallyConnected2D",
    "layers.ThresholdedReLU()(x)": "no ThresholdedReLU",
    "tf.abs(x)": "no TFOpLambda",
    "layers.Dense(2, name='a/b')(x)": "no / in a name",
    "layers.Dense(2, 'hard_sigmoid')(x)": "another slope",
    "layers.TimeDistributed(layers.Dense(2))(x)": "",
}


def built(tf, tf_keras, code):
    x = tf_keras.Input(X.shape[1:])
    model = tf_keras.Model(x, eval(code, {"layers": tf_keras.layers, "tf": tf, "x": x}))
    randomize(model.weights)
    return model


def loads_alike(keras, path, model):
    try:
        return np.allclose(keras.models.load_model(path)(X), model(X), atol=1e-5)
    except Exception:
        return False


def assert_told_and_mended(keras, cli, path, model, cause):
    result = cli("verify", path)
    told = [line for line in result.stdout.splitlines() if "Keras 3 will not" in line]
    assert result.exit_code == 0
    assert (not told) == loads_alike(keras, path, model) == (not cause), told
    if told:
        assert cause in told[0]
        assert cli(*shlex.split(told[0].split("`")[1])[1:]).exit_code == 0
        assert loads_alike(keras, "model.keras", model)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("code", "cause"), CASES.items())
def test_layers(tf, tf_keras, keras, cli, code, cause):
    (model := built(tf, tf_keras, code)).save("old.h5")
    assert_told_and_mended(keras, cli, "old.h5", model, cause)


@pytest.mark.parametrize(
    ("saved", "name", "cause"),
    [
        ("old", "old", "SavedModels"),
        ("old.keras", "old.keras", "that Keras 2 saved"),
        ("old.h5", "my old.keras", "needs .h5"),
    ],
)
def test_files(tf, tf_keras, keras, cli, saved, name, cause):
    (model := built(tf, tf_keras, "layers.Dense(2)(x)")).save(saved)
    shutil.move(saved, name)
    assert_told_and_mended(keras, cli, name, model, cause)


def test_the_settings_of_training(tf, tf_keras, keras, cli):
    model = built(tf, tf_keras, "layers.Dense(2)(x)")
    model.compile("adam", tf_keras.losses.Huber())
    model.save("old.h5")
    assert_told_and_mended(keras, cli, "old.h5", model, "compile=False")


def test_code_is_named(keras):
    steps = [keras.Input([2]), keras.layers.Dense(2, "relu")]
    keras.Sequential(steps).save("plain.keras")
    keras.Sequential([*steps, keras.layers.Lambda(lambda x: x + 1, name="more")]).save("code.keras")
    assert tfckpt.verify("plain.keras").notes == []
    assert "the Python code of 'more'" in tfckpt.verify("code.keras").notes[0]
