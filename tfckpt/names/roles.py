"""What each tensor is for: a weight, optimizer state, a moving average, or bookkeeping."""

import re
from collections.abc import Container
from typing import Literal, TypeAlias

from tfckpt.names.optimizer_state import EMA_SUFFIX, optimizer_keys
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import CheckpointError

Role: TypeAlias = Literal["weight", "optimizer", "average", "other"]

# Counters and settings that some programs keep as floats, or as vectors of one element.
_RECORD = re.compile(
    r"(?:.*[/._])?(?:steps?|epochs?|iter(?:ations?)?|counter|learning_rate|lr)"
    r"(?:_\d+)?(?::0)?|(?:.*/)?metrics/.*",
    re.DOTALL | re.IGNORECASE,
)


def optimizer_keys_if_readable(checkpoint: Checkpoint) -> set[str]:
    try:
        return optimizer_keys(checkpoint)
    except CheckpointError:  # The object graph lies in a data file, which a listing can do without.
        return set()


def role_of(tensor: StoredTensor, optimizer: Container[str]) -> Role:
    """`optimizer` has the keys of optimizer state."""
    if tensor.name in optimizer:
        return "optimizer"
    if tensor.name.endswith(EMA_SUFFIX):
        return "average"
    is_count = not tensor.shape and not (tensor.dtype.is_floating or tensor.dtype.is_complex)
    is_record = tensor.size == 1 and _RECORD.fullmatch(tensor.name.removesuffix(VARIABLE_VALUE))
    return "other" if is_count or is_record or not tensor.dtype.size else "weight"
