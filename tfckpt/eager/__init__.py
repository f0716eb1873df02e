"""A small eager runtime on NumPy, with TensorFlow's ops, for the tensors of a checkpoint.

    weights = eager.load("model.ckpt")
    with eager.GradientTape() as tape:
        loss = eager.ops.reduce_mean((x @ weights["w"] - y) ** 2)
    weights["w"].assign_sub(0.1 * tape.gradient(loss, weights["w"]))

What running a model does not need is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING

from tfckpt.eager.core.as_tensor import constant
from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.indexed_slices import IndexedSlices
from tfckpt.eager.core.placement import Device, device, list_devices, register_device
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.errors import (
    CancelledError,
    DeviceError,
    DTypeError,
    GradientError,
    NumericsError,
    OpError,
)
from tfckpt.eager.opdef.registry import list_ops, register_op
from tfckpt.eager.opdef.specs import TensorSpec

if TYPE_CHECKING:
    from tfckpt.eager import ops
    from tfckpt.eager.autodiff.check import check_gradients
    from tfckpt.eager.autodiff.custom import custom_gradient
    from tfckpt.eager.autodiff.forward import ForwardAccumulator
    from tfckpt.eager.autodiff.tape import GradientTape
    from tfckpt.eager.backends.async_executor import AsyncExecutor
    from tfckpt.eager.backends.logging_device import LoggingDevice
    from tfckpt.eager.backends.parallel_device import ParallelDevice
    from tfckpt.eager.checkpoint_variables import load
    from tfckpt.eager.core.infer_shapes import infer_shapes
    from tfckpt.eager.core.limits import Limits
    from tfckpt.eager.interop.dlpack import from_dlpack
    from tfckpt.eager.interop.from_memory import from_buffer
    from tfckpt.eager.models.model import Model
    from tfckpt.eager.tracing.traced_function import (
        ConcreteFunction,
        function,
        run_functions_eagerly,
    )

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
    "AsyncExecutor": "backends.async_executor",
    "ConcreteFunction": "tracing.traced_function",
    "ForwardAccumulator": "autodiff.forward",
    "GradientTape": "autodiff.tape",
    "Limits": "core.limits",
    "LoggingDevice": "backends.logging_device",
    "Model": "models.model",
    "ParallelDevice": "backends.parallel_device",
    "check_gradients": "autodiff.check",
    "custom_gradient": "autodiff.custom",
    "from_buffer": "interop.from_memory",
    "from_dlpack": "interop.dlpack",
    "function": "tracing.traced_function",
    "infer_shapes": "core.infer_shapes",
    "load": "checkpoint_variables",
    "run_functions_eagerly": "tracing.traced_function",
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
