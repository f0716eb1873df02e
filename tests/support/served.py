"""Holding a SavedModel's outputs to those that TensorFlow computes from the same files."""

import numpy as np

import tfckpt
from support.op_runtimes import assert_same


def assert_serves_alike(tf, folder, *batches):
    """Each batch is the inputs of the default signature."""
    loaded = tf.saved_model.load(str(folder))
    ours = tfckpt.load_model(folder).signatures["serving_default"]
    for inputs in batches:
        fed = {name: tf.constant(value) for name, value in inputs.items()}
        expected, found = loaded.signatures["serving_default"](**fed), ours(**inputs)
        assert expected
        assert found.keys() == expected.keys()
        for name in expected:
            try:
                assert_same(found[name], expected[name], 1e-4)
            except AssertionError as error:
                error.add_note(f"in the output {name!r}")
                raise


def randomize(variables):
    """Initial weights hide faults, being zeros and ones. Variances must stay positive."""
    generator = np.random.default_rng(0)
    for variable in variables:
        if "float" in str(variable.dtype) and None not in variable.shape:
            low = 0.1 if "variance" in variable.name else -0.7
            variable.assign(generator.uniform(low, 0.7, variable.shape).astype("float32"))
