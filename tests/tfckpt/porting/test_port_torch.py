"""Keras layers, in PyTorch, against their forward passes in Keras 2 and Keras 3."""

from typing import NamedTuple

import numpy as np
import pytest

import tfckpt
from support.ported_models import assert_close
from support.served import randomize

generator = np.random.default_rng(1)
INPUTS = {
    "ids": generator.integers(10, size=(2, 5)).astype("int32"),
    "steps": generator.normal(size=(2, 6, 4)).astype("float32"),
    "image": generator.normal(size=(2, 8, 7, 4)).astype("float32"),
    "volume": generator.normal(size=(2, 4, 5, 3, 2)).astype("float32"),
}


class Case(NamedTuple):
    input: str
    layer: str  # Python, with the names of `keras.layers`.
    module: str  # What the report must say.
    before: str = "x"  # And what its notes must say.
    after: str = "y"


def sequence(layer, module):
    return Case("steps", layer, f"nn.{module[:-1]}, batch_first=True)", after="y[0]")


CASES = {
    "project": Case("steps", "Dense(4)", "nn.Linear(4, 4)"),
    "plain": Case("steps", "Dense(3, use_bias=False)", "nn.Linear(4, 3, bias=False)"),
    "each": Case("steps", "TimeDistributed(Dense(2))", "nn.Linear(4, 2)"),
    "table": Case("ids", "Embedding(10, 3)", "nn.Embedding(10, 3)"),
    "causal": Case(
        "steps",
        "Conv1D(4, 2, padding='causal', dilation_rate=2)",
        "nn.Conv1d(4, 4, (2,), dilation=(2,))",
        before="F.pad(x, (2, 0))",
    ),
    "same": Case(
        "image", "Conv2D(4, 3, padding='same')", "nn.Conv2d(4, 4, (3, 3), padding='same')"
    ),
    "strided": Case(
        "image",
        "Conv2D(5, (3, 4), strides=2, padding='same', use_bias=False)",
        "nn.Conv2d(4, 5, (3, 4), stride=(2, 2), bias=False)",
        before="F.pad(x, (1, 2, 0, 1))",
    ),
    "grouped": Case("image", "Conv2D(6, 2, groups=2)", "nn.Conv2d(4, 6, (2, 2), groups=2)"),
    "solid": Case("volume", "Conv3D(3, 2)", "nn.Conv3d(2, 3, (2, 2, 2))"),
    "up": Case(
        "image",
        "Conv2DTranspose(4, (3, 4), strides=2, padding='same')",
        "nn.ConvTranspose2d(4, 4, (3, 4), stride=(2, 2))",
        after="y[..., :-1, 1:-1]",
    ),
    "spread": Case(
        "steps",
        "Conv1DTranspose(3, 2, strides=3)",
        "nn.ConvTranspose1d(4, 3, (2,), stride=(3,), output_padding=(1,))",
    ),
    "apart": Case("image", "DepthwiseConv2D(3)", "nn.Conv2d(4, 4, (3, 3), groups=4)"),
    "twice": Case(
        "image", "DepthwiseConv2D((2, 3), depth_multiplier=2)", "nn.Conv2d(4, 8, (2, 3), groups=4)"
    ),
    "split": Case(
        "image",
        "SeparableConv2D(3, 3, depth_multiplier=2)",
        "nn.Sequential(nn.Conv2d(4, 8, (3, 3), groups=4, bias=False), nn.Conv2d(8, 3, (1, 1)))",
    ),
    "batch": Case("image", "BatchNormalization()", "nn.BatchNorm2d(4, eps=0.001, momentum=0.01)"),
    "unscaled": Case(
        "steps",
        "BatchNormalization(scale=False, epsilon=0.1, momentum=0.9)",
        "nn.BatchNorm1d(4, eps=0.1, momentum=0.1)",
    ),
    "level": Case("steps", "LayerNormalization(center=False)", "nn.LayerNorm(4, eps=0.001)"),
    "groups": Case("image", "GroupNormalization(2)", "nn.GroupNorm(2, 4, eps=0.001)"),
    "prelu": Case("image", "PReLU(shared_axes=[1, 2])", "nn.PReLU(4)"),
    "long": sequence("LSTM(4, return_sequences=True)", "LSTM(4, 4)"),
    "bare": sequence("LSTM(3, return_sequences=True, use_bias=False)", "LSTM(4, 3, bias=False)"),
    "gated": sequence("GRU(3, return_sequences=True)", "GRU(4, 3)"),
    "simple": sequence(
        "SimpleRNN(3, 'relu', return_sequences=True)", "RNN(4, 3, nonlinearity='relu')"
    ),
    "both": sequence(
        "Bidirectional(LSTM(3, return_sequences=True))", "LSTM(4, 3, bidirectional=True)"
    ),
    "ways": sequence(
        "Bidirectional(GRU(2, return_sequences=True))", "GRU(4, 2, bidirectional=True)"
    ),
    "deep": sequence(
        "RNN([LSTMCell(3), LSTMCell(3)], return_sequences=True)", "LSTM(4, 3, num_layers=2)"
    ),
    "heads": sequence("MultiHeadAttention(2, 2)", "MultiheadAttention(4, 2)"),
}


