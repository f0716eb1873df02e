"""What new rows hold: the mean row in a weight, and in a slot what lets training go on."""

import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tfckpt.names.globs import variable_names_if_readable
from tfckpt.names.optimizer_state import optimizer_keys
from tfckpt.names.slots import companions
from tfckpt_formats.core.boxes import Box, cut_in_order
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import CHUNK_BYTES, allocate
from tfckpt_formats.core.stored_tensor import StoredTensor

_USUAL_ACCUMULATOR = 0.1
# Adagrad and FTRL divide by the root of these sums. TF1 numbers an optimizer's slots in turn.
_ACCUMULATOR = re.compile(
    r"/(Adagrad|ProximalAdagrad)(_\d+)?$|/Ftrl(_\d*[02468])?$|/AdagradDA_\d*[13579]$"
    r"|(?<!gradient)[/_]accumulator(:0)?$|(^|/)accumulator/|/accum$"
)
_STARTS_AT_ONE = re.compile(r"/RMSProp$")  # TF1's mean square.
_COPY_OF_WEIGHT = re.compile(r"schedule_free_adam_w(_\d+)?/.*_momentum$")
_NAMELESS = re.compile(r"/\d+$")  # As in Keras's own files: optimizer/vars/2.
_WITHOUT_ACCUMULATOR = re.compile(r"adam|adadelta|adafactor|lamb|lion|muon|rmsprop|sgd", re.I)


class NewRows:
    def __init__(self, checkpoint: Checkpoint) -> None:
        averages = {each.key for each in companions(checkpoint) if each.is_average}
        self.slots = optimizer_keys(checkpoint) - averages
        self._names = variable_names_if_readable(checkpoint)
        self._extras = checkpoint.extras

    def _may_accumulate(self, name: str) -> bool:
        """Of a slot that has only a number, the optimizer's name may tell that it does not."""
        owners = (extra.name_of_owner(name) for extra in self._extras)
        return bool(_NAMELESS.search(name)) and not any(map(_WITHOUT_ACCUMULATOR.search, owners))

    def of(self, tensor: StoredTensor) -> Callable[[], Array]:
        """A function that gives the new row. It reads the tensor at most once."""
        name = self._names.get(tensor.name) or tensor.name.removesuffix(VARIABLE_VALUE)
        compute: Callable[[StoredTensor], Array]
        if tensor.name not in self.slots or _COPY_OF_WEIGHT.search(name):
            compute = _mean_row
        elif tensor.dtype.is_floating and _ACCUMULATOR.search(name):
            compute = partial(_least_row, otherwise=_USUAL_ACCUMULATOR)
        elif tensor.dtype.is_floating and self._may_accumulate(name):
            compute = partial(_least_row, otherwise=0)
        else:
            return cache(partial(_filled, tensor, 1 if _STARTS_AT_ONE.search(name) else 0))
        for part in tensor.slices:
            part.expect_rereading()  # For the new row, and for the copy.
        return cache(partial(compute, tensor))


def _filled(tensor: StoredTensor, value: float) -> Array:
    return np.broadcast_to(np.array(value, tensor.dtype.numpy), tensor.shape[1:])


def _least_row(tensor: StoredTensor, otherwise: float) -> Array:
    """A sum of squares only grows, so its least value is where it started, or near that."""
    least = np.inf
    for chunk in (chunk for part in tensor.slices for chunk in part.chunks()):
        least = min(least, float(np.fmin.reduce(chunk)))
        if least <= 0:
            break
    return _filled(tensor, least if 0 < least < np.inf else otherwise)


def _mean_row(tensor: StoredTensor) -> Array:
    """A band of columns at a time, since the sums are wider than the values."""
    row = allocate(tensor.shape[1:], tensor.dtype, tensor.name)
    wide = np.complex128 if tensor.dtype.is_complex else np.float64
    exact = tensor.dtype.is_floating or tensor.dtype.is_complex
    most = CHUNK_BYTES // tensor.dtype.size
    for columns in cut_in_order(Box.whole(row.shape), most):
        band = Box((0, *columns.start), (tensor.shape[0], *columns.shape))
        windows = map(tensor.read, cut_in_order(band, most))
        mean = sum(window.sum(axis=0, dtype=wide) for window in windows) / tensor.shape[0]
        columns.view_of(row)[...] = np.asarray(mean if exact else np.rint(mean)).astype(row.dtype)
    return row
