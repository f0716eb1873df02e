"""TFLite, TF.js and ONNX models as their makers' own libraries read and write them."""

import json
import shutil
import subprocess
import warnings
from pathlib import Path

import numpy as np
import pytest

_READ_WITH_TFJS = """
const tf = require('@tensorflow/tfjs-core'), fs = require('fs'), path = require('path');
require('@tensorflow/tfjs-backend-cpu');
async function read(file) {
  const model = JSON.parse(fs.readFileSync(file));
  const shard = name => new Uint8Array(fs.readFileSync(path.join(path.dirname(file), name))).buffer;
  const groups = model.weightsManifest, shards = groups.flatMap(group => group.paths).map(shard);
  const weights = Object.entries(tf.io.decodeWeights(shards, groups.flatMap(g => g.weights)));
  return Object.fromEntries(weights.map(([name, tensor]) => {
    const data = tensor.dataSync();
    const bytes = data.buffer && Buffer.from(data.buffer, data.byteOffset, data.byteLength);
    return [name, [tensor.dtype, tensor.shape, bytes ? bytes.toString('hex') : data]];
  }));
}
Promise.all(process.argv.slice(1).map(read)).then(all => console.log(JSON.stringify(all)));
"""


def run_node(script, *arguments):
    """What a script prints, as JSON. NODE_PATH must lead to TF.js."""
    reason = "needs node, with @tensorflow/tfjs-{core,backend-cpu,layers} in NODE_PATH"
    if not shutil.which("node"):
        pytest.skip(reason)
    done = subprocess.run(["node", "-e", script, *map(str, arguments)], capture_output=True)
    if b"Cannot find module '@tensorflow" in done.stderr:
        pytest.skip(reason)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def read_with_tfjs(*files):
    def array(dtype, shape, data):
        if dtype == "string":
            return np.array([text.encode() for text in data], object).reshape(shape)
        return np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)

    models = run_node(_READ_WITH_TFJS, *files)
    return [{name: array(*entry) for name, entry in model.items()} for model in models]


def tflite_schema():
    return pytest.importorskip("tensorflow.lite.python.schema_py_generated")


def interpreter_of(tf, path):
    plain = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with warnings.catch_warnings(action="ignore"):
        return tf.lite.Interpreter(str(path), experimental_op_resolver_type=plain)


def constants_by_interpreter(tf, path):
    """The name, value and quantization of each tensor that has a buffer, in the file's order."""
    model = tflite_schema().Model.GetRootAs(Path(path).read_bytes())
    interpreter = interpreter_of(tf, path)
    for number in range(model.SubgraphsLength()):
        for details in interpreter.get_tensor_details(number):
            index = details["index"]
            buffer = model.Buffers(model.Subgraphs(number).Tensors(index).Buffer())
            if buffer.DataLength() or buffer.Offset() > 1:
                value = interpreter.get_tensor(index, number)
                yield details["name"], np.asarray(value), details["quantization_parameters"]
