"""CRC32C, the mask that TensorFlow stores it under, and joining the CRCs of adjacent ranges."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import google_crc32c

MASK_DELTA = 0xA282EAD8
_POLYNOMIAL = 0x82F63B78  # Bit-reversed, so the top bit stands for x^0.
_ONE = 1 << 31

# extend(crc, buffer): the CRC of some bytes and then the buffer. It starts at 0.
extend: Callable[[int, Any], int] = google_crc32c.extend


def mask(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFFFFFF


def join(first: int, second: int, second_bytes: int) -> int:
    """The CRC of two ranges together. It lets threads checksum parts of one tensor."""
    return _multiply(first, _shift(second_bytes)) ^ second if first else second


def _multiply(a: int, b: int) -> int:
    product = 0
    while a:
        if a & _ONE:
            product ^= b
        a = a << 1 & 0xFFFFFFFF
        b = b >> 1 ^ _POLYNOMIAL if b & 1 else b >> 1
    return product


@lru_cache(maxsize=4096)
def _shift(byte_count: int) -> int:
    """x^(8 * byte_count), modulo the polynomial."""
    if byte_count < 2:
        return _ONE >> 8 * byte_count
    half = _shift(byte_count // 2)
    return _multiply(_multiply(half, half), _shift(byte_count % 2))
