"""Every standard layer of tf-keras and Keras 3, exported for inference and run by tfckpt.

Those that take numbers also go through ONNX here, since making the models is the slow part.
"""

import inspect

import pytest

from support.keras_layers import GROUPS, INPUTS, NOT_EXPORTED, Use
from support.served import assert_serves_alike, randomize
from tfckpt_formats.dtypes import from_numpy


@pytest.fixture(params=["tf_keras", "keras"])
def library(request):
    return request.getfixturevalue(request.param)


def placeholders(library, names):
    def placeholder(name):
        dtype = from_numpy(INPUTS[name].dtype).name
        return library.Input(INPUTS[name].shape[1:], name=name, dtype=dtype)

    return {name: placeholder(name) for name in names}


def takes_numbers(value):
    if isinstance(value, str):
        return INPUTS[value].dtype != object
    return all(map(takes_numbers, value.inputs if isinstance(value, Use) else value))


def test_every_layer_is_used_or_excused(library):
    def classes(names):
        return set(filter(inspect.isclass, (getattr(library.layers, name, 0) for name in names)))

    uses = [use for group in GROUPS.values() for use in group if use.suits(library)]
    accounted = classes(set(NOT_EXPORTED).union(*(use.names() for use in uses)))
    layers = classes(dir(library.layers)) - accounted
    assert [kind.__name__ for kind in layers if issubclass(kind, library.layers.Layer)] == []


@pytest.mark.parametrize("group", GROUPS)
def test_layers_match_tensorflow(tf, library, group, tmp_path, monkeypatch):
    monkeypatch.setattr(
        tf.compat.v2, "keras", library
    )  # One layer of tf-keras reaches for tf.keras.
    inputs = placeholders(library, INPUTS)
    outputs, numeric = {}, []
    for number, use in enumerate(GROUPS[group]):
        made = tf.nest.flatten(use.build(library, inputs)) if use.suits(library) else []
        named = {f"{use.name}_{number}_{part}": output for part, output in enumerate(made)}
        outputs |= named
        numeric += named if takes_numbers(use) else []
    model = library.Model(inputs, outputs)
    randomize(model.weights)
    model.export(str(tmp_path))
    smaller = {name: x[1:] for name, x in INPUTS.items()}
    assert_serves_alike(tf, tmp_path, INPUTS, smaller, in_onnx=numeric)


def test_a_model_inside_a_model(tf, keras, samples, tmp_path):
    inner = keras.layers.TFSMLayer(str(samples / "saved_model"), call_endpoint="serving_default")
    ids = keras.Input([4], name="ids", dtype="int32")
    keras.Model(ids, keras.layers.Dense(2)(inner(ids)["logits"])).export(str(tmp_path))
    assert_serves_alike(tf, tmp_path, {"ids": INPUTS["ids"][:, :4].astype("int32")})


def test_adapted_layers(tf, library, tmp_path):
    """What they learned is in the checkpoint, or in an asset, and not in the graph."""
    (tmp_path / "words.txt").write_text("cat\ndog\n")
    layers = {
        "text": library.layers.TextVectorization(output_mode="tf_idf"),
        "ids": library.layers.IntegerLookup(),
        "vector": library.layers.Normalization(),
        "sound": library.layers.Discretization(num_bins=4),
    }
    for name, layer in layers.items():
        layer.adapt(INPUTS[name])
    layers["words"] = library.layers.StringLookup(vocabulary=str(tmp_path / "words.txt"))
    inputs = placeholders(library, layers)
    model = library.Model(inputs, {f"{name}_out": layers[name](inputs[name]) for name in layers})
    model.export(str(tmp_path / "model"))
    assert_serves_alike(tf, tmp_path / "model", {name: INPUTS[name] for name in layers})


def test_a_model_saved_for_more_training(tf, tf_keras, tmp_path):
    """Unlike an export, this holds training branches, GPU kernels and an optimizer."""
    layers = tf_keras.layers
    inputs = placeholders(tf_keras, ["ids"])
    steps = layers.LSTM(3)(layers.Embedding(10, 4, mask_zero=True)(inputs["ids"]))
    model = tf_keras.Model(inputs, layers.Dropout(0.5)(layers.BatchNormalization()(steps)))
    model.compile("adam", "mse")
    randomize(model.weights)
    model.save(str(tmp_path))
    assert_serves_alike(tf, tmp_path, {"ids": INPUTS["ids"]})
