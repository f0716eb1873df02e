"""Making, reading and comparing small checkpoints in tests."""

import json
from pathlib import Path

import numpy as np

import tfckpt

CORPUS = Path(__file__).resolve().parents[3] / "shared" / "corpus"
VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def case_names(*folders, having="expected.json"):
    """Cases for `parametrize`; one stand-in where the corpus is absent, so that a skip shows."""
    found = [path for folder in folders for path in sorted((CORPUS / folder).glob(f"*/{having}"))]
    return [f"{path.parents[1].name}/{path.parent.name}" for path in found] or ["absent"]


def case_of(corpus, name):
    expected = json.loads((corpus / name / "expected.json").read_text())
    return f"{corpus / name}/{expected.get('checkpoint') or expected['file']}", expected


def tf_save(tf, path, pieces, version="v2"):
    """Have TensorFlow save (name, slice text, value) pieces, or a dict of whole tensors."""
    if isinstance(pieces, dict):
        pieces = [(name, "", value) for name, value in pieces.items()]
    names, places, values = map(list, zip(*pieces, strict=True))
    if version == "v2":
        tf.raw_ops.SaveV2(
            prefix=str(path), tensor_names=names, shape_and_slices=places, tensors=values
        )
    else:
        tf.raw_ops.SaveSlices(
            filename=str(path), tensor_names=names, shapes_and_slices=places, data=values
        )
    return str(path)


def tf_load(tf, path):
    """Everything, through TensorFlow's restore op."""
    dtypes = tf.train.load_checkpoint(str(path)).get_variable_to_dtype_map()
    values = tf.raw_ops.RestoreV2(
        prefix=str(path),
        tensor_names=list(dtypes),
        shape_and_slices=[""] * len(dtypes),
        dtypes=list(dtypes.values()),
    )
    return {
        name: np.array(value.numpy(), object if value.dtype == tf.string else None)
        for name, value in zip(dtypes, values, strict=True)
    }


def content(value):
    value = np.asarray(value)
    return value.dtype, value.shape, value.tolist() if value.dtype == object else value.tobytes()


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name in expected:
        assert content(found[name]) == content(expected[name]), name


def boxes(path, name):
    with tfckpt.load_checkpoint(path) as reader:
        return [(part.start, part.shape) for part in reader[name].slices]


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def flip(path, at):
    data = bytearray(Path(path).read_bytes())
    data[at] ^= 1
    Path(path).write_bytes(data)
