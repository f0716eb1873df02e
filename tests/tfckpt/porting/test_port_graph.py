"""Layers formed from the ops of a graph, in PyTorch, against that graph in TensorFlow."""

import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

import tfckpt
from support.graphs import control_flow
from support.ported_models import Bert, assert_close, run_and_save
from support.torch_modules import Ported

generator = np.random.default_rng(3)
INPUTS = {
    "rows": generator.normal(size=(3, 4)).astype("float32"),
    "steps": generator.normal(size=(2, 7, 4)).astype("float32"),
    "image": generator.normal(size=(2, 7, 6, 4)).astype("float32"),
    "volume": generator.normal(size=(2, 3, 4, 3, 2)).astype("float32"),
}
UNUSED = "the graph's forward pass does not use it"


def fed(tf, array):
    return tf.compat.v1.placeholder_with_default(array, (None, *array.shape[1:]))


class Case(NamedTuple):
    input: str
    code: str  # Python, of `x`. `v(*shape)` makes a variable, and `p` a positive one.
    module: str


def moments(axes, formula):
    return f"(lambda m, s: {formula})(*nn.moments(x, {axes}, keepdims=True))"


ONES = [1, 1, 1, 1]
NORMAL = "(x - m) / tf.sqrt(s + 0.01)"
CASES = {
    "dense": Case("rows", "x @ v(4, 4) + v(4)", "Linear(4, 4)"),
    "bias_first": Case("rows", "v(1, 4) + x @ v(4, 4)", "Linear(4, 4)"),
    "flag": Case("rows", "tf.matmul(x, v(4, 4), transpose_b=True) + v(4)", "Linear(4, 4)"),
    "transpose": Case("rows", "x @ tf.transpose(v(4, 4))", "Linear(4, 4, bias=False)"),
    "left": Case("rows", "tf.transpose(v(4, 4) @ tf.transpose(x) + v(4, 1))", "Linear(4, 4)"),
    "tiled": Case(
        "steps",
        "x @ tf.tile(tf.expand_dims(v(4, 4), 0), [tf.shape(x)[0], 1, 1]) + v(4)",
        "Linear(4, 4)",
    ),
    "tensordot": Case("steps", "tf.tensordot(x, v(4, 4), 1) + v(4)", "Linear(4, 4)"),
    "einsum": Case("steps", "tf.einsum('btd,de->bte', x, v(4, 4)) + v(4)", "Linear(4, 4)"),
    "gpt": Case("rows", "x @ tf.reshape(v(1, 4, 4), [-1, 4]) + v(4)", "Linear(4, 4)"),
    "line": Case(
        "steps", "nn.conv1d(x, v(3, 4, 4), 2, 'SAME') + v(4)", "Conv1d(4, 4, (3,), stride=(2,))"
    ),
    "strided": Case(
        "image",
        "nn.conv2d(x, v(3, 3, 4, 4), 2, 'SAME') + v(1, 1, 1, 4)",
        "Conv2d(4, 4, (3, 3), stride=(2, 2))",
    ),
    "explicit": Case(
        "image",
        "nn.conv2d(x, v(2, 2, 4, 4), 1, [[0, 0], [1, 2], [0, 1], [0, 0]])",
        "Conv2d(4, 4, (2, 2), bias=False)",
    ),
    "grouped": Case(
        "image", "nn.conv2d(x, v(2, 2, 2, 4), 1, 'VALID') + v(4)", "Conv2d(4, 4, (2, 2), groups=2)"
    ),
    "atrous": Case(
        "image",
        "nn.with_space_to_batch(x, [2, 2], 'SAME', lambda y, _, padding: "
        "nn.conv2d(y, v(3, 3, 4, 4), 1, padding), [3, 3]) + v(4)",
        "Conv2d(4, 4, (3, 3), dilation=(2, 2), padding='same')",
    ),
    "depthwise": Case(
        "image",
        "nn.depthwise_conv2d(x, v(2, 2, 4, 2), ONES, 'VALID') + v(8)",
        "Conv2d(4, 8, (2, 2), groups=4)",
    ),
    "odd_up": Case(
        "image",
        "nn.conv2d_transpose(x, v(3, 3, 4, 4), [2, 13, 12, 4], 2, 'SAME') + v(4)",
        "ConvTranspose2d(4, 4, (3, 3), stride=(2, 2))",
    ),
    "solid": Case(
        "volume",
        "nn.conv3d(x, v(2, 2, 2, 2, 2), [1] * 5, 'VALID') + v(2)",
        "Conv3d(2, 2, (2, 2, 2))",
    ),
    "fused": Case(
        "image",
        "tf1.nn.fused_batch_norm(x, v(4), v(4), v(4), p(4), 0.01, is_training=False)[0]",
        "BatchNorm2d(4, eps=0.01)",
    ),
    "unfused": Case(
        "rows",
        "nn.batch_normalization(x, v(4), p(4), v(4), v(4), 0.01)",
        "BatchNorm1d(4, eps=0.01)",
    ),
    "unscaled": Case(
        "steps",
        "nn.batch_normalization(x, v(4), p(4), None, None, 0.01)",
        "BatchNorm1d(4, eps=0.01)",
    ),
    "spelled": Case(
        "image", "v(4) * (x - v(4)) / tf.sqrt(p(4) + 0.01) + v(4)", "BatchNorm2d(4, eps=0.01)"
    ),
    "of_batch": Case(
        "image",
        moments([0, 1, 2], "nn.batch_normalization(x, m, s, v(4), v(4), 0.01)"),
        "BatchNorm2d(4, eps=0.01, track_running_stats=False)",
    ),
    "layer": Case("steps", moments([2], f"v(4) * ({NORMAL}) + v(4)"), "LayerNorm(4, eps=0.01)"),
    "powered": Case(
        "steps", moments([-1], "(x - m) / (s + 0.01) ** 0.5 * v(4)"), "LayerNorm(4, eps=0.01)"
    ),
    "instance": Case(
        "image", moments([1, 2], f"{NORMAL} * v(4) + v(4)"), "GroupNorm(4, 4, eps=0.01)"
    ),
    "contrib": Case(
        "image", moments([1, 2, 3], f"{NORMAL} * v(4) + v(4)"), "GroupNorm(1, 4, eps=0.01)"
    ),
    "rms": Case(
        "steps",
        "x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, True) + 0.01) * v(4)",
        "RMSNorm(4, eps=0.01)",
    ),
    "halved": Case("image", "nn.relu(x) + v(4) * (x - abs(x)) * 0.5", "PReLU(4)"),
    "extremes": Case("image", "tf.maximum(0.0, x) + v(4) * tf.minimum(0.0, x)", "PReLU(4)"),
    "negated": Case("image", "nn.relu(x) + -v(1, 1, 4) * nn.relu(-x)", "PReLU(4)"),
    "chosen": Case("rows", "tf.where(x > 0, x, v() * x)", "PReLU(1)"),
}
# These come near to a layer, and compute something else.
NO_LAYERS = {
    "gate": Case("image", "nn.relu(x) + v(4) * (x - abs(x))", ""),
    "by_deviation": Case("steps", moments([2], "(x - m) / (tf.sqrt(s) + 0.01) * v(4) + v(4)"), ""),
    "plus_one": Case("steps", moments([2], f"{NORMAL} * (1 + v(4))"), ""),
    "scaled_kernel": Case("rows", "x @ (v(4, 4) * v(4)) + v(4)", ""),
    "spectral": Case(
        "rows", "(lambda w: x @ (w / tf.norm(nn.l2_normalize(v(1, 4)) @ w)))(v(4, 4))", ""
    ),
}


