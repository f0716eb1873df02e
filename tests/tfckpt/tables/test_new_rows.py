"""Training goes on from a grown table, and its new rows train as those of a fresh one do."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfckpt

# Only one column gets a gradient, so the other would divide zero by zero.
MASK = np.array([1, 0], "f")
SETTINGS = {
    "Adafactor": {"epsilon_1": 1e-10},  # Its default gives NaN here in a fresh model too.
    "SGD": {"momentum": 0.5},
    "RMSprop": {"momentum": 0.5, "centered": True},
}


def tf1_optimizers(train):
    return {
        "adadelta": train.AdadeltaOptimizer(0.1),
        "adagrad": train.AdagradOptimizer(0.1, initial_accumulator_value=0.5),
        "adagrad_da": train.AdagradDAOptimizer(0.1, train.get_or_create_global_step()),
        "adam": train.AdamOptimizer(0.1),
        "ftrl": train.FtrlOptimizer(0.1),
        "momentum": train.MomentumOptimizer(0.1, 0.9),
        "proximal_adagrad": train.ProximalAdagradOptimizer(0.1),
        "proximal_sgd": train.ProximalGradientDescentOptimizer(0.1),
        "rmsprop": train.RMSPropOptimizer(0.1),
        "rmsprop_centered": train.RMSPropOptimizer(0.1, centered=True),
        "sgd": train.GradientDescentOptimizer(0.1),
    }


def test_every_tf1_optimizer(tf, tmp_path):
    v1 = tf.compat.v1

    def step(rows, restore=None):
        with tf.Graph().as_default(), v1.Session() as session:
            optimizers, steps = tf1_optimizers(v1.train), []
            for name, optimizer in optimizers.items():
                table = v1.get_variable(f"{name}_table", initializer=np.ones((rows, 2), "f"))
                gradient = tf.IndexedSlices(tf.constant(MASK[None]), tf.constant([rows - 1]))
                steps.append(optimizer.apply_gradients([(gradient, table)]))
            slots = [each for each in v1.global_variables() if "_table/" in each.name]
            saver = v1.train.Saver()
            session.run(v1.global_variables_initializer())
            if restore:
                fresh = session.run(slots)
                saver.restore(session, restore)
                for slot, start, grown in zip(slots, fresh, session.run(slots), strict=True):
                    assert_allclose(grown[4:], start[4:], err_msg=slot.name)
            session.run(steps)
            assert np.isfinite(session.run(v1.trainable_variables())).all()
            return saver.save(session, str(tmp_path / f"{rows}/m"), write_meta_graph=False)

    step(6, tfckpt.convert(step(4), tmp_path / "grown/m", resize={"*_table": 6}).path)


def optimizers_of(module):
    kinds = (getattr(module, name) for name in dir(module))
    return {
        kind.__name__: kind
        for kind in kinds
        if isinstance(kind, type) and issubclass(kind, module.Optimizer)
        if kind.__name__ not in ("Optimizer", "OptimizerV2", "LossScaleOptimizer", "MultiOptimizer")
    }


def check_keras_optimizer(tf, keras, kind, name, save, restore, folder):
    def build(rows):
        layer = keras.layers.Embedding(rows, 2, name="words")
        model = keras.Sequential([keras.Input((1,), dtype="int32"), layer], name="net")
        optimizer = kind(**SETTINGS.get(name, {}))
        model.compile(optimizer, "mse")
        return model, optimizer

    def step(model, optimizer, scale=1):
        gradient = np.zeros(model.weights[0].shape, "f")
        gradient[-1] = MASK * scale
        optimizer.apply_gradients([(tf.constant(gradient), model.weights[0])])

    def slots(optimizer):
        state = optimizer.variables() if callable(optimizer.variables) else optimizer.variables
        return [each.numpy() for each in state if tuple(each.shape[:1]) == (6,)]

    old, new = build(4), build(6)
    step(*old)
    step(*new, scale=0)  # It makes the slots, and leaves them as they start.
    fresh, source = slots(new[1]), save(*old, folder)
    (table,) = (key for key, each in tfckpt.strip_optimizer(source).items() if each.shape)
    restore(*new, tfckpt.convert(source, source, resize={table: 6}, force=True, sync=False).path)
    if name != "ScheduleFreeAdamW":  # Its slot starts as a copy of the weight.
        for start, grown in zip(fresh, slots(new[1]), strict=True):
            assert_allclose(grown[4:], start[4:], atol=1e-6, err_msg=name)
    step(*new)
    assert np.isfinite(new[0].get_weights()).all(), name


@pytest.mark.parametrize("family", ["keras3", "keras3 file", "keras2", "keras2 legacy"])
def test_every_keras_optimizer(tf, keras, tf_keras, tmp_path, family):
    def save(model, optimizer, folder):
        if family.endswith("file"):
            model.save_weights(folder / "net.weights.h5")
            return folder / "net.weights.h5"
        return tf.train.Checkpoint(model=model, optimizer=optimizer).write(str(folder / "m"))

    def restore(model, optimizer, path):
        if family.endswith("file"):
            return model.load_weights(path)
        return tf.train.Checkpoint(model=model, optimizer=optimizer).read(path).assert_consumed()

    library = keras if family.startswith("keras3") else tf_keras
    kinds = optimizers_of(library.optimizers.legacy if "legacy" in family else library.optimizers)
    assert {"Adagrad", "Ftrl", "Adam"} <= kinds.keys()
    for name, kind in kinds.items():
        check_keras_optimizer(tf, library, kind, name, save, restore, tmp_path)


def test_an_accumulator_that_has_a_zero_gets_the_usual_start():
    grown = tfckpt.resize({"t": np.ones(2), "t/Ftrl": np.array([0.0, 3.0])}, {"t": 3})
    assert grown["t/Ftrl"][:].tolist() == [0, 3, 0.1]


def test_another_tensor_of_the_old_size_is_pointed_out(tmp_path):
    model = {"words": np.ones((13, 4)), "bias": np.ones(13), "head": np.ones((4, 13))}
    (note,) = tfckpt.convert(model, tmp_path / "a.npz", resize={"words": 20}).notes
    assert "'bias'" in note and "'head'" in note
    del model["head"]
    assert not tfckpt.convert(model, tmp_path / "b.npz", resize={"words": 20, "bias": 20}).notes
