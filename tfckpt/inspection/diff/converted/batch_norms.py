"""Batch normalizations, which converters fold into the kernel and the bias before them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor

# A checkpoint does not hold it. These are what Keras, PyTorch and well-known models use.
EPSILONS = (1e-3, 1e-5, 1.001e-5, 2e-5, 1e-4, 1e-6)
_ROLES = {  # As Keras 2, PyTorch and the files of Keras 3 name them.
    **dict.fromkeys(("gamma", "weight", "0"), "gamma"),
    **dict.fromkeys(("beta", "bias", "1"), "beta"),
    **dict.fromkeys(("moving_mean", "running_mean", "2"), "mean"),
    **dict.fromkeys(("moving_variance", "running_var", "3"), "variance"),
}
_SCOPE_AND_ROLE = re.compile(r"(?:(.*)[/.])?(.*?)(?::0)?", re.DOTALL)


class BatchNorm(NamedTuple):
    names: dict[str, str]  # By role. It may have no gamma or no beta.
    values: dict[str, Array]

    @property
    def channels(self) -> int:
        return len(self.values["mean"])

    def sources(self, *roles: str) -> tuple[str, ...]:
        return tuple(self.names[role] for role in roles if role in self.names)

    def scale(self, epsilon: float) -> Array:
        scale: Array = self.values.get("gamma", 1) / np.sqrt(self.values["variance"] + epsilon)
        return scale

    def shift(self, epsilon: float, bias: Array | float = 0.0) -> Array:
        centred = bias - self.values["mean"]
        shift: Array = centred * self.scale(epsilon) + self.values.get("beta", 0)
        return shift


def scope_and_role(key: str, label: str) -> tuple[str, str]:
    """By the variable's own name if that has a scope, and otherwise by its key."""
    name = label if "/" in label else key
    parts = _SCOPE_AND_ROLE.fullmatch(name.removesuffix(VARIABLE_VALUE))
    return (parts[1] or "", parts[2]) if parts else ("", name)


def batch_norms(tensors: Mapping[str, StoredTensor], labels: Mapping[str, str]) -> list[BatchNorm]:
    scopes: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
    for name, tensor in tensors.items():
        scope, role = scope_and_role(name, labels.get(name, name))
        if tensor.ndim == 1 and role in _ROLES:
            scopes[scope, tensor.size][_ROLES[role]] = name
    return [
        BatchNorm(names, {role: tensors[n].read().astype(np.float64) for role, n in names.items()})
        for names in scopes.values()
        if names.keys() >= {"mean", "variance"}
    ]
