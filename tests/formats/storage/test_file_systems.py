"""Disks that lack a call, as cluster and network file systems do, or need another, as on macOS."""

import errno
import os
import stat
import warnings

import numpy as np
import pytest

import tfckpt
from support.checkpoints import files_in
from support.platforms import needs_posix

OLD, NEW = ({"w": np.full(4, number)} for number in (1, 2))
F_FULLFSYNC = 51


def failing(code):
    def call(*arguments):
        raise OSError(code, os.strerror(code))

    return call


def break_sync(monkeypatch, is_kind, code):
    fsync = os.fsync
    monkeypatch.setattr(
        os,
        "fsync",
        lambda file: (failing(code) if is_kind(os.fstat(file).st_mode) else fsync)(file),
    )


def assert_saves_with_one_warning(folder, message):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        for values in (OLD, NEW):
            tfckpt.save(folder / "m", values)
    assert [message in str(each.message) for each in caught] == [True]
    np.testing.assert_equal(tfckpt.load(folder), NEW)
    assert sorted(files_in(folder)) == ["checkpoint", "m.data-00000-of-00001", "m.index"]


@needs_posix("flock")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524])
def test_without_locks_a_save_warns_and_goes_on(tmp_path, monkeypatch, code):
    monkeypatch.setattr("fcntl.flock", failing(code))
    assert_saves_with_one_warning(tmp_path, "has no locks")


@needs_posix("flock")
@pytest.mark.filterwarnings("ignore:.*has no locks")
def test_without_locks_no_writer_publishes_the_file_of_another(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", failing(errno.ENOSYS))
    (tmp_path / "run").mkdir()
    (tmp_path / "same").symlink_to("run")
    first, second = (tfckpt.CheckpointWriter(tmp_path / name / "m") for name in ("run", "same"))
    second.add("w", NEW["w"])
    second.close()
    first.add("w", OLD["w"])
    with pytest.raises(tfckpt.StorageError):
        first.close()
    np.testing.assert_equal(tfckpt.load(tmp_path / "run"), NEW)


@needs_posix("syncing a folder")
@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP, errno.EBADF])
def test_without_syncing_of_folders_a_save_warns_and_goes_on(tmp_path, monkeypatch, code):
    break_sync(monkeypatch, stat.S_ISDIR, code)
    assert_saves_with_one_warning(tmp_path, "cannot sync folders")


def test_without_syncing_of_files_a_save_warns_and_goes_on(tmp_path, monkeypatch):
    break_sync(monkeypatch, stat.S_ISREG, errno.EINVAL)
    assert_saves_with_one_warning(tmp_path, "cannot sync files")


@needs_posix("flock, and syncing a folder")
@pytest.mark.parametrize("call", ["flock", "fsync"])
def test_a_call_that_exists_and_fails_is_an_error(tmp_path, monkeypatch, call):
    if call == "flock":
        monkeypatch.setattr("fcntl.flock", failing(errno.EIO))
    else:
        break_sync(monkeypatch, stat.S_ISDIR, errno.EIO)
    with pytest.raises(tfckpt.StorageError, match="Input/output"):
        tfckpt.save(tmp_path / "m", OLD)


@needs_posix("fcntl")
@pytest.mark.parametrize("code", [None, errno.ENOTSUP, errno.ENOTTY, errno.EIO])
def test_macos_gets_a_full_sync_where_the_disk_has_one(tmp_path, monkeypatch, code):
    full, plain = set(), set()

    def control(file, command):
        assert command == F_FULLFSYNC
        if code:
            failing(code)()
        full.add(os.fstat(file).st_ino)

    monkeypatch.setattr("fcntl.F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr("fcntl.fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda file: plain.add(os.fstat(file).st_ino))
    if code == errno.EIO:
        with pytest.raises(tfckpt.StorageError, match="Input/output"):
            tfckpt.save(tmp_path / "m", OLD)
        return
    tfckpt.save(tmp_path / "m", OLD)
    written = {path.stat().st_ino for path in (tmp_path, *tmp_path.iterdir())}
    assert written <= (plain if code else full)
    assert not (full if code else plain)


@pytest.mark.parametrize(
    "name",
    ["run#1", "100%", "a%20b", "é b", pytest.param("a?b=c", marks=needs_posix("? in a name"))],
)
@pytest.mark.parametrize("start", ["file://", "file://localhost/", "FILE://", "local://"])
def test_a_file_url_keeps_the_whole_name(tmp_path, start, name):
    folder = tmp_path.as_posix().lstrip("/") if start.endswith("t/") else tmp_path.as_posix()
    url = f"{start}{folder}/{name}.npz"
    tfckpt.save(url, OLD, sync=False)
    assert os.listdir(tmp_path) == [f"{name}.npz"]
    np.testing.assert_equal(tfckpt.load(url), OLD)
