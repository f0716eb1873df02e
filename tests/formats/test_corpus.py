"""The files that TensorFlow wrote, here and in other people's projects."""

import importlib
from pathlib import Path

import pytest

import tfckpt
from support.checkpoints import assert_same, case_names, case_of, files_in


@pytest.mark.parametrize("name", case_names("conformance", "real"))
def test_reads_as_tensorflow_does(corpus, name, monkeypatch):
    monkeypatch.syspath_prepend(corpus)
    importlib.import_module("check").read(corpus / name)


@pytest.mark.parametrize("name", [n for n in case_names("conformance") if "reencoded" not in n])
def test_a_copy_has_tensorflows_bytes(corpus, name, tmp_path):
    source, expected = case_of(corpus, name)
    prefix = Path(source).name.split("-?????")[0]
    tfckpt.convert(source, tmp_path / prefix, format=expected["format"])
    written = files_in(tmp_path)
    del written["checkpoint"]
    originals = files_in(Path(source).parent)
    assert written == {
        n: data for n, data in originals.items() if n.startswith(prefix) and not n.endswith(".meta")
    }


@pytest.mark.parametrize("name", [n for n in case_names("real") if "accident" not in n])
def test_the_folder_alone_finds_it(corpus, name):
    assert tfckpt.load_checkpoint(corpus / name).path == case_of(corpus, name)[0]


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
