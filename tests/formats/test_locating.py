"""Whatever path a person has."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import tfckpt


def make(prefix, step=0, **options):
    """A checkpoint that knows its step, and no state file."""
    path = tfckpt.save(prefix, {"step": np.array([step, step])}, **options)
    (Path(path + "x").parent / "checkpoint").unlink()
    return path


def step_at(path):
    return tfckpt.load_variable(path, "step")[0]


@pytest.mark.parametrize(
    "name",
    [
        *("", "checkpoint", "model.ckpt", "model.ckpt-300", "model.ckpt-300.index"),
        *("model.ckpt-300.meta", "model.ckpt-300.data-00001-of-00002", "model.ckpt-3*"),
    ],
)
def test_any_member_leads_to_the_prefix(samples, name):
    assert tfckpt.load_checkpoint(f"{samples}/v2/{name}").path == str(samples / "v2/model.ckpt-300")


@pytest.mark.parametrize("name", ["", "saved_model.pb", "variables", "variables/variables.index"])
def test_a_saved_model_leads_to_its_variables(samples, name):
    reader = tfckpt.load_checkpoint(samples / "saved_model" / name)
    assert reader.path == str(samples / "saved_model/variables/variables")


@pytest.mark.parametrize(
    "name", ["", "m", "m-7", "m-7-00001-of-00002", "m-7-?????-of-00002", "m-7-*"]
)
def test_v1_shards_are_united(tmp_path, name):
    make(tmp_path / "m-7", 7, format="v1", max_shard_size=8)
    assert tfckpt.load_variable(tmp_path / name, "step").tolist() == [7, 7]


def test_a_missing_v1_shard_is_named(tmp_path):
    make(tmp_path / "m", format="v1", max_shard_size=8)
    (tmp_path / "m-00000-of-00002").unlink()
    with pytest.raises(tfckpt.NotFoundError, match="m-00000-of-00002"):
        tfckpt.load_checkpoint(tmp_path / "m")


def test_without_a_state_file_the_highest_step_wins(tmp_path):
    for step in (9, 100, 20):
        make(tmp_path / f"run2.ckpt-{step}", step)
    assert step_at(tmp_path) == step_at(tmp_path / "run2.ckpt") == 100
    assert tfckpt.latest_checkpoint(tmp_path) == str(tmp_path / "run2.ckpt-100")


def test_the_state_file_wins_over_a_higher_step(tmp_path):
    make(tmp_path / "m-9", 9)
    tfckpt.save(tmp_path / "m-1", {"step": [1]})
    assert step_at(tmp_path) == step_at(tmp_path / "m") == 1


def test_unrelated_checkpoints_are_listed_and_not_chosen(tmp_path):
    make(tmp_path / "actor-1")
    make(tmp_path / "critic-2")
    with pytest.raises(tfckpt.InvalidArgumentError, match="ambiguous.*actor-1.*critic-2"):
        tfckpt.load_checkpoint(tmp_path)


def test_a_copy_wins_over_the_original(tmp_path):
    original = make(tmp_path / "run/m-1", 1)
    (tmp_path / "run/checkpoint").write_text(
        f'model_checkpoint_path: "{Path(original).as_posix()}"'
    )
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    tfckpt.save(tmp_path / "copy/m-1", {"step": [2]})
    assert step_at(tmp_path / "copy") == 2
    for file in (tmp_path / "copy").glob("m-1*"):
        file.unlink()
    assert step_at(tmp_path / "copy") == 1


@pytest.mark.parametrize(
    "text",
    [
        r'model_checkpoint_path: "C:\\runs\\m-1"',
        'model_checkpoint_path: "gs://bucket/runs/m-1"',
        '\ufeff\r\n\r\nmodel_checkpoint_path: "m-1"\r\n',
        "model_checkpoint_path : 'm\\0551'  # typed by hand\n",
        'all_model_checkpoint_paths: "m-1"',
    ],
)
def test_state_files_as_people_have_them(tmp_path, text):
    make(tmp_path / "m-1", 1)
    make(tmp_path / "m-2", 2)
    (tmp_path / "checkpoint").write_bytes(text.encode())
    assert step_at(tmp_path) == 1


def test_a_url_in_a_state_file_is_not_opened(tmp_path):
    elsewhere = make(tmp_path / "elsewhere/m")
    (tmp_path / "run").mkdir()
    (tmp_path / "run/checkpoint").write_text(f'model_checkpoint_path: "{Path(elsewhere).as_uri()}"')
    with pytest.raises(tfckpt.NotFoundError, match="not there"):
        tfckpt.load_checkpoint(tmp_path / "run")


def test_a_lost_latest_is_not_replaced_by_an_older_step(tmp_path):
    make(tmp_path / "m-1")
    make(tmp_path / "m-2")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "m-3"')
    with pytest.raises(tfckpt.NotFoundError, match="'m-3'.*'m-2', 'm-1'"):
        tfckpt.load_checkpoint(tmp_path)


def test_a_damaged_state_file_is_not_taken_for_an_absent_one(tmp_path):
    make(tmp_path / "m-1")
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "m-1')
    with pytest.raises(tfckpt.DataLossError, match="checkpoint.*does not parse"):
        tfckpt.latest_checkpoint(tmp_path)


def test_paths_are_literal_before_they_are_patterns(tmp_path):
    make(tmp_path / "a[1]/m[0]", 1)
    make(tmp_path / "a[1]/m0", 2)
    assert step_at(tmp_path / "a[1]/m[0]") == 1
    assert step_at(tmp_path / "a[1]/m[0-9]") == 2


def test_an_empty_prefix(tmp_path):
    tfckpt.save(f"{tmp_path}/./", {"step": [5]})
    assert (tmp_path / ".index").exists()
    assert step_at(f"{tmp_path}/./") == step_at(tmp_path) == step_at(tmp_path / ".index") == 5


def test_the_newest_version_of_an_export_is_found(samples, tmp_path):
    for version in ("9", "10"):
        shutil.copytree(samples / "saved_model", tmp_path / "export" / version)
    assert tfckpt.load_checkpoint(tmp_path).path == str(tmp_path / "export/10/variables/variables")


def test_nothing_there(tmp_path):
    assert tfckpt.latest_checkpoint(tmp_path) is None
    make(tmp_path / "model.ckpt")
    with pytest.raises(FileNotFoundError, match="Did you mean 'model.ckpt'"):
        tfckpt.load_checkpoint(tmp_path / "modle.ckpt")
    (tmp_path / "model.ckpt.index").unlink()
    for path in (tmp_path, tmp_path / "model.ckpt"):
        with pytest.raises(tfckpt.NotFoundError, match=r"\.index.*missing"):
            tfckpt.load_checkpoint(path)


def test_an_empty_path_is_not_the_current_folder(tmp_path, monkeypatch):
    make(tmp_path / "model")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tfckpt.InvalidArgumentError, match="the path is empty"):
        tfckpt.load("")


def test_a_pattern_of_data_files_means_their_checkpoint(tmp_path):
    make(tmp_path / "model-3", 3, max_shard_size=8)
    assert step_at(tmp_path / "model-3.data-*") == 3


def test_npz_is_the_last_choice_and_safetensors_the_first_of_the_others(tmp_path):
    tfckpt.save(tmp_path / "data.npz", {"step": [1]})
    assert step_at(tmp_path) == 1
    make(tmp_path / "run/model", 2)
    assert step_at(tmp_path) == 2
    tfckpt.save(tmp_path / "model.h5", {"step": [3]})
    assert step_at(tmp_path) == 3
    tfckpt.save(tmp_path / "model.safetensors", {"step": [4], "more": [0]}, max_shard_size=8)
    assert step_at(tmp_path) == step_at(tmp_path / "model.safetensors") == 4


@pytest.mark.parametrize("shard_size", [None, 8])
def test_a_renamed_index_does_not_pass_for_a_v1_file(tmp_path, shard_size):
    make(tmp_path / "model-1", 1)
    later = make(tmp_path / "model-2", 2, max_shard_size=shard_size)
    stray = shutil.move(later + ".index", later + ".index.tempstate7")
    assert step_at(tmp_path) == 1
    with pytest.raises(tfckpt.UnsupportedError, match="index of a V2 checkpoint"):
        step_at(stray)


@pytest.mark.parametrize(("format", "suffix"), [("v1", ""), ("v2", ".index")])
def test_an_older_step_does_not_stand_in_for_a_broken_latest(tmp_path, format, suffix):
    make(tmp_path / "model-1", 1, format=format)
    latest = tfckpt.save(tmp_path / "model-2", {"step": np.array([2, 2])}, format=format)
    Path(latest + suffix).unlink()
    if format == "v1":
        Path(latest).write_text("<html>Not found</html>")
    with pytest.raises(FileNotFoundError, match="'model-2', which is not whole"):
        step_at(tmp_path)


@pytest.mark.parametrize("name", ["pytorch_model-00001-of-00002.bin", "optimizer.pt"])
def test_a_torch_file_that_a_folder_passes_over_can_be_named(torch, tmp_path, name):
    torch.save({"step": torch.tensor([3, 3])}, tmp_path / name)
    assert step_at(tmp_path / name) == 3


@pytest.mark.parametrize("content", [np.ones(9, "f4").tobytes(), b"\0\0\0\x20ftypisom"])
def test_a_file_that_merely_starts_with_zeros_is_no_checkpoint(tmp_path, content):
    make(tmp_path / "model", 1)
    (tmp_path / "something").write_bytes(content)
    assert step_at(tmp_path) == 1
