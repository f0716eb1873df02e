"""Keras 2 models, in Keras 3, against their forward passes in Keras 2."""

import numpy as np
import pytest

import tfckpt
from support.ported_models import assert_close, run_and_save
from support.served import randomize

X = np.random.default_rng(3).normal(size=(2, 6, 4)).astype("float32")


def dense_stack(library, count, **options):
    layers = [library.layers.Dense(4, "tanh") for _ in range(count)]
    return library.Sequential([library.Input(X.shape[1:]), *layers], **options)


def every_layer(library):
    layers, inputs = library.layers, library.Input(X.shape[1:])
    x = inputs
    for layer in [
        layers.Conv1D(4, 1),
        layers.Conv1DTranspose(4, 1),
        layers.SeparableConv1D(4, 1),
        layers.DepthwiseConv1D(1),
        layers.BatchNormalization(scale=False),
        layers.Dropout(0.5),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.GRU(4, return_sequences=True, reset_after=False),
        layers.RNN([layers.SimpleRNNCell(4), layers.SimpleRNNCell(4)], return_sequences=True),
        layers.TimeDistributed(layers.Activation("tanh")),
        layers.TimeDistributed(layers.Dense(4)),
        layers.PReLU(),
        layers.GroupNormalization(1),
        layers.LayerNormalization(),
        layers.BatchNormalization(trainable=False),
    ]:
        x = layer(x)
    return library.Model(inputs, layers.MultiHeadAttention(2, 3)(x, inputs))


def nested(library):
    """Layers of one shape, so that only their order tells them apart; one is shared."""
    layers, inputs, inner = library.layers, library.Input(X.shape[1:]), library.Input(X.shape[1:])
    shared = layers.Dense(4, "tanh")
    block = library.Model(inner, layers.Add()([dense_stack(library, 2)(inner), shared(inner)]))
    x = library.Sequential([layers.Activation("tanh")])(inputs)
    x = shared(block(dense_stack(library, 12)(x)))
    return library.Model(inputs, layers.Subtract()([layers.Dense(4)(x), layers.Dense(4)(x)]))


def subclassed(library):
    layers = library.layers

    class GatedBlock(layers.Layer):
        def __init__(self):
            super().__init__()
            self.project = layers.Dense(4)

        def build(self, shape):
            self.floor = self.add_weight(name="floor", shape=[1], trainable=False)
            self.scale = self.add_weight(name="scale", shape=[4])
            self.offset = self.add_weight(name="offset", shape=[4])

        def call(self, x):
            return self.project(x) * self.scale + self.offset - 2 * self.floor

    class Net(library.Model):
        def __init__(self):
            super().__init__()
            self.stem = layers.Dense(4)
            self.blocks = [GatedBlock(), GatedBlock()]
            self.heads = {"z": layers.Dense(4), "a": layers.Dense(4)}
            self.narrow = layers.Dense(4)
            self.towers = {"b": layers.Dense(4), "a": layers.Dense(4)}
            self.after = layers.Dense(4)
            self.tail = dense_stack(library, 2)

        def call(self, x):
            listed = [*self.blocks, self.heads["z"], self.heads["a"], self.towers["b"]]
            for layer in [self.stem, *listed, self.towers["a"], self.narrow, self.after, self.tail]:
                x = layer(x)
            return x

    model = Net()
    model(X)
    return model


@pytest.mark.parametrize("build", [every_layer, nested, subclassed])
def test_keras_3_computes_the_same(tf, tf_keras, keras, tmp_path, build):
    old = build(tf_keras)
    randomize(old.weights)
    old.save(tmp_path / "saved_model", save_traces=build is subclassed)
    tf.train.Checkpoint(net=old).write(tmp_path / "bare")
    template, out = tmp_path / "template.weights.h5", tmp_path / "out.weights.h5"
    build(keras).save_weights(template)
    for source, like in [("saved_model", None), ("saved_model", template), ("bare", template)]:
        report = tfckpt.port(tmp_path / source, out, to="keras3", like=like, force=True)
        doubts_order = any("'scale', 'offset' are in the order" in note for note in report.notes)
        assert doubts_order == (build is subclassed and source == "bare")
        new = build(keras)
        new.load_weights(out)
        assert_close(new(X), old(X), f"{source} like {like}")


def test_the_sample_gives_its_logits(keras, cli, samples, tmp_path):
    layers, data = keras.layers, np.load(samples / "data.npz")
    stack = [layers.Embedding(100, 16), layers.GlobalAveragePooling1D(), layers.Dense(32, "relu")]
    model = keras.Sequential([keras.Input([4], dtype="int32"), *stack, layers.Dense(3)])
    model.save_weights(tmp_path / "like.weights.h5")
    arguments = "port", samples / "object", tmp_path / "out.weights.h5", "--to", "keras3"
    assert "--like template.weights.h5" in cli(*arguments).stderr
    assert cli(*arguments, "--like", tmp_path / "like.weights.h5").exit_code == 0
    model.load_weights(tmp_path / "out.weights.h5")
    assert_close(model(data["ids"]), data["keras_logits"])


