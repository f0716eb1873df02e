"""Have a release write `files/VERSION/`. This needs TensorFlow and torch.

usage: python tests/compatibility/write_files.py

It uses whichever tfckpt Python imports, and never replaces the files of a version.
"""

import os
import pickle
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import contents
import tensorflow as tf

import tfckpt
from tfckpt import eager

# Every key of version 1.
RULES = r"""version = 1
names = "key"
separator = "."

[[rule]]
match = 'net'
rename = 'dense/weight'
transpose = true

[[rule]]
match = '(?P<name>rows)'
split = ['\g<name>/top', '\1/rest']
sizes = [4, 6]
reshape = ["d0", 2, -1]
transpose = [1, 0, 2]

[[rule]]
match = 'columns'
split = ['left', 'right']
axis = 1

[[rule]]
concatenate = ['(w)', '(w)/Adam']
rename = '\1/joined'

[[rule]]
match = 'absent'
optional = true

[[rule]]
match = '(?s).*'
drop = true
"""


def write_source(source, scratch):
    """A V2 bundle of several shards, whose order of saving is not that of the names."""
    tensors = contents.tensors_of(source)
    # NumPy has no such types, so TensorFlow writes them.
    theirs = {name: tf.bitcast(tensors[name], dtype) for name, dtype in contents.QUANTIZED.items()}
    if source == "for_hdf5":
        theirs[contents.VARIANT] = tf.raw_ops.TensorListFromTensor(tensor=[1.0], element_shape=-1)
    prefix = f"{scratch}/{source}"
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(theirs),
        shape_and_slices=[""] * len(theirs),
        tensors=list(theirs.values()),
    )
    tensors |= tfckpt.load_checkpoint(prefix)
    tfckpt.save(f"{source}/model", tensors, partitions=contents.PARTITIONS, max_shard_size=256)


def write_checkpoints():
    with tempfile.TemporaryDirectory() as scratch:
        for source in contents.LEFT_OUT:
            write_source(source, scratch)
    for layout in contents.LAYOUTS.values():
        tfckpt.convert(f"{layout.source}/model", layout.file, max_shard_size=layout.max_shard_size)
    tfckpt.save("v1/model", {"rows": contents.TENSORS["rows"]}, format="v1")
    for file in Path().rglob("*"):
        os.utime(file, (contents.MODIFIED, contents.MODIFIED))
    for kind in ("zip", "gztar"):
        shutil.make_archive("models", kind, base_dir="for_npz")


def write_pickles():
    Path("pickles").mkdir()
    # With no current folder, the paths in a pickle stay relative.
    with contents.serving(Path.cwd()) as port, mock.patch("os.getcwd", return_value=""):
        for name, (path, options) in contents.READERS.items():
            path = path.replace(contents.PORT, port)
            with tfckpt.load_checkpoint(path, storage_options=options) as reader:
                pickled = pickle.dumps(reader)
            pickled = pickled.replace(f":{port}".encode(), f":{contents.PORT}".encode())
            Path(f"pickles/{name}.pickle").write_bytes(pickled)
        with tfckpt.load_checkpoint("for_npz/model", verify=False) as reader:
            Path("pickles/unverified.pickle").write_bytes(pickle.dumps(reader, protocol=2))
    values = {
        "tensor": eager.constant(contents.KERNEL),
        "variable": eager.Variable(contents.KERNEL, name="kernel", trainable=False),
        "spec": eager.TensorSpec([None, 3], "bfloat16"),
        "error": tfckpt.DataLossError("the cause"),
    }
    Path("pickles/values.pickle").write_bytes(pickle.dumps(values))


if __name__ == "__main__":
    folder = Path(__file__).resolve().parent / "files" / tfckpt.__version__
    folder.mkdir(parents=True)
    os.chdir(folder)
    write_checkpoints()
    write_pickles()
    Path("rules.toml").write_text(RULES, "utf-8")
    print(f"{Path(tfckpt.__file__).parent} wrote {folder}")
