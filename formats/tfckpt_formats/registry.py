"""The formats: each is one reader and one writer of a `Checkpoint`, imported on first use."""

from __future__ import annotations

import importlib
import posixpath
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import notes_on
from tfckpt_formats.core.protocols import (
    IncrementalWriter,
    Output as Output,
    Reader,
    ShardPlan,
    SliceWriter,
    Writer,
)
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, option, suggest
from tfckpt_formats.storage import Location

if TYPE_CHECKING:
    from tfckpt_formats.keras_model.description import KerasModel
    from tfckpt_formats.recovery.remains import Remains


class Format(NamedTuple):
    """A format's traits, and where its code is: `module` or `module:name`, in this package."""

    name: str
    reading: str
    writing: str | None = None
    suffixes: tuple[str, ...] = ()  # Those that choose it for writing.
    can_shard: bool = False
    has_checksums: bool = False  # A changed value is noticed.
    is_tensorflow: bool = False  # TensorFlow restores it, and a state file can list it.
    is_bundle: bool = False  # It is a prefix of several files, as a SavedModel's variables are.
    is_slice_table: bool = False  # Each file lists its own slices, and a pattern unites files.
    is_converted: bool = False  # A converter made it for inference, with new names and layouts.
    is_one_array: bool = False  # Its tensor has no name but the file's.
    # What only some formats can do. The method that uses each is below.
    quick_listing: str | None = None
    bulk_reading: str | None = None
    file_listing: str | None = None
    incremental_writing: str | None = None
    shard_planning: str | None = None
    slice_writing: str | None = None
    recovering: str | None = None
    keeping: str | None = None
    describing: str | None = None

    def reader(self) -> Reader:
        return cast(Reader, _code(self.reading))

    def writer(self) -> Writer:
        return cast(Writer, _code(self.writing))

    def list_shapes(self, location: Location) -> list[tuple[str, list[int]]] | None:
        """Names and shapes, where that is quicker than opening the checkpoint."""
        return _code(self.quick_listing)(location) if self.quick_listing else None

    def files_of(self, location: Location) -> list[Location]:
        return _code(self.file_listing)(location) if self.file_listing else [location]

    def incremental_writer(self, output: Output) -> IncrementalWriter | None:
        return _code(self.incremental_writing)(output) if self.incremental_writing else None

    def shard_plan(
        self, checkpoint: Checkpoint, target: Location, max_shard_size: int | None, task_bytes: int
    ) -> ShardPlan:
        """`task_bytes` is the size of a file, where the format may choose it."""
        plan = _code(self.shard_planning)(checkpoint, target, max_shard_size, task_bytes)
        return cast(ShardPlan, plan)

    def slice_writer(self) -> SliceWriter:
        return cast(SliceWriter, _code(self.slice_writing))

    def notes(
        self, checkpoint: Checkpoint, target: Location, max_shard_size: int | None
    ) -> list[str]:
        """What a write would lose of the extras. `keeping` gives the kinds that it would write."""
        may_keep = self.keeping and checkpoint.extras
        kept = _code(self.keeping)(checkpoint, target, max_shard_size) if may_keep else ()
        return notes_on(checkpoint, kept)

    def keras_model(self, checkpoint: Checkpoint) -> KerasModel | None:
        """The whole model that the file describes, if it does."""
        return _code(self.describing)(checkpoint) if self.describing else None

    def recover(
        self, location: Location, listing: Checkpoint, witnesses: Mapping[str, StoredTensor]
    ) -> Remains | None:
        """What is left, where the format can find more than its reader's `listing`, or explain it.

        `witnesses` are tensors that are trusted to have the same dtypes and shapes.
        """
        return _code(self.recovering)(location, listing, witnesses) if self.recovering else None


def _code(place: str | None) -> Any:
    module, _, name = str(place).partition(":")
    imported = importlib.import_module(f"tfckpt_formats.{module}")
    return getattr(imported, name) if name else imported


