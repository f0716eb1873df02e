"""What `verify` and `salvage` return and raise, as a program or a notebook sees it."""

import json
import os
import pickle
import traceback

import numpy as np
import pytest

import tfckpt


@pytest.fixture
def cut_off(tmp_path):
    """Of 500 tensors, the last 100 are cut off."""
    tfckpt.save(tmp_path / "model", {f"w{n:03}": np.ones(1) for n in range(500)}, sync=False)
    os.truncate(tmp_path / "model.data-00000-of-00001", 400 * 8)
    return tmp_path / "model"


def test_a_verification_gives_each_tensors_faults(cut_off):
    result = tfckpt.verify(cut_off)
    for each in (result, pickle.loads(pickle.dumps(result))):
        assert each["w399"] == [] and each["w400"] == result.faults != []
    with pytest.raises(KeyError, match="Did you mean 'w400'"):
        result["W400"]
    assert len(repr(result)) < 500 and len(repr(result.faults)) < 500


def test_the_json_of_a_verification_lists_no_sound_tensor(cut_off, cli):
    printed = cli("verify", cut_off, "--json").stdout
    assert [*json.loads(printed)] == ["path", "format", "ok", "tensors", "bytes", "faults", "notes"]
    assert "w399" not in printed


def test_a_salvage_gives_each_tensors_fate(cut_off, tmp_path):
    result = tfckpt.salvage(cut_off, tmp_path / "saved", older={"w400": np.zeros(1)})
    assert [result[name] for name in ("w399", "w400", "w401")] == ["saved", "filled", "lost"]
    assert len(repr(result)) < 1000


@pytest.mark.parametrize("sync", [True, False])
def test_salvage_waits_for_the_disk_unless_told_not_to(cut_off, tmp_path, monkeypatch, sync):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    tfckpt.salvage(cut_off, tmp_path / "saved", sync=sync)
    assert bool(synced) == sync


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("DataLossError", tfckpt.load),
        ("MissingFileError", lambda path: tfckpt.load(path.parent / "nothing")),
        ("MissingTensorError", lambda path: tfckpt.load_variable(path, "nothing")),
        ("BadIndexError", lambda path: tfckpt.load_checkpoint(path)["w000"][5]),
    ],
)
def test_errors_print_and_pickle_under_their_public_names(cut_off, name, read):
    with pytest.raises(tfckpt.CheckpointError) as caught:
        read(cut_off)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert traceback.format_exception_only(copy) == [f"tfckpt.{name}: {caught.value}\n"]
