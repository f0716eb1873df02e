"""Every standard layer of tf-keras, and two whole networks, give the same outputs in Keras 3."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.keras_layers import EMBEDDED, GROUPS, INPUTS, MASKED, layer
from support.keras_ports import assert_same_outputs, flat, ported, run_on_torch, save
from support.served import randomize
from tfckpt_formats.dtypes import from_numpy

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

STEPS = layer("Dense", 3).on(EMBEDDED)
# What Keras 3 dropped, renamed or computes otherwise, beyond the defaults in GROUPS.
CHANGED = [
    *(
        layer(name, 3, activation="hard_sigmoid").on("sequence")
        for name in ("Dense", "SimpleRNN", "GRU")
    ),
    layer("SeparableConv1D", 3, 2, activation="hard_sigmoid").on("sequence"),
    layer("LSTM", 3, recurrent_activation="hard_sigmoid", implementation=1).on("sequence"),
    layer("Bidirectional", layer("GRU", 3, recurrent_activation="hard_sigmoid")).on(MASKED),
    layer("TimeDistributed", layer("Activation", "hard_sigmoid")).on("sequence"),
    layer("LSTM", 3, time_major=True, return_sequences=True, return_state=True).on(MASKED),
    layer("Bidirectional", layer("GRU", 3, time_major=True)).on("sequence"),
    layer("Bidirectional", layer("GRU", 3), merge_mode=None).on("sequence"),
    layer("Dense", 3, activation=layer("LeakyReLU", 0.1)).on("vector"),
    layer("Dense", 3, activation=layer("PReLU")).on("vector"),
    layer("Dense", 3, activation="LeakyReLU").on("vector"),
    layer("BatchNormalization", renorm=True, center=False).on("vector"),
    layer("BatchNormalization", axis=1, synchronized=True).on("image"),
    layer("LayerNormalization", axis=[1, 2], scale=False).on("sequence"),
    layer("Conv2DTranspose", 2, 3, strides=2, output_padding=1).on("image"),
    layer("Conv2DTranspose", 2, 3, strides=2, padding="same", output_padding=0).on("image"),
    layer("Embedding", 10, 3, input_length=7, embeddings_regularizer="l2").on("ids"),
    layer("LocallyConnected2D", 2, (3, 2), strides=(2, 1), use_bias=False).on("image"),
    *(layer("LocallyConnected2D", 2, 3, 2, implementation=n).on("image") for n in (2, 3)),
    layer("Attention", use_scale=True).on([MASKED, MASKED], use_causal_mask=True),
    layer("MultiHeadAttention", 2, 3, 2, use_bias=False, output_shape=5).on(MASKED, STEPS),
    layer("GRU", 2).on(layer("Add").on([MASKED, layer("Dense", 4).on(EMBEDDED)])),
    layer("GRU", 2).on(layer("Concatenate").on([MASKED, "sequence", STEPS])),
    layer("GRU", 2).on(layer("Concatenate", axis=1).on([MASKED, EMBEDDED])),
    layer("GRU", 6).on(EMBEDDED, initial_state=layer("Dense", 6).on("vector")),
]
USES = {name: uses for name, uses in GROUPS.items() if name != "augmentation"} | {
    "changed": CHANGED
}
# On torch, Keras 3 lacks the first three ways to resize, and uses another cubic.
ONLY_ON_TENSORFLOW = ("area", "lanczos3", "lanczos5", "bicubic")


def is_portable(use, library):
    """A Lambda is code, and Keras 3 lacks two ways to resize. Those become references."""
    is_code = use.name == "Lambda" or {"gaussian", "mitchellcubic"} & set(map(str, use.arguments))
    return use.suits(library) and not is_code


def side_by_side(tf, library, uses):
    """One model of all the uses, its inputs, and its outputs."""
    inputs = {
        name: library.Input(value.shape[1:], name=name, dtype=from_numpy(value.dtype).name)
        for name, value in INPUTS.items()
    }

    def built(use):
        options = {
            key: value.build(library, inputs) if hasattr(value, "build") else value
            for key, value in [*use.options.items(), *use.call_options.items()]
        }
        own = {key: options.pop(key) for key in use.options}
        return (
            layer(use.name, *use.arguments, **own).on(*use.inputs, **options).build(library, inputs)
        )

    outputs = {f"{use.name}_{number}": built(use) for number, use in enumerate(uses)}
    used = {name: x for name, x in inputs.items() if x._keras_history.layer.outbound_nodes}
    model = library.Model(used, outputs)
    randomize(model.weights)
    feed = {name: tf.constant(INPUTS[name]) for name in used}
    return model, feed, model(feed, training=False)


def keep_for_torch(keras, report, feed, expected):
    inputs = keras.tree.map_structure(np.asarray, feed)
    Path(f"{report.path}.pickle").write_bytes(pickle.dumps((inputs, flat(keras, expected))))
    return report.path


@pytest.fixture(scope="module")
def groups(tf, tf_keras, tmp_path_factory):
    """For a group's name: a folder, and what `side_by_side` gives. Each is built once."""
    built = {}

    def group(name):
        if name not in built:
            uses = [use for use in USES[name] if is_portable(use, tf_keras)]
            built[name] = tmp_path_factory.mktemp(name), *side_by_side(tf, tf_keras, uses)
        return built[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.compat.v2, "keras", tf_keras)  # One layer reaches for tf.keras.
        yield group


