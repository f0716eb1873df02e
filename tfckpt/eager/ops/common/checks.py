"""Checks of a kernel's inputs. Each raises a ValueError, to which the op's name is added."""

from typing import Any

import numpy as np

from tfckpt.eager.opdef.specs import Array, TensorSpec


def scalar(value: Array, name: str) -> Any:
    if value.size != 1:
        raise ValueError(f"{name} must be a scalar, not of shape {list(value.shape)}")
    return value.item()


def require_rank(value: Array | TensorSpec, rank: int, name: str) -> None:
    if value.shape is not None and len(value.shape) != rank:
        raise ValueError(f"{name} must have rank {rank}, not the shape {list(value.shape)}")


def require_below(indices: Array, bound: Any, name: str) -> None:
    """Refuse indices outside [0, bound), where NumPy would count from the end."""
    outside = indices.astype(np.uint64) >= bound
    if np.count_nonzero(outside):
        first = indices[np.nonzero(outside)[0][0]] if indices.ndim else indices
        raise ValueError(f"{name} has {first.tolist()}, out of bounds for {np.ravel(bound)}")
