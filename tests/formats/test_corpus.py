"""The files that TensorFlow wrote, here and in other people's projects."""

import importlib
import os
from pathlib import Path

import pytest

import tfckpt
from support.checkpoints import assert_same, case_names, case_of, files_in

# TF.js and TFLite, whose weights are read and whose graphs are not run.
CONVERTED_MODELS = (
    "keras2-keypoints/keypoint_classifier.tflite",
    "tfjs-dense/model.json",
    "tflite-kws/kws_ref_model.tflite",
    "tflite-kws/kws_ref_model_float32.tflite",
)


@pytest.fixture
def check(corpus, monkeypatch):
    """The corpus's own checker."""
    monkeypatch.syspath_prepend(corpus)
    return importlib.import_module("check")


@pytest.mark.parametrize("name", case_names("conformance", "real", "models"))
def test_reads_as_tensorflow_does(corpus, name, check):
    check.read(corpus / name)


@pytest.mark.parametrize("name", case_names("models", having="run.json"))
def test_runs_as_tensorflow_does(corpus, name, check):
    check.run(corpus / name)


@pytest.mark.parametrize("file", CONVERTED_MODELS)
def test_a_converted_model_is_read_and_not_run(corpus, file):
    path = corpus / "models" / file
    assert tfckpt.load(path)
    with pytest.raises(tfckpt.UnsupportedError, match=f"{path.name}.*does not run"):
        tfckpt.load_model(path)


def test_every_model_is_read_run_or_listed_as_converted(corpus):
    checked = case_names("models") + case_names("models", having="run.json")
    known = {Path(name).name for name in checked} | {
        file.split("/")[0] for file in CONVERTED_MODELS
    }
    assert {case.name for case in (corpus / "models").iterdir() if case.is_dir()} == known


@pytest.mark.parametrize("name", [n for n in case_names("conformance") if "reencoded" not in n])
def test_a_copy_has_tensorflows_bytes(corpus, name, tmp_path):
    source, expected = case_of(corpus, name)
    prefix = Path(source).name.split("-?????")[0]
    tfckpt.convert(source, tmp_path / prefix, format=expected["format"])
    written = files_in(tmp_path)
    del written["checkpoint"]
    originals = files_in(Path(source).parent)
    assert written == {n: data for n, data in originals.items() if n.startswith(prefix)}


@pytest.mark.parametrize("name", [n for n in case_names("real", "models") if "accident" not in n])
def test_the_folder_alone_finds_it(corpus, name):
    expected = case_of(corpus, name)[0].replace("/", os.sep)
    assert tfckpt.load_checkpoint(corpus / name).path == expected


def test_a_big_endian_bundle_streams_and_maps(corpus, tmp_path):
    source, _ = case_of(corpus, "conformance/reencoded_big_endian")
    expected = tfckpt.load(source)
    assert_same(tfckpt.load(tfckpt.convert(source, tmp_path / "little").path), expected)
    assert_same(tfckpt.load(source, mmap=True), expected)
    window = tfckpt.load_checkpoint(source)["complex64/matrix"][1:, ::2]
    assert window.tolist() == expected["complex64/matrix"][1:, ::2].tolist()


def test_a_variant_is_listed_and_refused_by_name(corpus):
    source, expected = case_of(corpus, "conformance/tf2_iterator_state")
    (name,) = (name for name, tensor in expected["tensors"].items() if tensor["dtype"] == "variant")
    assert name not in tfckpt.load(source)
    for read in (
        lambda: tfckpt.load_variable(source, name),
        lambda: tfckpt.load(source, include=name),
    ):
        with pytest.raises(tfckpt.UnsupportedError, match="ITERATOR.*variant"):
            read()
