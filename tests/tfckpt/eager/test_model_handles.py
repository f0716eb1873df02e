"""Closing a model, finding its variables by name, and importing the executor lazily."""

import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from tfckpt import eager

IDS = [[1, 2, 3, 4]]


def test_a_closed_model_lets_go_of_its_files(samples, tmp_path):
    with tfckpt.load_model(samples / "saved_model") as model:
        kernel, bias = model.variables["hidden/kernel"], model.variables["hidden/bias"]
        before = kernel.numpy()
    model.close()
    np.testing.assert_array_equal(kernel.numpy(), before)
    serve = model.signatures["serving_default"]
    for use in (bias.numpy, lambda: serve(ids=IDS), lambda: model.save(tmp_path / "copy")):
        with pytest.raises(tfckpt.InvalidArgumentError, match="was closed"):
            use()
    assert not list(tmp_path.iterdir())


def test_closing_a_model_leaves_a_given_reader_open(samples):
    with tfckpt.load_checkpoint(samples / "v2") as reader:
        tfckpt.load_model(samples / "v2/model.ckpt-300.meta", checkpoint=reader).close()
        assert reader.get_tensor("output/bias").shape == (3,)


def test_variables_are_found_by_their_own_names(samples):
    variables = tfckpt.load_model(samples / "saved_model").variables
    [(key, kernel)] = [pair for pair in variables.items() if pair[1].name == "hidden/kernel"]
    assert key != "hidden/kernel"
    assert variables["hidden/kernel"] is variables["hidden/kernel:0"] is kernel
    assert variables.get("hidden/kernel") is variables.get(key) is kernel
    assert variables.get("hidden/kernal", 7) == variables.get(3, 7) == 7
    with pytest.raises(KeyError, match="Did you mean 'hidden/kernel'"):
        variables["hidden/kernal"]


def test_a_variable_that_was_left_out_is_not_found(samples):
    variables = eager.load(samples / "object", exclude="hidden/kernel")
    with pytest.raises(KeyError, match="no variable 'hidden/kernel'"):
        variables["hidden/kernel"]


def test_many_variables_fit_a_screen():
    lines = repr(eager.load({f"w{number}": np.zeros(2) for number in range(500)})).splitlines()
    assert (len(lines), lines[0], lines[-1]) == (22, "<Variables: 500", "  and 480 more>")


def test_a_name_that_variables_share_is_refused(tf, tmp_path):
    twins = tf.train.Checkpoint(a=tf.Variable(1.0, name="w"), b=tf.Variable(2.0, name="w"))
    variables = eager.load(twins.write(str(tmp_path / "twins")))
    assert float(variables["b"]) == 2
    for find in (variables.__getitem__, variables.get):
        with pytest.raises(tfckpt.InvalidArgumentError, match="several variables are named 'w'"):
            find("w")


def test_any_public_name_can_be_the_first_that_is_used():
    script = """
import importlib, sys
from tfckpt import eager
names = [("tfckpt.eager", name) for name in eager.__all__]
homes = {getattr(getattr(eager, name), "__module__", name): (p, name) for p, name in names}
wrappers = ("matmul", "zeros", "dropout", "exp", "relu")
for package, name in [*homes.values(), *(("tfckpt.eager.ops", name) for name in wrappers)]:
    for module in [each for each in sys.modules if each.startswith("tfckpt.eager")]:
        del sys.modules[module]
    vars(sys.modules["tfckpt"]).pop("eager", None)
    getattr(importlib.import_module(package), name)
    assert int(sys.modules["tfckpt.eager"].constant(1) + 1) == 2, name
"""
    subprocess.run([sys.executable, "-c", script], check=True)
