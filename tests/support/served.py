"""Holding a SavedModel's outputs to those that TensorFlow computes from the same files."""

import numpy as np

import tfckpt
from support.onnx_runs import caller, translated
from support.op_runtimes import assert_same


def assert_serves_alike(tf, folder, *batches, in_onnx=()):
    """Each batch is the inputs of the default signature. `in_onnx` names outputs to export too."""
    loaded, model = tf.saved_model.load(str(folder)), tfckpt.load_model(folder)
    ours = model.signatures["serving_default"]
    exported = in_onnx and caller(translated(model, in_onnx, batches[0], "serving_default"))
    for inputs in batches:
        fed = {name: tf.constant(value) for name, value in inputs.items()}
        expected, found = loaded.signatures["serving_default"](**fed), ours(**inputs)
        assert expected
        assert found.keys() == expected.keys()
        _assert_outputs(found, expected, "the executor")
        if exported:
            _assert_outputs(dict(zip(in_onnx, exported(inputs), strict=True)), expected, "ONNX")


def _assert_outputs(found, expected, runtime):
    for name in found:
        try:
            assert_same(found[name], expected[name], 1e-4)
        except AssertionError as error:
            error.add_note(f"in the output {name!r} of {runtime}")
            raise


def randomize(variables):
    """Initial weights hide faults, being zeros and ones. Variances must stay positive."""
    generator = np.random.default_rng(0)
    for variable in variables:
        if "float" in str(variable.dtype) and None not in variable.shape:
            low = 0.1 if "variance" in variable.name else -0.7
            variable.assign(generator.uniform(low, 0.7, variable.shape).astype("float32"))
