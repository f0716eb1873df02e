"""The formats: each is one reader and one writer of a `Checkpoint`, imported on first use."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from tfckpt_formats.checkpoint import Checkpoint
from tfckpt_formats.errors import InvalidArgumentError, suggest
from tfckpt_formats.storage import Location, Staging
from tfckpt_formats.stored import StoredTensor


@dataclass(frozen=True)
class Output:
    """Where and how a writer writes."""

    target: Location
    staging: Staging
    max_shard_size: int | None = None
    advance: Callable[[int], None] = lambda done: None  # Told the bytes of each chunk written.


class Reader(Protocol):
    def read(self, location: Location, /, *, verify: bool) -> Checkpoint: ...


class Writer(Protocol):
    def refusal(self, tensor: StoredTensor, /) -> str | None:
        """Why the format cannot hold a tensor, such as "its dtype is bfloat16"."""

    def occupied(self, target: Location, /) -> Location | None:
        """A file that a write to this path would replace."""

    def write(self, checkpoint: Checkpoint, output: Output, /) -> Location:
        """Write and publish, and return the path to open. No tensor has a refusal."""


class Format(NamedTuple):
    name: str
    reading: str  # Modules of this package.
    writing: str | None = None
    suffixes: tuple[str, ...] = ()  # Those that choose it for writing.
    can_shard: bool = False

    def reader(self) -> Reader:
        return cast(Reader, importlib.import_module(f"tfckpt_formats.{self.reading}"))

    def writer(self) -> Writer:
        return cast(Writer, importlib.import_module(f"tfckpt_formats.{self.writing}"))


FORMATS = {
    known.name: known
    for known in (
        Format("v2", "bundle.reading", "bundle.writing", can_shard=True),
        Format("v1", "v1.reading", "v1.writing", can_shard=True),
        Format("frozen", "frozen"),
    )
}
WRITABLE = [known.name for known in FORMATS.values() if known.writing]


def format_to_write(target: Location, name: str | None) -> Format:
    """The format asked for, or that of the suffix. With no known suffix it is a V2 prefix."""
    if name is None:
        lowered = target.name.lower()
        return next((f for f in FORMATS.values() if lowered.endswith(f.suffixes)), FORMATS["v2"])
    if name.lower() not in WRITABLE:
        hint = suggest(name, WRITABLE) or f" The formats are {', '.join(WRITABLE)}."
        raise InvalidArgumentError(f"cannot write the format {name!r}.{hint}")
    return FORMATS[name.lower()]
