"""Whatever fails or dies during a write, the path holds the old checkpoint or the new one."""

import errno
import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import tfckpt
from support.checkpoints import files_in, tf_load
from tfckpt_formats.storage import local, local_staging

STEPS = ("fsync", "link", "replace", "unlink")


def version(number, size=20):
    return {name: np.full(size, number, np.int32) for name in "abc"}


def number_in(values):
    assert sorted(values) == ["a", "b", "c"]
    (number,) = np.unique(np.concatenate(list(values.values())))
    return number


class Death(BaseException):
    pass


def fail_at(patch, step, failure):
    """Fail the nth write, sync, link, rename or removal. After a `Death`, all later ones too."""
    counter = itertools.count()

    def guarded(function):
        def call(*arguments):
            now = next(counter)
            if now == step or (now > step and isinstance(failure, Death)):
                raise failure
            return function(*arguments)

        return call

    def opening(*arguments, **options):
        file = open(*arguments, **options)  # noqa: SIM115
        file.write = guarded(file.write)
        return file

    for name in STEPS:
        patch.setattr(os, name, guarded(getattr(os, name)))
    patch.setattr(local_staging, "open", opening, raising=False)
    return counter


LAYOUTS = [
    ("m", {}, {}),
    ("m", {"max_shard_size": 80}, {"max_shard_size": 80}),
    ("m", {"max_shard_size": 80}, {"max_shard_size": 160}),
    ("m", {"format": "v1"}, {"format": "v1"}),
    ("m", {}, {"format": "v1"}),
    ("m.safetensors", {}, {}),
    ("m.npz", {}, {}),
]


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), Death()])
@pytest.mark.parametrize(("name", "old", "new"), LAYOUTS)
def test_each_step_may_fail(tf, tmp_path, name, old, new, failure):
    tfckpt.save(tmp_path / "clean" / name, version(3), **new)
    seen = []
    for step in itertools.count():
        path = tmp_path / str(step) / name
        tfckpt.save(path, version(1), **old)
        with pytest.MonkeyPatch.context() as patch, suppress(tfckpt.StorageError, Death):
            counter = fail_at(patch, step, failure)
            tfckpt.save(path, version(2), **new)
        seen.append(number_in(tfckpt.load(path)))
        if name == "m":
            assert number_in(tf_load(tf, path)) == seen[-1]
        tfckpt.save(path, version(3), **new)
        assert files_in(path.parent) == files_in(tmp_path / "clean")
        if next(counter) <= step:
            break
    assert seen == sorted(seen)
    assert (seen[0], seen[-1]) == (1, 2)


SHARDS, V1 = {"max_shard_size": 80}, {"format": "v1"}
SWITCHES = [
    ("m.safetensors", {}, SHARDS),
    ("m.safetensors", SHARDS, {}),
    ("m", V1, V1 | SHARDS),
    ("m", V1 | SHARDS, V1),
]


@pytest.mark.parametrize(("name", "old", "new"), SWITCHES)
def test_a_death_between_one_file_and_shards_leaves_one_checkpoint(tmp_path, name, old, new):
    seen = []
    for step in itertools.count():
        path = tmp_path / str(step) / name
        tfckpt.save(path, version(1), sync=False, **old)
        with pytest.MonkeyPatch.context() as patch, suppress(Death):
            counter = fail_at(patch, step, Death())
            tfckpt.save(path, version(2), sync=False, **new)
        seen.append([number_in(tfckpt.load(each)) for each in (path, path.parent)])
        if next(counter) <= step:
            break
    assert (np.diff(seen, axis=0) >= 0).all()
    assert (seen[0], seen[-1]) == ([1, 1], [2, 2])


