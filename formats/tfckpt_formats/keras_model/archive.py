"""A `.keras` file: a zip of `metadata.json`, `config.json`, assets, and `model.weights.h5`.

Only a whole model can be written as one: a `.keras` that was edited, or the result of a port.
"""

import json
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, BinaryIO, cast

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.read_plan import bytes_of
from tfckpt_formats.core.slices import CHUNK_BYTES
from tfckpt_formats.errors import InvalidArgumentError, LimitError, UnsupportedError, option
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.contents import Contents
from tfckpt_formats.interchange.common.other_members import OtherMembers
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.streams import counted_chunks, existing_file
from tfckpt_formats.interchange.common.zip_members import CheckedSlice, fingerprint, members
from tfckpt_formats.interchange.hdf5 import write as hdf5_writing
from tfckpt_formats.interchange.hdf5.attributes import Attributes
from tfckpt_formats.interchange.hdf5.read import contents as hdf5_contents
from tfckpt_formats.keras_model.archive_model import model_in_archive
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import File, Location

WEIGHTS_MEMBER = "model.weights.h5"
_METADATA = {"keras_version": "3.0.0"}  # With no date, so that equal input gives equal bytes.

occupied, refusal = existing_file, hdf5_writing.refusal


class KerasMembers(OtherMembers):
    """The model's configuration, the archive's metadata, and assets."""

    def notes_if_kept(self, result: Checkpoint) -> list[str]:
        try:
            model_in_archive(self.members, result.tensors)
        except (MalformedError, LimitError) as error:
            return [
                f"Keras will not load the result, since {error}. It finds a layer's weights by "
                "their paths, such as 'layers/dense/vars/0'."
            ]
        return []


@dataclass(frozen=True)
class NewConfig(Extra):
    """The `config.json` that a port made."""

    text: str

    def describe(self) -> str:
        return ""


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    return read_file(location, "keras", contents, verify)


def contents(file: File, verify: bool) -> Contents:
    listed = members(file)
    weights = next((member for member in listed if member.name == WEIGHTS_MEMBER), None)
    if weights is None:
        raise UnsupportedError(
            f"{file.path}: this archive has no {WEIGHTS_MEMBER}. "
            'If Keras saved it with weights_format="npz", which pickles, save it with "h5".'
        )
    found = hdf5_contents(weights, verify)
    arrays = [CheckedSlice(part, weights) if verify else part for part in found.arrays]
    others = KerasMembers.among([member for member in listed if member is not weights])
    return Contents(arrays, found.manifest, fingerprint(listed), (*found.extras, *others))


def describe(checkpoint: Checkpoint) -> KerasModel | None:
    others = checkpoint.extra(KerasMembers)
    return model_in_archive(others.members, checkpoint.tensors) if others else None


def kept(checkpoint: Checkpoint, target: Location, max_shard_size: int | None) -> list[type[Extra]]:
    _require_model(checkpoint, target)
    return [Attributes, KerasMembers, NewConfig]


def _require_model(checkpoint: Checkpoint, target: Location) -> None:
    if not checkpoint.extra(KerasMembers) and not checkpoint.extra(NewConfig):
        port = option("`tfckpt port --to keras3`", 'tfckpt.port(..., to="keras3")')
        raise InvalidArgumentError(
            f"{target}: a .keras file holds a whole model, so only another .keras converts to one. "
            f"Did you mean .weights.h5? For a whole .h5 or a Keras 2 SavedModel, use {port}."
        )


def write(checkpoint: Checkpoint, output: Output) -> Location:
    _require_model(checkpoint, output.target)
    file = output.staging.create(output.target.name)
    with zipfile.ZipFile(file.stream, "w") as archive:
        if config := checkpoint.extra(NewConfig):
            archive.writestr(zipfile.ZipInfo("metadata.json"), json.dumps(_METADATA))
            archive.writestr(zipfile.ZipInfo("config.json"), config.text)
        elif others := checkpoint.extra(KerasMembers):
            others.copy_to(archive)
        _write_weights(archive, checkpoint, output)
    output.staging.publish(file, output.target.name)
    return output.target


def _write_weights(archive: zipfile.ZipFile, checkpoint: Checkpoint, output: Output) -> None:
    """A member is written in order. So HDF5's structure is made aside, with holes for numbers."""
    with tempfile.TemporaryFile() as structure:
        stream = cast(BinaryIO, structure)
        holes = hdf5_writing.lay_out(checkpoint, stream, output.advance, is_for_keras=True)
        info, written = zipfile.ZipInfo(WEIGHTS_MEMBER), 0
        info.file_size = structure.seek(0, 2)  # It decides on zip64.
        size = info.file_size
        with archive.open(info, "w") as member:
            for offset, tensor in sorted(holes, key=lambda hole: hole[0]):
                member.writelines(_pieces(structure, written, offset))
                member.writelines(map(bytes_of, counted_chunks(tensor, output.advance)))
                written = offset + tensor.size * tensor.dtype.size
            member.writelines(_pieces(structure, written, size))


def _pieces(file: IO[bytes], start: int, stop: int) -> Iterator[bytes]:
    file.seek(start)
    return (file.read(min(CHUNK_BYTES, stop - at)) for at in range(start, stop, CHUNK_BYTES))
