"""The ways to connect layers, state that is no weight, and code that a file refers to."""

import json
import zipfile

import numpy as np
import pytest

import tfckpt
from support.keras_layers import INPUTS
from support.keras_ports import SAVINGS, assert_same_outputs, ported, save
from support.served import randomize

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, IDS = INPUTS["sequence"], INPUTS["ids"]


def stack(library, count, **options):
    layers = [library.layers.Dense(4, "tanh") for _ in range(count)]
    return library.Sequential([library.Input(X.shape[1:]), *layers], **options)


def nested(library):
    """Layers of one shape, so that only their order tells them apart."""
    layers, a, b, inner = library.layers, *(library.Input(X.shape[1:]) for _ in range(3))
    twice, frozen = layers.Dense(4, "tanh"), layers.Dense(4, trainable=False, name="in/side")
    normed = layers.BatchNormalization()(frozen(stack(library, 2)(inner)))
    block = library.Model(inner, [layers.Dense(4)(normed), layers.Dense(4)(inner)])
    (first, second), (third, _) = block(a), block(twice(twice(b)))
    deep = library.Sequential(
        [twice, layers.Dense(4), layers.BatchNormalization(), stack(library, 11)]
    )
    each = layers.TimeDistributed(library.Sequential([layers.Dense(4), layers.Dense(4)]))
    outputs = {"z": layers.Subtract()([deep(first), each(second)]), "a": [third, second]}
    return library.Model({"q": a, "p": b}, outputs), {"q": X, "p": X[::-1].copy()}


def encoder_and_decoder(library):
    layers, source, target = library.layers, library.Input([7]), library.Input([7])
    words = layers.Embedding(10, 3, mask_zero=True)
    _, *state = layers.LSTM(3, return_state=True)(words(source))
    steps = layers.LSTM(3, return_sequences=True)(words(target), initial_state=state)
    return library.Model([source, target], layers.Dense(2)(steps)), [IDS, IDS[::-1].copy()]


def with_a_loss_of_its_own(library):
    inputs = [library.Input(X.shape[1:]), library.Input([1])]
    outputs = library.layers.Dense(2)(inputs[0])
    model = library.Model(inputs, outputs)
    model.add_loss(library.backend.mean(library.layers.Dense(1)(inputs[1])))
    return model, [X, X[:, 0, :1]]


def built_by_its_first_call(library):
    layers = library.layers
    steps = [
        layers.Masking(),
        layers.GRU(3, return_sequences=True),
        layers.TimeDistributed(layers.Dense(3)),
    ]
    model = library.Sequential([*steps, layers.GlobalAveragePooling1D(), layers.Dense(2)])
    model(X)
    model.compile("adam", "mse", metrics=["mae"])
    model.optimizer.build(model.trainable_weights)
    return model, X


def stateful(library):
    rnn = library.layers.LSTM(3, stateful=True, batch_input_shape=X.shape, dtype="float64")
    return library.Sequential([rnn, library.layers.Dense(2)]), X


@pytest.mark.parametrize(
    ("build", "saving"),
    [
        *((nested, saving) for saving in SAVINGS),
        *((built_by_its_first_call, saving) for saving in SAVINGS),
        (encoder_and_decoder, "model.h5"),
        (with_a_loss_of_its_own, "model.h5"),
        (stateful, "model.h5"),
    ],
)
def test_a_model_computes_the_same(tf_keras, keras, tmp_path, build, saving):
    model, inputs = build(tf_keras)
    randomize(model.weights)
    new, _ = ported(keras, save(model, tmp_path / saving))
    expected = model(inputs)
    assert_same_outputs(keras, new(inputs), expected)


def test_the_new_model_trains_and_saves_again(tf_keras, keras, tmp_path):
    model, inputs = encoder_and_decoder(tf_keras)
    model.layers[-1].trainable = False
    model.compile("adam", "mse")
    new, report = ported(keras, save(model, tmp_path / "model.h5"))
    assert [layer.name for layer in new.layers] == [layer.name for layer in model.layers]
    assert len(new.trainable_weights) == len(model.trainable_weights)
    assert any("trained with Adam and mse" in note for note in report.notes)
    new.compile("sgd", "mse", run_eagerly=True)
    new.train_on_batch(inputs, np.ones((2, 7, 2)))
    new.save(tmp_path / "again.keras")
    assert_same_outputs(
        keras, keras.models.load_model(tmp_path / "again.keras")(inputs), new(inputs)
    )


@pytest.mark.parametrize("saving", ["model.h5", "new.keras"])
def test_a_model_of_keras_3_comes_through_unchanged(keras, tmp_path, saving):
    layers, inputs = keras.layers, keras.Input([7], dtype="int32")
    steps = layers.GRU(4, return_sequences=True)(layers.Embedding(10, 4, mask_zero=True)(inputs))
    inner = keras.Input(X.shape[1:])
    block = keras.Model(inner, layers.Dense(4, "hard_sigmoid")(layers.RMSNormalization()(inner)))
    model = keras.Model(inputs, [block(steps), block(keras.ops.softmax(steps * 2 - 1))])
    randomize(model.weights)
    model.save(tmp_path / saving)
    assert_same_outputs(keras, ported(keras, tmp_path / saving)[0](IDS), model(IDS))


