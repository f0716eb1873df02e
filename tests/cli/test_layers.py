"""`tfckpt graph` on Keras models, against what Keras itself says of them."""

import json

import pytest

from support.keras_ports import SAVINGS, save


@pytest.fixture(scope="module")
def model(tf_keras):
    layers, x = tf_keras.layers, tf_keras.Input([5, 3], name="x")
    inner = tf_keras.Sequential([layers.Conv1D(3, 2, 2, name="conv")], name="inner")
    ends = [inner(x), layers.Lambda(lambda x: x[:, :2], name="cut")(x)]
    return tf_keras.Model(x, layers.Dense(2, "relu", name="head")(layers.Add(name="add")(ends)))


@pytest.mark.parametrize("saving", SAVINGS)
def test_the_table(cli, model, tmp_path, saving):
    words = "graph", save(model, tmp_path / saving), *["--layers"] * (saving == "saved_model")
    rows = {line.split("\t")[0]: line.split("\t")[1:] for line in cli(*words).stdout.splitlines()}
    assert rows["head"] == ["Dense", "8", "add", "units=2 activation=relu"]
    assert rows["add"][2] == "inner, cut"
    assert "strides=[2]" in rows["inner/conv"][3]
    assert "function=<lambda>" in rows["cut"][3]
    layers = json.loads(cli(*words, "--json").stdout)["layers"]
    assert sum(layer["parameters"] for layer in layers) == model.count_params()


def test_running_is_left_to_keras(cli, model, tmp_path):
    result = cli("run", save(model, tmp_path / "old.h5"))
    assert (result.exit_code, "model.keras --to keras3`" in result.stderr) == (2, True)


def test_weights_alone_have_no_layers(cli, model, tmp_path):
    model.save_weights(tmp_path / "weights.h5")
    assert "holds weights, but no graph" in cli("graph", tmp_path / "weights.h5").stderr
    assert "no Keras model" in cli("graph", tmp_path / "weights.h5", "--layers").stderr
