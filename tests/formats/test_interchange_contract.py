"""What holds for each of the formats of other libraries."""

import errno
import json
import os
import pickle
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.interchange import assert_holds, assert_same, files_of, flip, sample, strings, typed
from tfckpt_formats import dtypes
from tfckpt_formats.errors import InvalidArgumentError, StorageError, UnsupportedError
from tfckpt_formats.interchange.common import pack
from tfckpt_formats.storage import local, local_staging

SUFFIXES = {"hdf5": ".h5", "npz": ".npz", "safetensors": ".safetensors", "torch": ".pt"}
NARROW = {"float8_e4m3b11fnuz", "int4", "uint4", "int2", "uint2", "float4_e2m1fn"}
REFUSED = {
    "hdf5": set(),
    "npz": {dtype.name for dtype in dtypes.ALL if dtype.extended},
    "safetensors": {*NARROW, "complex128"},
    "torch": NARROW,
}
ODD_NAMES = [
    *("a", "a/b", "a/b/c", "a%2Fb", "a.npy", "A", ".", "..", "../up", "/root", "x//y", "end/"),
    *(
        "./here",
        "nul\0",
        "nul\0too",
        "back\\slash",
        "C:drive",
        "modèle/重み",
        "raw\udcff",
        "raw%FF",
    ),
    *(" ", "line\n", "__metadata__", "__tfckpt__", "tfckpt", "deep/" * 200 + "w", "n" * 70_000),
]


@pytest.fixture(params=SUFFIXES)
def format(request):
    if request.param == "torch":
        request.getfixturevalue("torch")
    return request.param


@pytest.fixture
def path(format, tmp_path):
    return tmp_path / f"model{SUFFIXES[format]}"


def test_every_dtype_comes_back_or_is_refused_by_name(format, path):
    names = {dtype.name for dtype in dtypes.ALL if dtype.size}
    shapes = [(4, 3), (), (0,), (2, 0, 5)]
    values = {f"{name}/{shape}": (name, sample(name, shape)) for name in names for shape in shapes}
    held = {key: pair for key, pair in values.items() if pair[0] not in REFUSED[format]}
    tfckpt.save(path, {key: typed(*pair) for key, pair in held.items()})
    reader = tfckpt.load_checkpoint(path)
    assert reader.format == format
    assert {key: reader[key].dtype.name for key in reader} == {k: v[0] for k, v in held.items()}
    assert_holds(path, {key: value for key, (_, value) in held.items()})
    for name in REFUSED[format]:
        with pytest.raises(UnsupportedError, match=f"'odd'.*{name}"):
            tfckpt.save(path, {"odd": sample(name)})


def test_odd_names_come_back(path):
    values = {name: np.int32(number) for number, name in enumerate(ODD_NAMES)}
    assert_holds(tfckpt.save(path, values), values)


def test_no_tensors(path):
    assert_holds(tfckpt.save(path, {}), {})


def test_strings_come_back_or_are_refused(format, path):
    values = {
        "table": strings([b"", b"a\0b"], [b"\xff\xfe", b"longer"]),
        "plain": strings(b"one", b"two"),
        "scalar": np.array(b"\0x", object),
        "none": np.empty((0, 2), object),
    }
    if format in ("hdf5", "npz"):
        assert_holds(tfckpt.save(path, values), values)
        assert tfckpt.load_checkpoint(path)["table"][1, :1].tolist() == [b"\xff\xfe"]
    else:
        with pytest.raises(UnsupportedError, match=r"'table'.*string"):
            tfckpt.save(path, values)


@pytest.mark.parametrize("prefix", ["v2/model.ckpt-300", "object/ckpt-1"])
def test_a_round_trip_gives_the_bytes_that_tensorflow_wrote(prefix, path, samples, tmp_path):
    tfckpt.convert(samples / prefix, path)
    tfckpt.convert(path, tmp_path / "back")
    assert files_of(tmp_path / "back") == files_of(samples / prefix)


def test_the_conformance_cases_lose_nothing(format, path, corpus, tmp_path):
    compared = 0
    for case in sorted(corpus.glob("conformance/*/expected.json")):
        expected = json.loads(case.read_text())
        if "error" in expected or len(expected["tensors"]) > 1000:
            continue
        reader = tfckpt.load_checkpoint(f"{case.parent}/{expected['checkpoint']}")
        try:
            tfckpt.save(path, reader, sync=False)
        except UnsupportedError:
            assert format != "hdf5"
            continue
        direct = tfckpt.save(tmp_path / "direct", reader, sync=False)
        back = tfckpt.save(tmp_path / "back", tfckpt.load_checkpoint(path), sync=False)
        assert files_of(back) == files_of(direct), case.parent.name
        compared += 1
    assert compared >= 15


