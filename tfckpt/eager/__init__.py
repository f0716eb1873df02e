"""A small eager runtime on NumPy, with TensorFlow's ops, for the tensors of a checkpoint.

    weights = eager.load("model.ckpt")
    with eager.GradientTape() as tape:
        loss = eager.ops.reduce_mean((x @ weights["w"] - y) ** 2)
    weights["w"].assign_sub(0.1 * tape.gradient(loss, weights["w"]))

What running a model does not need is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from tfckpt.eager.conversion import constant
from tfckpt.eager.devices import Device, device, list_devices, register_device
from tfckpt.eager.dispatch import execute
from tfckpt.eager.errors import (
    CancelledError,
    DeviceError,
    DTypeError,
    GradientError,
    NumericsError,
    OpError,
)
from tfckpt.eager.registry import list_ops, register_op
from tfckpt.eager.sparse import IndexedSlices
from tfckpt.eager.specs import TensorSpec
from tfckpt.eager.tensor import Tensor
from tfckpt.eager.variables import Variable

if TYPE_CHECKING:
    from tfckpt.eager import ops
    from tfckpt.eager.checking import check_gradients
    from tfckpt.eager.custom_gradients import custom_gradient
    from tfckpt.eager.dlpack import from_dlpack
    from tfckpt.eager.executor import AsyncExecutor
    from tfckpt.eager.foreign import from_buffer
    from tfckpt.eager.forward import ForwardAccumulator
    from tfckpt.eager.graph.limits import Limits
    from tfckpt.eager.graph.model import Model
    from tfckpt.eager.graph.tracing import ConcreteFunction, function, run_functions_eagerly
    from tfckpt.eager.inference import infer_shapes
    from tfckpt.eager.loading import load
    from tfckpt.eager.logging_device import LoggingDevice
    from tfckpt.eager.parallel import ParallelDevice
    from tfckpt.eager.tape import GradientTape

__all__ = [
    "AsyncExecutor",
    "CancelledError",
    "ConcreteFunction",
    "DTypeError",
    "Device",
    "DeviceError",
    "ForwardAccumulator",
    "GradientError",
    "GradientTape",
    "IndexedSlices",
    "Limits",
    "LoggingDevice",
    "Model",
    "NumericsError",
    "OpError",
    "ParallelDevice",
    "Tensor",
    "TensorSpec",
    "Variable",
    "check_gradients",
    "constant",
    "custom_gradient",
    "device",
    "execute",
    "from_buffer",
    "from_dlpack",
    "function",
    "infer_shapes",
    "list_devices",
    "list_ops",
    "load",
    "ops",
    "register_device",
    "register_op",
    "run_functions_eagerly",
]

_HOMES = {
    "AsyncExecutor": "executor",
    "ConcreteFunction": "graph.tracing",
    "ForwardAccumulator": "forward",
    "GradientTape": "tape",
    "Limits": "graph.limits",
    "LoggingDevice": "logging_device",
    "Model": "graph.model",
    "ParallelDevice": "parallel",
    "check_gradients": "checking",
    "custom_gradient": "custom_gradients",
    "from_buffer": "foreign",
    "from_dlpack": "dlpack",
    "function": "graph.tracing",
    "infer_shapes": "inference",
    "load": "loading",
    "run_functions_eagerly": "graph.tracing",
}


def _import_late(name: str) -> object:
    if name == "ops":
        return importlib.import_module(f"{__name__}.ops")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # A type checker would take any name at all to exist.
    __getattr__ = _import_late


def __dir__() -> list[str]:
    return __all__
