"""Telling a weight that blew up from one that is learning.

A weight's usual norm is the median of its norms so far. It has blown up once it has a hundred times
that, or a NaN, and the blow-up dates from the first of the high steps that lead there.
"""

import math
import re
from bisect import insort
from collections.abc import Container, Sequence

from tfckpt.names.roles import role_of
from tfckpt_formats.core.stored_tensor import StoredTensor

_BLOWN_UP, _HIGH = 100, 5  # Times the usual norm.
# Weights that start near zero grow a hundredfold in health, so values count as at least this large.
_LEAST_IN_MATRIX, _LEAST_IN_VECTOR = 0.01, 1.0
# These follow the data, whatever its scale.
_STATISTIC = re.compile(r"(?:^|[/._])(?:mean|var|variance)(?:$|[/:])")


def least_usual_norm(tensor: StoredTensor, optimizer: Container[str]) -> float | None:
    """None for a tensor that may grow without harm, such as a counter or an optimizer's sums."""
    if not (tensor.shape and (tensor.dtype.is_floating or tensor.dtype.is_complex)):
        return None
    if role_of(tensor, optimizer) != "weight" or _STATISTIC.search(tensor.name):
        return None
    is_matrix = sum(length > 1 for length in tensor.shape) > 1
    return (_LEAST_IN_MATRIX if is_matrix else _LEAST_IN_VECTOR) * math.sqrt(tensor.size)


def blow_up_in(norms: Sequence[float | None], least_usual: float) -> tuple[int, int] | None:
    """The positions of the last good norm and of the first bad one."""
    earlier: list[int] = []  # Steps at which it is still all zeros say nothing of its usual size.
    in_order: list[float] = []
    for position, norm in enumerate(norms):
        if not norm:
            continue
        if in_order:
            usual = max(in_order[(len(in_order) - 1) // 2], least_usual)
            if not norm < _BLOWN_UP * usual:
                first = position
                while (norms[earlier[-1]] or 0) >= _HIGH * usual:
                    first = earlier.pop()
                return (earlier[-1], first) if first < position or math.isfinite(norm) else None
        if not math.isfinite(norm):
            return None
        earlier.append(position)
        insort(in_order, norm)
    return None
