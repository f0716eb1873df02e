"""Checkpoints inside zip and tar archives."""

import io
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import tfckpt


def zipped(target, folder, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(target, "w", compression) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder.parent))
    return target


def assert_loads_as(path, original, **options):
    np.testing.assert_equal(tfckpt.load(path, **options), tfckpt.load(original))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize(("sample", "top"), [("v1", "."), ("v2", "v2"), ("saved_model", ".")])
def test_an_archive_opens_by_its_plain_path(tmp_path, samples, kind, sample, top):
    root = samples / sample if top == "." else samples
    archive = shutil.make_archive(tmp_path / "download", kind, root, top)
    assert_loads_as(archive, samples / sample)
    reader = tfckpt.load_checkpoint(archive)
    assert_loads_as(reader.path, samples / sample)
    assert_loads_as(pickle.loads(pickle.dumps(reader)), samples / sample)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(("kind", "scheme"), [("zip", "zip"), ("gztar", "tar")])
def test_a_url_names_a_checkpoint_inside(tmp_path, samples, kind, scheme):
    archive = shutil.make_archive(tmp_path / "all", kind, samples)
    older, url = samples / "v2/model.ckpt-100", f"{scheme}://v2/model.ckpt-100"
    assert_loads_as(f"{url}::{archive}", older)
    assert_loads_as(f"{url}::file://{archive}", older)
    assert_loads_as(url, older, storage_options={"fo": archive})
    with pytest.raises(tfckpt.UnsupportedError, match="can only be read"):
        tfckpt.save(f"{url}::{archive}", {"w": 1})


def test_several_checkpoints_are_offered_by_names_that_open(tmp_path, samples):
    for name in ("v1", "v2"):
        shutil.copytree(samples / name, tmp_path / "both" / name)
    archive = zipped(tmp_path / "both.zip", tmp_path / "both")
    with pytest.raises(tfckpt.InvalidArgumentError, match="ambiguous") as caught:
        tfckpt.load(archive)
    assert repr(f"zip://both/v1/model.ckpt::{archive}") in str(caught.value)


def test_a_plain_zip_behind_a_url_is_read_by_range(served, tmp_path):
    tfckpt.save(tmp_path / "run/model", {"big": np.zeros(1_000_000), "small": [1, 2]})
    zipped(served.folder / "run.zip", tmp_path / "run")
    for url in (f"{served.url}/run.zip", f"zip://run/model::{served.url}/run.zip"):
        assert tfckpt.load_variable(url, "small", storage_options=served.options).tolist() == [1, 2]
    assert sum(request.sent for request in served.relay.requests) < 500_000


@pytest.mark.parametrize("member", ["model.index", "model.data-00000-of-00001"])
def test_an_archive_in_a_files_place_is_still_an_impostor(tmp_path, samples, member):
    tfckpt.save(tmp_path / "model", {"w": np.arange(9)})
    zipped(tmp_path / member, samples / "v2")
    for path in (tmp_path / "model", tmp_path / member):
        with pytest.raises(tfckpt.DataLossError, match="zip archive, not the real file"):
            tfckpt.load(path)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_half_a_download_is_called_truncated(tmp_path, samples, kind):
    archive = tmp_path / shutil.make_archive(tmp_path / "half", kind, samples / "v2")
    archive.write_bytes(archive.read_bytes()[: archive.stat().st_size // 2])
    with pytest.raises(tfckpt.DataLossError, match=r"half\..*truncated"):
        tfckpt.load(archive)


def test_an_archive_of_something_else_says_so(tmp_path):
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.raises(tfckpt.DataLossError, match=r"archive with no checkpoint.*'notes\.txt'"):
        tfckpt.load(tmp_path / "notes.zip")


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_expansion_is_limited(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("tfckpt_formats.limits.FREE_EXPANSION_BYTES", 100_000)
    tfckpt.save(tmp_path / "run/model", {"w": np.zeros(1_000_000)})
    with pytest.raises(tfckpt.LimitError, match=r"expands past.*unpack it first"):
        tfckpt.load(shutil.make_archive(tmp_path / "bomb", kind, tmp_path / "run"))


def test_links_lead_only_to_other_members(tmp_path):
    tfckpt.save(tmp_path / "model", {"w": [1]})
    data = tmp_path / "model.data-00000-of-00001"

    def archive_linking_to(target):
        with tarfile.open(tmp_path / "links.tar", "w") as archive:
            archive.add(tmp_path / "model.index", "../model.index")
            blob, link = tarfile.TarInfo("blobs/1"), tarfile.TarInfo(data.name)
            blob.size, link.type, link.linkname = data.stat().st_size, tarfile.SYMTYPE, target
            archive.addfile(blob, io.BytesIO(data.read_bytes()))
            archive.addfile(link)
        return tmp_path / "links.tar"

    assert tfckpt.load(archive_linking_to("blobs/1"))["w"] == [1]
    with pytest.raises(tfckpt.NotFoundError, match="missing"):
        tfckpt.load(archive_linking_to(str(data)))


@pytest.mark.parametrize(
    ("compression", "damaged"),
    [
        (zipfile.ZIP_STORED, "header"),
        (zipfile.ZIP_DEFLATED, "header"),
        (zipfile.ZIP_DEFLATED, "data"),
    ],
)
def test_a_damaged_member_is_a_fault_of_the_archive(tmp_path, compression, damaged):
    tfckpt.save(tmp_path / "run/model", {"w": np.random.default_rng(0).random(1000)})
    path = zipped(tmp_path / "run.zip", tmp_path / "run", compression)
    with zipfile.ZipFile(path) as archive:
        start = next(info.header_offset for info in archive.infolist() if ".data" in info.filename)
    content = bytearray(path.read_bytes())
    content[start + (0 if damaged == "header" else 4000)] ^= 1
    path.write_bytes(content)
    with pytest.raises(tfckpt.DataLossError, match=r"run\.zip: the zip archive is .* corrupt"):
        tfckpt.load(path)
