"""A lone .npy file, whose layout `npz.py` shows. It is no checkpoint, since it names nothing."""

import numpy as np
from numpy.lib import format as npy

from tfckpt_formats import dtypes
from tfckpt_formats.core.file_slice import require_range
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import CheckpointError, DataLossError, UnsupportedError
from tfckpt_formats.interchange.common.contents import counts
from tfckpt_formats.interchange.common.strided import slice_at, strides_of
from tfckpt_formats.interchange.npz import parsed_header
from tfckpt_formats.storage import File

_MOST_HEADER_BYTES = 1 << 14


def read_npy(file: File) -> StoredTensor | Array:
    """Numbers stay in the file until they are read. Text is read now."""
    try:
        header = parsed_header(file.read(0, min(file.size, _MOST_HEADER_BYTES)))
        shape, stored = counts(header.shape, "its shape"), header.dtype
    except CheckpointError:
        raise
    except Exception as error:  # NumPy lets through whatever Python's tokenizer and parser raise.
        raise DataLossError(f"{file.path}: this is not a .npy file ({error!s:.100})") from None
    if stored.hasobject:
        raise UnsupportedError(
            f"{file.path}: it holds pickled objects, and unpickling could run code. "
            "Save strings with a dtype of S or U."
        )
    size = int(np.prod(shape, dtype=object)) * max(stored.itemsize, 1)
    require_range(file, header.size + size, file.path)
    if stored.kind in "SU":
        text: Array = npy.read_array(file.stream())
        return text
    dtype = dtypes.from_numpy(stored)
    strides = strides_of(shape[::-1])[::-1] if header.fortran_order else strides_of(shape)
    part = slice_at(file.path, dtype, shape, strides, file, header.size, stored.byteorder == ">")
    return StoredTensor(file.path, dtype, shape, [part], file.path)