@pytest.fixture(scope="module")
def cases(tf, torch, tmp_path_factory):
    """All side by side in one graph that trains, saved and frozen. No variable has a name."""
    tf1, folder = tf.compat.v1, tmp_path_factory.mktemp("cases")

    def variable(low):
        return lambda *shape: tf1.Variable(generator.uniform(low, 1, shape).astype("float32"))

    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.get_variable_scope().set_use_resource(False)
        names = {"tf": tf, "tf1": tf1, "nn": tf.nn, "v": variable(-1), "p": variable(0.1)}
        outputs = {}
        for name, case in (CASES | NO_LAYERS).items():
            with tf.name_scope(name):
                outputs[name] = eval(
                    case.code, names | {"ONES": ONES, "x": fed(tf, INPUTS[case.input])}
                )
        tf1.train.AdamOptimizer(name="mine").minimize(tf.reduce_sum(outputs["dense"]))
        tf1.Variable(np.eye(4, dtype="float32"), name="forgotten")
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver().save(session, str(folder / "model.ckpt"))
        ends = [output.op.name for output in outputs.values()]
        frozen = tf1.graph_util.convert_variables_to_constants(session, session.graph_def, ends)
        (folder / "frozen.pb").write_bytes(frozen.SerializeToString())
        expected = session.run(outputs)
    sources = ("model.ckpt", "frozen.pb")
    return {source: Ported(torch, folder / source, folder) for source in sources}, expected