@pytest.mark.filterwarnings("ignore:.*cannot be replaced atomically")
@pytest.mark.parametrize("holds", [True, False])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [*LAYOUTS, *SWITCHES, ("m.safetensors", SHARDS, SHARDS), ("m", V1 | SHARDS, V1 | SHARDS)],
)
def test_a_replacement_at_each_step_of_a_load(tmp_path, monkeypatch, name, old, new, holds):
    """The load gives one save or the other, or says that it was replaced."""
    monkeypatch.setattr(local, "_can_spare_descriptor", lambda: holds)
    opening, seen = local.LocalLocation.open, set()
    for step in itertools.count():
        path, counter = tmp_path / str(step) / name, itertools.count()
        tfckpt.save(path, version(1), sync=False, **old)

        def replacing(*arguments, path=path, counter=counter, step=step, **options):
            if next(counter) == step:
                tfckpt.save(path, version(2), sync=False, **new)
            return opening(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(local.LocalLocation, "open", replacing)
            try:
                seen.add(number_in(tfckpt.load(path)))
            except tfckpt.CheckpointError as error:
                seen.add("replaced" if "replaced" in str(error) else str(error))
        if next(counter) <= step:
            break
    assert seen <= {1, 2, "replaced"}
    assert len(seen) > 1


def test_data_is_synced_before_it_is_named(tmp_path, monkeypatch):
    tfckpt.save(tmp_path / "m", version(1))
    synced, fsync, replace = set(), os.fsync, os.replace

    def checked_replace(source, target):
        assert os.stat(source).st_ino in synced
        synced.discard(tmp_path.stat().st_ino)
        replace(source, target)

    monkeypatch.setattr(os, "fsync", lambda file: synced.add(os.fstat(file).st_ino) or fsync(file))
    monkeypatch.setattr(os, "replace", checked_replace)
    tfckpt.save(tmp_path / "m", version(2))
    assert sys.platform == "win32" or tmp_path.stat().st_ino in synced


def test_a_killed_writer_leaves_a_whole_checkpoint(tf, tmp_path):
    program = """
import itertools, sys, numpy, tfckpt
for n in itertools.count():
    values = {name: numpy.full(999, n) for name in "abc"}
    tfckpt.save(sys.argv[1], values, max_shard_size=8000, sync=False)
    print(flush=True)
"""
    path = tmp_path / "m"
    for delay in np.random.default_rng(0).uniform(0, 0.02, 8):
        with subprocess.Popen(
            [sys.executable, "-c", program, path], stdout=subprocess.PIPE
        ) as writer:
            writer.stdout.readline()
            time.sleep(delay)
            writer.kill()
        assert number_in(tfckpt.load(path)) == number_in(tf_load(tf, path))
    tfckpt.save(path, version(0))
    assert sorted(files_in(tmp_path)) == ["checkpoint", "m.data-00000-of-00001", "m.index"]


def test_two_writers_never_interleave(tmp_path):
    def write(number):
        tfckpt.save(tmp_path / "m", version(number), max_shard_size=80, sync=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    assert number_in(tfckpt.load(tmp_path / "m")) in range(40)
    assert len(files_in(tmp_path)) == 5


def test_a_thread_does_not_wait_for_itself(tmp_path):
    with (
        tfckpt.CheckpointWriter(tmp_path / "m"),
        pytest.raises(tfckpt.StorageError, match="another writer"),
    ):
        tfckpt.save(tmp_path / "m", version(1))


def test_files_of_others_are_left_alone(tmp_path):
    others = ["m.data-00000-of-00002", "m.meta", "m.index.tmp", "m.data-00000-of-00001.bak"]
    for name in others:
        (tmp_path / name).write_text(name)
    for number in (1, 2):
        tfckpt.save(tmp_path / "m", version(number))
    assert [(tmp_path / name).read_text() for name in others] == others


def test_what_cannot_be_atomic_says_so(tmp_path, monkeypatch):
    def no_link(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", no_link)
    for name, options in (("m", {}), ("old", {"format": "v1", "max_shard_size": 80})):
        tfckpt.save(tmp_path / name, version(1), **options)
        with pytest.warns(UserWarning, match="atomic"):
            tfckpt.save(tmp_path / name, version(2), **options)
        assert number_in(tfckpt.load(tmp_path / name)) == 2


def test_a_failure_of_an_early_sync_is_not_lost(tmp_path, monkeypatch):
    failed, fsync = threading.Event(), os.fsync

    def failing_once(descriptor):
        if not failed.is_set():
            failed.set()
            raise OSError(errno.EIO, "Input/output error")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing_once)
    monkeypatch.setattr(local_staging, "_EARLY_SYNC_BYTES", 0)
    with (
        pytest.raises(tfckpt.StorageError, match="Input/output"),
        tfckpt.CheckpointWriter(tmp_path / "m") as writer,
    ):
        writer.add("w", np.zeros(100_000))
        assert failed.wait(30)
    assert not list(tmp_path.iterdir())


def test_a_folder_is_listed_again_if_its_checkpoint_changes_form(tmp_path, monkeypatch):
    path, names = tmp_path / "m.safetensors", local.LocalLocation.names
    tfckpt.save(path, version(1), sync=False)

    def stale(folder):
        listed = names(folder)
        monkeypatch.undo()
        tfckpt.save(path, version(2), sync=False, **SHARDS)
        return listed

    monkeypatch.setattr(local.LocalLocation, "names", stale)
    assert number_in(tfckpt.load(tmp_path)) == 2
