"""The algorithms behind the larger kernels. They work on arrays and know nothing of ops."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