def test_windows_and_partitions(path):
    value = sample("float32", (300, 40, 5))
    tfckpt.save(path, {"w": value, "v": value}, partitions={"w": (3, 1)})
    reader = tfckpt.load_checkpoint(path)
    assert [part.start for part in reader["w"].slices] == [(0, 0, 0), (0, 14, 0), (0, 27, 0)]
    for index in [np.s_[10:20], np.s_[::7, 10:30, 2], np.s_[[7, 299, 7]], np.s_[-1, -1, -1]]:
        assert_same(reader["w"][index], value[index])
        assert_same(reader["v"][index], value[index])
    assert_same(tfckpt.load(path, mmap=True)["v"], value)


def test_a_window_reads_little_else(path, monkeypatch):
    value = sample("float32", (4000, 500))
    tfckpt.save(path, {"w": value})
    sizes, read_into = [], local._LocalFile.read_into

    def counting(file, buffer, offset):
        sizes.append(len(buffer))
        read_into(file, buffer, offset)

    monkeypatch.setattr(local._LocalFile, "read_into", counting)
    assert_same(tfckpt.load_checkpoint(path, verify=False)["w"][2000:2010], value[2000:2010])
    assert sum(sizes) < value.nbytes / 10


def test_threads_share_a_reader(path):
    values = {f"w{seed}": sample("float64", (400, 400), seed) for seed in range(4)}
    reader = tfckpt.load_checkpoint(tfckpt.save(path, values))
    with ThreadPoolExecutor(4) as pool:
        for name, got in zip(
            [*values] * 3, pool.map(reader.get_tensor, [*values] * 3), strict=True
        ):
            assert_same(got, values[name])


def test_the_content_decides_the_format(format, path, tmp_path):
    tfckpt.save(path, {"w": np.eye(2)})
    path.rename(tmp_path / "model.ckpt")
    assert tfckpt.load_checkpoint(tmp_path / "model.ckpt").format == format
    assert_holds(tmp_path, {"w": np.eye(2)})


def test_a_pickled_reader_notices_a_replaced_file(path):
    value = sample("float32", (100_000,))
    pickled = pickle.dumps(tfckpt.load_checkpoint(tfckpt.save(path, {"w": value})))
    assert_same(pickle.loads(pickled).get_tensor("w"), value)
    value[30_000] += 1
    tfckpt.save(path, {"w": value})
    with pytest.raises(tfckpt.DataLossError, match="replaced"):
        pickle.loads(pickled)


def test_saving_over_the_open_source(path):
    tfckpt.save(path, {"w": np.eye(3), "b": np.ones(3)})
    with tfckpt.load_checkpoint(path) as reader:
        tfckpt.save(path, {"kept": reader["w"]})
    assert_holds(path, {"kept": np.eye(3)})


def test_a_newer_layout_is_refused(path, monkeypatch):
    monkeypatch.setattr(pack, "MANIFEST_VERSION", 2)
    tfckpt.save(path, {"w": np.eye(4)}, partitions={"w": 2})
    with pytest.raises(UnsupportedError, match=r"version 2.*Upgrade"):
        tfckpt.load(path)


@pytest.mark.parametrize(
    "entry",
    [
        {"name": 7},
        {"name": "\ud800"},
        {"place": [0]},
        {"dtype": "float64"},
        {"dtype": "variant"},
        {"slices": 3},
        {"slices": [[[0], [5], [], [0, 0]]]},
        {"slices": [[[0], [2], [0], [0, 0]]]},
    ],
)
def test_a_corrupt_manifest_is_reported(entry, path, monkeypatch):
    manifest = {"version": 1, "arrays": {"w": {"stored": ["int64", [4]], **entry}}}
    monkeypatch.setattr(pack.Packed, "manifest", lambda _: json.dumps(manifest))
    tfckpt.save(path, {"w": np.arange(4, dtype=np.int64)}, partitions={"w": 2})
    with pytest.raises(tfckpt.DataLossError, match=path.name):
        tfckpt.load(path)


@pytest.mark.parametrize("kept", [0, 5, 0.1, 0.5, 0.999])
def test_truncation_is_reported(kept, path):
    tfckpt.save(path, {"w": sample("float32", (100, 100))})
    os.truncate(path, int(kept * path.stat().st_size) if kept < 1 else kept)
    with pytest.raises(tfckpt.DataLossError, match=f"{path.name}.*(truncated|empty)"):
        tfckpt.load(path)


