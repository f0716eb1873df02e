"""TF1 layers under their old names, in PyTorch, against their forward passes in TensorFlow."""

import numpy as np
import pytest

import tfckpt
from support.ported_models import assert_close, run_and_save
from support.torch_modules import Ported

generator = np.random.default_rng(2)
STEPS = generator.normal(size=(2, 5, 4)).astype("float32")
IMAGE = generator.normal(size=(2, 6, 6, 3)).astype("float32")

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")


@pytest.fixture
def cells(tf_keras):
    from tf_keras.src.layers.rnn import legacy_cells

    return legacy_cells


@pytest.fixture
def port(tf, torch, tmp_path):
    """Save a graph and port it. Gives TensorFlow's outputs, the loaded modules and the report."""

    def run(build, meta=False, **options):
        expected = run_and_save(tf, tmp_path / "model.ckpt", build, meta=meta)
        ported = Ported(torch, tmp_path, tmp_path, **options)
        return expected, ported.modules, ported.report

    return run


def unrolled(tf, cell):
    steps = tf.unstack(STEPS, axis=1)
    return tf.stack(tf.compat.v1.nn.static_rnn(cell, steps, dtype=tf.float32)[0], 1)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("BasicLSTMCell(3)", {}),
        ("BasicLSTMCell(3, name='encoder')", {}),
        ("BasicLSTMCell(3, forget_bias=0.25)", {"meta": True}),
        ("BasicLSTMCell(3, forget_bias=0.25)", {"settings": {"rnn.forget_bias": 0.25}}),
        ("LSTMCell(3, forget_bias=0.0, name='cudnn_compatible_lstm_cell')", {}),
        ("LSTMCell(3, num_proj=2)", {"meta": True}),
        ("MultiRNNCell([LSTMCell(3), LSTMCell(3)])", {}),
        ("BasicRNNCell(3)", {"meta": True}),
    ],
)
def test_cells_compute_the_same(tf, torch, cells, port, cell, options):
    expected, modules, _ = port(lambda: unrolled(tf, eval(cell, {**vars(cells)})), **options)
    (module,) = modules.values()
    assert_close(module(torch.tensor(STEPS))[0], expected)


def test_two_directions_make_one_module_and_the_graph_tells_the_forget_bias(tf, torch, cells, port):
    def build():
        pair = [cells.LSTMCell(3, forget_bias=2.0) for _ in range(2)]
        both = tf.compat.v1.nn.bidirectional_dynamic_rnn(*pair, tf.constant(STEPS), dtype="float32")
        return tf.concat(both[0], -1)

    was_on = tf.compat.v1.control_flow_v2_enabled()
    tf.compat.v1.disable_control_flow_v2()
    try:
        expected, modules, _ = port(build, meta=True)
    finally:
        if was_on:
            tf.compat.v1.enable_control_flow_v2()
    assert_close(modules["bidirectional_rnn"](torch.tensor(STEPS))[0], expected)


def test_a_stack_of_unlike_cells_makes_a_module_for_each(tf, torch, cells, port):
    expected, modules, report = port(
        lambda: unrolled(tf, cells.MultiRNNCell([cells.LSTMCell(3), cells.LSTMCell(2)]))
    )
    assert_close(modules["rnn.1"](modules["rnn.0"](torch.tensor(STEPS))[0])[0], expected)
    assert any("forget_bias is not stored" in note for note in report.notes)


@pytest.mark.parametrize("name", ["gru_cell", "encoder"])
@pytest.mark.parametrize("meta", [False, True])
def test_a_gru_cell_becomes_the_two_layers_that_its_note_describes(
    tf, torch, cells, port, name, meta
):
    expected, modules, report = port(lambda: unrolled(tf, cells.GRUCell(3, name=name)), meta=meta)
    gates, candidate = (
        next(module for key, module in modules.items() if key.endswith(f"{name}.{part}"))
        for part in ("gates", "candidate")
    )
    h, outputs = torch.zeros(len(STEPS), 3), []
    for x in torch.tensor(STEPS).unbind(1):
        r, u = gates(torch.cat([x, h], 1)).sigmoid().chunk(2, 1)
        h = u * h + (1 - u) * candidate(torch.cat([x, r * h], 1)).tanh()
        outputs.append(h)
    assert_close(torch.stack(outputs, 1), expected)
    assert any("GRUCell resets before" in note for note in report.notes)


