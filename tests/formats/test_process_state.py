"""The garbage collector and the warning filters belong to the program, whatever its threads do."""

import gc
import os
import threading
import warnings

import numpy as np
import pytest

import tfckpt
from tfckpt_formats.core.process_state import collector_paused, warnings_ignored
from tfckpt_formats.storage import local, local_staging


def test_pauses_that_overlap_leave_the_collector_on(monkeypatch):
    first, second, is_enabled = collector_paused(), collector_paused(), gc.isenabled

    def first_ends_meanwhile():
        found = is_enabled()
        first.__exit__(None, None, None)
        return found

    first.__enter__()
    monkeypatch.setattr(gc, "isenabled", first_ends_meanwhile)
    with second:
        pass
    assert is_enabled()


def test_a_collector_that_was_off_stays_off(samples):
    gc.disable()
    try:
        tfckpt.load(samples / "v2")
        assert not gc.isenabled()
    finally:
        gc.enable()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_does_not_inherit_a_pause():
    with collector_paused():
        if not (pid := os.fork()):
            os._exit(not gc.isenabled())
    assert os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize("name", ["m", "m.safetensors", "m.npz", "m.h5"])
def test_the_collector_is_on_while_files_are_read_and_written(name, tmp_path, monkeypatch):
    seen = []

    def watch(kind, method):
        original = getattr(kind, method)

        def watched(*arguments, **options):
            seen.append(gc.isenabled())
            return original(*arguments, **options)

        monkeypatch.setattr(kind, method, watched)

    watch(local._LocalFile, "read_into")
    watch(local_staging._LocalStaging, "create")
    path = tfckpt.save(tmp_path / name, {"w": np.ones(3)}, sync=False)
    for use in (tfckpt.load, tfckpt.verify, tfckpt.stats, tfckpt.list_variables):
        use(path)
    tfckpt.diff(path, path)
    assert set(seen) == {True}


def test_threads_do_not_leave_warnings_ignored():
    before, entered, may_leave = list(warnings.filters), threading.Event(), threading.Event()

    def other():
        with warnings_ignored():
            entered.set()
            may_leave.wait()

    thread = threading.Thread(target=other)
    with warnings_ignored():
        thread.start()
        entered.wait(0.1)
    may_leave.set()
    thread.join()
    assert warnings.filters == before