def test_a_git_lfs_pointer_is_named(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    with pytest.raises(tfckpt.DataLossError, match="LFS"):
        tfckpt.load(path)


def test_any_damage_is_a_checkpoint_error(format, path):
    values = {"a/w": sample("float32"), "a/w/m": sample("int8"), "b": sample("float64", ())}
    tfckpt.save(path, values, partitions={"a/w": 2})
    sound, rng, refused = path.read_bytes(), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(sound))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            loaded = tfckpt.load(path)
        except tfckpt.CheckpointError as error:
            assert path.name in str(error)
            refused += 1
        else:
            for name in loaded.keys() & values.keys() if format in ("npz", "torch") else ():
                assert_same(loaded[name], values[name])
    assert refused > 20


class FullDisk:
    def __init__(self, stream, room):
        self._stream, self._room = stream, room

    def write(self, data):
        if self._stream.tell() + memoryview(data).nbytes > self._room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return self._stream.write(data)

    def __getattr__(self, name):
        return getattr(self._stream, name)


@pytest.mark.parametrize("room", [0, 300, 3000, 50_000])
def test_a_full_disk_is_a_clean_error(room, path, monkeypatch):
    tfckpt.save(path, {"old": np.eye(2)})
    create = local_staging._LocalStaging.create

    def create_on_full_disk(*arguments, **options):
        file = create(*arguments, **options)
        file.stream = FullDisk(file.stream, room)
        return file

    monkeypatch.setattr(local_staging._LocalStaging, "create", create_on_full_disk)
    with pytest.raises(StorageError, match="No space"):
        tfckpt.save(path, {f"w{number}": np.eye(20) for number in range(30)})
    assert os.listdir(path.parent) == [path.name]
    assert_holds(path, {"old": np.eye(2)})


def test_a_corrupt_source_leaves_no_output(path, samples, tmp_path):
    source = shutil.copytree(samples / "object", tmp_path / "source")
    (data,) = source.glob("*.data-*")
    flip(data, data.read_bytes()[100:120])
    with pytest.raises(tfckpt.DataLossError, match="checksum"):
        tfckpt.convert(source, path)
    assert os.listdir(tmp_path) == ["source"]


def test_urls_work_alike(path):
    url = f"memory://{path.parent.name}/{path.name}"
    values = {"w": sample("float32"), "w/Adam": sample("float16")}
    assert_holds(tfckpt.save(url, values), values)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("m.safetensor", ".safetensors"),
        ("m.SafeTesnors", ".safetensors"),
        ("m.hdf", ".hdf5"),
        ("m.hd5", ".h5"),
        ("m.npy", ".npz"),
        ("m.keras", ".weights.h5"),
        ("m.pb", "format="),
    ],
)
def test_a_near_miss_is_refused_unless_the_format_is_given(name, hint, tmp_path):
    with pytest.raises(InvalidArgumentError, match=hint):
        tfckpt.save(tmp_path / name, {"w": np.eye(2)})
    assert not os.listdir(tmp_path)
    assert_holds(tfckpt.save(tmp_path / name, {"w": np.eye(2)}, format="npz"), {"w": np.eye(2)})


@pytest.mark.parametrize(
    "name", ["model", "model.ckpt", "model.ckpt-5", "run.v2", "a.1.5", "m.tf", "m.tensors", "npz"]
)
def test_other_names_are_v2_prefixes(name, tmp_path):
    tfckpt.save(tmp_path / name, {"w": np.eye(2)})
    assert Path(f"{tmp_path / name}.index").is_file()


@pytest.mark.parametrize("name", ["zeros.npz", "zeros.h5"])
def test_the_error_names_a_setting_that_admits_a_trusted_file(tmp_path, monkeypatch, name):
    import h5py

    monkeypatch.setattr("tfckpt_formats.limits.FREE_EXPANSION_BYTES", 1000)
    zeros = np.zeros(1 << 20, np.float32)
    np.savez_compressed(tmp_path / "zeros.npz", w=zeros)
    with h5py.File(tmp_path / "zeros.h5", "w") as file:
        file.create_dataset("w", data=zeros, compression="gzip")
    with pytest.raises(tfckpt.LimitError, match="TFCKPT_MAX_EXPANSION=") as refusal:
        tfckpt.load(tmp_path / name)
    monkeypatch.setenv("TFCKPT_MAX_EXPANSION", str(refusal.value).rpartition("=")[2].strip("."))
    assert np.array_equal(tfckpt.load(tmp_path / name)["w"], zeros)
    assert tfckpt.verify(tmp_path / name).ok
