"""The exit status and the message tell the truth."""

import io
import os
import pickle
import shutil
import struct
import subprocess
import sys
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pytest

import tfckpt

WEIGHTS = {"a": np.ones(100, "float32"), "b": np.ones(100, "float32")}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def into_closed_pipe(*words):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "tfckpt_cli", *words]
        return subprocess.run(command, stdout=pipe, stderr=pipe).returncode


@pytest.mark.parametrize("count", [2, 3000], ids=["flushed at the end", "flushed on the way"])
def test_a_closed_pipe_changes_no_exit_status(count):
    for name, value in (("nan", np.nan), ("ok", 1.0)):
        tfckpt.save(f"{name}/c", {f"w{i}": np.full(2, value) for i in range(count)}, sync=False)
    assert into_closed_pipe("ls", "ok") == 0
    assert into_closed_pipe("diff", "nan", "ok") == 1
    assert into_closed_pipe("show", "ok", "absent") == 2
    assert into_closed_pipe("convert", "ok", "out/c") == 0
    assert len(tfckpt.load("out/c")) == count


@pytest.mark.parametrize(
    ("path", "file"), [("m", "m.data-00000-of-00001"), ("m.safetensors", "m.safetensors")]
)
def test_ls_notes_a_half_downloaded_file(cli, path, file):
    tfckpt.save(path, WEIGHTS)
    assert cli("ls", path).stderr == ""
    os.truncate(file, os.path.getsize(file) - 300)
    result = cli("ls", path)
    assert (result.exit_code, result.stdout.count("float32")) == (0, 2)
    assert f"note: {file}" in result.stderr and "truncated" in result.stderr


def test_ls_notes_a_missing_data_file(cli):
    tfckpt.save("m", WEIGHTS)
    os.remove("m.data-00000-of-00001")
    assert "missing" in cli("ls", "m", "--json").stderr


@pytest.mark.parametrize(
    "words",
    [
        "report m.safetensors -o m.safetensors",
        "report m.safetensors --against v2 -o v2/model.ckpt-300.data-00001-of-00002",
        "report v2 -o v2/model.ckpt-300.index",
        "report v2 -o v2/model.ckpt-300.meta",
        "report v2 -o v2/checkpoint",
        "report v2.zip -o v2.zip",
        "report s.safetensors -o s-00002-of-00002.safetensors",
        "convert m.safetensors m.safetensors --format npz",
        "convert m.safetensors m.safetensors --format v2",
        "convert s.safetensors s-00002-of-00002.safetensors --format npz",
        "port m.safetensors m.safetensors --to torch --format npz",
        "run v2 --fetch embedding/part_0 -o v2/model.ckpt-300",
    ],
)
def test_no_output_replaces_its_source_in_another_form(cli, samples, tmp_path, words):
    shutil.copytree(samples / "v2", "v2")
    shutil.make_archive("v2", "zip", "v2")
    tfckpt.save("m.safetensors", {"dense/kernel": np.ones((2, 3), "float32")})
    tfckpt.save("s.safetensors", WEIGHTS, max_shard_size=500)

    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    before = contents()
    result = cli(*words.split(), "--force")
    assert result.exit_code == 2 and "this would replace" in result.stderr
    assert contents() == before


def npy_bytes():
    stream = io.BytesIO()
    np.save(stream, np.ones(3))
    return stream.getvalue()


FOREIGN = {
    "a GGUF file": b"GGUF" + struct.pack("<IQQ", 3, 0, 0),
    "a Flax checkpoint": b"\x81\xa6params\x81\xa1w\xc7\x03\x01abc",
    "a Python pickle": pickle.dumps({"w": [1.0]}),
    "an MXNet parameter file": struct.pack("<QQQ", 0x112, 0, 0),
}


@pytest.mark.parametrize("name", ["model", "model.pt", "model.safetensors", "model.h5", "model.pb"])
@pytest.mark.parametrize("what", FOREIGN)
def test_a_format_that_is_not_read_is_named(tmp_path, what, name):
    (tmp_path / name).write_bytes(FOREIGN[what])
    with pytest.raises(tfckpt.UnsupportedError, match=f"this is {what}"):
        tfckpt.load(name)
    with pytest.raises(tfckpt.CheckpointError, match=what):
        tfckpt.load(".")


def test_an_orbax_folder_is_named(tmp_path):
    (tmp_path / "_CHECKPOINT_METADATA").write_text("{}")
    with pytest.raises(tfckpt.NotFoundError, match="Orbax"):
        tfckpt.load(".")


def test_an_unknown_file_is_not_called_corrupt(cli, tmp_path):
    (tmp_path / "picture").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(200)))
    message = cli("ls", "picture").stderr
    assert "no checkpoint in a format" in message and "corrupt" not in message


@pytest.mark.parametrize("zipped", [True, False])
def test_a_newer_pickle_protocol_is_named(torch, zipped):
    state = {"w": torch.ones(3)}
    torch.save(state, "m.pt", pickle_protocol=4, _use_new_zipfile_serialization=zipped)
    with pytest.raises(tfckpt.UnsupportedError, match="protocol 4"):
        tfckpt.load("m.pt")