def test_peepholes_are_refused_or_copied(tf, cells, port):
    def build():
        return unrolled(tf, cells.LSTMCell(3, use_peepholes=True))

    with pytest.raises(tfckpt.UnsupportedError, match="no place for 'w_f_diag'"):
        port(build)
    calls = sorted(port(build, meta=True)[2].modules.values())
    assert [call.partition("(")[0] for call in calls] == ["nn.Linear", *["nn.Parameter"] * 3]


def test_tf_layers_compute_the_same_and_the_graph_tells_their_settings(tf, tf_keras, torch, port):
    from tf_keras.src.legacy_tf_layers import convolutional, core, normalization

    def build():
        with tf.compat.v1.variable_scope("net"):
            x = convolutional.conv2d(tf.constant(IMAGE), 3, 2, strides=2, name="first")
            x = normalization.batch_normalization(x, epsilon=0.05)
            x = convolutional.conv2d_transpose(x, 3, 2, strides=2, name="second")
            x = convolutional.separable_conv2d(x, 4, 3, padding="same", depth_multiplier=2)
            y = core.dense(x, 4)
        tf.compat.v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        return y

    expected, modules, report = port(build, meta=True)
    x = torch.tensor(IMAGE).movedim(-1, 1)
    for name in ("first", "batch_normalization", "second", "separable_conv2d"):
        x = modules[f"net.{name}"](x)
    assert_close(modules["net.dense"](x.movedim(1, -1)), expected)
    assert report.dropped["beta1_power"] == "optimizer state"


def test_a_keras_cell_in_a_graph_is_no_dense_layer(tf, tf_keras, torch, port):
    def build():
        layer = tf_keras.layers.GRU(3, return_sequences=True, unroll=True, name="gru")
        return layer(tf.constant(STEPS))

    expected, modules, _ = port(build, meta=True)
    assert_close(modules["gru"](torch.tensor(STEPS))[0], expected)


def test_slim_and_contrib_names_compute_the_same(tf, torch, port):
    def build():
        new, nn, ones = tf.compat.v1.get_variable, tf.nn, [1, 1, 1, 1]
        x = nn.conv2d(IMAGE, new("Net/Conv/weights", [2, 2, 3, 4]), 1, "VALID")
        mean, variance, beta = (
            new(f"Net/Conv/BatchNorm/{role}", [4])
            for role in ("moving_mean", "moving_variance", "beta")
        )
        x = nn.batch_normalization(x, mean, variance, beta, None, 1e-3)
        x = nn.depthwise_conv2d(x, new("Net/Thin/depthwise_weights", [2, 2, 4, 1]), ones, "VALID")
        x = tf.reduce_mean(x, [1, 2]) + tf.gather(
            new("Net/EmbedSequence/embeddings", [4, 4]), [1, 3]
        )
        return x @ new("Net/fully_connected/weights", [4, 4]) + new(
            "Net/fully_connected/biases", [4]
        )

    expected, modules, _ = port(build)
    x = torch.tensor(IMAGE).movedim(-1, 1)
    for name in ("Conv", "Conv.BatchNorm", "Thin"):
        x = modules[f"Net.{name}"](x)
    x = x.mean((2, 3)) + modules["Net.EmbedSequence"](torch.tensor([1, 3]))
    assert_close(modules["Net.fully_connected"](x), expected)


@pytest.mark.parametrize(
    "options",
    [{"meta": True}, {"settings": {"table.kind": "embedding", "out.transposed": True}}],
)
def test_hand_written_layers_are_settled_by_the_graph_or_by_settings(tf, torch, port, options):
    def build():
        new = tf.compat.v1.get_variable
        x = tf.gather(new("table/W", [4, 4]), [1, 3])
        return tf.matmul(x, new("out/W", [4, 4]), transpose_b=True) + new("out/b", [4])

    expected, modules, _ = port(build, **options)
    assert_close(modules["out"](modules["table"](torch.tensor([1, 3]))), expected)


