"""Teaching Dask to send arrays of `float8_e5m2`.

Dask sends a dtype as its short name, unless it is of NumPy's catch-all kind. This one calls itself
a float, "<f1", which the other end cannot look up. Only the sender needs to know better.
"""

import pickle
from typing import Any

import numpy as np
from distributed.protocol import dask_serialize
from distributed.protocol.numpy import serialize_numpy_ndarray

_USER_DEFINED = 2  # Of `dtype.isbuiltin`.
_PICKLED = 1  # Dask's tag for a dtype that is not sent by name.


def _serialize(array: Any, context: Any = None) -> Any:
    header, frames = serialize_numpy_ndarray(array, context)
    if array.dtype.isbuiltin == _USER_DEFINED and "dtype" in header:
        header["dtype"] = _PICKLED, pickle.dumps(array.dtype)
    return header, frames


def register() -> None:
    dask_serialize.register(np.ndarray)(_serialize)
