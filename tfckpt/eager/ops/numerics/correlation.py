"""Convolution and its two transposes, as matrix products of unrolled windows.

Images are [batch, *space, channels] and filters [*size, channels / groups, outputs]. A depthwise
convolution is the case of one channel in each group.
"""

import math
from collections.abc import Iterator

import numpy as np

from tfckpt.eager.ops.numerics import Array
from tfckpt.eager.ops.numerics.windows import Windows

# Unrolled windows are several times the size of the image, so they are made a piece at a time.
_PIECE_BYTES = 4 << 20


def _piece_bytes(matrix: Array) -> int:
    """BLAS repacks the filters for each piece, so large filters call for large pieces."""
    return max(_PIECE_BYTES, 4 * matrix.nbytes)


def _pieces(view: Array, matrix: Array) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cut windows into runs of whole images, or else runs of one image's rows."""
    batch, rows = view.shape[:2]
    rows_at_once = max(_piece_bytes(matrix) * batch * rows // view.nbytes, 1)
    if rows_at_once >= rows:
        step = rows_at_once // rows
        for start in range(0, batch, step):
            yield (slice(start, start + step),)
    else:
        step = math.ceil(rows / math.ceil(rows / rows_at_once))
        for image in range(batch):
            for start in range(0, rows, step):
                yield image, slice(start, start + step)


def _groups(channels: int, outputs: int, groups: int) -> Iterator[tuple[slice, slice]]:
    """The input channels and the output channels of each group."""
    ins, outs = channels // groups, outputs // groups
    for group in range(groups):
        yield slice(group * ins, (group + 1) * ins), slice(group * outs, (group + 1) * outs)


def _dense(view: Array, filters: Array, shape: tuple[int, ...]) -> Array:
    matrix = filters.reshape(-1, shape[-1])
    if view.nbytes <= _piece_bytes(matrix) or view.flags.c_contiguous:
        product: Array = view.reshape(-1, len(matrix)) @ matrix
        return product.reshape(shape)
    result = np.empty(shape, view.dtype)
    for piece in _pieces(view, matrix):
        target = result[piece].reshape(-1, shape[-1])
        np.matmul(view[piece].reshape(-1, len(matrix)), matrix, out=target)
    return result


def _depthwise(x: Array, filters: Array, windows: Windows) -> Array:
    channels = filters.shape[-1]
    if channels > x.shape[-1]:
        x = x.repeat(channels // x.shape[-1], axis=-1)
    view, filters = windows.view(windows.pad(x)), filters[..., 0, :]
    rank = len(windows.size)
    shape = (len(x), *windows.output, channels)
    if windows.strides[-1] == 1 and channels < 512:
        # Neighbouring windows are adjacent, so a whole row can be einsum's inner loop.
        view = np.moveaxis(view, rank, -2)
        view = view.reshape(*view.shape[:-2], -1)
        filters = np.tile(filters, windows.output[-1])
    taps = "ijk"[:rank]
    result: Array = np.einsum(f"...{taps}c,{taps}c->...c", view, filters)
    return result.reshape(shape)


def correlate(x: Array, filters: Array, windows: Windows) -> Array:
    shape = (len(x), *windows.output, filters.shape[-1])
    if 0 in shape or not x.size:
        return np.zeros(shape, x.dtype)
    groups = x.shape[-1] // filters.shape[-2]
    if groups > 1 and filters.shape[-2] == 1:
        return _depthwise(x, filters, windows)
    view = windows.view(windows.pad(x))
    if groups == 1:
        return _dense(view, filters, shape)
    group_shape = (*shape[:-1], shape[-1] // groups)
    parts = [
        _dense(view[..., ins], filters[..., outs], group_shape)
        for ins, outs in _groups(x.shape[-1], shape[-1], groups)
    ]
    return np.concatenate(parts, axis=-1)


def input_gradient(gradient: Array, filters: Array, windows: Windows, channels: int) -> Array:
    """The transpose of `correlate` in its image, which is also the transposed convolution."""
    if not (gradient.size and filters.size):
        return np.zeros((len(gradient), *windows.space, channels), gradient.dtype)
    ins, outputs = filters.shape[-2:]
    groups = channels // ins
    shape = (*gradient.shape[:-1], channels)
    grouped = gradient.reshape(-1, groups, outputs // groups).swapaxes(0, 1)

    def spread(tap: Array) -> Array:
        if ins == 1 and groups == outputs:
            scaled: Array = gradient * tap[0]
            return scaled
        part: Array = grouped @ tap.reshape(ins, groups, -1).transpose(1, 2, 0)
        return part.swapaxes(0, 1).reshape(shape)

    return windows.accumulate(map(spread, filters.reshape(-1, ins, outputs)), gradient, channels)


def filter_gradient(x: Array, gradient: Array, windows: Windows, ins: int) -> Array:
    """The transpose of `correlate` in its filters, which have `ins` channels in a group."""
    outputs = gradient.shape[-1]
    result = np.zeros((math.prod(windows.size) * ins, outputs), x.dtype)
    if x.size and gradient.size:
        groups = x.shape[-1] // ins
        if groups > 1 and ins == 1:
            axes = list(range(x.ndim))
            padded = windows.pad(x.repeat(outputs // groups, axis=-1))
            for row, tap in zip(result, windows.taps(padded), strict=True):
                row[:] = np.einsum(tap, axes, gradient, axes, axes[-1:])
        else:
            view = windows.view(windows.pad(x))
            for inputs, outs in _groups(x.shape[-1], outputs, groups):
                for piece in _pieces(view, result):
                    patches = view[piece][..., inputs].reshape(-1, len(result))
                    part = gradient[piece][..., outs].reshape(len(patches), -1)
                    result[:, outs] += patches.T @ part
    return result.reshape(*windows.size, ins, outputs)