def test_doubts_and_loose_variables_are_told(tmp_path):
    tensors = {"a/W": np.eye(2), "a/b": np.ones(2), "mix/scale": np.ones(3)}
    report = tfckpt.port(tensors, tmp_path / "out.npz", to="torch")
    assert any("'mix.scale': of no known layer" in note for note in report.notes)
    assert np.load(tmp_path / "out.npz").files == ["a.weight", "a.bias", "mix.scale"]
    assert any("'a': taken for dense" in note for note in report.notes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hiden.kind": "dense"}, "matches no layer. Did you mean 'hidden'"),
        ({"kind": "linear"}, "must be one of dense"),
        ({"forgetbias": 1}, "Did you mean 'forget_bias'"),
    ],
)
def test_mistaken_settings_are_refused(samples, tmp_path, settings, message):
    with pytest.raises(tfckpt.InvalidArgumentError, match=message):
        tfckpt.port(samples / "v1", tmp_path / "out.npz", to="torch", settings=settings)


@pytest.mark.parametrize("use_ema", [False, True])
def test_moving_averages_are_pointed_out_and_taken(tf, samples, tmp_path, use_ema):
    report = tfckpt.port(samples / "v2", tmp_path / "out.npz", to="torch", use_ema=use_ema)
    stored, ported = tf.train.load_checkpoint(report.source), np.load(tmp_path / "out.npz")
    keys = ["hidden/kernel", "hidden/kernel/ExponentialMovingAverage"]
    np.testing.assert_array_equal(ported["hidden.weight"], stored.get_tensor(keys[use_ema]).T)
    np.testing.assert_array_equal(ported["embedding.weight"], stored.get_tensor("embedding"))
    assert [key for key in keys if key in report.dropped] == [keys[not use_ema]]
    assert any("--use-ema" in note for note in report.notes) != use_ema


@pytest.mark.parametrize(
    ("case", "name", "call"),
    [
        ("sm2-kws-ds-cnn", "conv2d", "nn.Conv2d(1, 64, (10, 4), stride=(2, 2))"),
        ("sm2-dtln-lstm-two-shards", "lstm_2", "nn.LSTM(256, 128, batch_first=True)"),
        ("tf1-lstm-sentiment", "rnn_layer.rnn", "nn.LSTM(75, 75, batch_first=True)"),
        ("tf1-lstm-sentiment", "word_embeddings", "nn.Embedding(2055, 75)"),
        ("tf2-object-slots", "layer_2", "nn.Linear(4, 600)"),
    ],
)
def test_real_checkpoints_port(corpus, tmp_path, case, name, call):
    assert tfckpt.port(corpus / "real" / case, tmp_path / "o.npz", to="torch").modules[name] == call


@pytest.mark.parametrize(
    ("scope", "epsilon"),
    [
        ("net/LayerNorm", "1e-12"),
        ("LayerNorm_2", "1e-12"),
        ("InstanceNorm", "1e-06"),
        ("GroupNorm_1", "1e-06"),
        ("layer_normalization", "0.001"),
    ],
)
def test_an_unstored_epsilon_is_the_default_of_the_norms_library(tmp_path, scope, epsilon):
    norm = {f"{scope}/{role}": np.ones(32, "f4") for role in ("gamma", "beta")}
    report = tfckpt.port(norm, tmp_path / "out.npz", to="torch")
    assert f"eps={epsilon})" in report.modules[scope.replace("/", ".")]
    assert any(f"{epsilon} is the default" in note for note in report.notes)


@pytest.mark.parametrize("name", ["embedding/table", "word_embed/matrix", "Embeddings/lookup"])
def test_a_lone_matrix_in_an_embeddings_scope_is_its_table(tmp_path, name):
    table = generator.normal(size=(4, 4)).astype("f4")
    report = tfckpt.port({name: table}, tmp_path / "out.npz", to="torch")
    ported = np.load(report.path)[f"{name.partition('/')[0]}.weight"]
    np.testing.assert_array_equal(ported, table)


def test_a_moving_average_of_unclear_owner_is_not_passed_over(tf, tmp_path):
    def layer(name):
        return {"kernel": tf.Variable(np.eye(2, dtype="f4"), name=name)}

    averaged = {"c": layer("last/kernel"), "d": layer("last/kernel/ExponentialMovingAverage")}
    twins = {"a": layer("dense/kernel"), "b": layer("dense/kernel")}
    shadow = layer("dense/kernel/ExponentialMovingAverage")
    source = tf.train.Checkpoint(shadow=shadow, **twins, **averaged).write(tmp_path / "m")
    with pytest.raises(tfckpt.InvalidArgumentError, match="may be the moving average of any"):
        tfckpt.port(source, tmp_path / "out.npz", to="torch", use_ema=True)
