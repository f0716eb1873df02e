"""The 64-bit hashes that TensorFlow's vocabularies and crossed features depend on."""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfckpt_formats.errors import import_extra

MASK = 2**64 - 1
_MULTIPLIER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_SIP_CONSTANTS = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")


@cache
def fingerprinter() -> Callable[[bytes], int]:
    """FarmHash's Fingerprint64."""
    farmhash = import_extra("farmhash", "hash", "Hashing strings as TensorFlow does")
    function: Callable[[bytes], int] = farmhash.Fingerprint64
    return function


def _mix(value: Any) -> Any:
    return value ^ (value >> 47)


def combine(first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One fingerprint for each pair of fingerprints."""
    state = (first ^ _MULTIPLIER ^ (_mix(second * _MULTIPLIER) * _MULTIPLIER)) * _MULTIPLIER
    combined: NDArray[np.uint64] = _mix(_mix(state) * _MULTIPLIER)
    return combined


def murmur(data: bytes) -> int:
    """MurmurHash64A, with TensorFlow's seed."""
    state = (_MURMUR_SEED ^ (len(data) * _MULTIPLIER)) & MASK
    whole = len(data) // 8 * 8
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        state = ((state ^ (_mix(word * _MULTIPLIER & MASK) * _MULTIPLIER)) * _MULTIPLIER) & MASK
    if tail := data[whole:]:
        state = (state ^ int.from_bytes(tail, "little")) * _MULTIPLIER & MASK
    return int(_mix(_mix(state) * _MULTIPLIER & MASK))


def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> (64 - bits)) & MASK


def _sip_rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    for b_bits, d_bits in [(13, 16), (17, 21)] * count:
        a, c = (a + b) & MASK, (c + d) & MASK
        a, b, c, d = c, _rotate(b, b_bits) ^ a, _rotate(a, 32), _rotate(d, d_bits) ^ c
    return a, b, c, d


def siphash(key: Sequence[int], data: bytes) -> int:
    """SipHash-2-4, under a key of two words."""
    if len(key) != 2:
        raise ValueError(f"the key of a strong hash is 2 numbers, not {len(key)}")
    a, b, c, d = ((key[i % 2] & MASK) ^ word for i, word in enumerate(_SIP_CONSTANTS))
    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
        a ^= word
    a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
    return int(a ^ b ^ c ^ d)