@pytest.mark.parametrize("source", ["model.ckpt", "frozen.pb"])
@pytest.mark.parametrize("name", CASES)
def test_each_spelling_of_a_layer_computes_the_same(torch, cases, source, name):
    ported, case = cases[0][source], CASES[name]
    assert ported.report.modules[name] == f"nn.{case.module}"
    x = torch.tensor(INPUTS[case.input])
    if case.module.startswith(("Linear", "LayerNorm", "RMSNorm")):
        assert_close(ported(name, x), cases[1][name])
    else:
        assert_close(ported(name, x.movedim(-1, 1)).movedim(1, -1), cases[1][name])


@pytest.mark.parametrize("name", NO_LAYERS)
def test_variables_of_no_known_layer_are_copied_and_pointed_out(tf, cases, name):
    ported = cases[0]["model.ckpt"]
    stored = tf.train.load_checkpoint(ported.report.source)
    keys = [key for key in stored.get_variable_to_shape_map() if key.startswith(f"{name}/")]
    assert keys
    copies = {each.sources: each.name for each in ported.report.tensors}
    for key in keys:
        np.testing.assert_array_equal(ported[copies[key,]], stored.get_tensor(key))
    assert any("of no known layer, so copied" in note for note in ported.report.notes)


def test_unused_variables_are_dropped_and_nothing_is_guessed(cases):
    report = cases[0]["model.ckpt"].report
    assert report.dropped["forgotten"] == report.dropped["dense/Variable/mine"] == UNUSED
    assert not any("taken for" in note or "not store" in note for note in report.notes)


@pytest.fixture
def port(tf, torch, tmp_path):
    def run(build, **options):
        expected = run_and_save(tf, tmp_path / "model.ckpt", build, meta=True)
        return expected, Ported(torch, tmp_path, tmp_path, **options)

    return run


def small_cnn(tf):
    new = tf.compat.v1.get_variable
    x = tf.nn.relu(tf.nn.conv2d(fed(tf, INPUTS["image"]), new("z", [2, 2, 4, 3]), 1, "VALID"))
    x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 18])
    x = tf.nn.dropout(x, tf.compat.v1.placeholder_with_default(0.0, ()))
    return x @ new("a", [18, 2]) + new("b", [2])


@pytest.mark.parametrize("settings", [{}, {"a.flattened_channels": 3}, {"a.flattened_channels": 1}])
def test_a_dense_layer_after_a_flatten_is_reordered_unless_told(tf, torch, port, settings):
    expected, ported = port(lambda: small_cnn(tf), settings=settings)
    assert list(ported.modules) == ["z", "a"]  # In the order of use.
    x = torch.nn.functional.max_pool2d(ported("z", ported.images(INPUTS["image"])).relu(), 2)
    is_kept = 1 in settings.values()
    assert_close(ported("a", (x.movedim(1, -1) if is_kept else x).flatten(1)), expected)
    assert ("were reordered" in ported.notes_on("a")) != is_kept


