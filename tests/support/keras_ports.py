"""What the tests of ports to `.keras` share."""

import subprocess
import sys

import numpy as np

import tfckpt

SAVINGS = ("model.h5", "saved_model", "old.keras")

_ON_ANOTHER_BACK_END = """
import pickle, sys
import keras, numpy as np
for path in sys.argv[1:]:
    with open(path + ".pickle", "rb") as file:
        inputs, expected = pickle.load(file)
    found = keras.tree.flatten(keras.models.load_model(path)(inputs))
    for value, (name, wanted) in zip(found, expected.items(), strict=True):
        value = keras.ops.convert_to_numpy(value)
        np.testing.assert_allclose(value, wanted, atol=1e-4, rtol=1e-4, err_msg=f"{path} {name}")
print(keras.backend.backend())
"""


def save(model, path):
    """In the way that the name says. A SavedModel's traces are slow to make, and are not read."""
    model.save(str(path), **({} if path.suffix else {"save_traces": False}))
    return path


def ported(keras, source, custom_objects=None, **options):
    """The model in Keras 3, and the port's report."""
    report = tfckpt.port(source, f"{source}.new.keras", to="keras3", force=True, **options)
    return keras.models.load_model(report.path, custom_objects=custom_objects), report


def flat(keras, outputs):
    """Outputs as arrays, each under its path in the structure."""
    return {str(path): np.asarray(value) for path, value in keras.tree.flatten_with_path(outputs)}


def assert_same_outputs(keras, found, expected):
    found, expected = flat(keras, found), flat(keras, expected)
    assert found.keys() == expected.keys()
    differing = [name for name in expected if not _is_close(found[name], expected[name])]
    assert differing == []


def _is_close(found, expected):
    if found.shape != expected.shape or expected.dtype == object:
        return np.array_equal(found, expected)
    return np.allclose(found, expected, atol=1e-4, rtol=1e-4)


def run_on_torch(paths, environment):
    """Load each file with the torch back end, and hold it to the pickle beside it."""
    command = [sys.executable, "-c", _ON_ANOTHER_BACK_END, *map(str, paths)]
    done = subprocess.run(
        command, env=environment | {"KERAS_BACKEND": "torch"}, capture_output=True, text=True
    )
    assert done.stdout.split() == ["torch"], done.stderr[-3000:]
