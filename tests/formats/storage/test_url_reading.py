"""Reading through real S3 and HTTP servers."""

import base64
import os
import pickle
import shutil
import subprocess
import sys
import traceback

import numpy as np
import pytest

import tfckpt
from support.servers import KEY, SECRET

MANY = {f"w{n:03d}": np.full(16_384, n, np.float32) for n in range(200)}  # 13 MB.
TABLE = np.arange(4_000_000, dtype=np.float32).reshape(-1, 100)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_array_equal(found[name], value, strict=True)


def load(served, path):
    return tfckpt.load(f"{served.url}/{path}", storage_options=served.options)


def opened(served, path, **options):
    return tfckpt.load_checkpoint(f"{served.url}/{path}", storage_options=served.options, **options)


@pytest.mark.parametrize(
    "path",
    [
        *("v2", "v2/", "v2/checkpoint", "v2/model.ckpt", "v2/model.ckpt-100", "v2/*-100"),
        *("v2/model.ckpt-300.index", "v2/model.ckpt-300.meta", "v1", "v1/model.ckpt", "object"),
        *("saved_model", "saved_model/saved_model.pb", "data.npz"),
    ],
)
def test_a_url_means_what_the_path_means(served, samples, path):
    shutil.copytree(samples, served.folder, dirs_exist_ok=True)
    assert_same(load(served, path), tfckpt.load(samples / path))


@pytest.mark.parametrize(("path", "most"), [("run/model", 3), ("run", 9)])
def test_listing_takes_a_handful_of_requests_and_none_for_data(served, cli, path, most):
    tfckpt.save(served.folder / "run/model", MANY, max_shard_size="1MB")
    result = cli("ls", f"{served.url}/{path}", *served.flags)
    assert "200 tensors" in result.stdout
    paths = [request.path for request in served.relay.requests]
    assert len(paths) <= most and not any(".data-" in path for path in paths), paths


def test_a_window_fetches_its_slice_and_then_only_itself(served):
    tfckpt.save(served.folder / "model", {"table": TABLE}, partitions={"table": 8})
    table = opened(served, "model")["table"]
    np.testing.assert_array_equal(table[6000:6010], TABLE[6000:6010])
    assert 0 <= served.relay.data_bytes() - TABLE.nbytes // 8 <= 1
    served.relay.reset()
    np.testing.assert_array_equal(table[7000:7010], TABLE[7000:7010])
    assert served.relay.data_bytes() == 4000


def test_loading_joins_ranges_and_runs_them_at_once(served):
    tfckpt.save(served.folder / "model", MANY)
    served.relay.delay = 0.1
    assert_same(load(served, "model"), MANY)
    assert len(served.relay.requests) <= 10 and served.relay.most_at_once > 1
    assert served.relay.data_bytes() <= 200 * 65_536 + 1


def test_many_shards_are_asked_about_at_once(served):
    tensors = {name: value[:100] for name, value in list(MANY.items())[:24]}
    tfckpt.save(served.folder / "model", tensors, max_shard_size=400)
    reader = opened(served, "model")
    served.relay.delay = 0.05
    for name in reader:
        reader[name].check()
    assert served.relay.most_at_once > 3


def test_converting_reads_ahead(served, tmp_path):
    tfckpt.save(served.folder / "model", MANY)
    tfckpt.convert(f"{served.url}/model", tmp_path / "model", storage_options=served.options)
    data = "model.data-00000-of-00001"
    assert (tmp_path / data).read_bytes() == (served.folder / data).read_bytes()
    assert len(served.relay.requests) < 60
    assert served.relay.data_bytes() <= 200 * 65_536 + 1


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize(
    "path",
    ["v2/model.ckpt-100", "v2", "saved_model/", "v1/model.ckpt", "s-?????-of-00002", "data.npz"],
)
def test_http_needs_no_listing(web, samples, path, status):
    shutil.copytree(samples, web.folder, dirs_exist_ok=True)
    tfckpt.save(web.folder / "s", {"a": [1.0], "b": [2.0]}, format="v1", max_shard_size=8)
    root = web.folder.parent
    web.relay.meddle = lambda request: None if (root / request.path[1:]).is_file() else status
    assert_same(load(web, path), tfckpt.load(web.folder / path))


def test_a_bucket_that_cannot_be_listed_is_read(s3, samples):
    shutil.copytree(samples / "v2", s3.folder / "v2")
    s3.relay.meddle = lambda request: 403 if "list-type" in request.path else None
    assert_same(load(s3, "v2"), tfckpt.load(samples / "v2"))


@pytest.mark.parametrize("name", ["model", "model.safetensors"])
def test_a_server_that_ignores_range_gives_right_values(web, name):
    tfckpt.save(web.folder / name, {"first": TABLE[:7], "table": TABLE})
    web.relay.meddle = lambda request: request.headers.__delitem__("Range")
    reader = opened(web, name, verify=False)
    np.testing.assert_array_equal(reader["table"][30_000:30_002, 5], TABLE[30_000:30_002, 5])
    np.testing.assert_array_equal(reader.get_tensor("table"), TABLE)
    assert len(web.relay.requests) <= 5


@pytest.mark.parametrize("fault", ["busy", "cut"])
def test_passing_faults_are_retried(served, fault):
    tfckpt.save(served.folder / "model", {"w": TABLE[:100]})
    failed = set()

    def fail_once(request):
        # A download that resumes asks for the same end again.
        wanted = request.path, request.headers.get("Range", "").rpartition("-")[2]
        if request.method == "GET" and wanted not in failed:
            failed.add(wanted)
            request.cut_short = True
            return 503 if fault == "busy" else None
        return None

    served.relay.meddle = fail_once
    assert_same(load(served, "model"), {"w": TABLE[:100]})
    assert len(failed) >= 2