@pytest.mark.parametrize(
    "setting", [{"a.flattened_channels": 2}, {"a.transposed": True}, {"z.kind": "conv_transpose"}]
)
def test_a_setting_that_contradicts_the_graph_is_refused(tf, port, setting):
    with pytest.raises(tfckpt.InvalidArgumentError, match="the graph shows that layer"):
        port(lambda: small_cnn(tf), settings=setting)


def test_each_flatten_is_reordered_only_where_that_is_enough(tf, torch, port):
    def build():
        new, image = tf.compat.v1.get_variable, fed(tf, INPUTS["image"])
        maps = tf.nn.conv2d(image, new("conv", [5, 5, 4, 2]), 1, "VALID")
        flat = tf.reshape(maps, [-1, 12])
        joined = tf.concat([flat, tf.reduce_mean(image, [1, 2]), flat], 1)
        return {
            "joined": joined @ new("joined", [28, 2]),
            "scaled": (flat * new("scale", [12])) @ new("scaled", [12, 2]),
            "moved": tf.reshape(tf.transpose(maps, [0, 3, 1, 2]), [-1, 12]) @ new("moved", [12, 2]),
            "plain": tf.reshape(image, [-1, 168]) @ new("plain", [168, 2]),
        }

    expected, ported = port(build)
    image = ported.images(INPUTS["image"])
    maps = ported("conv", image)
    inputs = {
        "joined": torch.cat([maps.flatten(1), image.mean((2, 3)), maps.flatten(1)], 1),
        "scaled": maps.movedim(1, -1).flatten(1) * ported["scale"],
        "moved": maps.flatten(1),
        "plain": image.movedim(1, -1).flatten(1),
    }
    for name, x in inputs.items():
        assert_close(ported(name, x), expected[name], name)
    assert "flattened as in the graph" in ported.notes_on("scaled")
    assert not ported.notes_on("plain")


def test_a_tied_table_is_both_an_embedding_and_a_dense_layer(tf, torch, port):
    def build():
        table = tf.compat.v1.get_variable("table", [5, 5])
        x = tf.gather(table, fed(tf, np.array([1, 3])))
        return tf.matmul(x, table, transpose_b=True) + tf.compat.v1.get_variable("out", [5])

    expected, ported = port(build)
    assert_close(ported("table_1", ported("table", torch.tensor([1, 3]))), expected)


@pytest.mark.parametrize("strategy", ["mod", "div"])
def test_partitioned_variables_are_whole_and_in_the_order_of_ids(tf, torch, port, strategy):
    def build():
        tf1 = tf.compat.v1
        with tf1.variable_scope("net", partitioner=tf1.fixed_size_partitioner(3)):
            table, kernel = tf1.get_variable("t", [8, 4]), tf1.get_variable("k", [4, 2])
        return tf.matmul(tf1.nn.embedding_lookup(table, fed(tf, np.arange(8)), strategy), kernel)

    expected, ported = port(build)
    assert_close(ported("net.k", ported("net.t", torch.arange(8))), expected)


@pytest.mark.parametrize("order", ["x, h", "h, x"])
def test_a_hand_written_lstm_is_one_only_if_its_state_comes_last(tf, torch, port, order):
    def build():
        kernel, bias = (tf.compat.v1.get_variable(*each) for each in (("A", [7, 12]), ("c", [12])))
        h = c = tf.zeros([2, 3])
        for x in tf.unstack(fed(tf, INPUTS["steps"][:, :2]), axis=1):
            i, j, f, o = tf.split(tf.concat(eval(order, {"x": x, "h": h}), 1) @ kernel + bias, 4, 1)
            c = c * tf.sigmoid(f + 0.5) + tf.sigmoid(i) * tf.tanh(j)
            h = tf.tanh(c) * tf.sigmoid(o)
        return h

    expected, ported = port(build)
    if order == "x, h":
        assert_close(ported("A", torch.tensor(INPUTS["steps"][:, :2]))[0][:, -1], expected)
    else:
        assert ported.report.modules == {"A": "nn.Linear(7, 12)"}


