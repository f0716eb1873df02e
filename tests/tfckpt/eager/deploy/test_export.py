"""`export`: what is cut, what is checked, and what other runtimes make of the result."""

import json

import numpy as np
import pytest

import tfckpt
from support.exports import TARGETS, exported_to
from support.graphs import FLOAT, assert_close, const, loaded, node, placeholder, session_run
from support.served import randomize
from tfckpt.eager.export.onnx.converters import converted_ops
from tfckpt.eager.export.onnx.converters.table import CONVERTERS

pytest.importorskip("onnxruntime", reason="needs onnxruntime: pip install '.[onnx]'")
every_target = pytest.mark.parametrize("to", TARGETS)


@pytest.fixture
def data(samples):
    return np.load(samples / "data.npz")


@every_target
def test_a_training_graph_needs_no_flags(tf, to, samples, data, tmp_path):
    with exported_to(tf, to, samples / "v2", tmp_path) as call:
        for count in (1, 5):
            found = call({"ids:0": data["ids"][:count]})
            assert_close([found["logits:0"]], [data["logits"][:count]])


@every_target
def test_an_example_does_not_fix_the_batch(tf, to, samples, data, tmp_path):
    example = {"ids": data["ids"][:2]}
    with exported_to(tf, to, samples / "saved_model", tmp_path, inputs=example) as call:
        assert_close([call({"ids": data["ids"][:7]})["logits"]], [data["keras_logits"][:7]])


@every_target
def test_any_tensor_can_be_an_input(tf, to, samples, tmp_path):
    weights, hidden = tfckpt.load(samples / "v2"), np.ones((3, 32), "float32")
    with exported_to(tf, to, samples / "v2", tmp_path, inputs="activations:0") as call:
        found = call({"activations:0": hidden})["logits:0"]
    assert_close([found], [hidden @ weights["output/kernel"] + weights["output/bias"]])


@every_target
def test_a_constant_is_no_input(tf, to, tmp_path):
    model = loaded(placeholder("x") + placeholder("by") + node("y", "Mul", "x", "by", T=FLOAT))
    with exported_to(tf, to, model, tmp_path, fetches="y", constants={"by": 3}) as call:
        assert call({"x:0": np.float32([[1, 2]])})["y"].tolist() == [[3, 6]]


@every_target
def test_variables_are_written_as_they_are_now(tf, to, samples, data, tmp_path):
    model = tfckpt.load_model(samples / "v2")
    model.variables["output/bias"].assign_add(np.ones(3, "float32"))
    with exported_to(tf, to, model, tmp_path) as call:
        assert_close([call({"ids:0": data["ids"]})["logits:0"]], [data["logits"] + 1])


@every_target
def test_inference_takes_dropout_out(tf, to, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 50], "x")
        tf.identity(tf.nn.dropout(x, 0.5) * 2, "y")
    model, ones = loaded(graph.as_graph_def()), np.ones((2, 50), "float32")
    training = tfckpt.export(model, tmp_path / "training", to=to, fetches="y")
    assert "dropout" in " ".join(training.notes)
    with exported_to(tf, to, model, tmp_path, fetches="y", inference=True) as call:
        assert (call({"x:0": ones})["y"] == 2).all()


@every_target
def test_a_lookup_table_fills_itself(tf, tf_keras, to, tmp_path):
    words = tf_keras.Input([1], name="words", dtype="string")
    ids = tf_keras.layers.StringLookup(vocabulary=["cat", "dog"])(words)
    tf_keras.Model(words, {"ids": ids}).export(str(tmp_path / "source"))
    with exported_to(tf, to, tmp_path / "source", tmp_path) as call:
        for _ in range(2):
            [found] = call({"words": np.array([[b"dog"], [b"fox"]], object)}).values()
            assert found.tolist() == [[2], [0]]


def test_a_mean_over_many_pixels_keeps_its_digits(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 512, 512, 2], "x")
        maps = tf.nn.conv2d(x, np.eye(2, dtype="float32")[None, None], 1, "SAME")
        tf.reduce_mean(maps, [0, 1, 2], name="y")
    model, feeds = loaded(graph.as_graph_def()), {"x:0": np.full((2, 512, 512, 2), 0.3, "float32")}
    with exported_to(tf, "onnx", model, tmp_path, inputs=feeds, fetches="y") as call:
        np.testing.assert_allclose(call(feeds)["y"], 0.3, rtol=1e-4)
    np.testing.assert_allclose(model.run("y", feeds)[0], 0.3, rtol=1e-6)


