import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support.interchange import assert_holds, assert_same, files_of, sample, typed
from support.platforms import needs_posix
from tfckpt_formats.errors import StorageError, UnsupportedError

FLOATS = ["float16", "bfloat16", "float32", "float64", "complex64"]
EIGHT_BITS = ["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"]
INTEGERS = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]


def weights(seed=0, layers=4):
    return {f"layer{n}.w": sample("float32", (10, 10), seed + n) for n in range(layers)}


def handmade(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(begin=0, end=4, shape=(1,), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def test_the_official_library_agrees_both_ways(safetensors, torch, tmp_path):
    from safetensors.torch import load_file, save_file

    values = {name: sample(name, (3, 5)) for name in (*INTEGERS, *EIGHT_BITS, *FLOATS)}
    values["transposed"] = sample("float32").T
    theirs = load_file(tfckpt.save(tmp_path / "ours.safetensors", values))
    for name, value in values.items():
        assert theirs[name].dtype == getattr(torch, value.dtype.name)
        assert theirs[name].view(torch.uint8).numpy().tobytes() == value.tobytes()
    save_file(theirs, tmp_path / "theirs.safetensors")
    assert_holds(tmp_path / "theirs.safetensors", values)


def test_the_object_graph_is_no_tensor_to_others(safetensors, samples, tmp_path):
    from safetensors.numpy import load_file

    tfckpt.convert(samples / "object", tmp_path / "m.safetensors")
    assert_holds(samples / "object", load_file(tmp_path / "m.safetensors"))


def test_stale_metadata_misleads_nothing(safetensors, tmp_path):
    from safetensors.numpy import load_file, save_file

    path = tmp_path / "m.safetensors"
    values = {"grown": np.eye(4), "gone": np.eye(4), "q": typed("qint8", np.int8([1, 2]))}
    tfckpt.save(path, values | {"raw\udcff": np.eye(1)}, partitions={"g*": 2})
    metadata = safetensors.safe_open(path, "np").metadata()
    changed = {"grown": np.eye(6), "q": np.float32([1, 2]), "new": np.ones(2)}
    save_file({"raw%FF": load_file(path)["raw%FF"]} | changed, path, metadata)
    assert_holds(path, changed | {"raw\udcff": np.eye(1)})
    assert not tfckpt.load_checkpoint(path)["grown"].partitioned


@pytest.mark.parametrize("size", [None, 20_000])
def test_transformers_agrees_both_ways(size, transformers, torch, tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 50}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model = transformers.BertModel(config)
    model.save_pretrained(tmp_path / "theirs", max_shard_size=size or "1GB")
    config.save_pretrained(tmp_path / "ours")
    tfckpt.convert(tmp_path / "theirs", tmp_path / "ours/model.safetensors", max_shard_size=size)
    assert (tmp_path / "ours/model.safetensors.index.json").exists() == bool(size)
    loaded = transformers.BertModel.from_pretrained(tmp_path / "ours").state_dict()
    assert all(torch.equal(loaded[name], value) for name, value in model.state_dict().items())


def test_listing_imports_no_numpy(tmp_path):
    tfckpt.save(tmp_path / "m.safetensors", weights(), max_shard_size=500, partitions={"*": 2})
    script = f"""import sys, tfckpt
assert len(tfckpt.list_variables({str(tmp_path)!r})) == 4 and "numpy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        (b"{", 0, "JSON"),
        (b"[" * 100_000, 0, "JSON"),
        (b'{"\xff":1}', 0, "JSON"),
        (b'{"w":1,"w":2}', 0, "'w' twice"),
        ([], 0, "not a JSON object"),
        ({"__metadata__": [1]}, 0, "metadata"),
        ({"w": 3}, 0, "'w'.*no dtype"),
        ({"w": entry(shape=[-1])}, 4, "shape of tensor 'w'"),
        ({"w": entry(shape=[1.0])}, 4, "shape of tensor 'w'"),
        ({"w": entry(shape=[1] * 65)}, 4, "limit"),
        ({"w": entry(shape=[2**62, 4])}, 4, "'w'.*cannot hold"),
        ({"w": entry(end=2**42, shape=[2**40])}, 4, "'w'.*truncated"),
        ({"w": entry(), "v": entry()}, 4, "overlaps"),
        ({"w": entry(4, 8)}, 8, "'w' comes after a gap"),
        ({"w": entry()}, 9, "5 bytes follow"),
        ({"w": entry(dtype="F8_E8M0", shape=[4])}, 4, "'w'.*f8_e8m0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_header_is_named(header, size, cause, tmp_path):
    with pytest.raises(tfckpt.CheckpointError, match=f"bad.safetensors.*{cause}"):
        tfckpt.load(handmade(tmp_path / "bad.safetensors", header, bytes(size)))


def test_the_tensors_before_a_cut_stay_usable(tmp_path):
    path = handmade(tmp_path / "m.safetensors", {"a": entry(), "b": entry(4, 8)}, bytes(6))
    assert_same(tfckpt.load_checkpoint(path).get_tensor("a"), np.float32([0]))


def test_shards_keep_the_whole_layout(samples, tmp_path):
    tfckpt.convert(samples / "v2", tmp_path / "m.safetensors", max_shard_size=5000)
    tfckpt.convert(tmp_path / "m.safetensors", tmp_path / "back")
    assert files_of(tmp_path / "back") == files_of(samples / "v2/model.ckpt-300")


def test_a_save_leaves_no_file_of_the_one_before(tmp_path):
    for seed, (size, files) in enumerate([(400, 5), (400, 5), (800, 3), (None, 1), (800, 3)]):
        tfckpt.save(tmp_path / "m.safetensors", weights(seed), max_shard_size=size)
        assert len(os.listdir(tmp_path)) == files
        assert_holds(tmp_path, weights(seed))


@pytest.mark.parametrize("call", ["replace", "link", "fsync"])
def test_replacing_shards_is_atomic(call, tmp_path, monkeypatch):
    path, real = tmp_path / "m.safetensors", getattr(os, call)
    for fatal in count():
        index = tfckpt.save(path, weights(0), max_shard_size=800)
        assert len(os.listdir(tmp_path)) == 3
        calls = count()

        def failing(*arguments, calls=calls, fatal=fatal):
            if next(calls) == fatal:
                raise OSError(5, "Input/output error")
            return real(*arguments)

        with monkeypatch.context() as patched:
            patched.setattr(os, call, failing)
            try:
                tfckpt.save(path, weights(9), max_shard_size=800)
                break
            except StorageError:
                is_old = np.array_equal(tfckpt.load(index)["layer0.w"], weights(0)["layer0.w"])
                assert_holds(index, weights(0 if is_old else 9))
    assert fatal >= 2


@pytest.mark.parametrize(
    "name", ["../m.safetensors", "/m.safetensors", "a/../../m", "..\\m", "C:m", "file:///m"]
)
def test_a_shard_outside_the_folder_is_refused(name, tmp_path):
    index = tmp_path / "m.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"w": name}}))
    with pytest.raises(UnsupportedError, match="outside its folder"):
        tfckpt.load(index)


@needs_posix("symbolic links")
def test_a_model_cache_of_symlinks_reads(tmp_path):
    tfckpt.save(tmp_path / "blobs/m.safetensors", weights(), max_shard_size=400)
    (tmp_path / "snapshot").mkdir()
    for name in os.listdir(tmp_path / "blobs"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert_holds(tmp_path / "snapshot", weights())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_saved_on_windows_reads(encoding, tmp_path):
    index = Path(tfckpt.save(tmp_path / "m.safetensors", weights(), max_shard_size=400))
    index.write_text(index.read_text(), encoding, newline="\r\n")
    assert_holds(index, weights())


def test_a_missing_or_foreign_shard_is_named(tmp_path):
    index = tfckpt.save(tmp_path / "m.safetensors", weights(), max_shard_size=800)
    shard = tmp_path / "m-00002-of-00002.safetensors"
    tfckpt.save(shard, {"other": np.eye(2)})
    with pytest.raises(tfckpt.DataLossError, match=f"{shard.name}.*layer2.w"):
        tfckpt.load(index)
    shard.unlink()
    with pytest.raises(tfckpt.NotFoundError, match=shard.name):
        tfckpt.load(index)


def test_only_our_own_shards_are_deleted(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "m.safetensors.index.json").write_text('{"weight_map": {"w": "notes.txt"}}')
    tfckpt.save(tmp_path / "m.safetensors", weights())
    assert sorted(os.listdir(tmp_path)) == ["m.safetensors", "notes.txt"]
