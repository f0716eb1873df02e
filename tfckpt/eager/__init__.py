"""A small eager runtime on NumPy, with TensorFlow's ops, for the tensors of a checkpoint.

    weights = eager.load("model.ckpt")
    with eager.GradientTape() as tape:
        loss = eager.ops.reduce_mean((x @ weights["w"] - y) ** 2)
    weights["w"].assign_sub(0.1 * tape.gradient(loss, weights["w"]))

`__init__.pyi` lists the public names and where each lives. They are imported on first use, so that
running a model does not wait for tapes and tracing. Start reading at `core/dispatch.py`.
"""

from tfckpt.support.former_modules import former_module
from tfckpt.support.lazy_exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__)

# Where the pickles of tfckpt 0.1.0 look for these.
former_module("tfckpt.eager.specs", "tfckpt.eager.opdef.specs", "TensorSpec")
former_module("tfckpt.eager.tensor", "tfckpt.eager.core.tensor", "Tensor")
former_module("tfckpt.eager.variables", "tfckpt.eager.core.variables", "_restored")