def test_a_trained_keras_3_checkpoint_becomes_a_weights_file(tf, keras, tmp_path):
    old, new = dense_stack(keras, 3), dense_stack(keras, 3)
    for model in (old, new):
        model.compile("adam", "mse")
        model.train_on_batch(X, X)
    tf.train.Checkpoint(model=old, optimizer=old.optimizer).write(tmp_path / "bare")
    new.save_weights(tmp_path / "like.weights.h5")
    out = tmp_path / "out.weights.h5"
    tfckpt.port(tmp_path / "bare", out, to="keras3", like=tmp_path / "like.weights.h5")
    new = dense_stack(keras, 3)
    new.load_weights(out)
    assert_close(new(X), old(X))


def test_stateful_layers_and_normalization(tf_keras, keras, tmp_path):
    def build(library):
        inputs = library.Input(X.shape[1:], batch_size=2)
        layers = [library.layers.Normalization(), library.layers.LSTM(3, stateful=True)]
        return library.Sequential([inputs, *layers])

    old, new = build(tf_keras), build(keras)
    old.layers[0].adapt(X * 3 + 1)
    old.save(tmp_path / "saved_model")
    tfckpt.port(tmp_path / "saved_model", tmp_path / "out.weights.h5", to="keras3")
    new.load_weights(tmp_path / "out.weights.h5")
    assert_close(new(X), old(X))


def test_a_name_based_checkpoint_is_matched_by_names(tf, keras, tmp_path):
    def build():
        x = X
        for scope in ("net/second", "net/first"):
            new = tf.compat.v1.get_variable
            x = tf.matmul(x, new(f"{scope}/kernel", [4, 4])) + new(f"{scope}/bias", [4])
        return x

    def port_to(*names):
        layers = [keras.layers.Dense(4, name=name) for name in names]
        model = keras.Sequential([keras.Input(X.shape[1:]), *layers], name="net")
        model.save_weights(tmp_path / "like.weights.h5")
        out = tmp_path / "out.weights.h5"
        tfckpt.port(tmp_path / "old", out, to="keras3", like=tmp_path / "like.weights.h5")
        model.load_weights(out)
        return model

    expected = run_and_save(tf, tmp_path / "old", build)
    with pytest.raises(tfckpt.UnsupportedError, match="fits each of"):
        port_to("a", "b")
    assert_close(port_to("second", "first")(X), expected)


@pytest.mark.parametrize(
    ("old_layers", "new_layers", "message"),
    [
        ("Dense(4), Dense(3)", "Dense(4), Dense(5)", r"no layer of these shapes[\s\S]*\[4, 5\]"),
        ("[Dense(4)]", "Dense(4), Dense(4)", "too few layers. Nothing fills 'layers/dense_1/"),
        ("Dense(4), Dense(4)", "[Dense(4)]", "2 tensors are not accounted for"),
        (
            "LayerNormalization(name='a'), GroupNormalization(1, name='b')",
            "LayerNormalization(), GroupNormalization(1)",
            "fits each of 'layers/group_normalization', 'layers/layer_normalization'",
        ),
    ],
)
def test_a_template_that_does_not_settle_it_is_refused(
    tf_keras, keras, tmp_path, old_layers, new_layers, message
):
    for library, layers, name in [
        (tf_keras, old_layers, "old"),
        (keras, new_layers, "t.weights.h5"),
    ]:
        stack = [library.Input(X.shape[1:]), *eval(layers, {**vars(library.layers)})]
        library.Sequential(stack).save_weights(tmp_path / name)
    out = tmp_path / "out.weights.h5"
    with pytest.raises(tfckpt.UnsupportedError, match=message):
        tfckpt.port(tmp_path / "old", out, to="keras3", like=tmp_path / "t.weights.h5")
    assert not out.exists()


def test_bad_requests_are_refused(samples, tmp_path):
    out = tmp_path / "out.weights.h5"
    with pytest.raises(tfckpt.InvalidArgumentError, match=r"ends in \.weights\.h5"):
        tfckpt.port(samples / "saved_model", tmp_path / "out.h5", to="keras3")
    with pytest.raises(tfckpt.InvalidArgumentError, match=r"no sound \.weights\.h5"):
        tfckpt.port(samples / "object", out, to="keras3", like=samples / "data.npz")
    with pytest.raises(tfckpt.NotFoundError, match="no such template"):
        tfckpt.port(samples / "object", out, to="keras3", like=tmp_path / "absent")