@pytest.mark.parametrize("saving", ["model.h5", "saved_model"])
@pytest.mark.parametrize("name", USES)
def test_each_layer_computes_the_same(keras, groups, name, saving):
    folder, model, feed, expected = groups(name)
    new, report = ported(keras, save(model, folder / saving))
    assert "custom_objects" not in report.modules[model.name]
    assert_same_outputs(keras, new(feed, training=False), expected)


@pytest.fixture(scope="module")
def networks(tf_keras, tmp_path_factory):
    image = np.random.default_rng(0).uniform(-1, 1, (1, 32, 32, 3)).astype("float32")
    built = {}
    for name, saving in (("MobileNetV2", "saved_model"), ("ResNet50", "model.h5")):
        make = getattr(tf_keras.applications, name)
        model = make(weights=None, input_shape=(32, 32, 3), classes=5, classifier_activation=None)
        norms = [each for each in model.layers if hasattr(each, "moving_mean")]
        randomize([weight for each in norms for weight in each.weights])
        expected = model(image).numpy()
        assert 0.01 < expected.std() < 100  # It has neither died out nor blown up.
        built[name] = save(model, tmp_path_factory.mktemp(name) / saving), image, expected
    return built


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MobileNetV2", "ResNet50"])
def test_a_whole_network_computes_the_same(keras, networks, name):
    source, image, expected = networks[name]
    assert_same_outputs(keras, ported(keras, source)[0](image), expected)


@pytest.mark.slow
def test_they_compute_the_same_on_torch(tf, tf_keras, keras, torch, groups, networks, tmp_path):
    resizing = [use for use in USES["signals"] if is_portable(use, tf_keras)]
    uses = [use for use in resizing if not set(ONLY_ON_TENSORFLOW) & set(map(str, use.arguments))]
    models = [groups(name)[1:] for name in USES if name not in ("signals", "features")]
    models.append(side_by_side(tf, tf_keras, uses))
    cases = [(save(m, tmp_path / f"{n}.h5"), *rest) for n, (m, *rest) in enumerate(models)]
    paths = [
        keep_for_torch(keras, tfckpt.port(source, tmp_path / f"{n}.keras", to="keras3"), *rest)
        for n, (source, *rest) in enumerate([*cases, *networks.values()])
    ]
    run_on_torch(paths, dict(os.environ))
