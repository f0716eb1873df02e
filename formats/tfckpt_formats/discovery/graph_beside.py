"""A TensorFlow checkpoint's graph lies in other files: a `.meta`, or a SavedModel around it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.storage import Location


@dataclass(frozen=True, eq=False)
class GraphBeside(Extra):
    """Where to look for those. A write says what becomes of them, and tables consult them."""

    prefix: Location
    meta: Location
    tensors: Mapping[str, StoredTensor]  # As such a graph expects them.
    keys: Mapping[str, str] | None = None  # After a rename: the key there of each new name.

    def stored_name(self, name: str) -> str:
        """What the graph calls the tensor that has this name now."""
        return name if self.keys is None else self.keys.get(name, "")

    def renamed(self, names: Mapping[str, str]) -> Self:
        return replace(self, keys={new: self.stored_name(old) for old, new in names.items()})

    def describe(self) -> str:
        return ""

    def united(self, other: Self) -> list[Extra]:
        is_same_model = self.tensors.keys() == other.tensors.keys()
        return [self] if is_same_model else [self, other]
