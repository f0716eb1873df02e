"""A small eager runtime on NumPy, with TensorFlow's ops, for the tensors of a checkpoint."""

from tfckpt.eager.conversion import constant
from tfckpt.eager.devices import Device, device, list_devices, register_device
from tfckpt.eager.dispatch import execute
from tfckpt.eager.registry import list_ops, register_op
from tfckpt.eager.sparse import IndexedSlices
from tfckpt.eager.specs import TensorSpec
from tfckpt.eager.tape import GradientTape
from tfckpt.eager.tensor import Tensor
from tfckpt.eager.variables import Variable

__all__ = [
    "Device",
    "GradientTape",
    "IndexedSlices",
    "Tensor",
    "TensorSpec",
    "Variable",
    "constant",
    "device",
    "execute",
    "list_devices",
    "list_ops",
    "register_device",
    "register_op",
]
