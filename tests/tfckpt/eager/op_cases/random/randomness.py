"""Seeded ops must give TensorFlow's very numbers, and go on giving them call after call."""

import numpy as np

from support.op_table import case, floats, i32, i64, program, refused

SEED = i64([7, -3])
KEYED = [np.uint64([2**63 + 5]), np.uint64([2**64 - 2, 9]), 1]
FLOAT_TYPES = ["float32", "float64", "float16", "bfloat16"]
STATELESS = ["StatelessRandomUniform", "StatelessRandomNormal", "StatelessTruncatedNormal"]


def twice(op, *inputs, **attrs):
    def draw(run):
        return [run(op, *inputs, seed=11, seed2=-5, **attrs) for _ in range(2)]

    return program([op], draw)


CASES = [
    *(case(op, [3, 37], SEED, dtype=dtype) for op in STATELESS for dtype in FLOAT_TYPES),
    *(case(f"{op}V2", i64([5, 3]), *KEYED, dtype="float32") for op in STATELESS),
    *(case(op, shape, [1, 2]) for op in STATELESS for shape in (i32([]), [0, 2])),
    refused("StatelessRandomUniform", [2], [1, 2, 3]),
    refused("StatelessRandomUniform", [-2], SEED),
    case("StatelessRandomUniformInt", [9], SEED, -5, 50),
    case("StatelessRandomUniformInt", [9], SEED, i64(-5), i64(2**40)),
    refused("StatelessRandomUniformInt", [9], SEED, 5, 5),
    case("StatelessRandomUniformIntV2", [9], *KEYED, -5, 50),
    case("StatelessRandomUniformFullIntV2", [5], *KEYED, dtype="int64"),
    case("StatelessRandomGetKeyCounter", SEED),
    case("StatelessRandomGetKeyCounter", [-1, 2]),
    case("StatelessRandomGetKeyCounterAlg", SEED),
    case("StatelessRandomGetAlg"),
    case("StatelessShuffle", floats(7, 2), *KEYED).but(gradient=False),
    case("StatelessMultinomial", floats(1, 5), 9, SEED).but(gradient=False),
    case("StatelessMultinomial", floats(3, 5), 9, SEED).but(gradient=False),
    *(
        twice(op, [2, 5], dtype=dtype)
        for op in ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"]
        for dtype in FLOAT_TYPES[:2]
    ),
    twice("RandomUniformInt", [7], 3, 90),
    twice("RandomShuffle", floats(9, 2)),
    twice("Multinomial", floats(1, 5), 7),
    case("RandomUniform", [2, 3], dtype="float32").but(values=False),
    case("RandomStandardNormal", [2, 3], dtype="float16").but(values=False),
    case("TruncatedNormal", i64([0]), dtype="float64").but(values=False),
    case("RandomUniformInt", [4], 0, 9).but(values=False),
    case("RandomShuffle", floats(4, 2)).but(values=False, gradient=False),
    case("Multinomial", floats(2, 5), 3, output_dtype="int32").but(values=False, gradient=False),
]
