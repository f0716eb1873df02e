"""TFLite, TF.js, ONNX and `.npy` files, against the libraries that make and read them."""

import json

import numpy as np
import pytest

import tfckpt
from support.converted import constants_by_interpreter, read_with_tfjs, run_node
from support.served import randomize

generator = np.random.default_rng(0)


def assert_as_the_interpreter(tf, path):
    expected = list(constants_by_interpreter(tf, path))
    with tfckpt.load_checkpoint(path) as reader:
        assert len(reader) == len(expected) > 0
        floats = tfckpt.load(reader, dequantize=True)
        for name, value, quantization in expected:
            np.testing.assert_array_equal(reader[name].read(), value, strict=True)
            if quantization["scales"].size:
                shape = [1] * value.ndim
                if quantization["scales"].size > 1:
                    shape[quantization["quantized_dimension"] % value.ndim] = -1
                scale, zero = (
                    quantization[key].reshape(shape) for key in ("scales", "zero_points")
                )
                np.testing.assert_allclose(floats[name], (value - zero) * scale, rtol=1e-6)


@pytest.mark.parametrize("name", ["kws_ref_model", "kws_ref_model_float32"])
def test_public_tflite_models(tf, corpus, name):
    assert_as_the_interpreter(tf, corpus / "models" / "tflite-kws" / f"{name}.tflite")


@pytest.fixture(scope="module")
def saved(tf_keras, tmp_path_factory):
    layers, folder = tf_keras.layers, tmp_path_factory.mktemp("converted") / "saved_model"
    steps = [layers.Conv2D(16, 3, name="conv"), layers.BatchNormalization(name="norm")]
    steps += [layers.ReLU(), layers.Flatten(), layers.Dense(20, name="head")]
    model = tf_keras.Sequential([layers.Input([5, 5, 8]), *steps])
    randomize(model.weights)
    model.save(str(folder))
    return folder


@pytest.mark.parametrize("kind", ["float32", "float16", "dynamic", "int8"])
def test_tflite_and_what_its_converter_did(tf, saved, tmp_path, kind):
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    converter.optimizations = [] if kind == "float32" else [tf.lite.Optimize.DEFAULT]
    if kind == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if kind == "int8":
        converter.representative_dataset = lambda: [[generator.random((1, 5, 5, 8), "float32")]]
    (path := tmp_path / "model.tflite").write_bytes(converter.convert())
    assert_as_the_interpreter(tf, path)

    derived = tfckpt.diff(saved, path, names="variable").derived
    steps = {each.sources[0]: ", ".join(each.steps) for each in derived}
    assert "transposed" in steps["head/kernel"]
    assert "batch normalization folded in" in steps["conv/kernel"]
    assert ("quantized" in steps["head/kernel"]) == (kind in ("dynamic", "int8"))
    assert "values changed" not in str(steps)


def test_quantized_numbers_never_pass_for_weights(samples, tmp_path):
    source = samples / "model.tflite"
    assert "dequantize" in " ".join(tfckpt.convert(source, tmp_path / "stored.npz").notes)
    with pytest.raises(tfckpt.InvalidArgumentError, match="dequantize=True"):
        tfckpt.port(source, tmp_path / "model.npz", to="torch")


def tfjs_folder(folder, weights, content, shards=3):
    size = -(-len(content) // shards)
    paths = [f"group1-shard{number + 1}of{shards}.bin" for number in range(shards)]
    for number, name in enumerate(paths):
        (folder / name).write_bytes(content[number * size :][:size])
    model = {"format": "graph-model", "weightsManifest": [{"paths": paths, "weights": weights}]}
    (folder / "model.json").write_text(json.dumps(model))
    return folder / "model.json"


@pytest.fixture
def tfjs(tmp_path):
    """Each dtype and quantization, with tensors that cross from shard to shard."""
    affine = {"scale": 0.037, "min": -1.25}
    stored = {
        "plain": ("float32", None, generator.random((3, 5), "float32")),
        "counts": ("int32", None, np.int32([-1, 7])),
        "flags": ("bool", None, np.array([True, False, True])),
        "bytes": ("float32", {"dtype": "uint8", **affine}, np.uint8([[0, 9], [200, 255]])),
        "shorts": ("float32", {"dtype": "uint16", **affine}, np.uint16([0, 60000])),
        "rounded": ("int32", {"dtype": "uint8", "scale": 1.5, "min": -3}, np.uint8([0, 1, 2, 3])),
        "halves": ("float32", {"dtype": "float16"}, np.float16([1.5, -0.1])),
    }
    weights = [
        {"name": name, "dtype": dtype, "shape": value.shape} | ({"quantization": q} if q else {})
        for name, (dtype, q, value) in stored.items()
    ]
    weights.append({"name": "text", "dtype": "string", "shape": [2]})
    content = b"".join(value.tobytes() for _, _, value in stored.values())
    return tfjs_folder(tmp_path, weights, content + b"\x02\0\0\0hi\0\0\0\0")


def assert_as_tfjs(path):
    found, [expected] = tfckpt.load(path.parent, dequantize=True), read_with_tfjs(path)
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, err_msg=name, strict=True)


def test_tfjs_values(tfjs):
    assert_as_tfjs(tfjs)
    assert tfckpt.load(tfjs)["bytes"].tolist() == [[0, 9], [200, 255]]


