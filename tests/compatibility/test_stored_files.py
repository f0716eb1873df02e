"""What a release stored still opens whole."""

import io
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from compatibility import contents
from compatibility.contents import KERNEL, LAYOUTS, READERS, TENSORS
from support.checkpoints import assert_same, boxes, files_in, flip
from tfckpt import eager

RELEASES = sorted(Path(__file__).with_name("files").iterdir())


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name, autouse=True)
def release(request, tmp_path, monkeypatch):
    """A copy of one release's files, as the current folder."""
    folder = shutil.copytree(request.param, tmp_path / "release")
    for file in folder.rglob("*"):
        os.utime(file, (contents.MODIFIED, contents.MODIFIED))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def port(release):
    pytest.importorskip("aiohttp", reason="needs aiohttp: pip install '.[http]'")
    with contents.serving(release) as port:
        yield port


@pytest.fixture(autouse=True)
def torch_where_needed(request):
    if "torch" in request.node.name:
        request.getfixturevalue("torch")


def pickled(name, port=contents.PORT):
    stored = Path(f"pickles/{name}.pickle").read_bytes()
    return stored.replace(contents.PORT.encode(), port.encode())


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_has_what_was_put_in(name):
    layout = LAYOUTS[name]
    expected = contents.tensors_of(layout.source)
    dtypes = {key: value.dtype.name.replace("object", "string") for key, value in expected.items()}
    dtypes |= contents.QUANTIZED | ({contents.VARIANT: "variant"} if name == "hdf5" else {})
    with tfckpt.load_checkpoint(layout.path) as reader:
        assert {key: tensor.dtype.name for key, tensor in reader.items()} == dtypes
        assert_same({key: reader[key].read() for key in expected}, expected)
    assert {key: boxes(layout.path, key) for key in contents.SLICES} == contents.SLICES
    assert_same(
        tfckpt.load(layout.path, names="variable", include="dense/*"), {"dense/kernel": KERNEL}
    )
    assert tfckpt.verify(layout.path).ok


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_file_gives_back_the_bundle_that_it_came_from(name):
    tfckpt.convert(LAYOUTS[name].path, "back/model")
    assert files_in("back") == files_in(LAYOUTS[name].source)


def test_a_rules_file_means_what_it_did():
    tfckpt.port("for_npz/model", "ported.npz", rules="rules.toml")
    rows, columns = TENSORS["rows"], TENSORS["columns"]
    expected = {
        "dense.weight": KERNEL.T,
        "rows.top": rows[:4].reshape(4, 2, 2).transpose(1, 0, 2),
        "rows.rest": rows[4:].reshape(6, 2, 2).transpose(1, 0, 2),
        "left": columns[:, :3],
        "right": columns[:, 3:],
        "w.joined": np.concatenate([TENSORS["w"], TENSORS["w/Adam"]]),
    }
    with np.load("ported.npz") as ported:
        assert_same(dict(ported), expected)


class PlainUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        # A release stores these two names. If the readers move, leave an alias behind.
        assert module == "tfckpt.reading.reader"
        assert name in ("CheckpointReader", "TensorSliceReader")
        return super().find_class(module, name)


@pytest.mark.parametrize("name", READERS)
def test_a_pickled_reader_loads_and_pickles_again_as_plain_data(name, port):
    path, options = READERS[name]
    with (
        tfckpt.load_checkpoint(path.replace(contents.PORT, port), storage_options=options) as fresh,
        pickle.loads(pickled(name, port)) as old,
        PlainUnpickler(io.BytesIO(pickle.dumps(old))).load() as again,
    ):
        for reader in (old, again):
            assert type(reader) is (
                tfckpt.TensorSliceReader if name == "v1" else tfckpt.CheckpointReader
            )
            assert (reader.format, list(reader)) == (fresh.format, list(fresh))
            assert reader.get_tensor("rows").tolist() == TENSORS["rows"].tolist()
        assert old.path == fresh.path


def test_a_pickled_reader_keeps_its_verify_option():
    data = Path("for_npz/model.data-00000-of-00002")
    flip(data, data.read_bytes().index(KERNEL.tobytes()))
    with pickle.loads(pickled("unverified")) as reader:
        assert tfckpt.load(reader)[contents.KERNEL_KEY][0, 0] != KERNEL[0, 0]
    with pickle.loads(pickled("v2")) as reader, pytest.raises(tfckpt.DataLossError):
        tfckpt.load(reader)


def test_a_pickled_reader_notices_a_replaced_checkpoint():
    tfckpt.save("for_npz/model", {"rows": TENSORS["rows"]})
    with pytest.raises(tfckpt.CheckpointError, match="replaced after this reader was pickled"):
        pickle.loads(pickled("v2"))


def test_a_reader_from_a_newer_release_is_refused():
    with tfckpt.load_checkpoint("model.npz") as reader:
        state = reader.__getstate__()
        with pytest.raises(tfckpt.UnsupportedError, match="a newer tfckpt"):
            reader.__setstate__(state | {"version": state["version"] + 1})


def test_pickled_values_load():
    values = pickle.loads(pickled("values"))
    tensor, variable, error = values["tensor"], values["variable"], values["error"]
    assert (type(tensor), type(variable)) == (eager.Tensor, eager.Variable)
    assert (tensor + variable).numpy().tolist() == (2 * KERNEL).tolist()
    assert (variable.name, variable.trainable) == ("kernel", False)
    assert values["spec"] == eager.TensorSpec([None, 3], "bfloat16")
    assert (type(error), str(error)) == (tfckpt.DataLossError, "the cause")


@pytest.mark.parametrize("name", ["zip", "values"])
def test_a_pickle_loads_before_tfckpt_is_imported(name):
    code = "import pickle, sys; pickle.load(sys.stdin.buffer)"
    subprocess.run([sys.executable, "-c", code], input=pickled(name), check=True)
