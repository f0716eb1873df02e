"""Many files at once, in a process that may open few."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import tfckpt

LIMITED = """
import sys, numpy as np, tfckpt
if sys.platform != "win32":
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
values = {f"t{n}": np.full(4, n, np.float32) for n in range(100)}
"""


def run_limited(folder, program):
    subprocess.run([sys.executable, "-c", LIMITED + program], cwd=folder, check=True)


@pytest.mark.parametrize("name", ["model.ckpt", "model.safetensors"])
@pytest.mark.parametrize("shard_size", [16, 32])
def test_more_shards_than_descriptors(tmp_path, name, shard_size):
    program = f"""
path = tfckpt.save({name!r}, values, max_shard_size={shard_size}, sync=False)
tfckpt.convert(path, path, max_shard_size={shard_size}, force=True, sync=False)
np.testing.assert_equal(tfckpt.load(path, mmap=True), values)
"""
    run_limited(tmp_path, program)


def test_more_checkpoints_than_descriptors(tmp_path):
    program = """
paths = [tfckpt.save(name, {"w": value}, sync=False) for name, value in values.items()]
assert tfckpt.average(paths)["w"][0] == 49.5
"""
    run_limited(tmp_path, program)


def test_a_stored_tensor_pickles_as_the_file_that_it_was_in(tmp_path):
    path = tfckpt.save(tmp_path / "model", {"w": np.arange(4)})
    with tfckpt.load_checkpoint(path) as reader:
        pickled = pickle.dumps(reader["w"])
    assert pickle.loads(pickled)[1:].tolist() == [1, 2, 3]
    tfckpt.save(path, {"w": np.arange(4) + 1})
    with pytest.raises(tfckpt.CheckpointError, match="replaced"):
        pickle.loads(pickled)[1:]
