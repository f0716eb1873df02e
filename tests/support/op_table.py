"""The kinds of case in tests/tfckpt/eager/op_cases, and inputs for them.

Inputs are given in the order of the op's definition: arrays, a Python list of arrays for a list
input, or plain Python values, which become int32, float32 or strings. Dtypes are given by name.
"""

import dataclasses
import zlib
from collections.abc import Callable, Sequence

import numpy as np


@dataclasses.dataclass(frozen=True)
class Case:
    """One call of an op, whose values, shape rule and gradient are held against TensorFlow's."""

    op: str
    inputs: tuple
    attrs: dict
    tolerance: float | None = None  # Else one that suits the dtype.
    values: bool = True  # False compares only dtypes and shapes.
    outputs: int | None = None  # How many of the outputs to compare.
    gradient: bool = True  # False checks no derivative at all.
    numeric: bool = True  # False, at a kink, leaves out finite differences.
    peer_gradient: bool = True  # False, where TensorFlow's is wrong, leaves only differences.
    order: int = 2  # The highest order of derivative that the op has.
    constant: Sequence[int] = ()  # Inputs that TensorFlow does not differentiate.
    differentiated: int | None = None  # How many of the outputs TensorFlow differentiates.
    xla: bool = False  # Whether TensorFlow needs its compiler to run this on a CPU.
    oracle: Callable | None = None  # oracle(tf, *inputs, **attrs), where there is no raw op.

    @property
    def ops(self):
        return [self.op]

    def but(self, **options):
        return dataclasses.replace(self, **options)


@dataclasses.dataclass(frozen=True)
class Refusal(Case):
    """A call that TensorFlow refuses, as we must, naming the op."""


@dataclasses.dataclass(frozen=True)
class Program:
    """`function(run)` calls `run(op, *inputs, **attrs)`, and is run once on each runtime."""

    ops: Sequence[str]
    function: Callable
    tolerance: float | None = None

    def but(self, **options):
        return dataclasses.replace(self, **options)


@dataclasses.dataclass(frozen=True)
class Scenario(Program):
    """`function(tf)` returns our results and TensorFlow's, however it gets them."""


def case(op, /, *inputs, **attrs):
    return Case(op, inputs, attrs)


def refused(op, /, *inputs, **attrs):
    return Refusal(op, inputs, attrs)


program = Program
scenario = Scenario


def _generator(*description):
    return np.random.default_rng(zlib.crc32(repr(description).encode()))


def floats(*shape, low=-2, high=2, dtype="float32"):
    """Seeded numbers. Equal arguments give equal arrays."""
    return np.asarray(_generator(shape, low, high).uniform(low, high, shape), dtype)


def ints(*shape, low=0, high=10, dtype="int32"):
    return np.asarray(_generator(shape, low, high).integers(low, high, shape), dtype)


def complexes(*shape):
    return np.asarray(floats(*shape) + 1j * floats(*shape, low=-1), "complex64")


def f32(values):
    return np.array(values, "float32")


def i32(values):
    return np.array(values, "int32")


def i64(values):
    return np.array(values, "int64")


def strings(values):
    encode = np.frompyfunc(lambda text: text.encode() if isinstance(text, str) else text, 1, 1)
    return np.array(encode(np.array(values, object)), object)
