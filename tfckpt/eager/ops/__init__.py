"""Typed wrappers of the ops, named and shaped like TensorFlow's Python functions."""

# The registry searches these modules first, in this order, and imports only as far as it must.
FAMILIES = (
    "arithmetic",
    "shapes",
    "products",
    "elementwise",
    "activations",
    "filling",
    "casting",
    "reductions",
    "slicing",
    "striding",
    "comparison",
    "indexing",
    "rearranging",
    "segments",
    "losses",
    "convolutions",
    "pooling",
    "normalization",
    "contraction",
    "selection",
    "randomness",
    "blocks",
    "diagonals",
)