@pytest.mark.parametrize("denied", ["", ".data-"])
def test_a_denial_is_not_taken_for_absence(served, denied):
    tfckpt.save(served.folder / "model", {"w": [1.0]})
    served.relay.meddle = lambda request: 403 if denied in request.path else None
    with pytest.raises(tfckpt.StorageError, match=r"model\.(index|data).*access is denied"):
        load(served, "model")


def test_the_latest_of_a_denied_folder_is_not_none(served):
    assert tfckpt.latest_checkpoint(served.url, storage_options=served.options) is None
    served.relay.meddle = lambda request: 403
    with pytest.raises(tfckpt.StorageError, match="access is denied"):
        tfckpt.latest_checkpoint(served.url, storage_options=served.options)


def test_missing_and_shortened_objects_are_named(served):
    tfckpt.save(served.folder / "model", {"w": TABLE[:100]})
    with pytest.raises(tfckpt.NotFoundError, match="Did you mean 'model'"):
        load(served, "modle")
    data = served.folder / "model.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:1000])
    with pytest.raises(tfckpt.DataLossError, match=rf"{data.name}: tensor 'w'.*truncated"):
        load(served, "model")
    data.unlink()
    with pytest.raises(tfckpt.NotFoundError, match=rf"{data.name}: the file is missing"):
        load(served, "model")


@pytest.mark.parametrize("rows", [10, 1000])
def test_an_object_replaced_while_open_gives_no_mixed_values(served, rows):
    tfckpt.save(served.folder / "model.safetensors", {"w": TABLE[:1000]})
    os.utime(served.folder / "model.safetensors", (1e9, 1e9))
    reader = opened(served, "model.safetensors")
    tfckpt.save(served.folder / "model.safetensors", {"w": -TABLE[:rows]})
    served.settle()
    with pytest.raises(tfckpt.DataLossError, match="replaced or truncated"):
        reader["w"][900]


def test_what_another_process_wrote_since_is_seen(served):
    for step in (1, 2):
        tfckpt.save(served.folder / f"run/model-{step}", {"step": step}, update_state=True)
        assert load(served, "run")["step"] == step


def test_a_reader_pickles_with_its_options(served):
    tfckpt.save(served.folder / "model", {"w": [1, 2]})
    assert pickle.loads(pickle.dumps(opened(served, "model"))).get_tensor("w").tolist() == [1, 2]


def test_a_login_and_a_signature_are_sent_for_each_file_and_never_shown(web, cli):
    tfckpt.save(web.folder / "my model", {"w": [1.0]})
    url = web.url.replace("//", "//ada:hunter2@") + "/my model?sig=s3cr%2Bet&expires=77"
    reader = tfckpt.load_checkpoint(url)
    assert reader.get_tensor("w") == [1.0]
    for request in web.relay.requests:
        assert request.path.endswith("?sig=s3cr%2Bet&expires=77")
        assert request.headers["Authorization"].endswith(base64.b64encode(b"ada:hunter2").decode())
    shown = [repr(reader), reader.path, cli("ls", url, "--json").output, cli("verify", url).output]
    web.relay.meddle = lambda request: 403
    with pytest.raises(tfckpt.StorageError) as caught:
        tfckpt.load(url)
    shown += [*traceback.format_exception(caught.value), cli("ls", url).output]
    assert not any(secret in text for text in shown for secret in ("hunter2", "ada:", "s3cr"))


def test_wrong_keys_are_never_shown(s3):
    tfckpt.save(s3.folder / "model", {"w": [1.0]})
    options = s3.options | {"secret": SECRET + "-wrong"}
    with pytest.raises(tfckpt.StorageError, match="access is denied") as caught:
        tfckpt.load(f"{s3.url}/model", storage_options=options)
    text = "".join(traceback.format_exception(caught.value))
    assert KEY not in text and SECRET not in text


def test_the_options_of_a_bucket_do_not_go_to_a_web_server(web, s3):
    tfckpt.save(web.folder / "model", {"w": [1.0]})
    for options in (s3.options, {"s3": s3.options, "http": {"headers": {"X-Team": "a"}}}):
        tfckpt.convert(f"{web.url}/model", f"{s3.url}/copy", storage_options=options, force=True)
        assert tfckpt.load(s3.folder / "copy")["w"] == [1.0]
    assert web.relay.requests[-1].headers["X-Team"] == "a"
    assert not any(KEY in f"{each.path}{each.headers}" for each in web.relay.requests)


@pytest.mark.parametrize(
    ("module", "scheme", "extra"),
    [
        ("s3fs", "s3", "s3"),
        ("gcsfs", "gs", "gcs"),
        ("aiohttp", "http", "http"),
        ("adlfs", "az", "azure"),
        ("huggingface_hub", "hf", "hf"),
    ],
)
def test_a_missing_extra_is_named(module, scheme, extra):
    code = f"import sys; sys.modules[{module!r}] = None; from tfckpt_cli.main import main; main()"
    command = [sys.executable, "-c", code, "ls", f"{scheme}://127.0.0.1/model"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and f"pip install 'tfckpt[{extra}]'" in result.stderr


def test_an_unknown_scheme_is_named():
    with pytest.raises(tfckpt.UnsupportedError, match="no file system serves memroy://.*'memory'"):
        tfckpt.load("memroy://model")
