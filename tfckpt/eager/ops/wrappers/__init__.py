"""The functions of `tfckpt.eager.ops`. Each only spells a call or two of `execute`.

Start at elementwise.py, which has the shortest.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.core.variables import Variable

TensorLike: TypeAlias = (
    Tensor | Variable | np.ndarray[Any, Any] | np.generic | complex | str | bytes | Sequence[Any]
)
