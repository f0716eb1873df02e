"""What each format holds besides tensors, after an edit, as its own library sees it."""

import json
import warnings
import zipfile
from collections import OrderedDict
from pathlib import Path

import h5py
import numpy as np
import pytest

import tfckpt
from support.checkpoints import flip

ONES = np.ones(2, "f4")


@pytest.fixture
def with_metadata(safetensors, tmp_path):
    from safetensors.numpy import save_file

    def write(name, key, **metadata):
        save_file({key: ONES}, tmp_path / f"{name}.safetensors", metadata)
        return tmp_path / f"{name}.safetensors"

    return write


def metadata_of(safetensors, path):
    with safetensors.safe_open(path, "np") as file:
        return {key: value for key, value in file.metadata().items() if key != "tfckpt"}


def test_safetensors_metadata_in_place(safetensors, with_metadata):
    path = with_metadata("m", "a", format="tf", tied="a")
    assert tfckpt.convert(path, path, cast="float16", force=True).notes == []
    assert metadata_of(safetensors, path) == {"format": "tf", "tied": "a"}
    (note,) = tfckpt.convert(path, path, rename={"a": "b"}, force=True).notes
    assert "still names 'a'" in note


def test_merged_metadata(safetensors, with_metadata, tmp_path):
    inputs = with_metadata("a", "a", x="1", y="1"), with_metadata("b", "b", y="2", z="2")
    done = tfckpt.convert(tfckpt.merge(inputs), tmp_path / "both.safetensors")
    assert metadata_of(safetensors, done.path) == {"format": "pt", "x": "1", "y": "1", "z": "2"}
    assert done.notes == ["Not kept: another input's values of the safetensors metadata 'y'."]


def test_save_warns_before_it_writes(with_metadata, tmp_path):
    source = with_metadata("m", "a", rank="8")
    with pytest.warns(tfckpt.CheckpointWarning, match="'rank'") as caught:
        tfckpt.save(tmp_path / "m.npz", source)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(tfckpt.CheckpointWarning):
        tfckpt.save(tmp_path / "never.npz", source)
    assert not (tmp_path / "never.npz").exists()


def test_a_port_names_the_metadata(with_metadata, tmp_path):
    (rules := tmp_path / "rules.toml").write_text('[[rule]]\nmatch = "scale"\nrename = "gain"\n')
    report = tfckpt.port(with_metadata("m", "scale", rank="8"), tmp_path / "m.npz", rules=rules)
    assert "Not kept: the safetensors metadata 'rank'." in report.notes


def test_an_index_counts_anew(tmp_path):
    path = tfckpt.save(tmp_path / "m.safetensors", dict.fromkeys("abc", ONES), max_shard_size=8)
    index = json.loads(Path(path).read_text())
    index["metadata"] |= {"total_parameters": 6, "revision": [1]}
    Path(path).write_text(json.dumps(index | {"origin": "here"}))
    done = tfckpt.convert(path, tmp_path / "n.safetensors", exclude="c", max_shard_size=8)
    metadata = json.loads(Path(done.path).read_text())["metadata"]
    assert metadata == {"total_size": 16, "total_parameters": 4, "revision": [1]}
    assert done.notes == ["Not kept: the shard index's 'origin'."]


def test_a_damaged_member_is_never_copied(tmp_path):
    np.savez(source := tmp_path / "a.npz", w=ONES)
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("README", "some words")
    flip(source, source.read_bytes().index(b"some words"))
    with pytest.raises(tfckpt.DataLossError, match="README"):
        tfckpt.convert(source, tmp_path / "b.npz")
    result = tfckpt.salvage(source, tmp_path / "b.npz")
    assert "'README', because of damage" in result.notes[-1]
    assert list(np.load(result.path)) == ["w"]


