"""What every public function does with its source: make a `Checkpoint` of it."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeGuard

from tfckpt.reading.reader import CheckpointReader
from tfckpt.support.arguments import require_kind
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.quantized import dequantized
from tfckpt_formats.discovery.locate import locate
from tfckpt_formats.discovery.state_notes import notes_on_later_steps
from tfckpt_formats.errors import CheckpointWarning
from tfckpt_formats.storage import PathLike, StorageOptions, location_of

# A path, a reader (the result of an edit is one), or a mapping of names to values.
Source: TypeAlias = PathLike | Mapping[str, Any] | Checkpoint


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | bytes | os.PathLike)


def source_list(sources: Iterable[Source] | Source) -> list[Source]:
    """A lone source as a list of one. Iterating over it would give letters or names."""
    if isinstance(sources, str | bytes | os.PathLike | Mapping | Checkpoint):
        return [sources]
    require_kind("sources", sources, Iterable, "['a.ckpt', 'b.ckpt']")
    return list(sources)


def checkpoint_of(
    source: Source, *, verify: bool = True, storage_options: StorageOptions = None
) -> Checkpoint:
    if isinstance(source, Checkpoint):
        return source
    if isinstance(source, CheckpointReader):
        return source._checkpoint
    if isinstance(source, Mapping):
        from tfckpt.reading.from_arrays import checkpoint_of_values  # It needs NumPy.

        return checkpoint_of_values(source)
    location = location_of(source, storage_options)
    found = locate(location)
    for note in notes_on_later_steps(location, found) if location.is_local else ():
        warnings.warn(note, CheckpointWarning, stacklevel=2)
    return found.open_sound(verify=verify)


@contextmanager
def opened(
    source: Source,
    *,
    verify: bool = True,
    dequantize: bool = False,
    storage_options: StorageOptions = None,
) -> Iterator[Checkpoint]:
    """The checkpoint of a source; closed afterwards if it was opened here."""
    checkpoint = checkpoint_of(source, verify=verify, storage_options=storage_options)
    try:
        yield dequantized(checkpoint) if dequantize else checkpoint
    finally:
        if is_path(source):
            checkpoint.close()
