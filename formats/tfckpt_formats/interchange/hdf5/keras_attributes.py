"""What Keras asks of a file whose name ends in `.weights.h5`."""

import re

from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.storage import Location

_WEIGHT_PATH = re.compile(r"(.*/)?vars/[^/]+", re.DOTALL)


def is_weights_file(target: Location) -> bool:
    return target.name.lower().endswith(".weights.h5")


def require_loadable(checkpoint: Checkpoint, target: Location) -> None:
    for name, tensor in checkpoint.tensors.items() if is_weights_file(target) else ():
        if not _WEIGHT_PATH.fullmatch(name) and not is_bookkeeping(tensor):
            raise InvalidArgumentError(
                f"{target}: Keras looks in a .weights.h5 for paths such as 'layers/dense/vars/0', "
                f"and would not find {name!r}. Rename the tensors, or end the name in plain .h5."
            )
