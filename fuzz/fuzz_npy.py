"""A `.npy` file. The members of a `.npz` go through the same parser."""

import io

import numpy as np
from scaffolding import scratch, use_fully


def seeds():
    for array in (np.ones((2, 3), ">f4", order="F"), np.array(["hi", ""]), np.int8(3)):
        np.save(stream := io.BytesIO(), array)
        yield stream.getvalue()


def exercise(data):
    scratch("array.npy").write_bytes(data)
    use_fully(scratch("array.npy"))
