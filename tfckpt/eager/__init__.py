"""A small eager runtime on NumPy, with TensorFlow's ops, for the tensors of a checkpoint."""

from tfckpt.eager.checking import check_gradients
from tfckpt.eager.conversion import constant
from tfckpt.eager.custom_gradients import custom_gradient
from tfckpt.eager.devices import Device, device, list_devices, register_device
from tfckpt.eager.dispatch import execute
from tfckpt.eager.forward import ForwardAccumulator
from tfckpt.eager.inference import infer_shapes
from tfckpt.eager.registry import list_ops, register_op
from tfckpt.eager.sparse import IndexedSlices
from tfckpt.eager.specs import TensorSpec
from tfckpt.eager.tape import GradientTape
from tfckpt.eager.tensor import Tensor
from tfckpt.eager.variables import Variable

__all__ = [
    "Device",
    "ForwardAccumulator",
    "GradientTape",
    "IndexedSlices",
    "Tensor",
    "TensorSpec",
    "Variable",
    "check_gradients",
    "constant",
    "custom_gradient",
    "device",
    "execute",
    "infer_shapes",
    "list_devices",
    "list_ops",
    "register_device",
    "register_op",
]
