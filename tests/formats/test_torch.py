import os
import sys
import zipfile

import numpy as np
import pytest

import tfckpt
from support.interchange import assert_holds, assert_same, flip, sample
from tfckpt_formats.errors import LimitError, UnsupportedError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pt"


def test_a_module_loads_what_we_write(torch, path):
    values = {"weight": sample("bfloat16", (2, 4)), "bias": sample("bfloat16", (2,))}
    tfckpt.save(path, values, partitions={"weight": 2})
    layer = torch.nn.Linear(4, 2, dtype=torch.bfloat16)
    layer.load_state_dict(torch.load(path, weights_only=True), strict=True)
    assert_same(layer.weight.detach().float(), values["weight"].astype("float32"))


def rezip(path, compression):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("form", ["zip", "old", zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_views_read_as_their_values(form, torch, path):
    base = torch.from_numpy(sample("float32", (60, 50)))
    state = {
        "tied": base,
        "parameter": torch.nn.Parameter(base),
        "transposed": base.T,
        "inner": base[5:40:3, 7:20],
        "repeated": base[3].expand(4, 50),
        "scalar": base[9, 9],
        "empty": base[:0],
        "other": base.to(torch.int16),
    }
    torch.save(state, path, _use_new_zipfile_serialization=form != "old")
    if form not in ("zip", "old"):
        rezip(path, form)
    assert_holds(path, {name: value.detach().numpy() for name, value in state.items()})
    assert_same(tfckpt.load_checkpoint(path)["transposed"][3:9, 50:], base.T[3:9, 50:])


def test_a_lazy_conjugate_is_applied(torch, path):
    torch.save({"z": torch.tensor([1 + 2j]).conj()}, path)
    assert_holds(path, {"z": np.complex64([1 - 2j])})


def test_a_lightning_checkpoint_is_told_by_content(torch, tmp_path):
    state = {"state_dict": {"fc.weight": torch.eye(2)}, "epoch": 3, "callbacks": {}}
    state["optimizer_states"] = [{"state": {0: {"exp_avg": torch.ones(2)}}}]
    torch.save(state, tmp_path / "epoch=3.ckpt")
    wanted = {"state_dict.fc.weight": np.eye(2, dtype="f4")}
    wanted["optimizer_states.0.state.0.exp_avg"] = np.ones(2, "f4")
    assert_holds(tmp_path / "epoch=3.ckpt", wanted)


def test_shards_both_ways_beside_a_trainers_files(torch, tmp_path):
    values = {f"w{seed}": sample("float32", (10, 10), seed) for seed in range(3)}
    tfckpt.save(tmp_path / "pytorch_model.bin", values, max_shard_size=400)
    torch.save({"rate": 0.1}, tmp_path / "training_args.bin")
    shard = torch.load(tmp_path / "pytorch_model-00002-of-00003.bin", weights_only=True)
    assert_same(shard["w1"], values["w1"])
    assert_holds(tmp_path, values)


def test_a_pickle_runs_no_code(torch, path, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"w": torch.eye(2), "x": Planted()}, path)
    with pytest.raises(UnsupportedError, match=r"m\.pt.*mkdir.*weights_only"):
        tfckpt.load(path)
    assert not (tmp_path / "ran").exists()


def test_endless_nesting_and_repeats_are_refused(torch, path):
    loop, wide = [], [torch.ones(1)]
    loop.append(loop)
    for _ in range(9):
        wide = [[], *[wide[1:]] * 1000, *wide[:1]]
    for bomb in (loop, wide, {"w": torch.ones(1).expand(10**6, 10**6)}):
        torch.save(bomb, path)
        with pytest.raises(LimitError, match=r"m\.pt"):
            tfckpt.load(path)


def test_what_has_no_dense_values_is_refused_alone(torch, path):
    odd = {"sparse": torch.eye(2).to_sparse(), "meta": torch.empty(2, device="meta")}
    torch.save({"w": torch.eye(2), **odd}, path)
    reader = tfckpt.load_checkpoint(path)
    assert_same(reader.get_tensor("w"), torch.eye(2))
    for name in odd:
        with pytest.raises(UnsupportedError, match=f"'{name}'.*{name}"):
            reader.get_tensor(name)


def test_a_flipped_bit_is_found(torch, path):
    torch.save({"w": torch.from_numpy(sample("float64"))}, path)
    flip(path, sample("float64").tobytes())
    with pytest.raises(tfckpt.DataLossError, match=r"'w'.*checksum"):
        tfckpt.load(path)


def test_the_missing_extra_is_named(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UnsupportedError, match=r"tfckpt\[torch\]"):
        tfckpt.save(path, {"w": np.eye(2)})
    assert not os.listdir(path.parent)


@pytest.mark.parametrize("alignment", [b"0", b" 00", b"-1", b"%d" % 2**63])
def test_an_unfit_alignment_does_not_end_the_process(alignment, torch, path):
    torch.save({"a": torch.ones(3), "b": torch.zeros(3)}, path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, alignment if name.endswith("alignment") else content)
    np.testing.assert_equal(tfckpt.load(path), {"a": np.ones(3), "b": np.zeros(3)})
