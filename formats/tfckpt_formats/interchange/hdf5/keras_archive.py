"""A `.keras` file: a zip of JSON files, assets, and the weights as `model.weights.h5`."""

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.interchange.common.contents import Contents
from tfckpt_formats.interchange.common.other_members import OtherMembers
from tfckpt_formats.interchange.common.read_file import read_file
from tfckpt_formats.interchange.common.zip_members import CheckedSlice, fingerprint, members
from tfckpt_formats.interchange.hdf5.read import contents as hdf5_contents
from tfckpt_formats.storage import File, Location

WEIGHTS_MEMBER = "model.weights.h5"


class KerasMembers(OtherMembers):
    """The model's configuration, the archive's metadata, and assets."""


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
