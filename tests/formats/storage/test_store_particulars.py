"""What only one store's service or client library does."""

import uuid

import pytest

import tfckpt
from support.mocks.checkpoints import is_same, load, save, weights
from support.stores import on_stores

MIB = 1 << 20


@on_stores("s3")
@pytest.mark.parametrize(
    ("block_size", "most_parts", "parts"),
    [(5 * MIB, 10_000, 3), (5 * MIB, 2, 2), (None, 10_000, 1)],
)
def test_s3_copies_in_parts_of_the_block_size_or_larger(
    store, place, monkeypatch, block_size, most_parts, parts
):
    monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", MIB)
    monkeypatch.setattr("tfckpt_formats.storage.remote.s3_store._MOST_PARTS", most_parts)
    url, tensors = place("m.safetensors", weights(0, 4)), weights(1, MIB)
    tfckpt.save(url, tensors, storage_options=store.options | {"default_block_size": block_size})
    assert sum("x-amz-copy-source-range" in each.headers for each in store.requests) == parts
    assert is_same(load(store, url), tensors)


@on_stores("s3")
def test_s3_keeps_to_a_version_if_asked_to(store, place):
    url = place("m.safetensors", weights(0))
    store.rewrite = lambda request, answer: answer.headers.update({"x-amz-version-id": "v1"})
    tfckpt.load(url, storage_options=store.options | {"version_aware": True})
    ranged = [request.path for request in store.requests if request.headers["Range"]]
    assert ranged and all(path.endswith("?versionId=v1") for path in ranged)


@on_stores("gcs")
def test_gcs_says_how_to_read_a_public_bucket(store, place):
    url = place("model", weights(0))
    store.meddle = lambda request: 401
    with pytest.raises(PermissionError, match="token='anon'"):
        load(store, url)


@on_stores("azure")
def test_azure_waits_for_a_pending_copy(store):
    store.pending_looks = 2
    url = save(store, "model", weights(0))
    assert not store.copies and is_same(load(store, url), weights(0))


@on_stores("azure")
def test_azure_reports_a_copy_that_fails_and_leaves_no_empty_file(store):
    store.pending_looks, store.copies_fail = 1, True
    with pytest.raises(tfckpt.StorageError, match=r"copy did not succeed \(failed\)"):
        save(store, "model", weights(1))
    assert store.objects == {}


@on_stores("hf")
@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("hf://owner/modle", "no such repository.*if it is private"),
        ("hf://owner/modle/m.safetensors", "no such repository"),
        ("hf://owner/model@mian/m.safetensors", "no such branch, tag or commit"),
        ("hf://model", "The form is hf://OWNER/NAME"),
    ],
)
def test_a_mistyped_repository_is_not_found(store, url, message):
    with pytest.raises(tfckpt.NotFoundError, match=message):
        load(store, url)


@on_stores("hf")
def test_a_gated_repository_is_a_permission_error(store, place):
    place("m.safetensors", weights(0))
    store.is_gated = True
    with pytest.raises(PermissionError, match="accept its terms.*hf auth login"):
        load(store, store.url)


@on_stores("hf")
def test_a_repository_opens_by_its_name_at_any_revision(store, place):
    place("m.safetensors", weights(0))
    first = store.head()
    place("m.safetensors", weights(1))
    for revision, value in (("", 1), ("/", 1), ("@main", 1), (f"@{first}", 0)):
        assert is_same(load(store, store.url + revision), weights(value))
    assert not any(".index" in request.path for request in store.requests)


@on_stores("hf")
def test_saving_a_file_to_a_repository_is_one_commit(store):
    save(store, "m.safetensors", weights(0))
    assert sum("/commit/" in request.path for request in store.requests) == 1


@pytest.mark.parametrize("path", ["", "/m.safetensors"])
def test_any_file_system_that_dates_its_files_shows_a_replacement(path):
    folder = f"memory://{uuid.uuid4().hex}"
    tfckpt.save(f"{folder}/m.safetensors", weights(0))
    reader = tfckpt.load_checkpoint(folder + path)
    assert reader["b"][30_000] == 30_000
    tfckpt.save(f"{folder}/m.safetensors", weights(1))
    with pytest.raises(tfckpt.DataLossError, match="replaced"):
        reader["c"][30_000]
