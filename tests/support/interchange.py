"""What the tests of the non-TensorFlow formats share."""

from pathlib import Path

import numpy as np

import tfckpt
from tfckpt_formats import dtypes
from tfckpt_formats.core.slices import ArraySlice
from tfckpt_formats.core.stored_tensor import StoredTensor


def sample(dtype_name, shape=(4, 3), seed=0):
    """Seeded values of any dtype but string."""
    dtype = dtypes.as_dtype(dtype_name)
    numbers = np.random.default_rng(seed).uniform(0, 100, shape)
    with np.errstate(invalid="ignore"):  # The narrow integers wrap around.
        return np.asarray(numbers).astype(dtype.numpy)


def typed(dtype_name, value):
    """A tensor of a dtype that NumPy cannot tell, such as qint8."""
    dtype = dtypes.as_dtype(dtype_name)
    return StoredTensor("t", dtype, value.shape, [ArraySlice("t", dtype, (0,) * value.ndim, value)])


def strings(*items):
    return np.array(items, object)


def assert_same(got, wanted):
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    if wanted.dtype == object:
        assert got.tolist() == wanted.tolist()
    else:
        assert got.tobytes() == wanted.tobytes()


def assert_holds(path, wanted):
    loaded = tfckpt.load(path)
    assert loaded.keys() == wanted.keys()
    for name, value in wanted.items():
        assert_same(loaded[name], value)


def files_of(prefix):
    """The content of a bundle's files, by suffix."""
    prefix = Path(prefix)
    files = [*prefix.parent.glob(f"{prefix.name}.data-*"), Path(f"{prefix}.index")]
    return {file.name.removeprefix(prefix.name): file.read_bytes() for file in files}


def flip(path, found):
    """Change a bit in the middle of the first place where some bytes are."""
    content = bytearray(Path(path).read_bytes())
    content[content.index(found) + len(found) // 2] ^= 1
    Path(path).write_bytes(content)