@pytest.mark.parametrize("meta", [True, False])
def test_averages_of_a_batchs_moments_are_a_norms_statistics(tf, torch, tmp_path, meta):
    def build():
        tf1, x = tf.compat.v1, fed(tf, INPUTS["image"])
        with tf1.variable_scope("bn"):
            beta, gamma = tf1.get_variable("beta", [4]), tf1.get_variable("gamma", [4])
            moments, averager = tf.nn.moments(x, [0, 1, 2]), tf.train.ExponentialMovingAverage(1.0)

            def of_batch():
                with tf.control_dependencies([averager.apply(moments)]):
                    return list(map(tf.identity, moments))

            training = tf1.placeholder_with_default(False, (), "phase")
            with control_flow(tf1, True):
                mean, variance = tf.cond(
                    training, of_batch, lambda: [*map(averager.average, moments)]
                )
        return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)

    expected = run_and_save(tf, tmp_path / "model.ckpt", build, meta=meta)
    if meta:
        assert tfckpt.load_model(tmp_path).suggestions[0].fetch == "batchnorm/add_1:0"
    ported = Ported(torch, tmp_path, tmp_path)
    assert_close(ported("bn", ported.images(INPUTS["image"])).movedim(1, -1), expected)


def test_attention_heads_are_read_from_the_graph(tf, port):
    ids = np.array([[1, 2, 3]])
    _, ported = port(lambda: Bert(tf)(fed(tf, ids), fed(tf, ids % 2), "none"))
    assert "3 attention heads" in ported.notes_on("bert.encoder.layer_0.attention.self.query")


def test_a_graph_that_only_holds_the_weights_is_no_evidence(tf, port):
    def build():
        return [tf.compat.v1.get_variable(*each) for each in (("fc/W", [3, 2]), ("fc/b", [2]))]

    assert port(build)[1].report.modules == {"fc": "nn.Linear(3, 2)"}


def test_a_damaged_graph_is_named_and_the_names_decide(tf, torch, tmp_path):
    run_and_save(tf, tmp_path / "m", lambda: small_cnn(tf), meta=True)
    (tmp_path / "m.meta").write_bytes((tmp_path / "m.meta").read_bytes()[:500])
    report = Ported(torch, tmp_path / "m", tmp_path).report
    assert any("The graph could not help" in note and "m.meta" in note for note in report.notes)


def test_a_port_without_a_graph_does_not_import_the_executor(samples, tmp_path):
    code = (
        "import sys, tfckpt; tfckpt.port(*sys.argv[1:], to='torch'); "
        "print('tfckpt.eager' in sys.modules)"
    )
    command = [sys.executable, "-c", code, samples / "object", tmp_path / "out.npz"]
    assert subprocess.check_output(command, text=True).strip() == "False"


