"""The values of a V1 slice. What decodes must survive being encoded again."""

import numpy as np

from tfckpt_formats import dtypes
from tfckpt_formats.v1.tensor_proto import FIELDS, decode_values, encode_values

DTYPES = [dtypes.as_dtype(name) for name in FIELDS]


def seeds():
    for number, dtype in enumerate(DTYPES):
        value = np.array([b"a", b"", b"bc"], object) if dtype is dtypes.string else [1, 0, -300]
        pieces = encode_values([np.asarray(value).astype(dtype.numpy)], dtype)
        yield bytes([number, 3]) + b"".join(pieces)


def exercise(data):
    number, count = data[:2].ljust(2, b"\0")
    dtype = DTYPES[number % len(DTYPES)]
    value = decode_values(data[2:], dtype, (count,))
    assert (value.shape, value.dtype) == ((count,), dtype.numpy)
    again = decode_values(b"".join(encode_values([value], dtype)), dtype, (count,))
    assert np.array_equal(again, value) or again.tobytes() == value.tobytes()
