"""Telling optimizer state from weights, and whose it is, in what real optimizers save."""

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, tf_load

IDS = np.array([[0, 1], [2, 4]])


def update(tf, optimizer, weights):
    optimizer.apply_gradients([(tf.ones_like(weight), weight) for weight in weights])


def restore(tf, path, **objects):
    return tf.train.Checkpoint(**objects).read(str(path))


def test_strip_keeps_weights_that_only_the_optimizer_leads_to(tf, keras, tmp_path):
    class Stack(keras.Model):
        def __init__(self):
            super().__init__()
            self.blocks = [keras.layers.Dense(2), keras.layers.Dense(3)]

        def call(self, x):
            return self.blocks[1](self.blocks[0](x))

    def objects():
        model, optimizer = Stack(), keras.optimizers.LossScaleOptimizer(keras.optimizers.Adam())
        model(IDS / 2)
        optimizer.build(model.weights)
        return {"model": model, "optimizer": optimizer}

    old, new = objects(), objects()
    source = tf.train.Checkpoint(**old).write(tmp_path / "source")
    result = tfckpt.convert(source, tmp_path / "stripped", strip_optimizer=True)
    assert "beside a built optimizer" in result.notes[0]
    assert len(tfckpt.load(result.path)) == 4
    restore(tf, result.path, **new).expect_partial()
    np.testing.assert_equal(new["model"].get_weights(), old["model"].get_weights())


@pytest.mark.parametrize("attribute", ["inner_optimizer", "base_optimizer", "optimizer"])
def test_a_model_that_holds_an_optimizer_is_no_optimizer(tf, tf_keras, tmp_path, attribute):
    model, fresh = tf.Module(), tf.Module()
    for each, value in ((model, 5.0), (fresh, 0.0)):
        each.step, each._variables = tf.Variable(value), [tf.Variable(value)]
    setattr(model, attribute, tf_keras.optimizers.SGD())
    source = tf.train.Checkpoint(model=model).write(tmp_path / "source")
    path = tfckpt.convert(source, tmp_path / "stripped", strip_optimizer=True).path
    restore(tf, path, model=fresh).assert_consumed()
    assert (float(fresh.step), float(fresh._variables[0])) == (5, 5)


def test_a_compiled_model_with_a_tf1_optimizer(tf, tf_keras, tmp_path):
    def model(compiled):
        made = tf_keras.Sequential([tf_keras.Input((2,)), tf_keras.layers.Dense(2)])
        if compiled:
            optimizer = tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)
            made.compile(optimizer, "mse")
            update(tf, optimizer, made.weights)
        return made

    source = tf.train.Checkpoint(model=model(True)).write(tmp_path / "source")
    tfckpt.convert(source, tmp_path / "stripped", strip_optimizer=True)
    restore(tf, tmp_path / "stripped", model=model(False)).assert_consumed()
    tfckpt.convert(source, tmp_path / "renamed", rename={"^model/": "net/"})
    restore(tf, tmp_path / "renamed", net=model(True)).assert_consumed()


@pytest.mark.parametrize(
    "name", ["Adam", "Adamax", "Nadam", "Adagrad", "Adadelta", "Ftrl", "RMSprop", "SGD"]
)
def test_keras_optimizers_in_a_graph_as_estimators_use_them(tf, tf_keras, tmp_path, name):
    v1 = tf.compat.v1

    def run(rows, work):
        with tf.Graph().as_default(), v1.Session() as session:
            table = v1.get_variable("dnn/table", (rows, 2))
            v1.get_variable("Adam/m", (2,))  # A weight, whatever it is called.
            options = {"momentum": 0.5} if name in ("SGD", "RMSprop") else {}
            with v1.name_scope("training"):
                update(tf, getattr(tf_keras.optimizers.legacy, name)(**options), [table])
            session.run(v1.global_variables_initializer())
            return work(v1.train.Saver(), session)

    source = run(3, lambda saver, session: saver.save(session, str(tmp_path / "source")))
    assert sorted(tfckpt.strip_optimizer(source)) == ["Adam/m", "dnn/table"]
    path = tfckpt.convert(source, tmp_path / "larger", resize={"dnn/table": 5}).path
    run(5, lambda saver, session: saver.restore(session, path))


def embedder(keras, rows):
    layers = [keras.layers.Embedding(rows, 3, name="words"), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input((2,), dtype="int32"), *layers], name="net")


@pytest.mark.parametrize("name", ["Adafactor", "Muon", "Lion", "RMSprop"])
def test_resize_finds_the_state_of_any_keras_optimizer(tf, keras, tmp_path, name):
    def objects(rows):
        model, optimizer = embedder(keras, rows), getattr(keras.optimizers, name)()
        update(tf, optimizer, model.weights)
        return {"model": model, "optimizer": optimizer}

    source = tf.train.Checkpoint(**objects(5)).write(tmp_path / "source")
    path = tfckpt.convert(source, tmp_path / "larger", resize={"net/words/embeddings": 7}).path
    restore(tf, path, **objects(7)).assert_consumed()


def test_resize_grows_the_optimizer_in_a_keras_file(tf, keras, tmp_path):
    old, new = embedder(keras, 5), embedder(keras, 7)
    for model in (old, new):
        model.compile("adam", "mse")
        update(tf, model.optimizer, model.weights)
    old.save_weights(path := tmp_path / "net.weights.h5")
    tfckpt.convert(path, path, resize={"layers/embedding/vars/0": 7}, force=True)
    new.load_weights(path)
    momentum = np.asarray(new.optimizer.variables[2])
    assert (momentum[:5].all(), momentum[5:].any()) == (True, False)


def test_state_of_unclear_owner_is_refused(tf, tf_keras, tmp_path):
    weights = {name: tf.Variable(np.ones((2, 2))) for name in "ab"}  # Both are named Variable.
    optimizer = tf_keras.optimizers.SGD(use_ema=True)
    update(tf, optimizer, weights.values())
    source = tf.train.Checkpoint(**weights, optimizer=optimizer).write(tmp_path / "source")
    with pytest.raises(tfckpt.InvalidArgumentError, match="share a name and a shape"):
        tfckpt.use_ema(source)
    with pytest.raises(tfckpt.InvalidArgumentError, match="strip_optimizer"):
        tfckpt.resize(source, {"a/*": 3})
    assert {t.shape for t in tfckpt.resize(source, {"[ab]/*": 3}).values()} == {(), (3, 2)}


def test_use_ema_takes_averages_that_were_saved_as_objects(tf, tmp_path):
    weight, ema = tf.Variable(1.0, name="w"), tf.train.ExponentialMovingAverage(0.5)
    ema.apply([weight])
    weight.assign(3.0)
    ema.apply([weight])
    source = tf.train.Checkpoint(w=weight, shadows=[ema.average(weight)]).write(tmp_path / "a")
    assert tf_load(tf, tfckpt.convert(source, tmp_path / "b", use_ema=True).path)[f"w{VALUE}"] == 2


@pytest.mark.parametrize("key", ["optimizer", "optimizer_state_dict", "optimizer_states"])
def test_strip_knows_pytorch_optimizers(torch, tmp_path, key):
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    state = [optimizer.state_dict()] if key.endswith("s") else optimizer.state_dict()
    torch.save({"model": layer.state_dict(), key: state}, tmp_path / "a.pt")
    assert sorted(tfckpt.strip_optimizer(tmp_path / "a.pt")) == ["model.bias", "model.weight"]
