"""The hashes of integer features.

ONNX cannot reach the bytes of a string. It can work out those of a number's decimal digits, which
is the text that TensorFlow hashes.
"""

import operator
from functools import reduce
from typing import Any

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.shorthand import (
    arange,
    cast,
    clip,
    dim,
    flat,
    joined,
    like,
    long,
    maker_of,
    ragged_coordinates,
    segment_count,
    take,
    where,
)
from tfckpt.eager.export.onnx.symbols import NoConversion
from tfckpt.eager.ops.common.derivatives import run
from tfckpt_formats import dtypes
from tfckpt_formats.dtypes import DType

_UINT = dtypes.uint64
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F  # FarmHash's primes.
_COMBINING = 0xC6A4A7935BD1E995
_POWERS = [10**exponent for exponent in range(19)]


def _mixed(x: Tensor) -> Tensor:
    return x ^ (x // 2**47)


def _rotated(x: Tensor, bits: int) -> Tensor:
    return (x // (1 << bits)) | (x * (1 << 64 - bits))


def _fingerprint(numbers: Tensor) -> Tensor:
    """FarmHash's Fingerprint64 of each integer's text. Its method depends on the length."""
    is_negative, powers = numbers < 0, like(_POWERS, _UINT)
    size = cast(where(is_negative, -numbers, numbers), _UINT)
    length = run("Sum", long(size[..., None] >= powers[1:]), -1) + 1 + long(is_negative)

    def fetch(start: Any, count: int) -> Tensor:
        """Some characters as one little-endian number."""
        places = long(start)[..., None] + arange(count)
        digits = size[..., None] // take(powers, clip(length[..., None] - 1 - places, 0, 18)) % 10
        codes = where(is_negative[..., None] & (places == 0), ord("-"), digits + ord("0"))
        return run("AddN", [codes[..., at] * 256**at for at in range(count)])

    count = cast(length, _UINT)
    factor, first, last = count * 2 + _K2, fetch(0, 8), fetch(length - 8, 8)

    def pair(u: Tensor, v: Tensor) -> Tensor:
        return run("Mul", _mixed((v ^ _mixed((u ^ v) * factor)) * factor), factor)

    ends = (
        (fetch(0, 1) + fetch(length // 2, 1) * 256) * _K2,
        (count + fetch(length - 1, 1) * 4) * _K0,
    )
    below_4 = _mixed(ends[0] ^ ends[1]) * _K2
    below_8 = pair(count + fetch(0, 4) * 8, fetch(length - 4, 4))
    a = first + _K2
    below_17 = pair(_rotated(last, 37) * factor + a, (_rotated(a, 25) + last) * factor)
    a, b, c, d = first * _K1, fetch(8, 8), last * factor, fetch(length - 16, 8) * _K2
    longer = pair(_rotated(a + b, 43) + _rotated(c, 30) + d, a + _rotated(b + _K2, 18) + c)
    return where(
        length < 8, where(length < 4, below_4, below_8), where(length < 17, below_17, longer)
    )


@converts("StringToHashBucketFast")
def _hash_bucket(text: Tensor, *, num_buckets: int) -> Tensor:
    if not (written := maker_of(text, "AsString")):
        raise NoConversion("only the text of an integer can be hashed")
    return long(_fingerprint(long(written[1][0])) % num_buckets)


def _combined(first: Tensor, second: Tensor) -> Tensor:
    result = ((first ^ _COMBINING) ^ (_mixed(second * _COMBINING) * _COMBINING)) * _COMBINING
    return _mixed(_mixed(result) * _COMBINING)


@converts("SparseCross")
def _cross(
    *features: list[Tensor], num_buckets: int, hash_key: int, out_type: DType
) -> list[Tensor]:
    indices, values, shapes, dense = features
    if dtypes.string in (out_type, *(each.dtype for each in values + dense)):
        raise NoConversion("only integers can be crossed")
    batch = shapes[0][0] if shapes else dim(dense[0], 0)
    lengths = [
        run("UnsortedSegmentSum", run("OnesLike", at[:, 0]), at[:, 0], batch) for at in indices
    ]
    lengths += [run("Fill", joined(batch), dim(each, 1)) for each in dense]

    counts = reduce(operator.mul, lengths)
    rows, places = ragged_coordinates(counts)
    parts, rest = [], places
    for column, sizes in reversed([*zip(values + dense, lengths, strict=True)]):
        start, size = take(run("Cumsum", sizes, 0, exclusive=True), rows), take(sizes, rows)
        parts.append(cast(take(flat(column), start + rest % size), _UINT))
        rest = rest // size
    hashes = reduce(_combined, reversed(parts), like(hash_key % 2**64, _UINT))
    buckets = long(hashes % (num_buckets if num_buckets > 0 else 2**63 - 1))
    return [run("Pack", [rows, places], axis=1), buckets, joined(batch, segment_count(places))]
