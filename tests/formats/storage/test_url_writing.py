"""Writing to a real S3 server and to plug-ins, with each change failing in turn."""

import itertools
import os
import uuid
import warnings

import numpy as np
import pytest

import tfckpt
from support.plugins import BareFileSystem, CopyingFileSystem, plug_in

OLD = {"a": np.zeros(4, np.float32), "b": np.zeros(4, np.float32)}
NEW = {"a": np.ones(4, np.float32), "b": np.ones(4, np.float32)}
NAMES = ["model", "m.safetensors", "m.npz", "m.h5"]


def as_lists(tensors):
    return {name: value.tolist() for name, value in tensors.items()}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_large_upload_streams_with_the_index_last_and_tensorflow_reads_it(s3, tf):
    value = np.arange(3_000_000, dtype=np.float32)
    options = s3.options | {"default_block_size": 5 << 20}
    saved = tfckpt.save(f"{s3.url}/run/model", {"w": value}, storage_options=options)
    assert saved == f"{s3.url}/run/model"
    changes = [each for each in s3.relay.requests if each.method in ("PUT", "POST")]
    names = [each.path.partition("?")[0].rpartition("/")[2] for each in changes]
    assert sum(".data-" in each.path and "partNumber" in each.path for each in changes) == 3
    assert not any(each.headers["x-amz-copy-source"] for each in changes)
    assert [name for name in names if name != "checkpoint"][-1] == "model.index"
    np.testing.assert_array_equal(tf.train.load_variable(str(s3.folder / "run"), "w"), value)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model", {"max_shard_size": 16}),
        ("model", {"format": "v1", "max_shard_size": 16}),
        ("m.safetensors", {"max_shard_size": 16}),
        ("odd [1]+%20.safetensors", {}),
    ],
)
def test_a_bucket_gets_the_files_that_a_folder_gets(s3, tmp_path, name, options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*cannot be replaced atomically")
        for tensors in (OLD, NEW, {}):
            tfckpt.save(f"{s3.url}/{name}", tensors, storage_options=s3.options, **options)
            tfckpt.save(tmp_path / name, tensors, **options)
            assert files_in(s3.folder) == files_in(tmp_path)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scheme", ["memory", "bare", "copying", "file"])
def test_any_file_system_is_written_and_edited_in_place(scheme, name, tmp_path):
    plug_in(BareFileSystem), plug_in(CopyingFileSystem)
    url = f"{scheme}://{tmp_path if scheme == 'file' else uuid.uuid4().hex}/{name}"
    tfckpt.save(url, NEW)
    with pytest.raises(tfckpt.AlreadyExistsError):
        tfckpt.convert(url, url, exclude="a")
    tfckpt.convert(url, url, exclude="a", force=True)
    assert as_lists(tfckpt.load(url)) == {"b": [1, 1, 1, 1]}


def outcome(url, **options):
    """What a reader finds, with no checksum to save it from a mix of old and new."""
    try:
        return as_lists(tfckpt.load(url, verify=False, **options))
    except (tfckpt.NotFoundError, tfckpt.DataLossError):
        return None


@pytest.mark.filterwarnings("ignore:.*cannot be replaced atomically")
@pytest.mark.parametrize("kind", [BareFileSystem, CopyingFileSystem])
@pytest.mark.parametrize("old", [None, OLD])
@pytest.mark.parametrize(
    ("name", "format"), [("model", "v2"), ("model", "v1"), ("m.safetensors", "safetensors")]
)
def test_a_failure_at_any_step_leaves_the_old_or_the_new(kind, old, name, format):
    url, options = f"{kind.protocol}://run/{name}", {"format": format, "max_shard_size": 16}
    path = url + ".index.json" * (format == "safetensors")
    allowed = [old and as_lists(old), as_lists(NEW), *[None] * (format == "v1")]
    for step in itertools.count():
        store = plug_in(kind)
        if old:
            tfckpt.save(url, old, **options)
        store.changes_left = step
        try:
            tfckpt.save(url, NEW, **options)
        except tfckpt.StorageError as error:
            assert "cannot write it: the store is down" in str(error)
        else:
            break
        assert outcome(path) in allowed
        tfckpt.save(url, NEW, **options)
        assert not any(".tfckpt-" in name for name in store.objects)
    assert step > 2 and outcome(path) == as_lists(NEW)


@pytest.mark.parametrize("old", [None, OLD])
def test_a_bucket_that_stops_answering_holds_the_old_or_the_new(s3, old):
    for step in itertools.count():
        if old:
            tfckpt.save(s3.folder / f"{step}/model", old)
        changes = itertools.count()
        s3.relay.meddle = lambda request: (
            403 if request.method not in ("GET", "HEAD") and next(changes) >= step else None  # noqa: B023
        )
        try:
            tfckpt.save(f"{s3.url}/{step}/model", NEW, storage_options=s3.options)
        except tfckpt.StorageError as error:
            assert "access is denied" in str(error)
        else:
            break
        assert outcome(s3.folder / f"{step}/model") in (old and as_lists(old), as_lists(NEW))
    assert step > 4


def test_a_writer_that_raises_uploads_nothing(s3):
    with (
        pytest.raises(ZeroDivisionError),
        tfckpt.CheckpointWriter(f"{s3.url}/model", storage_options=s3.options) as writer,
    ):
        writer.add("w", NEW["a"])
        raise ZeroDivisionError
    del writer
    assert files_in(s3.folder) == {}


def test_keeping_the_last_deletes_from_a_bucket(s3):
    for step in range(3):
        tfckpt.save(f"{s3.url}/m-{step}", NEW, keep_last=1, storage_options=s3.options)
    assert sorted(files_in(s3.folder)) == ["checkpoint", "m-2.data-00000-of-00001", "m-2.index"]


def test_a_mistyped_bucket_is_not_made(s3):
    with pytest.raises(tfckpt.StorageError, match="cannot write it"):
        tfckpt.save(f"{s3.url}x/model", NEW, storage_options=s3.options)
    assert not os.path.exists(f"{s3.folder}x")


def test_a_web_server_is_not_written(web):
    with pytest.raises(tfckpt.UnsupportedError, match="can only be read"):
        tfckpt.save(f"{web.url}/model", NEW)
