"""Readers and models in forked workers, whatever the parent's other threads were doing."""

import os
import shutil
import signal
import threading
import traceback
import zipfile
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

import tfckpt
from tfckpt import eager
from tfckpt_formats.storage import archives, forks

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork"),
]

TABLES = {name: np.arange(40_000, dtype="f").reshape(-1, 8) + n for n, name in enumerate("abc")}


def forked(work):
    if pid := os.fork():
        return pid
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)  # A deadlock fails the test.
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def assert_succeed(*pids):
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)


@contextmanager
def held_by_another_thread(locks):
    holding, done = threading.Event(), threading.Event()

    def hold():
        taken = [lock for lock in locks if lock.acquire(blocking=False)]
        holding.set()
        done.wait()
        for lock in taken:
            lock.release()

    thread = threading.Thread(target=hold)
    thread.start()
    holding.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def written(kind, folder):
    if kind == "deflated npz":
        np.savez_compressed(folder / "m.npz", **TABLES)
        return folder / "m.npz"
    if kind in ("gzip hdf5", "deflated keras"):
        with h5py.File(folder / "m.h5", "w") as file:
            for name, value in TABLES.items():
                file.create_dataset(name, data=value, compression="gzip")
        with zipfile.ZipFile(folder / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(folder / "m.h5", "model.weights.h5")
        return folder / ("m.h5" if kind == "gzip hdf5" else "m.keras")
    if kind in ("zip", "gztar"):
        tfckpt.save(folder / "run/m", TABLES, max_shard_size=160_000, sync=False)
        return shutil.make_archive(folder / "run", kind, folder / "run")
    return tfckpt.save(folder / "m", TABLES, format=kind, sync=False)


def read_rows(reader, names):
    for name in names:
        for at in np.random.default_rng(os.getpid()).integers(0, 4000, 150).tolist():
            assert (reader[name][at : at + 900] == TABLES[name][at : at + 900]).all()


@pytest.mark.parametrize(
    "kind",
    [
        *("v2", "v1", "safetensors", "npz", "hdf5"),
        *("zip", "gztar", "deflated npz", "gzip hdf5", "deflated keras"),
    ],
)
def test_workers_get_their_own_rows(kind, tmp_path):
    reader = tfckpt.load_checkpoint(written(kind, tmp_path))
    read_rows(reader, "a")
    with held_by_another_thread(list(forks._locks)):
        # Each unpacks the other tensors for itself, in another order.
        workers = [forked(lambda names=names: read_rows(reader, names)) for names in ("abc", "cba")]
    read_rows(reader, "bac")
    assert_succeed(*workers)


def test_a_fork_while_another_thread_unpacks_an_archive(tmp_path, monkeypatch):
    path, parent, key_of = written("gztar", tmp_path), os.getpid(), archives._key_of
    unpacking, done = threading.Event(), threading.Event()

    def stalling(name):
        if os.getpid() == parent and name.endswith(".index"):
            unpacking.set()
            done.wait()
        return key_of(name)

    monkeypatch.setattr(archives, "_key_of", stalling)
    thread = threading.Thread(target=tfckpt.load, args=[path])
    thread.start()
    unpacking.wait()
    worker = forked(lambda: read_rows(tfckpt.load_checkpoint(path), "a"))
    done.set()
    thread.join()
    assert_succeed(worker)


def test_a_model_runs_in_a_worker(samples):
    def results(model):
        signature = model.signatures["serving_default"]
        inputs = {
            name: np.ones([size or 2 for size in spec.shape], spec.dtype.numpy)
            for name, spec in signature.inputs.items()
        }
        return {name: np.asarray(value) for name, value in signature(**inputs).items()}

    wanted = results(tfckpt.load_model(samples / "saved_model"))
    model = tfckpt.load_model(samples / "saved_model")
    buffers = [variable.handle._value for variable in model.variables.values()]
    with held_by_another_thread([model._lock, *(buffer.lock for buffer in buffers)]):
        worker = forked(lambda: np.testing.assert_equal(results(model), wanted))
    assert_succeed(worker)


def test_executors_and_devices_get_new_threads():
    executor, device = eager.AsyncExecutor(), eager.ParallelDevice(["CPU:0", "CPU:1"])

    def work():
        with executor:
            assert eager.execute("Neg", 2.0).numpy() == -2
        with device:
            negated = eager.execute("Neg", device.pack([1.0, 2.0]))
        assert [part.numpy() for part in device.unpack(negated)] == [-1, -2]

    work()
    assert_succeed(forked(work))


def test_unseeded_workers_draw_other_numbers_than_their_parent(tmp_path):
    def draw():
        return eager.execute("RandomUniform", [8], dtype="float32").numpy()

    eager.ops.set_seed(None)
    draw()
    assert_succeed(forked(lambda: np.save(tmp_path / "child.npy", draw())))
    assert (np.load(tmp_path / "child.npy") != draw()).any()
