"""Each command gives, for URLs, what it gives for the same files on a disk."""

import json
import shutil

import numpy as np
import pytest

import tfckpt
from tfckpt import eager

READING = [
    "ls ROOT/object --json",
    "show ROOT/v1 embedding --json",
    "inspect --file_name ROOT/v2/model.ckpt-300",
    "verify ROOT/v2 --json",
    "verify ROOT/v1 --json",
    "stats ROOT/v2 --all-steps --json",
    "diff ROOT/v2/model.ckpt-100 ROOT/v2 --json",
    "signatures ROOT/saved_model --json",
    "run ROOT/saved_model --input ids=ROOT/ids.npy --json",
    "run ROOT/v2/model.ckpt-300.meta --input ids:0=ROOT/ids.npy --fetch logits:0 --json",
]
WRITING = [
    "convert ROOT/object ROOT/out/m.safetensors --max-shard-size 4KB",
    "convert ROOT/v1 ROOT/out/m --partition embedding=2",
    "average ROOT/v2 --last 2 -o ROOT/out/m",
    "merge ROOT/v1 ROOT/data.npz -o ROOT/out/m",
    "salvage ROOT/v2 ROOT/out/m",
    "port ROOT/saved_model ROOT/out/m.safetensors --to torch",
    "run ROOT/saved_model --input ids=ROOT/ids.npy -o ROOT/out/m.safetensors",
    "report ROOT/v2 --against ROOT/v1 -o ROOT/out/page.html",
]


def outcome(cli, line, root, flags=()):
    result = cli(*(word.replace("ROOT", str(root)) for word in line.split()), *flags)
    assert result.exit_code < 2, result.output
    return result.exit_code, result.stdout.replace(str(root), "ROOT")


@pytest.mark.parametrize("line", READING)
def test_a_command_reads_urls(served, cli, samples, line):
    shutil.copytree(samples, served.folder, dirs_exist_ok=True)
    assert outcome(cli, line, served.url, served.flags) == outcome(cli, line, served.folder)


@pytest.mark.parametrize("line", WRITING)
def test_a_command_writes_urls(s3, cli, samples, tmp_path, line):
    for folder in (s3.folder, tmp_path):
        shutil.copytree(samples, folder, dirs_exist_ok=True)
    outcome(cli, line, s3.url, s3.flags)
    outcome(cli, line, tmp_path)
    there, here = (
        {path.name: path.read_bytes() for path in (root / "out").rglob("*") if path.is_file()}
        for root in (s3.folder, tmp_path)
    )
    assert there.keys() == here.keys()
    assert there == here or b"s3://" in there["page.html"]


@pytest.mark.parametrize("damaged", ["index", "data-00001-of-00002"])
@pytest.mark.parametrize("keep", [None, 900])
def test_damage_is_diagnosed_as_on_a_disk(served, cli, samples, damaged, keep):
    shutil.copytree(samples / "v2", served.folder, dirs_exist_ok=True)
    file = served.folder / f"model.ckpt-300.{damaged}"
    file.unlink() if keep is None else file.write_bytes(file.read_bytes()[:keep])
    line = "verify ROOT/model.ckpt-300 --json"
    there, here = (
        json.loads(outcome(cli, line, *where)[1].replace("Upload", "Copy or download"))
        for where in ((served.url, served.flags), (served.folder,))
    )
    assert there == here and here["faults"]


@pytest.mark.parametrize("suffix", [".h5", ".npz", ".pt"])
def test_other_formats_go_both_ways(s3, samples, suffix, request):
    if suffix == ".pt":
        request.getfixturevalue("torch")
    tfckpt.convert(samples / "v1", f"{s3.url}/m{suffix}", storage_options=s3.options)
    loaded = tfckpt.load(f"{s3.url}/m{suffix}", mmap=True, storage_options=s3.options)
    np.testing.assert_equal(loaded, tfckpt.load(samples / "v1"))


def test_variables_and_models_are_loaded_and_saved(s3, samples, tmp_path):
    shutil.make_archive(s3.folder / "hub", "gztar", samples / "saved_model")
    ids, options = np.load(samples / "ids.npy"), {"storage_options": s3.options}
    tfckpt.load_model(f"{s3.url}/hub.tar.gz", **options).save(f"{s3.url}/copy", **options)
    weights = eager.load(f"{s3.url}/copy", **options)
    tfckpt.save(f"{s3.url}/copy", weights, **options)
    there, here = (
        tfckpt.load_model(path).signatures["serving_default"](ids=ids)["logits"].numpy()
        for path in (s3.folder / "copy", samples / "saved_model")
    )
    np.testing.assert_array_equal(there, here)
