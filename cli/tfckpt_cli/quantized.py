"""Telling of quantized tensors."""

from collections.abc import Iterable
from typing import Any

from tfckpt import Quantization, StoredTensor
from tfckpt_cli.output import count_of, note


def described(quantization: Quantization, *, in_full: bool) -> dict[str, Any]:
    """For JSON. Scales by block are nearly as many as values, so a listing leaves them out."""
    has_numbers = in_full or quantization.scheme != "block"
    return {
        "scheme": quantization.scheme,
        "dtype": quantization.dtype.name,
        "axis": quantization.axis,
        "block_size": quantization.block_size,
        "scale": quantization.scale if has_numbers else None,
        "zero_point": quantization.zero_point if has_numbers else None,
        "offset": quantization.offset,
    }


def note_if_as_stored(tensors: Iterable[StoredTensor]) -> None:
    found = (tensor.quantization for tensor in tensors)
    if count := sum(bool(each and each.scheme != "cast") for each in found):
        note(
            f"note: shown as stored: {count_of(count, 'quantized tensor')}. "
            "--dequantize gives the values that they stand for."
        )
