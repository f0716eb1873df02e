"""The formats: each is one reader and one writer of a `Checkpoint`, imported on first use."""

import importlib
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, cast

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, suggest
from tfckpt_formats.storage import Location, Staging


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
        Format("v2", "v2.read", "v2.write", can_shard=True),
        Format("v1", "v1.read", "v1.write", can_shard=True),
        Format("hdf5", "interchange.hdf5.read", "interchange.hdf5.write", (".h5", ".hdf5")),
        Format("npz", "interchange.npz", "interchange.npz", (".npz",)),
        Format(
            "safetensors",
            "interchange.safetensors",
            "interchange.safetensors",
            (".safetensors", ".safetensors.index.json"),
            can_shard=True,
        ),
        Format(
            "torch",
            "interchange.torch.read",
            "interchange.torch.write",
            (".pt", ".pth", ".bin", ".pt.index.json", ".pth.index.json", ".bin.index.json"),
            can_shard=True,
        ),
        Format("keras", "interchange.hdf5.keras_archive"),
        Format("index", "interchange.sharded.read"),  # It opens as the format of its shards.
        Format("frozen", "graphs.frozen"),
    )
}
WRITABLE = [known.name for known in FORMATS.values() if known.writing]

# Whoever types one of these wants no V2 prefix. Misspellings of the longer suffixes are found too.
_NEAR_MISSES = {
    **dict.fromkeys((".hd5", ".hf5", ".he5", ".h5py", ".h5f", ".5h"), ".h5"),
    **dict.fromkeys((".npy", ".nzp", ".numpy"), ".npz"),
    **dict.fromkeys((".st", ".sft", ".safe"), ".safetensors"),
    **dict.fromkeys((".torch", ".pytorch", ".pht", ".pkl", ".pickle"), ".pt"),
    ".keras": ".weights.h5",
}
_OFTEN_MISSPELLED = (".safetensors", ".hdf5", ".npz")
_NOT_WRITTEN = (".pb", ".pbtxt", ".json", ".onnx", ".tflite", ".gguf", ".zip", ".gz", ".tar")


def format_to_write(target: Location, name: str | None) -> Format:
    """The format asked for, or that of the suffix. With no known suffix it is a V2 prefix."""
    if name is None:
        lowered = target.name.lower()
        chosen = next((f for f in FORMATS.values() if lowered.endswith(f.suffixes)), None)
        if chosen is None:
            _refuse_near_miss(target)
        return chosen or FORMATS["v2"]
    if name.lower() not in WRITABLE:
        hint = suggest(name, WRITABLE) or f" The formats are {', '.join(WRITABLE)}."
        raise InvalidArgumentError(f"cannot write the format {name!r}.{hint}")
    return FORMATS[name.lower()]


def _refuse_near_miss(target: Location) -> None:
    import difflib

    suffix = posixpath.splitext(target.name.lower())[1]
    close = difflib.get_close_matches(suffix, _OFTEN_MISSPELLED, 1, 0.82)
    meant = _NEAR_MISSES.get(suffix) or next(iter(close), None)
    if meant or suffix in _NOT_WRITTEN:
        hint = f"Did you mean {meant}?" if meant else "It writes .safetensors, .h5, .npz and .pt."
        raise InvalidArgumentError(
            f"{target}: tfckpt writes no {suffix} files. {hint} "
            f"To keep this name, say which --format: {', '.join(WRITABLE)}."
        )
