"""What Keras asks of a file whose name ends in `.weights.h5`."""

import re
from typing import Any

from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.errors import InvalidArgumentError
from tfckpt_formats.storage import Location

_WEIGHT_PATH = re.compile(r"(.*/)?vars/[^/]+", re.DOTALL)


def _is_weights_file(target: Location) -> bool:
    return target.name.lower().endswith(".weights.h5")


def require_loadable(checkpoint: Checkpoint, target: Location) -> None:
    for name, tensor in checkpoint.tensors.items() if _is_weights_file(target) else ():
        if not _WEIGHT_PATH.fullmatch(name) and not is_bookkeeping(tensor):
            raise InvalidArgumentError(
                f"{target}: Keras looks in a .weights.h5 for paths such as 'layers/dense/vars/0', "
                f"and would not find {name!r}. Rename the tensors, or end the name in plain .h5."
            )


def add_root_variables(root: Any, target: Location) -> None:
    """Keras 2 opens this group even if the model has no weights of its own."""
    if _is_weights_file(target) and "vars" not in root:
        root.create_group("vars")
