"""Writing beside files that are open, which Windows will neither replace nor remove."""

import errno
import gc
import os
import stat
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.checkpoints import files_in
from tfckpt_formats.storage import windows_files

OLD, NEW = ({name: np.full(16, number, np.int32) for name in "ab"} for number in (1, 2))
SHARDED, V1 = {"max_shard_size": 64}, {"format": "v1"}
REPLACEMENTS = [
    ("m", {}, {}),
    ("m", SHARDED, {}),
    ("m", {}, V1),
    ("m.safetensors", {}, {}),
    ("m.safetensors", SHARDED, SHARDED),
    ("m.safetensors", SHARDED, {}),
    ("m.safetensors", {}, SHARDED),
]


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(windows_files, "_PATIENCE", 0)


@pytest.mark.parametrize(("name", "old", "new"), REPLACEMENTS)
def test_our_own_mapped_arrays_outlive_a_save(name, old, new):
    tfckpt.save(f"clean/{name}", NEW, **new)
    mapped = tfckpt.load(tfckpt.save(name, OLD, **old), mmap=True)
    assert not mapped["a"].flags.writeable
    tfckpt.save(name, NEW, **new)
    np.testing.assert_equal(tfckpt.load(name), NEW)
    np.testing.assert_equal(mapped, OLD)
    del mapped
    gc.collect()
    assert files_in(".") == files_in("clean")


@pytest.mark.parametrize(("name", "old", "new"), [*REPLACEMENTS, ("m", V1 | SHARDED, V1)])
def test_any_file_that_a_program_has_open_keeps_the_old_checkpoint(impatient, name, old, new):
    tfckpt.save(name, OLD, **old)
    before = files_in(".")
    for file in before.keys() - {"checkpoint"}:
        with open(file, "rb"), pytest.raises(tfckpt.StorageError, match=f"'{file}' is open in"):
            tfckpt.save(name, NEW, **new)
        assert files_in(".") == before


@pytest.mark.parametrize("file", ["checkpoint", "m.meta"])
def test_so_does_a_file_that_is_written_after_the_tensors(impatient, samples, file):
    tfckpt.save("m", OLD)
    Path("m.meta").touch()
    before = files_in(".")
    with open(file, "rb"), pytest.raises(tfckpt.StorageError, match=f"'{file}' is open in"):
        tfckpt.convert(samples / "v2/model.ckpt-300", "m", force=True, update_state=True)
    assert files_in(".") == before


def test_a_file_that_was_moved_aside_comes_back_if_the_save_fails(monkeypatch):
    mapped = tfckpt.load(tfckpt.save("m.safetensors", OLD), mmap=True)
    before, replace, failures = files_in("."), os.replace, [OSError(errno.EIO, "Device lost")]

    def failing_once_it_is_aside(source, target):
        if target.name == "m.safetensors" and not target.exists() and failures:
            raise failures.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing_once_it_is_aside)
    with pytest.raises(tfckpt.StorageError, match="Device lost"):
        tfckpt.save("m.safetensors", NEW)
    assert files_in(".")["m.safetensors"] == before["m.safetensors"]
    np.testing.assert_equal(mapped, OLD)


def test_a_file_that_is_open_for_a_moment_is_waited_for(monkeypatch):
    monkeypatch.setattr(windows_files, "_PATIENCE", 60)
    tfckpt.save("m.npz", OLD)
    with open("m.npz", "rb") as scanned:
        threading.Timer(0.5, scanned.close).start()
        tfckpt.save("m.npz", NEW)
    np.testing.assert_equal(tfckpt.load("m.npz"), NEW)


def test_a_read_only_file_keeps_the_old_checkpoint():
    tfckpt.save("m", OLD)
    before = files_in(".")
    os.chmod("m.data-00000-of-00001", stat.S_IREAD)
    with pytest.raises(tfckpt.StorageError, match="is read-only"):
        tfckpt.save("m", NEW)
    assert files_in(".") == before


def test_keep_last_leaves_a_checkpoint_whole_if_a_program_has_it_open(impatient):
    tfckpt.save("m-1", OLD, keep_last=1)
    with open("m-1.data-00000-of-00001", "rb"), pytest.warns(UserWarning, match="m-1: not deleted"):
        tfckpt.save("m-2", NEW, keep_last=1)
    np.testing.assert_equal([tfckpt.load("m-1"), tfckpt.load(".")], [OLD, NEW])


def test_a_writer_waits_for_another_process_and_no_lock_outlives_a_kill():
    program = """
import sys, tfckpt
with tfckpt.CheckpointWriter("m"):
    print(flush=True)
    sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as first:
        first.stdout.readline()
        second = threading.Thread(target=tfckpt.save, args=("m", NEW))
        second.start()
        second.join(0.5)
        assert second.is_alive()
        assert not Path("m.index").exists()
        first.kill()
    second.join()
    assert sorted(os.listdir()) == ["checkpoint", "m.data-00000-of-00001", "m.index"]
