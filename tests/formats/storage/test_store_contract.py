"""What holds for every store, through its real client library and a mock of its service."""

import itertools
import pickle
import socket
import subprocess
import sys
import traceback

import numpy as np
import pytest

import tfckpt
from support.mocks.checkpoints import is_same, load, save, weights
from support.servers import SECRET
from support.stores import on_stores

WRITABLE = ("s3", "gcs", "azure", "hf")
LAYOUTS = {
    "v2": ("model", {}),
    "v2 shards": ("model", {"max_shard_size": 200_000}),
    "safetensors": ("m.safetensors", {}),
    "safetensors shards": ("m.safetensors", {"max_shard_size": 200_000}),
}


@on_stores()
def test_a_url_means_what_the_path_means(store, samples):
    store.mirror(samples)
    for path in ("v2", "v2/model.ckpt", "v2/*-100", "v1", "object/", "saved_model", "data.npz"):
        assert is_same(load(store, f"{store.url}/{path}"), tfckpt.load(samples / path)), path


@on_stores()
def test_only_what_is_needed_is_fetched(store, place):
    tensors = weights(0, 1_000_000)
    url = place("m.safetensors", tensors)
    reader = tfckpt.load_checkpoint(url, storage_options=store.options)
    assert reader["b"][500_000:500_002].tolist() == [500_000, 500_001]
    assert store.sent() < 100_000  # Of 12 MB.
    assert is_same(load(store, url), tensors)
    assert store.sent() < 12_200_000


@on_stores("s3", "gcs", "azure", "http")  # The Hub shows its listings to all who may read.
@pytest.mark.parametrize("layout", LAYOUTS)
def test_what_is_readable_but_not_listable_opens(store, place, layout):
    name, options = LAYOUTS[layout]
    url = place(f"run/{name}", weights(0), **options)
    store.can_list = False
    assert is_same(load(store, url), weights(0))


@on_stores("s3", "gcs", "http")
def test_a_server_that_ignores_ranges_gives_right_values(store, place):
    url = place("m.safetensors", weights(0))
    store.meddle = lambda request: request.headers.__delitem__("Range")
    assert tfckpt.load_checkpoint(url, storage_options=store.options)["c"][30_000] == 30_000


@on_stores()
def test_what_is_missing_is_not_found(store, place):
    url = place("run/model", weights(0))
    with pytest.raises(tfckpt.NotFoundError, match="Did you mean 'model'"):
        load(store, f"{store.url}/run/modle")
    with pytest.raises(tfckpt.NotFoundError, match="no such checkpoint"):
        load(store, f"{store.url}/other/model")
    del store.objects["run/model.data-00000-of-00001"]
    with pytest.raises(tfckpt.NotFoundError, match=r"model\.data-00000-of-00001.*is missing"):
        load(store, url)


@on_stores()
@pytest.mark.parametrize("denied", ["", ".data-"])
def test_a_denial_is_a_permission_error_that_shows_no_secret(store, place, denied):
    url = place("model", weights(0))
    store.meddle = lambda request: 403 if denied in request.path else None
    store.can_list = store.client == "huggingface_hub"
    with pytest.raises(PermissionError, match="access is denied") as caught:
        load(store, url)
    assert isinstance(caught.value, tfckpt.StorageError)
    text = "".join(traceback.format_exception(caught.value))
    assert SECRET not in text and "dummy" not in text and "AccountKey" not in text


@on_stores()
@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_a_passing_fault_is_retried(store, place, fault, monkeypatch):
    if store.client == "adlfs":  # Its first pause is 15 seconds.
        policy = "azure.storage.blob._shared.policies_async.ExponentialRetry"
        monkeypatch.setattr(f"{policy}.get_backoff_time", lambda *arguments: 0)
    url, failed = place("model", weights(0)), []

    def fail_once(request):
        asked = request.headers["Range"] or request.headers["x-ms-range"] or "bytes=0-0"
        if ".data-" in request.path and asked != "bytes=0-0" and not failed:
            failed.append(request)
            request.cut_short = fault == "cut"
            return 503 if fault == "busy" else None
        return None

    store.meddle = fail_once
    assert is_same(load(store, url), weights(0)) and failed


