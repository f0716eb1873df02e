"""`LocallyConnected1D` and `2D`, which Keras 3 lacks, from two layers that it has.

A frozen convolution lays each patch out as channels, and an EinsumDense gives each position a
matrix of its own.
"""

from math import prod
from typing import Any

import numpy as np

from tfckpt.porting.to_keras_model.new_layers import (
    NewLayer,
    NoEquivalentError,
    Replacement,
    made_up,
)
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.read_plan import Array

_MOST_PATCH = 8192  # Elements. The convolution's kernel has the square of that.
_KEPT = ("activation", "trainable", "dtype", "kernel_regularizer", "bias_regularizer")


def locally_connected(old: NewLayer, input_shape: Any) -> Replacement:
    rank = int(old.class_name[-2])
    size, strides = _sizes(old, "kernel_size", rank), _sizes(old, "strides", rank)
    if old.settings.get("data_format") == "channels_first" or old.settings.get("padding") == "same":
        raise NoEquivalentError("it has channels first or 'same' padding")
    filters, places = old.setting("filters", int, 0), _places(old, input_shape, size, strides)
    kernel = _kernel_by_place(old, places, filters, size, strides)
    patch = kernel.shape[-2]
    if patch % prod(size) or not 0 < patch <= _MOST_PATCH:
        raise NoEquivalentError(f"its patches have {patch:,} elements")
    settings: dict[str, Any] = {
        "kernel_size": list(size),
        "strides": list(strides),
        "data_format": "channels_last",
    }
    settings |= {"filters": patch, "use_bias": False, "trainable": False}
    patches = NewLayer(f"{old.name}_patches", f"Conv{rank}D", settings)
    shape = (*size, patch // prod(size), patch)
    patches.values["kernel"] = made_up(shape, lambda: np.eye(patch, dtype=np.float32), "identity")
    axes = "hw"[:rank]
    settings = {key: value for key, value in old.settings.items() if key in _KEPT} | {
        "equation": f"b{axes}p,{axes}pf->b{axes}f",
        "output_shape": [*places, filters],
        "bias_axes": f"{axes}f" if "bias" in old.values else None,
    }
    main = NewLayer(old.name, "EinsumDense", settings, values=old.values | {"kernel": kernel})
    main.notes.append(
        f"Keras 3 has no {old.class_name}, so it is a convolution and an EinsumDense."
    )
    return Replacement(main, before=(patches,))


def _sizes(layer: NewLayer, key: str, rank: int) -> Shape:
    value = layer.setting(key, (int, list), 1)
    sizes = tuple(value) if isinstance(value, list) else (value,) * rank
    if len(sizes) != rank or not all(type(size) is int and size > 0 for size in sizes):
        raise layer.corrupt(f"has {key}={value!r:.60}")
    return sizes


def _places(layer: NewLayer, input_shape: Any, size: Shape, strides: Shape) -> Shape:
    """The output's size along each axis, which no setting tells."""
    kernel, rank = layer.values["kernel"], len(size)
    if "bias" in layer.values and len(layer.values["bias"].shape) == rank + 1:
        return layer.values["bias"].shape[:-1]
    if len(kernel.shape) == 2 * (rank + 1):
        return kernel.shape[rank + 1 : -1]
    if rank == 1 and len(kernel.shape) == 3:
        return kernel.shape[:1]
    lengths = input_shape[1:-1] if isinstance(input_shape, list) else []
    if len(lengths) != rank or not all(type(length) is int for length in lengths):
        raise NoEquivalentError("the file does not tell the size of its output")
    return tuple((n - k) // step + 1 for n, k, step in zip(lengths, size, strides, strict=True))


def _kernel_by_place(
    layer: NewLayer, places: Shape, filters: int, size: Shape, strides: Shape
) -> Weight:
    """[*places, patch, filters], from what each of the three implementations stores."""
    kernel, rank = layer.values["kernel"], len(size)
    outputs = prod(places) * filters
    if min(*places, filters) < 1 or kernel.tensor.size % outputs:
        raise layer.corrupt("has a kernel that does not fit its output")
    patch = kernel.tensor.size // outputs
    if len(kernel.shape) == 3:
        return kernel.reshaped(*places, patch, filters)
    if len(kernel.shape) == 1:  # The patch of each output, in a row.
        return kernel.reshaped(*places, filters, patch).transposed(*range(rank), rank + 1, rank)
    reach = [(n - 1) * step + k for n, step, k in zip(places, strides, size, strict=True)]
    if kernel.shape[rank + 1 :] != (*places, filters) or np.any(
        np.less(kernel.shape[:rank], reach)
    ):
        raise layer.corrupt("has a kernel that does not fit its output")
    shape = (*places, prod(size) * kernel.shape[rank], filters)

    def gathered(dense: Array) -> Array:
        """It joins every input to every output, and only the patches count."""
        blocks = []
        for place in np.ndindex(places):
            starts = np.multiply(place, strides)
            window = tuple(map(slice, starts, starts + size))
            blocks.append(dense[(*window, slice(None), *place)])
        return np.reshape(blocks, shape)

    return kernel.computed(shape, gathered, "gather the patches")
