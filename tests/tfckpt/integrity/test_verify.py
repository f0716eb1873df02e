"""Build, damage, verify: each accident gets its own diagnosis."""

import gzip
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.checkpoints import VALUE, case_names, case_of, flip, tf_save
from support.damage import DATA, blocks_of, only_fault, overwrite, save_many, weights

GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
NAMES = tuple(weights())
IMPOSTORS = {
    "lfs-pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "html-page": b"\r\n<!DOCTYPE html><title>403</title>" + b" " * 20_000,
    "archive": gzip.compress(b"weights"),
}


@pytest.fixture
def prefix(tmp_path):
    """Twelve tensors of 1,200 bytes."""
    return tfckpt.save(tmp_path / "model-2", weights())


@pytest.fixture
def v1_file(tmp_path):
    """Twelve tensors of 160,000 bytes, two to a block."""
    return tfckpt.save(tmp_path / "model", weights(size=40_000), format="v1")


@pytest.mark.parametrize("case", case_names("conformance", "real", "models"))
def test_only_the_accidents_of_the_corpus_have_faults(corpus, case):
    path, expected = case_of(corpus, case)
    faults = " ".join(map(str, tfckpt.verify(path).faults))
    assert expected["message_has"] in faults if "error" in expected else not faults


def test_truncation_is_counted_in_bytes(prefix):
    os.truncate(prefix + DATA, 14_400 - 1_234)
    fault = only_fault(prefix)
    assert (fault.kind, fault.file, fault.tensors) == ("truncated", prefix + DATA, NAMES[-2:])
    assert "by 1,234 bytes" in fault.cause


