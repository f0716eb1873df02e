"""A TensorFlow checkpoint's graph lies in other files: a `.meta`, or a SavedModel around it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import Location


@dataclass(frozen=True, eq=False)
class GraphBeside(Extra):
    """Where to look for those. Only a write looks, and says what becomes of them."""

    prefix: Location
    meta: Location
    tensors: Mapping[str, StoredTensor]  # As such a graph expects them.

    def describe(self) -> str:
        return ""

    def united(self, other: Self) -> list[Extra]:
        is_same_model = self.tensors.keys() == other.tensors.keys()
        return [self] if is_same_model else [self, other]
