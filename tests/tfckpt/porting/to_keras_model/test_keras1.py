"""Keras 1's files, against forward passes in NumPy, since no Keras of today reads them.

The corpus's Keras 2 files are held against tf-keras.
"""

import json

import h5py
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tfckpt
from support.keras_ports import assert_same_outputs

generator = np.random.default_rng(5)
ACTIVATIONS = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "hard_sigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
}


def convolved(x, w, config, is_theano):
    if config["dim_ordering"] == "th":
        x, w["W"] = x.transpose(0, 2, 3, 1), w["W"].transpose(2, 3, 1, 0)
    assert (config["border_mode"], config["subsample"]) == ("valid", [1, 1])
    kernel = w["W"][::-1, ::-1] if is_theano else w["W"]
    patches = sliding_window_view(x, kernel.shape[:2], (1, 2))
    y = np.einsum("nhwcij,ijcf->nhwf", patches, kernel) + w["b"]
    return y.transpose(0, 3, 1, 2) if config["dim_ordering"] == "th" else y


def recurrent(x, w, config, kind):
    act, squash = (ACTIVATIONS[config[key]] for key in ("activation", "inner_activation"))
    h = c = np.zeros((len(x), config["output_dim"]))
    steps = []
    for step in x.swapaxes(0, 1):

        def gate(name, state, step=step):
            return step @ w[f"W_{name}"] + state @ w[f"U_{name}"] + w[f"b_{name}"]

        if kind == "LSTM":
            c = squash(gate("f", h)) * c + squash(gate("i", h)) * act(gate("c", h))
            h = squash(gate("o", h)) * act(c)
        else:
            z = squash(gate("z", h))
            h = z * h + (1 - z) * act(gate("h", squash(gate("r", h)) * h))
        steps.append(h)
    return np.stack(steps, 1) if config["return_sequences"] else h


def forward(file, entries, inputs):
    """A Sequential model's output. It takes its inputs from the front of the list."""
    x = None if entries[0]["class_name"] == "Merge" else inputs.pop(0)
    for entry in entries:
        kind, config = entry["class_name"], entry["config"]
        stored = file["model_weights"].get(config["name"], {})
        w = {n[len(config["name"]) + 1 :].removesuffix(":0"): stored[n][()] for n in stored}
        if kind == "Merge":
            branches = [forward(file, branch["config"], inputs) for branch in config["layers"]]
            x = np.concatenate(branches, config["concat_axis"])
        elif kind in ("LSTM", "GRU"):
            x = recurrent(x, w, config, kind)
            continue
        elif kind == "Convolution2D":
            x = convolved(x, w, config, is_theano=not any(":" in name for name in stored))
        elif kind == "MaxPooling2D":
            windows = sliding_window_view(x, config["pool_size"], (1, 2))
            x = windows[:, :: config["strides"][0], :: config["strides"][1]].max((-1, -2))
        elif kind in ("Dense", "TimeDistributedDense"):
            x = x @ w["W"] + w["b"]
        elif kind == "Flatten":
            x = x.reshape(len(x), -1)
        else:
            assert kind in ("Activation", "Dropout")
        x = ACTIVATIONS[config.get("activation", "linear")](x)
    return x


def ported_with_inputs(keras, source, folder):
    model = keras.models.load_model(tfckpt.port(source, folder / "new.keras", to="keras3").path)
    shapes = [[size or 3 for size in x.shape] for x in model.inputs]
    return model, [generator.normal(size=shape).astype("float32") * 2 for shape in shapes]


def assert_computes_as_keras_1(keras, source, folder):
    model, inputs = ported_with_inputs(keras, source, folder)
    with h5py.File(source) as file:
        expected = forward(file, json.loads(file.attrs["model_config"])["config"], list(inputs))
    assert_same_outputs(keras, model(inputs if inputs[1:] else inputs[0]), expected)


@pytest.mark.parametrize("case", ["keras1-cnn", "keras1-lstm"])
def test_the_corpus_of_keras_1(keras, corpus, tmp_path, case):
    (source,) = (corpus / "models" / case).glob("*.h5")
    assert_computes_as_keras_1(keras, source, tmp_path)


@pytest.mark.parametrize("case", ["keras2-keypoints", "keras2-mini-xception", "keras2-wakeword"])
def test_the_corpus_of_keras_2(tf_keras, keras, corpus, tmp_path, case):
    (source,) = (corpus / "models" / case).glob("*.h*5")
    model, (x,) = ported_with_inputs(keras, source, tmp_path)
    assert_same_outputs(keras, model(x), tf_keras.models.load_model(source, compile=False)(x))


def test_theano_and_merged_models(keras, tmp_path):
    def entry(kind, name, **config):
        return {"class_name": kind, "config": {"name": name, "trainable": True, **config}}

    penalty = {"name": "WeightRegularizer", "l1": 0.0, "l2": 0.01}
    convolution = {"nb_filter": 3, "nb_row": 2, "nb_col": 3, "subsample": [1, 1], "init": "uniform"}
    convolution |= {"border_mode": "valid", "dim_ordering": "th", "activation": "hard_sigmoid"}
    gru = {"output_dim": 2, "activation": "tanh", "inner_activation": "hard_sigmoid"}
    gru |= {"consume_less": "cpu", "return_sequences": False, "dropout_W": 0.5}
    images = [
        entry("Convolution2D", "conv", batch_input_shape=[None, 2, 4, 5], **convolution),
        entry("Flatten", "flat"),
    ]
    steps = [entry("GRU", "gru", batch_input_shape=[None, 5, 4], input_dtype="float32", **gru)]
    branches = [{"class_name": "Sequential", "config": each} for each in (images, steps)]
    layers = [
        entry("Merge", "merge", mode="concat", mode_type="raw", concat_axis=-1, layers=branches),
        entry("Dense", "head", output_dim=2, input_dim=29, bias=True, W_regularizer=penalty),
    ]
    gates = {"W": (4, 2), "U": (2, 2), "b": (2,)}
    shapes = {
        "conv": {"W": (3, 2, 2, 3), "b": (3,)},
        "flat": {},
        "gru": {f"{role}_{gate}": shape for gate in "zrh" for role, shape in gates.items()},
        "head": {"W": (29, 2), "b": (2,)},
    }
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.attrs["keras_version"] = "1.2.2"
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
        file.create_group("model_weights").attrs["layer_names"] = list(shapes)
        for name, own in shapes.items():
            group = file["model_weights"].create_group(name)
            group.attrs["weight_names"] = [f"{name}_{role}" for role in own]
            for role, shape in own.items():
                group[f"{name}_{role}"] = generator.normal(size=shape).astype("float32")
    assert_computes_as_keras_1(keras, tmp_path / "old.h5", tmp_path)