BUNDLE = Format(
    "v2",
    "v2.read",
    "v2.write",
    can_shard=True,
    has_checksums=True,
    is_tensorflow=True,
    is_bundle=True,
    quick_listing="v2.read:shapes",
    bulk_reading="v2.small_tensors:read_small",
    file_listing="v2.publish:files_of",
    incremental_writing="v2.write:BundleBuilder",
    shard_planning="v2.shard_plan:BundlePlan",
    slice_writing="v2.shard_plan",
    recovering="recovery.bundles:recover",
)
FORMATS = {
    known.name: known
    for known in (
        BUNDLE,
        Format(
            "v1",
            "v1.read",
            "v1.write",
            can_shard=True,
            has_checksums=True,
            is_tensorflow=True,
            is_slice_table=True,
            file_listing="v1.read:files_of",
            recovering="recovery.v1_files:recover",
        ),
        Format(
            "hdf5",
            "interchange.hdf5.read",
            "interchange.hdf5.write",
            (".h5", ".hdf5"),
            keeping="interchange.hdf5.write:kept",
            describing="keras_model.hdf5_model:describe",
        ),
        Format(
            "npz",
            "interchange.npz",
            "interchange.npz",
            (".npz",),
            has_checksums=True,
            keeping="interchange.npz:kept",
        ),
        Format(
            "safetensors",
            "interchange.safetensors",
            "interchange.safetensors",
            (".safetensors", ".safetensors.index.json"),
            can_shard=True,
            shard_planning="interchange.safetensors:SafetensorsPlan",
            keeping="interchange.safetensors:kept",
        ),
        Format(
            "torch",
            "interchange.torch.read",
            "interchange.torch.write",
            (".pt", ".pth", ".bin", ".pt.index.json", ".pth.index.json", ".bin.index.json"),
            keeping="interchange.torch.write:kept",
            can_shard=True,
            has_checksums=True,
        ),
        Format(
            "keras",
            "keras_model.archive",
            "keras_model.archive",
            (".keras",),
            has_checksums=True,
            keeping="keras_model.archive:kept",
            describing="keras_model.archive:describe",
        ),
        Format("index", "interchange.sharded.read"),  # It opens as the format of its shards.
        Format("frozen", "graphs.frozen"),
        Format("tflite", "interchange.tflite.read", is_converted=True),
        Format(
            "tfjs",
            "interchange.tfjs.read",
            is_converted=True,
            describing="keras_model.tfjs_model:describe",
        ),
        Format("onnx", "interchange.onnx.read", is_converted=True),
        Format("npy", "interchange.npy", "interchange.npy_write", is_one_array=True),
    )
}
WRITABLE = [known.name for known in FORMATS.values() if known.writing]

# Whoever types one of these wants no V2 prefix. Misspellings of the longer suffixes are found too.
_NEAR_MISSES = {
    **dict.fromkeys((".hd5", ".hf5", ".he5", ".h5py", ".h5f", ".5h"), ".h5"),
    **dict.fromkeys((".npy", ".nzp", ".numpy"), ".npz"),
    **dict.fromkeys((".st", ".sft", ".safe"), ".safetensors"),
    **dict.fromkeys((".torch", ".pytorch", ".pht", ".pkl", ".pickle"), ".pt"),
}
_OFTEN_MISSPELLED = (".safetensors", ".hdf5", ".npz")
_NOT_WRITTEN = (".pb", ".pbtxt", ".json", ".onnx", ".tflite", ".gguf", ".zip", ".gz", ".tar")


def format_of(checkpoint: Checkpoint) -> Format:
    """Values that came from no file have a format with no traits."""
    return FORMATS.get(checkpoint.format) or Format(checkpoint.format, reading="")


def read_many(tensors: Sequence[StoredTensor]) -> list[Array | None]:
    """The value of each tensor that its format could read in bulk, and None for the others."""
    values: list[Array | None] = [None] * len(tensors)
    for known in FORMATS.values():
        if known.bulk_reading:
            _code(known.bulk_reading)(tensors, values)
    return values


def format_to_write(target: Location, name: str | None) -> Format:
    """The format asked for, or that of the suffix. With no known suffix it is a V2 prefix."""
    if name is None:
        lowered = target.name.lower()
        chosen = next((f for f in FORMATS.values() if lowered.endswith(f.suffixes)), None)
        if chosen is None:
            _refuse_near_miss(target)
        return chosen or BUNDLE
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
            f"To keep this name, give {option('--format', 'format=')}: {', '.join(WRITABLE)}."
        )
