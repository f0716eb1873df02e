"""The ends of a dtype's range, the largest elements, and the distinct ones."""

from functools import cache
from typing import Any

import numpy as np

from tfckpt.eager.ops.numerics import Array

_SORT_ALL_BELOW = 128  # Longer rows are cut down to their top k before they are sorted.


@cache
def extremes(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The values that nothing is below and nothing is above."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def top_indices(x: Array, k: int) -> Array:
    """Where the k largest of each row are, largest first, and the earlier first among equals."""
    keys = -x if x.dtype.kind == "f" else ~x
    if 0 < k < x.shape[-1] >= _SORT_ALL_BELOW:
        chosen = keys <= np.partition(keys, k - 1)[..., k - 1 : k]
        if (chosen.sum(-1) == k).all():  # No tie at the edge.
            places = chosen.nonzero()[-1].reshape(*x.shape[:-1], k)
            order = np.take_along_axis(keys, places, -1).argsort(kind="stable")
            return np.take_along_axis(places, order, -1)
    return keys.argsort(kind="stable")[..., :k]


def first_appearances(keys: list[Any]) -> tuple[Array, Array]:
    """Where each distinct key first appears, and for every key the number of its kind."""
    firsts: dict[Any, int] = {}
    places = np.array([firsts.setdefault(key, place) for place, key in enumerate(keys)], np.intp)
    distinct = np.array(list(firsts.values()), np.intp)
    return distinct, distinct.searchsorted(places)