def build(library):
    """Every case side by side in one model, and its outputs."""
    inputs = {
        name: library.Input(value.shape[1:], dtype=value.dtype.name, name=name)
        for name, value in INPUTS.items()
    }
    outputs = {}
    for name, case in CASES.items():
        layer = eval(
            f"{case.layer[:-1]}{', ' * (case.layer[-2] != '(')}name={name!r})",
            {**vars(library.layers)},
        )
        outputs[name] = layer(*[inputs[case.input]] * (2 if name == "heads" else 1))
    model = library.Model(inputs, outputs)
    randomize(model.weights)
    return model, {name: np.asarray(value) for name, value in model(INPUTS).items()}


@pytest.fixture(scope="module")
def ports(tf, tf_keras, keras, torch, tmp_path_factory):
    """For each way to save the model: the report, the state dict and Keras's outputs."""
    folder = tmp_path_factory.mktemp("layers")
    old, old_outputs = build(tf_keras)
    old.save(folder / "saved_model", save_traces=False)
    old.save_weights(folder / "weights")
    old.save_weights(folder / "legacy.h5")
    old.save(folder / "whole.h5")
    new, new_outputs = build(keras)
    new.save(folder / "whole.keras")
    tf.train.Checkpoint(model=new, step=tf.Variable(3)).write(folder / "keras3")
    sources = dict.fromkeys(("saved_model", "weights", "legacy.h5", "whole.h5"), old_outputs)
    ported = {}
    for source, outputs in (
        sources | dict.fromkeys(("keras3", "whole.keras"), new_outputs)
    ).items():
        report = tfckpt.port(folder / source, folder / "out.pt", to="torch", force=True)
        ported[source] = report, torch.load(folder / "out.pt"), outputs
    return ported


def loaded(torch, call, state, name):
    module = eval(call, {"nn": torch.nn})
    own = {k.removeprefix(f"{name}."): v for k, v in state.items() if k.startswith(f"{name}.")}
    module.load_state_dict(own)
    return module.eval()


@pytest.mark.parametrize("source", ["saved_model", "weights", "legacy.h5", "whole.h5", "keras3"])
def test_each_layer_computes_the_same(torch, ports, source):
    _, state, outputs = ports[source]
    # Keras 3 leaves lists of cells out of a checkpoint, and a legacy file does not number them.
    unstacked = ["deep"] if source in ("legacy.h5", "whole.h5", "keras3") else []
    for name, case in ((name, case) for name, case in CASES.items() if name not in unstacked):
        module, x = loaded(torch, case.module, state, name), torch.tensor(INPUTS[case.input])
        channels_first = any(kind in case.module for kind in ("Conv", "Batch", "Group", "PReLU"))
        x = eval(
            case.before,
            {"F": torch.nn.functional, "x": x.movedim(-1, 1) if channels_first else x},
        )
        y = eval(case.after, {"y": module(*[x] * (3 if name == "heads" else 1))})
        assert_close(y.movedim(1, -1) if channels_first else y, outputs[name], name)


def test_a_saved_model_tells_how_to_make_each_module(ports):
    report = ports["saved_model"][0]
    assert report.modules == {name: case.module for name, case in CASES.items()}
    for name, case in CASES.items():
        for code in {case.before, case.after} - {"x", "y", "y[0]"}:
            assert any(repr(name) in note and code in note for note in report.notes)
    assert not any("taken for" in note or "not stored" in note for note in report.notes)


@pytest.mark.parametrize("source", ["whole.h5", "whole.keras"])
def test_a_file_with_a_config_tells_how_to_make_each_module(ports, source):
    report = ports[source][0]
    # The rank of a norm's input is not in an .h5, and neither file numbers a stack's cells.
    unsure = {name for name, case in CASES.items() if "BatchNorm1d" in case.module} | {"deep"}
    expected = {name: case.module for name, case in CASES.items() if name not in unsure}
    if source == "whole.h5":
        assert {name: report.modules[name] for name in expected} == expected
    assert set(expected.values()) <= set(report.modules.values())
    assert not any("taken for" in note or "not store" in note for note in report.notes)


def test_a_bare_checkpoint_says_what_it_cannot_tell(ports):
    notes = "\n".join(ports["weights"][0].notes)
    for name, doubt in [("up", "could be conv_transpose"), ("groups", "could be group_norm")]:
        assert any(repr(name) in note and doubt in note for note in notes.splitlines())
    assert "epsilon is not stored" in notes
    assert "padding are not stored" in notes
    assert ports["weights"][0].modules["spread"].startswith("nn.ConvTranspose1d")


