"""Keys and values that describe a file: safetensors' `__metadata__`, and that of an index."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra, NotKept
from tfckpt_formats.errors import some_of


@dataclass(frozen=True)
class Metadata(Extra):
    entries: Mapping[str, Any]

    title: ClassVar[str]

    def describe(self) -> str:
        return f"{self.title} {some_of(self.entries)}" if self.entries else ""

    def united(self, other: Self) -> list[Extra]:
        both = replace(self, entries={**other.entries, **self.entries})
        if differing := [key for key, value in other.entries.items() if both.entries[key] != value]:
            return [both, NotKept(f"another input's values of {self.title} {some_of(differing)}")]
        return [both]


@dataclass(frozen=True)
class SafetensorsMetadata(Metadata):
    """`safetensors.torch.save_model` records a tied weight as its name and that of its twin."""

    mentioned: Collection[str] = ()  # The tensors whose names are among its keys and values.

    title = "the safetensors metadata"

    def notes_if_kept(self, result: Checkpoint) -> list[str]:
        gone = sorted(name for name in self.mentioned if name not in result.tensors)
        if not gone:
            return []
        return [f"The metadata still names {some_of(gone)}, now renamed or left out."]

    def united(self, other: Self) -> list[Extra]:
        both = replace(self, mentioned={*self.mentioned, *other.mentioned})
        return Metadata.united(both, other)


@dataclass(frozen=True)
class IndexMetadata(Metadata):
    """Without the totals, which are counted anew."""

    counts_parameters: bool = False

    title = "the shard index's metadata"


def extras_of_index(index: Mapping[str, Any]) -> tuple[Extra, ...]:
    known, extras = ["weight_map"], list[Extra]()
    if isinstance(metadata := index.get("metadata"), dict):
        known.append("metadata")
        own = {k: v for k, v in metadata.items() if k not in ("total_size", "total_parameters")}
        extras.append(IndexMetadata(own, "total_parameters" in metadata))
    if others := [key for key in index if key not in known]:
        extras.append(NotKept(f"the shard index's {some_of(others)}"))
    return tuple(extras)
