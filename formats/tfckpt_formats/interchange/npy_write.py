"""Writing one tensor as a .npy file, just as it would lie in a .npz."""

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.read_plan import bytes_of
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.interchange import npz
from tfckpt_formats.interchange.common.streams import existing_file
from tfckpt_formats.registry import Output
from tfckpt_formats.storage import Location

occupied, refusal = existing_file, npz.refusal


def write(checkpoint: Checkpoint, output: Output) -> Location:
    if len(checkpoint.tensors) != 1:
        raise InvalidArgumentError(
            f"{output.target}: a .npy file holds one tensor, and there are "
            f"{len(checkpoint.tensors):,}. Write a .npz."
        )
    (tensor,) = checkpoint.tensors.values()
    dtype, chunks = npz.stored_form(tensor, output.advance)
    file = output.staging.create(output.target.name)
    file.stream.write(npz.encoded_header(dtype, tensor.shape))
    for chunk in chunks:
        file.stream.write(bytes_of(chunk))
    output.staging.publish(file, output.target.name)
    return output.target
