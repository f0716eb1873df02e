"""Ctrl-C ends a command quietly, without waiting for a server that stalls."""

import sys

import pytest

from support.mocks.checkpoints import weights
from support.stalling import interrupted
from support.stores import as_flags, on_stores

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT to one process")


def is_for_much_data(request):
    asked = request.headers["Range"] or request.headers["x-ms-range"] or "bytes=0-0"
    return ".data-" in request.path and int(asked.rpartition("-")[2]) > 10_000_000


def ending(store, stalls_at, words):
    return interrupted(store, stalls_at, [*words, *as_flags(store.options)])[:2]


@on_stores("s3", "gcs", "azure", "hf")
def test_reading_any_store(store, place):
    url = place("model", weights(0, 2_500_000))
    assert ending(store, is_for_much_data, ["verify", url]) == (130, "")


@on_stores("http")
@pytest.mark.parametrize(
    "line",
    [
        "verify URL",
        "stats URL",
        "diff URL URL",
        "convert URL OUT",
        "convert URL OUT --cast float16",
    ],
)
def test_each_way_of_reading(store, place, tmp_path, line):
    url, folder = place("model", weights(0, 2_500_000)), tmp_path / "out"
    words = [{"URL": url, "OUT": folder / "m.safetensors"}.get(w, w) for w in line.split()]
    assert ending(store, is_for_much_data, words) == (130, "")
    assert not list(folder.glob("*"))


@on_stores("s3", "gcs", "azure", "hf")
def test_writing_any_store(store, place, tmp_path):
    url = place("model", weights(0))
    before = store.contents()
    words = ["convert", tmp_path / "model", url, "--force"]
    assert ending(store, lambda request: len(request.body) > 100_000, words) == (130, "")
    assert store.contents() == before