@on_stores()
def test_the_proxy_variable_is_followed(store, place, monkeypatch):
    url = place("model", weights(0))
    renew_session = getattr(sys.modules[store.client], "close_session", lambda: None)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{unserved.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", store.endpoint)
        renew_session()  # That of huggingface_hub reads the variables once.
        try:
            url = url.replace(store.endpoint, endpoint)
            found = tfckpt.load(url, storage_options=store.options_for(endpoint))
        finally:
            renew_session()
    assert is_same(found, weights(0))
    assert all(request.path.startswith(endpoint) for request in store.requests)


@on_stores()
@pytest.mark.filterwarnings("ignore:.*cannot be replaced atomically")
@pytest.mark.parametrize(
    ("name", "size", "options", "changes"),
    [
        pytest.param("model", 10, {}, {}, id="v2"),
        pytest.param("model", 10, {"max_shard_size": 80}, {"max_shard_size": None}, id="v2 joined"),
        pytest.param("m.safetensors", 40_000, {}, {}, id="safetensors"),
        pytest.param("m.safetensors", 10, {"max_shard_size": 80}, {}, id="safetensors shards"),
        pytest.param("model", 10, {"format": "v1", "max_shard_size": 80}, {}, id="v1 shards"),
    ],
)
def test_a_load_during_a_replacement_gives_the_old_or_the_new_or_says_so(
    store, place, monkeypatch, name, size, options, changes
):
    monkeypatch.setattr("tfckpt_formats.storage.remote.http_store._MIRROR_TRIES", 1)
    old, new = weights(0, size), weights(1, size)
    url, before = place(name, old, **options), store.objects
    place(name, new, **options | changes)
    # A JSON index is the same in both, and S3's ETag is a hash of the content.
    alike = {blob.content: blob for blob in before.values()}
    after = {key: alike.get(blob.content, blob) for key, blob in store.objects.items()}
    outcomes = set()
    for step in itertools.count():
        store.objects, counted = before, itertools.count()

        def replace(request, step=step, counted=counted):
            if next(counted) == step:
                store.objects = after

        store.meddle = replace
        try:
            found = load(store, url, verify=False)
        except tfckpt.DataLossError as error:
            assert "replaced" in str(error)
        else:
            assert is_same(found, old) or is_same(found, new), step
            outcomes.add(is_same(found, old))
        if store.objects is before:
            break
    assert outcomes == {False, True}


@on_stores()
@pytest.mark.parametrize("size", [10, 40_000, None])
def test_an_open_reader_never_gives_values_of_a_later_file(store, place, size):
    reader = tfckpt.load_checkpoint(
        place("m.safetensors", weights(0)), storage_options=store.options
    )
    place("m.safetensors", weights(1, size)) if size else store.objects.clear()
    if store.client == "huggingface_hub":  # It keeps every commit.
        assert reader["c"][30_000] == 30_000
    else:
        with pytest.raises(tfckpt.DataLossError, match="removed, replaced or truncated"):
            reader["c"][30_000]


@on_stores()
def test_a_reader_pickles(store, place):
    reader = tfckpt.load_checkpoint(place("model", weights(0)), storage_options=store.options)
    assert pickle.loads(pickle.dumps(reader))["a"][7] == 7


_FORKING = """
import os, pickle, sys, tfckpt
url, options = pickle.load(sys.stdin.buffer)
reader = tfckpt.load_checkpoint(url, storage_options=options, verify=False)

def read(rows):
    for row in rows:
        assert reader["b"][row * 1000 : row * 1000 + 1000].tolist() == [
            *range(row * 1000, row * 1000 + 1000)
        ]

read(range(5))  # Reading ahead is now under way.
children = []
for _ in range(2):
    children.append(os.fork())
    if not children[-1]:
        read(range(5, 20))
        assert tfckpt.load(url, storage_options=options)["c"][-1] == 39_999
        sys.exit()
assert [os.waitpid(child, 0)[1] for child in children] == [0, 0]
read(range(39, 30, -1))
"""


def read_in_forks(url, options):
    command = [sys.executable, "-W", "ignore:This process:DeprecationWarning", "-c", _FORKING]
    given = pickle.dumps((url, options))
    result = subprocess.run(command, input=given, capture_output=True, timeout=100)
    assert (result.returncode, result.stderr.decode()) == (0, "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@on_stores()
def test_a_reader_works_in_forked_children_and_then_in_their_parent(store, place):
    store.delay = 0.005
    read_in_forks(place("model", weights(0)), store.options)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@on_stores("http")
def test_forked_children_share_the_copy_from_a_server_without_ranges(store, place):
    store.meddle = lambda request: request.headers.__delitem__("Range")
    read_in_forks(place("model", weights(0)), store.options)


@on_stores(*WRITABLE)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_store_gets_the_files_that_a_folder_gets(store, tmp_path, layout):
    name, options = LAYOUTS[layout]
    for value in (0, 1):
        save(store, f"run/{name}", weights(value), **options)
        tfckpt.save(tmp_path / name, weights(value), sync=False, **options)
        assert store.contents() == {f"run/{f.name}": f.read_bytes() for f in tmp_path.iterdir()}


@on_stores(*WRITABLE)
@pytest.mark.parametrize("folder", ["run[1]", "ru*", "ru?1", "run1#2", "run%31 é+"])
def test_a_name_is_never_a_pattern(store, folder):
    save(store, "run1/m.safetensors", weights(9, 4))
    neighbour = store.contents()
    for value in (0, 1):
        url = save(store, f"{folder}/m.safetensors", weights(value, 4))
        assert is_same(load(store, url), weights(value, 4))
    assert store.objects.keys() == {*neighbour, f"{folder}/m.safetensors"}
    assert neighbour.items() <= store.contents().items()


@on_stores(*WRITABLE)
@pytest.mark.parametrize("layout", ["v2", "safetensors"])
def test_an_overwrite_leaves_the_old_or_the_new_at_every_instant(store, place, tmp_path, layout):
    name, instants = LAYOUTS[layout][0], []
    old, new = weights(0, 4), weights(1, 4)
    place(name, old)
    store.pending_looks = 1  # For Azure's copies.
    store.meddle = lambda request: instants.append(store.contents())
    save(store, name, new)
    outcomes = []
    for number, (files, _) in enumerate(itertools.groupby([*instants, store.contents()])):
        (folder := tmp_path / str(number)).mkdir()
        for file in (file for file in files if "/" not in file):
            (folder / file).write_bytes(files[file])
        found = tfckpt.load(folder / name, verify=False)
        assert is_same(found, old) or is_same(found, new)
        outcomes.append(is_same(found, new))
    assert outcomes == sorted(outcomes) and not outcomes[0] and outcomes[-1]


@on_stores(*WRITABLE)
def test_a_denied_write_is_a_permission_error_and_harms_nothing(store, place):
    place("model", weights(0, 4))
    before = store.contents()
    store.meddle = lambda request: None if request.method in ("GET", "HEAD") else 403
    with pytest.raises(PermissionError, match="access is denied"):
        save(store, "model", weights(1, 4))
    assert store.contents() == before


@on_stores(*WRITABLE)
def test_a_writer_that_raises_leaves_nothing(store):
    with (
        pytest.raises(ZeroDivisionError),
        tfckpt.CheckpointWriter(f"{store.url}/model", storage_options=store.options) as writer,
    ):
        writer.add("w", np.zeros(1_500_000, np.float32))  # Over one of GCS's blocks.
        raise ZeroDivisionError
    del writer
    assert store.objects == {} and not getattr(store, "uploads", None)