def test_a_public_tfjs_model(corpus):
    assert_as_tfjs(corpus / "models" / "tfjs-dense" / "model.json")


def test_a_short_tfjs_shard_gives_no_shifted_values(tfjs):
    first = tfjs.with_name("group1-shard1of3.bin")
    first.write_bytes(first.read_bytes()[:-4])
    with pytest.raises(tfckpt.DataLossError):
        tfckpt.load(tfjs, include="counts")


_SAVE_WITH_TFJS = """
const tf = require('@tensorflow/tfjs-core');
require('@tensorflow/tfjs-backend-cpu');
const {sequential, layers} = require('@tensorflow/tfjs-layers');
const model = sequential({layers: [
  layers.conv1d({inputShape: [5, 2], filters: 3, kernelSize: 2, biasInitializer: 'ones'}),
  layers.lstm({units: 2, recurrentInitializer: 'glorotNormal'}),
  layers.dense({units: 3, activation: 'softmax'})]});
model.save(tf.io.withSaveHandler(async saved => console.log(JSON.stringify({
  modelTopology: saved.modelTopology, weights: saved.weightSpecs,
  content: Buffer.from(saved.weightData).toString('hex'),
  output: model.predict(tf.ones([1, 5, 2])).arraySync()}))));
"""


def test_a_tfjs_layers_model_ports_to_keras(keras, tmp_path):
    made = run_node(_SAVE_WITH_TFJS)
    path = tfjs_folder(tmp_path, made["weights"], bytes.fromhex(made["content"]))
    model = json.loads(path.read_text()) | {"format": "layers-model"}
    path.write_text(json.dumps(model | {"modelTopology": made["modelTopology"]}))
    ported = keras.models.load_model(tfckpt.port(path, tmp_path / "new.keras", to="keras3").path)
    np.testing.assert_allclose(ported(np.ones((1, 5, 2))), made["output"], atol=1e-5)


@pytest.fixture
def onnx():
    return pytest.importorskip("onnx", reason="needs onnx: pip install '.[onnx]'")


def onnx_model(onnx, tensors, nodes=(), outputs=()):
    ends = [onnx.helper.make_tensor_value_info(name, 1, None) for name in outputs]
    graph = onnx.helper.make_graph(nodes, "g", [], ends, tensors)
    opsets = [onnx.helper.make_opsetid("", 21)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize("storage", ["raw", "fields", "external"])
def test_onnx_initializers(onnx, tmp_path, storage):
    names = "float16 float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64 bool"
    values = {
        n: generator.uniform(-100 * (n[0] != "u"), 100, (2, 3)).astype(n) for n in names.split()
    }
    tensors = [
        onnx.helper.make_tensor(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x)
        if storage == "fields"
        else onnx.numpy_helper.from_array(x, name)
        for name, x in values.items()
    ]
    path, is_external = tmp_path / "model.onnx", storage == "external"
    onnx.save(onnx_model(onnx, tensors), path, save_as_external_data=is_external, size_threshold=0)
    assert len(list(tmp_path.iterdir())) == 1 + is_external
    found = tfckpt.load(path)
    assert found.keys() == values.keys()
    for name, value in values.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


@pytest.mark.parametrize(("shape", "options"), [((), {}), ((4,), {}), ((2, 2), {"block_size": 2})])
def test_onnx_dequantizes_as_onnxruntime_does(onnx, tmp_path, shape, options):
    from support.onnx_runs import session_of

    values = {
        "w": generator.integers(0, 256, (2, 4), "uint8"),
        "scale": np.asarray(generator.random(shape), "float32"),
        "zero": np.asarray(generator.integers(0, 256, shape), "uint8"),
    }
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in values.items()]
    node = onnx.helper.make_node("DequantizeLinear", list(values), ["y"], axis=1, **options)
    onnx.save(onnx_model(onnx, tensors, [node], ["y"]), path := tmp_path / "model.onnx")
    [expected] = session_of(str(path)).run(None, {})
    np.testing.assert_array_equal(tfckpt.load(path, dequantize=True)["w"], expected, strict=True)


@pytest.mark.parametrize("place", ["../secret", "{folder}/secret"])
def test_other_files_are_read_only_from_the_models_folder(onnx, tmp_path, place):
    (tmp_path / "secret").write_bytes(bytes(8))
    (folder := tmp_path / "model").mkdir()
    place = place.format(folder=tmp_path)
    tensor = onnx.TensorProto(name="w", dims=[2], data_type=1, data_location=1)
    tensor.external_data.add(key="location", value=place)
    (folder / "model.onnx").write_bytes(onnx_model(onnx, [tensor]).SerializeToString())
    manifest = [{"paths": [place], "weights": [{"name": "w", "shape": [2], "dtype": "float32"}]}]
    (folder / "model.json").write_text(json.dumps({"weightsManifest": manifest}))
    for name in ("model.onnx", "model.json"):
        with pytest.raises(tfckpt.CheckpointError, match="folder"):
            tfckpt.load(folder / name)


@pytest.mark.parametrize(
    "value", [np.arange(6.0).reshape(2, 3).T, np.arange(3, dtype=">i2"), np.float16(2)]
)
def test_a_npy_file_is_one_tensor(tmp_path, value):
    np.save(tmp_path / "ids.npy", value)
    np.testing.assert_array_equal(tfckpt.load(tmp_path / "ids.npy")["ids"], value)
