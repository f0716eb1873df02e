"""The public API. `__init__.py` imports each of these names on first use."""

from tfckpt.eager import ops as ops
from tfckpt.eager.autodiff.check import check_gradients as check_gradients
from tfckpt.eager.autodiff.custom import custom_gradient as custom_gradient
from tfckpt.eager.autodiff.forward import ForwardAccumulator as ForwardAccumulator
from tfckpt.eager.autodiff.tape import GradientTape as GradientTape
from tfckpt.eager.backends.async_executor import AsyncExecutor as AsyncExecutor
from tfckpt.eager.backends.logging_device import (
    LoggedOp as LoggedOp,
    LoggingDevice as LoggingDevice,
)
from tfckpt.eager.backends.parallel_device import ParallelDevice as ParallelDevice
from tfckpt.eager.checkpoint_variables import (
    ShardedVariable as ShardedVariable,
    Variables as Variables,
    load as load,
)
from tfckpt.eager.core.constant import constant as constant
from tfckpt.eager.core.dispatch import execute as execute
from tfckpt.eager.core.indexed_slices import IndexedSlices as IndexedSlices
from tfckpt.eager.core.infer_shapes import infer_shapes as infer_shapes
from tfckpt.eager.core.limits import Limits as Limits
from tfckpt.eager.core.operation import Operation as Operation
from tfckpt.eager.core.placement import (
    Device as Device,
    device as device,
    list_devices as list_devices,
    register_device as register_device,
)
from tfckpt.eager.core.tensor import Tensor as Tensor
from tfckpt.eager.core.variables import Variable as Variable
from tfckpt.eager.errors import (
    CancelledError as CancelledError,
    DeviceError as DeviceError,
    DTypeError as DTypeError,
    GradientError as GradientError,
    NumericsError as NumericsError,
    OpError as OpError,
    UnknownOpError as UnknownOpError,
)
from tfckpt.eager.forward.records import (
    ForwardPass as ForwardPass,
    Operand as Operand,
    Step as Step,
    Suggestion as Suggestion,
)
from tfckpt.eager.interop.dlpack import from_dlpack as from_dlpack
from tfckpt.eager.interop.from_memory import from_buffer as from_buffer
from tfckpt.eager.models.model import Model as Model, Signature as Signature
from tfckpt.eager.opdef.registry import (
    Call as Call,
    list_ops as list_ops,
    register_op as register_op,
)
from tfckpt.eager.opdef.specs import TensorSpec as TensorSpec
from tfckpt.eager.tracing.traced_function import (
    ConcreteFunction as ConcreteFunction,
    TracedFunction as TracedFunction,
    function as function,
    run_functions_eagerly as run_functions_eagerly,
)
