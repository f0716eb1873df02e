"""Editing a `.keras` to a `.keras`."""

import zipfile

import numpy as np
import pytest

import tfckpt
from support.served import randomize

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WORDS = np.array([["a cat"], ["the dog"]], object)


@pytest.fixture(scope="module", params=["keras", "tf_keras"])
def saved(request, tf, tmp_path_factory):
    """A library, a file that it saved with an optimizer and a vocabulary, and the outputs."""
    library = request.getfixturevalue(request.param)
    layers, path = library.layers, tmp_path_factory.mktemp("archive") / "model.keras"
    words = layers.TextVectorization(output_mode="count")
    words.adapt(WORDS)
    model = library.Sequential([library.Input([1], dtype="string"), words, layers.Dense(2)])
    randomize(model.trainable_weights)
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_weights)
    model.save(path)
    return library, path, model(tf.constant(WORDS))


def others(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        return {n: archive.read(n) for n in archive.namelist() if not n.endswith((".h5", "/"))}


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ([], 0),
        (["--strip-optimizer"], 0),
        (["--cast", "float16"], 1e-3),
        (["--cast", "bfloat16"], 1e-2),
    ],
)
def test_an_edited_archive_loads(tf, saved, cli, tmp_path, flags, error):
    library, source, expected = saved
    if "bfloat16" in flags and library.__name__ == "tf_keras":
        flags, error = ["--cast", "float64"], 0  # Keras 2 cannot read bfloat16.
    result = cli("convert", source, tmp_path / "new.keras", *flags)
    assert (result.exit_code, "note" in result.output) == (0, False)
    assert others(tmp_path / "new.keras") == others(source)
    stripped = not any("optimizer" in name for name in tfckpt.load(tmp_path / "new.keras"))
    assert stripped == ("--strip-optimizer" in flags)
    found = library.models.load_model(tmp_path / "new.keras")(tf.constant(WORDS))
    np.testing.assert_allclose(found, expected, atol=error, rtol=0)


def test_a_rename_says_if_keras_will_miss_the_weights(saved, cli, tmp_path):
    _, source, _ = saved
    away = cli("convert", source, tmp_path / "away.keras", "--rename", "layers/dense=layers/head")
    assert "Keras will not load the result" in away.output
    assert "layers/head/vars/0" in tfckpt.load(tmp_path / "away.keras")
    arguments = tmp_path / "away.keras", tmp_path / "back.keras"
    assert "note" not in cli("convert", *arguments, "--rename", "layers/head=layers/dense").output
    assert tfckpt.diff(source, tmp_path / "back.keras").same


def test_weights_alone_make_no_archive(samples, tmp_path):
    with pytest.raises(tfckpt.InvalidArgumentError, match="whole model.*keras3"):
        tfckpt.convert(samples / "saved_model", tmp_path / "new.keras")
    assert not list(tmp_path.iterdir())