def test_the_weights_of_a_whole_file_need_no_template(tf_keras, keras, tmp_path):
    (model, _), (new, _) = encoder_and_decoder(tf_keras), encoder_and_decoder(keras)
    randomize(model.weights)
    tfckpt.port(save(model, tmp_path / "model.h5"), tmp_path / "new.weights.h5", to="keras3")
    new.load_weights(tmp_path / "new.weights.h5")
    for found, expected in zip(new.get_weights(), model.get_weights(), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("saving", ["saved_model", "old.keras"])
def test_what_layers_learned_by_adapting_is_kept(tf, tf_keras, keras, tmp_path, saving):
    (tmp_path / "words.txt").write_text("cat\némeu\n", encoding="utf-8")
    library = tf_keras.layers
    uses = [
        ("text", library.TextVectorization(output_mode="tf_idf", ngrams=2)),
        ("text", library.TextVectorization(max_tokens=5, output_sequence_length=6)),
        ("ids", library.IntegerLookup(num_oov_indices=2)),
        ("words", library.StringLookup(mask_token="", output_mode="count")),
        ("vector", library.Normalization()),
        ("vector", library.Discretization(num_bins=4)),
    ]
    for name, layer in uses:
        layer.adapt(INPUTS[name])
    if saving == "saved_model":  # An old .keras has only the path.
        uses.append(("words", library.StringLookup(vocabulary=str(tmp_path / "words.txt"))))
    feed = {name: tf.constant(INPUTS[name]) for name, _ in uses}
    inputs = {name: tf_keras.Input(x.shape[1:], dtype=x.dtype) for name, x in feed.items()}
    model = tf_keras.Model(inputs, [layer(inputs[name]) for name, layer in uses])
    source = save(model, tmp_path / saving)
    (tmp_path / "words.txt").unlink()
    assert_same_outputs(keras, ported(keras, source)[0](feed), model(feed))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_cudnn_layer_becomes_the_plain_one(tf, tf_keras, keras, torch, tmp_path, kind):
    """It runs only on a GPU. But tf-keras converts its weights, when the plain layer loads them."""
    cudnn = getattr(tf_keras.src.layers, f"CuDNN{kind}")
    models = [
        tf_keras.Sequential(
            [tf_keras.Input(X.shape[1:]), tf_keras.layers.Bidirectional(rnn(3), name="rnn")]
        )
        for rnn in (cudnn, getattr(tf_keras.layers, kind))
    ]
    randomize(models[0].weights)
    models[1].load_weights(source := save(models[0], tmp_path / "model.h5"))
    assert_same_outputs(keras, ported(keras, source)[0](X), models[1](X))
    report = tfckpt.port(source, tmp_path / "model.pt", to="torch")
    module = torch.nn.ModuleDict({"rnn": eval(report.modules["rnn"], {"nn": torch.nn})})
    module.load_state_dict(torch.load(tmp_path / "model.pt"))
    steps = module.rnn(torch.tensor(X))[0].detach()
    assert_same_outputs(keras, np.hstack([steps[:, -1, :3], steps[:, 0, 3:]]), models[1](X))


def custom_objects(library):
    class Attention(library.layers.Layer):
        """Its name is that of a layer of Keras's too."""

        def __init__(self, factor, **options):
            super().__init__(**options)
            self.factor = factor

        def build(self, shape):
            self.shift = self.add_weight(name="shift", shape=shape[-1:], trainable=False)
            self.scale = self.add_weight(name="scale", shape=shape[-1:])

        def call(self, x):
            return x * self.scale * self.factor + self.shift

        def get_config(self):
            return super().get_config() | {"factor": self.factor}

    class Block(library.layers.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.heads = library.layers.MultiHeadAttention(2, 2, name="heads")
            self.mix = library.layers.Dense(4, name="mix")

        def call(self, x):
            return self.mix(self.heads(x, x))

    def cube(x):
        return x**3

    return {"Attention": Attention, "Block": Block, "cube": cube}


@pytest.mark.parametrize("saving", SAVINGS)
def test_code_is_named_and_filled_by_custom_objects(tf_keras, keras, tmp_path, saving):
    own, layers = custom_objects(tf_keras), tf_keras.layers
    shrink = layers.Lambda(
        lambda x, by: x / by + 0 * len("secret"), arguments={"by": 2}, name="shrink"
    )
    inner = tf_keras.Sequential(
        [own["Attention"](1.5), layers.Dense(4, own["cube"]), own["Block"]()]
    )
    model = tf_keras.Sequential([tf_keras.Input(X.shape[1:]), shrink, inner, own["Attention"](3)])
    randomize(model.weights)
    filling = custom_objects(keras) | {"shrink": lambda x, by: x / by}
    model.save(tmp_path / saving)  # With traces, which tell what is trainable.
    new, report = ported(keras, tmp_path / saving, filling)
    assert_same_outputs(keras, new(X), model(X))
    assert all(repr(name) in report.modules[model.name] for name in filling)
    with zipfile.ZipFile(report.path) as archive:
        function = json.loads(archive.read("config.json"))["config"]["layers"][1]["config"][
            "function"
        ]
    assert function["config"] == "shrink"
    with pytest.raises(TypeError, match="shrink"):
        keras.models.load_model(report.path)


def test_what_cannot_become_layers_says_where_to_go(tf_keras, samples, cli, tmp_path):
    class Mine(tf_keras.Model):
        def call(self, x):
            return x + 1

    model = Mine()
    model(X)
    sources = {
        save(model, tmp_path / "subclass"): "its class, Mine, is code.*tfckpt export",
        samples / "object": "weights and no model.*template.weights.h5",
    }
    for source, advice in sources.items():
        with pytest.raises(tfckpt.UnsupportedError, match=advice):
            tfckpt.port(source, tmp_path / "new.keras", to="keras3")
    with pytest.raises(tfckpt.InvalidArgumentError, match="'hidden' needs .* left out"):
        tfckpt.port(
            samples / "saved_model", tmp_path / "new.keras", to="keras3", exclude="hidden/*"
        )
    assert not (tmp_path / "new.keras").exists()