@pytest.mark.parametrize(("start", "end"), [(2000, 5000), (0, 14_400), (9000, 14_400), (40, 200)])
def test_a_region_of_zeros(prefix, start, end):
    overwrite(prefix + DATA, start, bytes(end - start))
    fault = only_fault(prefix)
    assert (fault.kind, fault.tensors) == ("zeros", NAMES[start // 1200 : -(-end // 1200)])
    assert f"from byte {start:,} to {end:,}" in fault.cause


@pytest.mark.parametrize("kind", ["all zero", "padding row", "sparse"])
def test_rightful_zeros_are_not_blamed_for_a_flipped_bit(tmp_path, kind):
    value = np.random.default_rng(0).normal(size=(100, 64))
    value[{"all zero": slice(None), "padding row": 0, "sparse": slice(0, None, 3)}[kind]] = 0
    prefix = tfckpt.save(tmp_path / "m", {"a": value, **weights()})
    flip(prefix + DATA, 9000)
    assert (only_fault(prefix).kind, only_fault(prefix).tensors) == ("checksum", ("a",))


@pytest.mark.parametrize("suffix", [DATA, ".index"])
def test_an_ordinary_read_mentions_zeros_too(prefix, suffix):
    overwrite(prefix + suffix, 100, bytes(os.path.getsize(prefix + suffix) - 100))
    with pytest.raises(tfckpt.DataLossError, match=r"zeros.*interrupted download"):
        tfckpt.load_variable(prefix, NAMES[-1])


def test_a_few_damaged_tensors(prefix):
    for at in (1300, 7300):
        flip(prefix + DATA, at)
    fault = only_fault(prefix)
    assert (fault.kind, fault.tensors) == ("checksum", (NAMES[1], NAMES[6]))


def test_two_accidents_in_one_file_are_both_told(prefix):
    flip(prefix + DATA, 5)
    os.truncate(prefix + DATA, 14_000)
    found = [(fault.kind, fault.tensors) for fault in tfckpt.verify(prefix).faults]
    assert found == [("truncated", NAMES[-1:]), ("checksum", NAMES[:1])]


@pytest.mark.parametrize("trained", [12, 1])
def test_another_steps_data_points_to_that_step(prefix, tmp_path, trained):
    older = tfckpt.save(tmp_path / "model-1", weights() | weights(seed=1, count=trained))
    shutil.copy(older + DATA, prefix + DATA)
    fault = only_fault(prefix)
    assert (fault.kind, fault.match, fault.tensors) == ("other-step", older, NAMES[:trained])
    assert older in fault.cause


def test_another_steps_data_is_suspected_with_no_sibling(prefix, tmp_path):
    shutil.copy(tfckpt.save(tmp_path / "far" / "m", weights(seed=1)) + DATA, prefix + DATA)
    assert (only_fault(prefix).kind, only_fault(prefix).match) == ("other-step", None)


def test_a_renamed_shard_is_found_by_its_checksums(prefix, tmp_path):
    tfckpt.save(tmp_path / "model-1", weights(seed=1))  # Of the right size too.
    os.rename(prefix + DATA, tmp_path / "download (1)")
    fault = only_fault(prefix)
    assert (fault.kind, fault.tensors) == ("missing", NAMES)
    assert fault.match == str(tmp_path / "download (1)")
    os.remove(fault.match)
    assert only_fault(prefix).match is None


@pytest.mark.parametrize("name", ["model-2.index (1)", "model-2 (1).index", "download"])
def test_a_renamed_index_is_found_by_its_checksums(prefix, tmp_path, name):
    tfckpt.save(tmp_path / "model-1", weights(seed=1))
    os.rename(prefix + ".index", tmp_path / name)
    for given in (prefix, tmp_path):
        fault = only_fault(given)
        assert (fault.kind, fault.file) == ("missing", prefix + ".index")
        assert fault.match == str(tmp_path / name)
    os.remove(fault.match)
    assert only_fault(prefix).match is None


def test_another_steps_index_does_not_cost_the_data(prefix, tmp_path):
    older = tfckpt.save(tmp_path / "model-1", weights(seed=1))
    shutil.copy(older + ".index", prefix + ".index")
    fault = only_fault(prefix)
    assert (fault.kind, fault.match) == ("other-step", older + DATA)
    assert "Keep this data file" in fault.remedy
    os.remove(prefix + DATA)
    assert "rename" not in only_fault(prefix).remedy


@pytest.mark.parametrize("packing", ["zip", "tar", "gztar"])
def test_an_archive_is_a_fault_only_under_a_checkpoints_name(tmp_path, packing):
    tfckpt.save(tmp_path / "inside" / "model.ckpt", weights(), format="v1")
    archive = shutil.make_archive(str(tmp_path / "model"), packing, tmp_path / "inside")
    assert tfckpt.verify(archive)
    disguised = shutil.move(archive, str(tmp_path / "model.ckpt"))
    assert (only_fault(disguised).kind, only_fault(disguised).file) == ("archive", disguised)


def test_a_v1_shard_under_any_name_is_found_by_what_it_adds(tmp_path):
    path = tfckpt.save(tmp_path / "m", weights(), format="v1", max_shard_size=9000)
    tfckpt.save(tmp_path / "best", weights(seed=1), format="v1")
    stray = (tmp_path / "m-00001-of-00002").rename(tmp_path / "download")
    assert (only_fault(path).kind, only_fault(path).match) == ("missing", str(stray))
    stray.unlink()
    assert only_fault(path).match is None


def test_swapped_shards_point_to_each_other(tmp_path):
    prefix = tfckpt.save(tmp_path / "m", weights(), max_shard_size=9000)
    first, second = (Path(f"{prefix}.data-0000{n}-of-00002") for n in range(2))
    contents = first.read_bytes(), second.read_bytes()
    first.write_bytes(contents[1])
    second.write_bytes(contents[0])
    matches = {fault.file: fault.match for fault in tfckpt.verify(prefix).faults}
    assert matches == {str(first): str(second), str(second): str(first)}


@pytest.mark.parametrize("kind", IMPOSTORS)
@pytest.mark.parametrize(
    ("name", "suffix"), [("m", DATA), ("m", ".index"), ("m.ckpt", ""), ("m.safetensors", "")]
)
def test_an_impostor_is_named(tmp_path, kind, name, suffix):
    path = tfckpt.save(tmp_path / name, weights(), format="v1" if name == "m.ckpt" else None)
    Path(path + suffix).write_bytes(IMPOSTORS[kind])
    for given in (path, tmp_path) if name != "m.safetensors" else (path,):
        assert (only_fault(given).kind, only_fault(given).file) == (kind, path + suffix)


def test_a_tensor_that_looks_like_a_page_is_no_impostor(tmp_path):
    prefix = tfckpt.save(tmp_path / "m", {"a": np.frombuffer(b"<html>", "u1"), **weights()})
    flip(prefix + DATA, 5000)
    assert only_fault(prefix).kind == "checksum"


def test_a_damaged_index_block_is_placed_between_names(tmp_path):
    prefix, values = save_many(tmp_path / "m")
    (_, before), (handle, lost), (_, after), *_ = blocks_of(prefix + ".index")
    flip(prefix + ".index", handle.offset + 100)
    fault = only_fault(prefix)
    assert (fault.kind, fault.file) == ("index", prefix + ".index")
    assert f"after {before[-1].decode()!r} and before {after[0].decode()!r}" in fault.cause
    assert tfckpt.verify(prefix).tensors == len(values) - len(lost)


def test_an_index_without_its_footer_has_lost_nothing(prefix):
    os.truncate(prefix + ".index", os.path.getsize(prefix + ".index") - 10)
    fault = only_fault(prefix)
    assert (fault.kind, fault.tensors) == ("truncated", ())
    assert "at least 10 bytes" in fault.cause


def test_a_missing_index(prefix):
    os.remove(prefix + ".index")
    assert (only_fault(prefix).kind, only_fault(prefix).file) == ("missing", prefix + ".index")


@pytest.mark.parametrize(
    ("damage", "kind", "hit"),
    [
        (lambda path: flip(path, 400_000), "checksum", NAMES[2:4]),
        (lambda path: overwrite(path, 400_000, bytes(9000)), "zeros", NAMES[2:4]),
        (lambda path: overwrite(path, 400_000, bytes(300_000)), "zeros", NAMES[2:6]),
        (lambda path: os.truncate(path, 1_400_000), "truncated", NAMES[8:]),
        (lambda path: overwrite(path, 1_400_000, bytes(600_000)), "zeros", NAMES[8:]),
        (lambda path: flip(path, 9000), "index", NAMES[:2]),
    ],
)
def test_accidents_of_a_v1_file(v1_file, damage, kind, hit):
    damage(v1_file)
    assert (only_fault(v1_file).kind, only_fault(v1_file).tensors) == (kind, hit)


def test_a_cut_in_a_v1_files_first_block_is_measured_by_its_listing(tmp_path):
    path = tfckpt.save(tmp_path / "m", weights(), format="v1")
    os.truncate(path, 4400)
    assert (only_fault(path).kind, only_fault(path).tensors) == ("truncated", NAMES)
    assert "at least 10,000 bytes" in only_fault(path).cause


def test_a_renamed_v1_shard(tmp_path):
    pattern = tfckpt.save(tmp_path / "m", weights(), format="v1", max_shard_size=9000)
    os.rename(tmp_path / "m-00001-of-00002", tmp_path / "m-00001-of-00002 (1)")
    fault = only_fault(pattern)
    assert (fault.kind, fault.match) == ("missing", f"{fault.file} (1)")


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize(("second", "kind"), [("6 4,2", "hole"), ("6 1,2", "overlap")])
def test_holes_and_overlaps(tf, tmp_path, version, second, kind):
    pieces = [("w", "6 0,2", [1, 2]), ("w", second, [5, 6]), ("b", "", [0])]
    pieces += [("w", "6 3,3", [1, 2, 3])] * (kind == "overlap")
    fault = only_fault(tf_save(tf, tmp_path / "m", pieces, version))
    assert (fault.kind, fault.tensors) == (kind, ("w",))


def test_an_object_graph_that_names_what_is_not_there(samples, tmp_path):
    values = tfckpt.load(samples / "object", include=["*", GRAPH])
    del values["save_counter" + VALUE]
    fault = only_fault(tfckpt.save(tmp_path / "m", values))
    assert (fault.kind, fault.tensors) == ("object-graph", ("save_counter" + VALUE,))
    assert only_fault(tfckpt.save(tmp_path / "m", {GRAPH: b"\xff"})).kind == "object-graph"


@pytest.mark.parametrize("text", ['model_checkpoint_path: "model-9"', "no state"])
@pytest.mark.parametrize("others", [0, 1])
def test_a_state_file_at_fault(prefix, tmp_path, text, others):
    for step in range(others):
        tfckpt.save(tmp_path / f"model-{step}", weights())
    (tmp_path / "checkpoint").write_text(text)
    for path in (tmp_path, tmp_path / "checkpoint"):
        assert (only_fault(path).kind, tfckpt.verify(path).path) == ("state-file", prefix)
    assert tfckpt.verify(prefix).ok


def test_a_reader_is_checked_afresh(prefix):
    reader = tfckpt.load_checkpoint(prefix, verify=False)
    flip(prefix + DATA, 0)
    assert only_fault(reader).tensors == NAMES[:1]


@pytest.mark.parametrize("at", [3, 100_000, -1])
def test_many_strings_are_checked_in_parts(tmp_path, at):
    prefix = tfckpt.save(tmp_path / "m", {"s": [b"%d" % n * 20 for n in range(70_000)]})
    assert tfckpt.verify(prefix).ok
    flip(prefix + DATA, at)
    assert only_fault(prefix).tensors == ("s",)


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".h5"])
def test_other_formats(tmp_path, suffix):
    path = tfckpt.save(tmp_path / f"m{suffix}", weights())
    verdict = tfckpt.verify(path)
    assert (verdict.ok, verdict.tensors, verdict.bytes) == (True, 12, 14_400)
    flip(path, Path(path).read_bytes().index(weights()[NAMES[3]].tobytes()))
    if suffix == ".npz":
        assert only_fault(path).tensors == NAMES[3:4]
    else:
        assert "no checksum" in verdict.notes[0]
    os.truncate(path, os.path.getsize(path) - 3000)
    assert (only_fault(path).kind, only_fault(path).file) == ("truncated", path)
    assert suffix == ".npz" or "3,000 bytes" in only_fault(path).cause


def test_a_missing_safetensors_shard_names_its_tensors(tmp_path):
    path = tfckpt.save(tmp_path / "m.safetensors", weights(), max_shard_size=7200)
    os.remove(tmp_path / "m-00002-of-00002.safetensors")
    assert (only_fault(path).kind, only_fault(path).tensors) == ("missing", NAMES[6:])


def test_the_command(cli, prefix, tmp_path):
    assert (cli("verify", prefix).exit_code, cli("verify", tmp_path / "none").exit_code) == (0, 2)
    flip(prefix + DATA, 0)
    result = cli("verify", prefix)
    assert result.exit_code == 1
    assert all(word in result.stdout for word in (prefix + DATA, NAMES[0], "salvage"))
    printed = json.loads(cli("verify", prefix, "--json").stdout)
    assert (printed["ok"], printed["faults"][0]["tensors"]) == (False, [NAMES[0]])
