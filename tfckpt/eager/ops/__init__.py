"""Typed wrappers of the ops, named and shaped like TensorFlow's Python functions.

    from tfckpt.eager import ops
    hidden = ops.relu(ops.matmul(x, kernel) + bias)

An op that has no wrapper is run by name, with `eager.execute`. `__init__.pyi` lists the
wrappers and where each lives.
"""

from tfckpt.support.lazy_exports import lazy_exports

__getattr__, __dir__, __all__ = lazy_exports(__name__)

# The ops themselves are defined in the subpackages, by family; start at math/elementwise.py.
# The registry searches these modules first, in this order, and imports only as far as it must.
FAMILIES = (
    "variables",
    "math.arithmetic",
    "array.shapes",
    "math.products",
    "math.elementwise",
    "nn.activations",
    "array.filling",
    "math.casting",
    "math.reductions",
    "array.slicing",
    "array.striding",
    "math.comparison",
    "array.indexing",
    "array.rearranging",
    "math.segments",
    "nn.losses",
    "nn.convolutions",
    "nn.pooling",
    "nn.normalization",
    "math.contraction",
    "array.selection",
    "random.randomness",
    "nn.blocks",
    "math.diagonals",
)
