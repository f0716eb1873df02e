"""The algorithms behind the larger kernels. They work on arrays and know nothing of ops.

Each file is one subject. Start at windows.py, on which convolutions and pools are built.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
