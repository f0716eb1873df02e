import subprocess
import sys
import zipfile

import numpy as np
import pytest

import tfckpt
from support.interchange import assert_same, flip
from tfckpt_formats.errors import InvalidArgumentError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture(params=["keras", "tf_keras"])
def library(request):
    return request.getfixturevalue(request.param)


def network(library):
    layers = library.layers
    stack = [layers.Dense(4), layers.ReLU(), layers.BatchNormalization(), layers.Dense(2)]
    return library.Sequential([library.Input((3,)), *stack])


def test_the_corpus(corpus):
    command = [sys.executable, corpus / "check.py", "read", corpus / "keras"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("source", "copy"),
    [("a.weights.h5", "b.weights.h5"), ("a.keras", "b.weights.h5"), ("a.h5", "b.h5")],
)
def test_keras_loads_an_edited_copy(source, copy, library, tmp_path):
    model, other, source = network(library), network(library), str(tmp_path / source)
    (model.save_weights if source.endswith(".weights.h5") else model.save)(source)
    tfckpt.save(tmp_path / copy, tfckpt.cast(source, "float16"))
    other.load_weights(str(tmp_path / copy))
    for got, original in zip(other.get_weights(), model.get_weights(), strict=True):
        assert_same(got, original.astype("float16").astype("float32"))


def test_a_whole_legacy_model_loads_without_its_optimizer(library, tmp_path):
    model, path = network(library), str(tmp_path / "m.h5")
    model.compile("adam", "mean_squared_error")
    model.optimizer.build(model.trainable_variables)
    model.save(path)
    tfckpt.convert(path, path, strip_optimizer=True, force=True)
    assert len(tfckpt.list_variables(path)) == len(model.weights)
    inputs = np.ones((1, 3), "float32")
    assert_same(library.models.load_model(path)(inputs), model(inputs))


def test_keras_reads_our_bfloat16(keras, tmp_path):
    model, other = network(keras), network(keras)
    model.save_weights(tmp_path / "a.weights.h5")
    tfckpt.save(tmp_path / "b.weights.h5", tfckpt.cast(tmp_path / "a.weights.h5", "bfloat16"))
    other.load_weights(tmp_path / "b.weights.h5")
    np.testing.assert_allclose(other.get_weights()[0], model.get_weights()[0], rtol=2**-8)


def test_an_archive_is_checksummed_and_may_be_deflated(keras, tmp_path):
    model, stored, deflated = network(keras), tmp_path / "a.keras", tmp_path / "b.keras"
    model.save(stored)
    kernel = model.get_weights()[0]
    with (
        zipfile.ZipFile(stored) as old,
        zipfile.ZipFile(deflated, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in sorted(old.namelist()):
            new.writestr(name, old.read(name))
    assert_same(tfckpt.load(deflated)["layers/dense/vars/0"], kernel)
    flip(stored, kernel.tobytes())
    with pytest.raises(tfckpt.DataLossError, match="checksum"):
        tfckpt.load(stored)


def test_a_weights_file_that_keras_could_not_use_is_refused(samples, tmp_path):
    with pytest.raises(InvalidArgumentError, match="Keras looks"):
        tfckpt.convert(samples / "v2", tmp_path / "m.weights.h5")
    assert not list(tmp_path.iterdir())