def test_opencv_reads_a_frozen_graph(tf, tf_keras, tmp_path):
    cv2, layers = pytest.importorskip("cv2"), tf_keras.layers
    steps = [layers.Conv2D(4, 3), layers.BatchNormalization(), layers.ReLU(), layers.MaxPool2D()]
    steps += [layers.Flatten(), layers.Dense(5, "softmax")]
    model = tf_keras.Sequential([layers.Input([8, 8, 3], name="image"), *steps])
    randomize(model.weights)
    model.save(str(tmp_path / "model"))
    done = tfckpt.export(tmp_path / "model", tmp_path / "frozen.pb")
    image = np.random.default_rng(0).random((1, 8, 8, 3), "float32")
    network = cv2.dnn.readNetFromTensorflow(done.path)
    network.setInput(image.transpose(0, 3, 1, 2))
    assert_close([network.forward()], [model(image).numpy()])


def test_a_frozen_graph_keeps_its_names_and_loses_its_training(tf, samples, data, tmp_path):
    tfckpt.export(samples / "v2", tmp_path / "frozen.pb")
    content = (tmp_path / "frozen.pb").read_bytes()
    ops = {each.op for each in tf.compat.v1.GraphDef.FromString(content).node}
    assert not [op for op in ops if "Var" in op or "Adam" in op or "Save" in op]
    found = session_run(tf, content, ["activations:0", "logits:0"], {"ids:0": data["ids"]})
    assert_close(found[1:], [data["logits"]])


@pytest.fixture
def wrong_relu(monkeypatch):
    assert "Relu" in converted_ops()
    monkeypatch.setitem(CONVERTERS, "Relu", CONVERTERS["Tanh"])


def test_a_mismatch_names_the_first_tensor_and_writes_nothing(wrong_relu, cli, samples, tmp_path):
    result = cli("export", samples / "v2", tmp_path / "model.onnx")
    assert result.exit_code == 1
    assert "the first tensor that differs is 'activations:0'" in result.stderr
    assert list(tmp_path.iterdir()) == []

    result = cli("export", samples / "v2", tmp_path / "model.onnx", "--no-check")
    assert (result.exit_code, "not checked" in result.stdout) == (0, True)


@every_target
def test_only_force_replaces(to, samples, tmp_path):
    path = tfckpt.export(samples / "v2", tmp_path / TARGETS[to]).path
    with pytest.raises(tfckpt.AlreadyExistsError, match="force=True"):
        tfckpt.export(samples / "saved_model", path)
    assert list(tfckpt.export(samples / "saved_model", path, force=True).inputs) == ["ids"]


def test_the_model_itself_is_never_replaced(samples, tmp_path):
    path = tfckpt.export(samples / "v2", tmp_path / "served").path
    with pytest.raises(tfckpt.InvalidArgumentError):
        tfckpt.export(path, path, force=True)
    assert "serving_default" in tfckpt.load_model(path).signatures


def test_the_command_takes_examples_and_constants(cli, tmp_path):
    graph = placeholder("x") + placeholder("by") + const("one", 1.0)
    graph += node("scaled", "Mul", "x", "by") + node("y", "AddV2", "scaled", "one")
    (tmp_path / "graph.pbtxt").write_text(graph)
    words = "--input", "x=[1.5, 2]", "--constant", "by=2", "--fetch", "y", "--json"
    done = json.loads(cli("export", tmp_path / "graph.pbtxt", tmp_path / "m.onnx", *words).stdout)
    assert (list(done["inputs"]), list(done["outputs"])) == (["x"], ["y"])
    assert (done["to"], done["largest_difference"]) == ("onnx", 0)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.tflite"], "say which with --to"),
        (["model.onnx", "--fetch", "logitz"], "logits"),
        (["model.onnx", "--input", "ids:0", "--constant", "ids=[[1, 2, 3, 4]]"], "are one tensor"),
    ],
)
def test_mistakes_are_explained(cli, samples, tmp_path, words, message):
    result = cli("export", samples / "v2", tmp_path / words[0], *words[1:])
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["ResNet50", "MobileNetV2", "MobileNetV3Small", "EfficientNetB0", "DenseNet121"]
)
def test_keras_applications(tf, keras, name, tmp_path):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    images = np.random.default_rng(0).uniform(0, 255, (3, 224, 224, 3)).astype("float32")
    for layer in model.layers:  # With their first statistics, batch norms let the signal die out.
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    spec = keras.InputSpec(shape=(None, 224, 224, 3), dtype="float32", name="image")
    model.export(tmp_path / "source", input_signature=[spec], verbose=False)
    expected = np.asarray(model(images))
    for to in TARGETS:
        with exported_to(tf, to, tmp_path / "source", tmp_path) as call:
            for count in (1, 3):
                [found] = call({"image": images[:count]}).values()
                assert abs(found - expected[:count]).max() < 1e-4 * abs(expected).max()