@pytest.mark.parametrize(
    ("layer", "shape", "saving", "reason"),
    [
        ("GRU(3, reset_after=False)", (5, 2), "weights", "reset_after=False"),
        ("GRU(3, use_bias=False)", (5, 2), "weights", "--set reset_after=true"),
        ("LSTM(3, recurrent_activation='hard_sigmoid')", (5, 2), "model", "'hard_sigmoid'"),
        (
            "ConvLSTM1D(2, 1, name='film')",
            (3, 4, 2),
            "weights",
            "no recurrent layer of these shapes",
        ),
        ("EinsumDense('ab,bcd->acd', (2, 2))", (3,), "weights", "no layer like EinsumDense"),
        ("LocallyConnected1D(2, 2, name='local')", (5, 2), "weights", "fits no convolution"),
        ("PReLU()", (5, 2), "weights", "not for each position"),
        ("Normalization()", (3,), "weights", "fit no layer"),
    ],
)
def test_what_has_no_equivalent_is_refused(tf_keras, tmp_path, layer, shape, saving, reason):
    model = tf_keras.Sequential([tf_keras.Input(shape), eval(layer, {**vars(tf_keras.layers)})])
    if saving == "model":
        model.save(tmp_path / "source", save_traces=False)
    else:
        model.save_weights(tmp_path / "source")
    with pytest.raises(tfckpt.UnsupportedError, match=reason):
        tfckpt.port(tmp_path / "source", tmp_path / "out.safetensors", to="torch")
    assert not (tmp_path / "out.safetensors").exists()


def test_a_dense_layer_after_flatten_can_be_reordered(tf_keras, torch, cli, tmp_path):
    layers, nn = tf_keras.layers, torch.nn
    stack = [layers.Conv2D(3, 2, name="0"), layers.Flatten(), layers.Dense(2, name="2")]
    model = tf_keras.Sequential([tf_keras.Input(INPUTS["image"].shape[1:]), *stack])
    model.save_weights(tmp_path / "source")
    arguments = "port", tmp_path / "source", tmp_path / "out.pt", "--to", "torch"
    assert "--set 2.flattened_channels=3" in cli(*arguments, "--dry-run").stdout
    assert "were reordered" in cli(*arguments, "--set", "2.flattened_channels=3").stdout
    module = nn.Sequential(nn.Conv2d(4, 3, 2), nn.Flatten(), nn.Linear(126, 2))
    module.load_state_dict(torch.load(tmp_path / "out.pt"))
    assert_close(module(torch.tensor(INPUTS["image"]).movedim(-1, 1)), model(INPUTS["image"]))


def test_names_follow_attributes_and_avoid_clashes(tf, tf_keras, tmp_path):
    layers = tf_keras.layers

    def tower():
        return tf_keras.Sequential([tf_keras.Input([3]), layers.Dense(3, name="hidden")])

    inner = tf_keras.Sequential([tf_keras.Input([3]), layers.Dense(3, name="inner")])
    net = tf.Module()
    net.blocks, net.scale = [tower(), layers.Dense(2)], tf.Variable([2.0])
    net.blocks[1].build([None, 3])
    net.towers = tf_keras.Sequential([tower(), tower(), inner])
    tf.train.Checkpoint(net=net).write(tmp_path / "source")
    arguments = {"src": tmp_path / "source", "dst": tmp_path / "out.npz", "to": "torch"}
    assert "nn.Parameter" in tfckpt.port(**arguments, dry_run=True).modules["scale"]
    report = tfckpt.port(**arguments, exclude="net/scale/*")
    towers = ["towers.layer_0.hidden", "towers.layer_1.hidden", "towers.inner"]
    assert list(report.modules) == ["blocks.0.hidden", "blocks.1", *towers]


def test_a_keras_3_weights_file_and_export_port(keras, torch, tmp_path):
    layers, x = keras.layers, INPUTS["steps"]
    model = keras.Sequential(
        [keras.Input(x.shape[1:]), layers.GRU(3, name="gru"), layers.Dense(2, name="dense")]
    )
    randomize(model.weights)
    model.save_weights(tmp_path / "model.weights.h5")
    model.export(str(tmp_path / "export"), verbose=False)
    for source in ("model.weights.h5", "export"):
        report = tfckpt.port(tmp_path / source, tmp_path / "out.pt", to="torch", force=True)
        state = torch.load(tmp_path / "out.pt")
        gru, dense = (
            loaded(torch, call, state, name)
            for kind in ("nn.GRU", "nn.Linear")
            for name, call in report.modules.items()
            if call.startswith(kind)
        )
        assert_close(dense(gru(torch.tensor(x))[0][:, -1]), model(x))