class Slim:
    """The layers and names of TF-Slim. Each notes its input and its result, to hold a port to."""

    def __init__(self, tf):
        self.tf, self.ends = tf, {}

    def noted(self, scope, x, y):
        self.ends[scope.replace("/", ".")] = x, y
        return y

    def conv(self, x, scope, size, width=None, stride=1, norm=True):
        nn, new, inputs = self.tf.nn, self.tf.compat.v1.get_variable, x.shape[-1]
        if width:
            y = nn.conv2d(x, new(f"{scope}/weights", [size, size, inputs, width]), stride, "SAME")
        else:
            kernel = new(f"{scope}/depthwise_weights", [size, size, inputs, 1])
            y = nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], "SAME")
        if not norm:
            return self.noted(scope, x, nn.bias_add(y, new(f"{scope}/biases", [width])))
        self.noted(scope, x, y)
        roles = "gamma", "beta", "moving_mean", "moving_variance"
        vectors = [new(f"{scope}/BatchNorm/{role}", y.shape[-1:]) for role in roles]
        z = self.tf.compat.v1.nn.fused_batch_norm(y, *vectors, 1.001e-5, is_training=False)[0]
        return self.noted(f"{scope}/BatchNorm", y, z)

    def resnet(self, x):
        relu = self.tf.nn.relu
        x = relu(self.conv(x, "resnet_v1/conv1", 7, 4, 2))
        for unit, stride in ((1, 1), (2, 2)):
            scope = f"resnet_v1/block1/unit_{unit}/bottleneck_v1"
            y = relu(self.conv(x, f"{scope}/conv1", 1, 2))
            y = self.conv(
                relu(self.conv(y, f"{scope}/conv2", 3, 2, stride)), f"{scope}/conv3", 1, 6
            )
            x = relu(y + self.conv(x, f"{scope}/shortcut", 1, 6, stride))
        self.conv(self.tf.reduce_mean(x, [1, 2], True), "resnet_v1/logits", 1, 3, norm=False)

    def mobilenet(self, x):
        relu = self.tf.nn.relu6
        x = relu(self.conv(x, "MobilenetV1/Conv2d_0", 3, 4, 2))
        for number in (1, 2):
            x = relu(self.conv(x, f"MobilenetV1/Conv2d_{number}_depthwise", 3, stride=number))
            x = relu(self.conv(x, f"MobilenetV1/Conv2d_{number}_pointwise", 1, 4))
        self.conv(x, "MobilenetV1/Logits/Conv2d_1c_1x1", 1, 3, norm=False)


@pytest.mark.parametrize("network", [Slim.resnet, Slim.mobilenet])
def test_slim_networks(tf, port, network):
    def build():
        network(slim := Slim(tf), fed(tf, INPUTS["image"]))
        return slim.ends

    ends, ported = port(build)
    assert ported.modules.keys() == ends.keys()
    for name, (x, y) in ends.items():
        assert_close(ported(name, ported.images(x)).movedim(1, -1), y, name)


def upsampled(x, factor):
    """As `depth_to_space` does it."""
    batch, _, rows, columns = x.shape
    x = x.reshape(batch, factor, factor, -1, rows, columns).permute(0, 3, 4, 1, 5, 2)
    return x.reshape(batch, -1, rows * factor, columns * factor)


def fsrcnn(p, x):
    for number in range(1, 5):
        x = p(f"alpha{number}", p(f"f{number}", x))
    return upsampled(p("f5", x), 2) + p["b5"]


def dcscn(p, x):
    first = p("CNN1.prelu", p("CNN1", x))
    both = p.torch.cat([first, p("CNN2.prelu", p("CNN2", first))], 1)
    return p("R-CNN1", upsampled(p("Up-PS.Up-PS_CNN", both), 2))


HAND_NAMED = {
    "models/meta-srcnn": lambda p, x: p("w3", p("w2", p("w1", x).relu()).relu()),
    "models/meta-fsrcnn": fsrcnn,
    "models/meta-dcscn": dcscn,
    "models/frozen-espcn": lambda p, x: (
        upsampled(p("f3", p("f2", p("f1", x).relu()).relu()), 4).tanh().movedim(-1, 1)
    ),
    "real/sm1-cifar-cnn": lambda p, x: p("W1", p("Wconv1", x).relu().flatten(1)),
    "real/v1-td-gammon": lambda p, x: p("layer2", p("layer1", x).sigmoid()).sigmoid(),
}


@pytest.mark.parametrize("name", HAND_NAMED)
def test_the_hand_named_models_of_the_corpus(corpus, torch, tmp_path, name):
    ported, arrays = Ported(torch, corpus / name, tmp_path), np.load(corpus / name / "run.npz")
    found = HAND_NAMED[name](ported, ported.images(arrays["in0"]))
    assert_close(found.movedim(1, -1), arrays["out0"])