def test_variants_of_npz_are_named():
    np.savez("wide.npz", w=np.zeros(2, [(f"field{i}", "f") for i in range(2000)]))
    with pytest.raises(tfckpt.LimitError, match="NumPy's own limit"):
        tfckpt.load("wide.npz")
    with zipfile.ZipFile("new.npz", "w") as archive:
        archive.writestr("w.npy", b"\x93NUMPY\x04" + npy_bytes()[7:])
    with pytest.raises(tfckpt.UnsupportedError, match="version 4"):
        tfckpt.load("new.npz")


def test_hdf5_is_found_behind_a_large_user_block():
    with h5py.File("weights", "w", userblock_size=8192) as file:
        file["w"] = WEIGHTS["a"]
    assert tfckpt.load("weights")["w"].tolist() == WEIGHTS["a"].tolist()


def no_memory(*arguments, **options):
    raise MemoryError


def test_running_out_of_memory_is_said_as_that(torch, monkeypatch):
    for path in ("m.pt", "m.h5"):
        tfckpt.save(path, WEIGHTS)
    monkeypatch.setattr(torch, "load", no_memory)
    monkeypatch.setattr(h5py, "File", no_memory)
    for path in ("m.pt", "m.h5"):
        with pytest.raises(tfckpt.LimitError, match=f"{path}: .*out of memory"):
            tfckpt.load(path)


STATES = {
    "moved": b'model_checkpoint_path: "/home/someone/run/m-2"\n',
    "from Windows": b'model_checkpoint_path: "C:\\\\run\\\\m-2"\n',
    "behind": b'model_checkpoint_path: "m-1"\n',
    "empty": b"\n",
}


def mend(folder, note):
    (folder / "checkpoint").write_text(note.partition("first line: ")[2])


@pytest.mark.parametrize("case", STATES)
def test_a_misleading_state_file_is_mentioned_with_a_mend_that_works(cli, tf, tmp_path, case):
    for step in (1, 2):
        tfckpt.save(f"run/m-{step}", WEIGHTS, update_state=True)
    assert tfckpt.load_checkpoint("run").notes == []
    (tmp_path / "run/checkpoint").write_bytes(STATES[case])
    with suppress(ValueError):  # As it refuses an empty file.
        assert tf.train.latest_checkpoint("run") != os.path.join("run", "m-2")
    (note,) = tfckpt.load_checkpoint("run").notes
    assert note in cli("ls", "run").stderr and note in tfckpt.verify("run").notes
    assert tfckpt.load_checkpoint("run/m-2").notes == []
    mend(tmp_path / "run", note)
    assert tf.train.latest_checkpoint("run") == os.path.join("run", "m-2")
    assert tfckpt.load_checkpoint("run").notes == []


def test_a_state_file_that_is_passed_over_is_mentioned(tmp_path):
    tfckpt.save("run/renamed", WEIGHTS)
    state = tmp_path / "run/checkpoint"
    state.write_text('model_checkpoint_path: "model.ckpt-9"')
    assert "not there" in tfckpt.load_checkpoint("run").notes[0]
    state.write_text('model_checkpoint_path: "renamed"', "utf-8-sig")
    assert "byte order mark" in tfckpt.load_checkpoint("run").notes[0]
    state.write_text(f"model_checkpoint_path: {str(tmp_path / 'run' / 'renamed')!r}")
    assert tfckpt.load_checkpoint("run").notes == []


def test_a_conversion_says_that_the_state_file_was_left_as_it_was(tf, tmp_path):
    assert tfckpt.convert(WEIGHTS, "run/m-1").notes == []
    assert "still names 'm-1'" in tfckpt.convert(WEIGHTS, "run/m-2").notes[0]
    assert tfckpt.convert(WEIGHTS, "run/m-3", update_state=True).notes == []
    (note,) = tfckpt.convert("run", "run", format="v1", max_shard_size=500, force=True).notes
    mend(tmp_path / "run", note)
    assert tf.train.latest_checkpoint("run").endswith("m-3-?????-of-00002")


@pytest.mark.parametrize("name", ["w.msgpack", "w.PARAMS", "w.mat", "w.pdparams"])
def test_another_formats_suffix_gets_a_note(name):
    assert "is a TensorFlow V2 checkpoint" in tfckpt.convert(WEIGHTS, f"a/{name}").notes[0]
    assert tfckpt.convert(WEIGHTS, f"b/{name}", format="v2").notes == []
    with pytest.warns(tfckpt.CheckpointWarning, match="V2"):
        tfckpt.save(f"c/{name}", WEIGHTS)


@pytest.mark.parametrize("name", ["m", "m.ckpt", "m.ckpt-300", "m.tf", "loss-0.25", "m.v2"])
def test_a_usual_prefix_gets_none(name):
    assert tfckpt.convert(WEIGHTS, name).notes == []


@pytest.mark.parametrize(
    ("value", "dtype", "harm"),
    [
        (0.3, "int8", "makes zeros"),
        (1e-9, "float16", "makes zeros"),
        (1e-4, "float8_e4m3fn", "makes zeros"),
        (2.5, "int32", "drops the fractions"),
        (300.0, "int32", None),
        (1e-9, "bfloat16", None),
        (0.3, "float16", None),
    ],
)
def test_a_cast_that_loses_the_values_gets_a_note(value, dtype, harm):
    source = {"w": np.full(8, value, "float32")}
    notes = tfckpt.convert(source, "m", cast=dtype, dry_run=True).notes
    assert [harm in note and "'w'" in note for note in notes] == ([True] if harm else [])