@pytest.fixture
def training(torch, tmp_path):
    """A file as a training loop saves it, and a function that builds its model and optimizer."""

    def build(head="head"):
        layers = {"body": torch.nn.Linear(2, 2), "norm": torch.nn.BatchNorm1d(2)}
        model = torch.nn.Sequential(OrderedDict(layers | {head: torch.nn.Linear(2, 2)}))
        model[2].weight = model[0].weight
        return model, torch.optim.Adam(model.parameters(), 0.5)

    model, optimizer = build()
    model(torch.eye(2)).sum().backward()
    optimizer.step()
    state = {"state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
    others = {"epoch": 3, "seen": {1, 2}, "size": torch.Size([2]), "last": (model[0].bias, "x")}
    torch.save(state | others, tmp_path / "run.pt")
    return tmp_path / "run.pt", build


def test_training_goes_on_from_an_edited_pytorch_file(torch, training, tmp_path):
    source, build = training
    edits = {"rename": {r"\.head\.": ".out."}, "cast": "float64", "partitions": {"*.bias": 2}}
    done = tfckpt.convert(source, tmp_path / "edited.pt", **edits)
    old, new = (torch.load(path, weights_only=True) for path in (source, done.path))
    model, optimizer = build("out")
    model.load_state_dict(new["state_dict"])
    optimizer.load_state_dict(new["optimizer"])
    assert done.notes == []
    assert torch.equal(model.out.bias, old["state_dict"]["head.bias"])
    assert new["optimizer"]["param_groups"] == old["optimizer"]["param_groups"]
    assert list(new["optimizer"]["state"]) == list(old["optimizer"]["state"])
    assert (new["epoch"], new["seen"], new["size"]) == (3, {1, 2}, torch.Size([2]))
    assert (type(new["last"][0]), new["last"][1]) == (torch.nn.Parameter, "x")
    assert new["state_dict"]._metadata == old["state_dict"]._metadata
    assert new["state_dict"]["body.weight"].dtype == torch.float64
    assert len(tfckpt.load_checkpoint(done.path)["state_dict.out.bias"].slices) == 2


def test_tied_weights_stay_tied_while_they_are_equal(torch, training, tmp_path):
    def is_tied(**edits):
        path = tfckpt.convert(training[0], tmp_path / "edited.pt", force=True, **edits).path
        state = torch.load(path, weights_only=True)["state_dict"]
        return state["body.weight"].data_ptr() == state["head.weight"].data_ptr()

    assert is_tied(cast="bfloat16")
    assert not is_tied(cast={"*head.weight": "bfloat16"})


def test_a_state_dict_that_is_lifted_out_is_flat(torch, training, tmp_path):
    source, build = training
    edits = {"include": "state_dict.*", "rename": {r"^state_dict\.": ""}}
    done = tfckpt.convert(source, tmp_path / "flat.pt", **edits)
    build()[0].load_state_dict(torch.load(done.path, weights_only=True))
    assert "the nesting" in done.notes[0]


def test_an_average_has_the_last_ones_values(torch, tmp_path):
    for epoch in (1, 2):
        state = {"model": {"w": torch.ones(1) * epoch}, "epoch": epoch, "name": "run"}
        torch.save(state, tmp_path / f"{epoch}.pt")
    done = tfckpt.convert(tfckpt.average([tmp_path / "1.pt", tmp_path / "2.pt"]), tmp_path / "m.pt")
    assert torch.load(done.path) == {"model": {"w": 1.5}, "epoch": 2, "name": "run"}
    assert done.notes == ["Not kept: another input's values of 'epoch'."]


def test_hdf5_attributes_follow_a_rename(tmp_path):
    with h5py.File(source := tmp_path / "a.h5", "w") as file:
        file.update({"old/w": ONES, "old/b": ONES, "alias": h5py.SoftLink("/old")})
        file.create_group("old/empty").attrs["n"] = np.int8(1)
        file["old"].attrs["kind"], file["old/w"].attrs["units"] = "dense", [1.5, 2.5]
        file.attrs["pointer"] = file["old"].ref
    done = tfckpt.convert(source, tmp_path / "b.h5", rename={"^old/w": "old/k", "^old": "a/new"})
    with h5py.File(done.path) as file:
        assert list(file) == ["a"]
        assert file["a/new"].attrs["kind"] == "dense"
        assert file["a/new/k"].attrs["units"].tolist() == [1.5, 2.5]
        assert file["a/new/empty"].attrs["n"].dtype == np.int8
    assert ["'pointer'" in done.notes[0], "links to groups" in done.notes[1]] == [True, True]
    flat = tfckpt.convert(source, tmp_path / "c.h5", rename={"/": "_"})
    assert "attributes of 'old'" in flat.notes[-1]


def test_keras_finds_renamed_layers_by_name(tf_keras, tmp_path):
    def model(*names):
        layers = [tf_keras.layers.Dense(2, name=name) for name in names]
        return tf_keras.Sequential([tf_keras.Input((2,)), *layers])

    old, new = model("old", "head"), model("new")
    old.save(source := tmp_path / "old.h5")
    done = tfckpt.convert(source, tmp_path / "new.h5", rename={"old": "new"}, exclude="*/head/*")
    assert "'model_config', still has the old names" in done.notes[0]
    for by_name in (True, False):
        new.set_weights([weight * 0 for weight in new.get_weights()])
        new.load_weights(done.path, by_name=by_name)
        np.testing.assert_array_equal(new.get_weights()[0], old.get_weights()[0])


def test_what_no_format_keeps_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", words=np.array(["é"]))
    assert (
        "text type of 'words.npy'"
        in tfckpt.convert(tmp_path / "a.npz", tmp_path / "b.npz").notes[0]
    )
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        file["w"] = ONES
    assert "user block" in tfckpt.convert(tmp_path / "a.h5", tmp_path / "b.h5").notes[0]
