import numpy as np

from support.op_table import case, i32, i64, ints, refused, strings

# Each hash takes another path for strings of other lengths.
TEXT = strings([bytes(range(100, 100 + n)) for n in (0, 1, 3, 7, 8, 9, 16, 17, 33, 65, 150)])
INDICES = [i64([[0, 0], [0, 1], [2, 0]]), i64([[0, 0], [1, 0], [2, 0], [2, 1]])]
VALUES = [strings(["a", "b", "c"]), i64([5, -1, 2**40, 7])]
SHAPES = [i64([3, 2]), i64([3, 2])]
DENSE = [strings([["x"], ["y"], ["z"]]), ints(3, 2, dtype="int64")]
FEATURES = INDICES, VALUES, SHAPES, DENSE


def cross(out_type, buckets, features=FEATURES):
    if out_type == "string":  # TensorFlow then takes only strings.
        features = [part[:1] for part in features]
    return case(
        "SparseCross",
        *features,
        hashed_output=out_type == "int64",
        num_buckets=buckets,
        hash_key=956888297470,
        out_type=out_type,
        internal_type=out_type,
    )


def ragged_cross(out_type, buckets):
    return case(
        "RaggedCross",
        [strings(["p", "q", "r"])],
        [i64([0, 2, 2, 3])],
        *FEATURES,
        input_order="DSRSD",
        hashed_output=out_type == "int64",
        num_buckets=buckets,
        hash_key=7,
        out_values_type=out_type,
        out_row_splits_type="int64",
    )


CASES = [
    case("StringToHashBucket", TEXT, num_buckets=2**62 + 1),
    case("StringToHashBucketFast", TEXT, num_buckets=2**62 + 1),
    case("StringToHashBucketFast", "scalar", num_buckets=10),
    case("StringToHashBucketStrong", TEXT, num_buckets=2**62 + 1, key=[133, -7]),
    refused("StringToHashBucketStrong", TEXT, num_buckets=3, key=[1]),
    case("Fingerprint", TEXT, "farmhash64"),
    case("Fingerprint", TEXT[:10].reshape(2, 5), "farmhash64"),
    case("Fingerprint", i32([[1, 2], [3, 4]]), "farmhash64"),
    case("Fingerprint", i64([1, 2]), "farmhash64"),
    *(
        make(*kind)
        for make in (cross, ragged_cross)
        for kind in [("int64", 0), ("int64", 1000), ("string", 0)]
    ),
    cross("int64", 10, ([], [], [], DENSE)),
    case("SparseCrossV2", *FEATURES, "+"),
    case("SparseCrossHashed", *FEATURES, i64(1000), np.array(False), i64([1, 2])),
    case("SparseCrossHashed", *FEATURES[:3], DENSE[:1], i64(0), np.array(True), i64([1, 2])),
]
