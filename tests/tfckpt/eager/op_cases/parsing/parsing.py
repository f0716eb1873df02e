import io

import numpy as np
import pytest

from support.op_table import case, f32, i32, i64, ints, refused, scenario, strings
from tfckpt import eager
from tfckpt_formats.encoding.protos import message_class

LISTS = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
NONE = strings([])


def feature(values):
    lists = {LISTS[type(values[0])]: {"value": values}} if values else {}
    return message_class("Feature")(**lists)


def features(values):
    return {"feature": {key: feature(listed) for key, listed in values.items()}}


def example(**values):
    return message_class("Example")(features=features(values)).SerializeToString()


def sequence(context, **lists):
    steps = {
        key: message_class("FeatureList")(feature=map(feature, listed))
        for key, listed in lists.items()
    }
    record = message_class("SequenceExample")(
        context=features(context), feature_lists={"feature_list": steps}
    )
    return record.SerializeToString()


RECORDS = strings(
    [
        example(
            x=[1.0, 2.0],
            ids=[1, -4],
            pairs=[1, 2, 3, 4],
            words=[b"w"],
            tags=[b"a", b"\xff"],
            name=[b"n"],
        ),
        example(x=[3.0, 4.0], name=[], unused=[1]),
        example(x=[5.0, 6.0], pairs=[7, 8], tags=[b"c"]),
    ]
)
SPARSE_KEYS, DENSE_KEYS = ["tags", "ids"], ["x", "name", "pairs"]
DEFAULTS = [f32([]), strings("?"), i64(-1)]
LAYOUT = {"sparse_types": ["string", "int64"], "dense_shapes": [[2, 1], [], [None, 2]]}

SEQUENCES = strings(
    [
        sequence({"n": [1], "tags": [b"a"]}, xy=[[1.0, 2.0], [3.0, 4.0]], ids=[[1], [], [2, 3]]),
        sequence({"words": [b"w"]}, ids=[[4]], more=[[], [5, 6]]),
    ]
)
SEQUENCE_LAYOUT = {
    "context_sparse_types": ["string"],
    "context_dense_shapes": [[]],
    "feature_list_sparse_types": ["int64"],
    "feature_list_dense_types": ["float32"],
    "feature_list_dense_shapes": [[2]],
}
SEQUENCE_COUNTS = {"Ncontext_sparse": 1, "Nfeature_list_sparse": 1, "Nfeature_list_dense": 1}


def parse(make, records, defaults=DEFAULTS):
    keys = map(strings, [SPARSE_KEYS, DENSE_KEYS, ["words", "absent"]])
    ragged = {"ragged_value_types": ["string", "float32"], "ragged_split_types": ["int32", "int64"]}
    return make("ParseExampleV2", records, NONE, *keys, defaults, num_sparse=2, **LAYOUT, **ragged)


def parse_sequences(make, records, optional=True):
    keys = [strings([key]) for key in ("tags", "n", "words", "ids", "xy", "more")]
    return make(
        "ParseSequenceExampleV2",
        *(records, NONE, *keys, np.array([optional]), [i64(9)]),
        context_ragged_value_types=["string"],
        context_ragged_split_types=["int64"],
        feature_list_ragged_value_types=["int64"],
        feature_list_ragged_split_types=["int32"],
        **SEQUENCE_LAYOUT,
        **SEQUENCE_COUNTS,
    )


def scalars(keys):
    return list(map(strings, keys))


def decoded(op, encode, **attrs):
    def compare(tf):
        content = encode(tf).numpy()
        return eager.execute(op, content, **attrs), getattr(tf.raw_ops, op)(
            contents=content, **attrs
        )

    return scenario([op], compare)


def png(channels):
    return lambda tf: tf.io.encode_png(ints(4, 5, channels, high=256, dtype="uint8"))


def jpeg(tf):
    return tf.io.encode_jpeg(ints(20, 30, 3, high=256, dtype="uint8"))


def saved_as(kind, frames):
    def encode(tf):
        first, *rest = map(
            pytest.importorskip("PIL.Image").fromarray,
            ints(frames, 4, 5, 3, high=256, dtype="uint8"),
        )
        first.save(content := io.BytesIO(), kind, append_images=rest)
        return tf.constant(content.getvalue())

    return encode


def parse_tensor(tf):
    tensors = [tf.constant([[1.5, 2]]), tf.constant(["a", "bc"])]
    found = [
        eager.execute("ParseTensor", tf.io.serialize_tensor(x).numpy(), out_type=x.dtype.name)
        for x in tensors
    ]
    return found, tensors


CSV_DEFAULTS = [i32([7]), f32([]), strings(["?"])]
PARSED = [
    *(parse(case, records) for records in (RECORDS, RECORDS[:0])),
    # For one record, TensorFlow leaves the outer row splits uninitialized.
    parse(case, strings(RECORDS[0])).but(outputs=11),
    parse_sequences(case, strings(SEQUENCES[0])).but(outputs=5),
    parse(refused, strings([example(ids=[1, 2])])),
    parse(refused, strings([example(x=[1, 2])])),
    parse(refused, strings([example(x=[1.0])])),
    parse(refused, strings([example(x=[1.0, 2.0], pairs=[1])])),
    parse(refused, strings(["\n\x7f"])),
    case(
        "ParseExample", RECORDS, NONE, scalars(SPARSE_KEYS), scalars(DENSE_KEYS), DEFAULTS, **LAYOUT
    ),
    case(
        "ParseSingleExample",
        *(RECORDS[0], DEFAULTS),
        num_sparse=2,
        sparse_keys=SPARSE_KEYS,
        dense_keys=DENSE_KEYS,
        **LAYOUT,
    ),
    parse_sequences(case, SEQUENCES),
    parse_sequences(refused, SEQUENCES, optional=False),
    case(
        "ParseSequenceExample",
        *(SEQUENCES, NONE, [i64(9)]),
        feature_list_dense_missing_assumed_empty=["xy"],
        context_sparse_keys=["tags"],
        context_dense_keys=["n"],
        feature_list_sparse_keys=["ids"],
        feature_list_dense_keys=["xy"],
        Ncontext_dense=1,
        **SEQUENCE_LAYOUT,
        **SEQUENCE_COUNTS,
    ),
    case(
        "ParseSingleSequenceExample",
        *(
            SEQUENCES[0],
            NONE,
            *(scalars([key]) for key in ("tags", "n", "ids", "xy")),
            [i64(9)],
            "",
        ),
        **SEQUENCE_LAYOUT,
    ),
    case("DecodeRaw", strings([["abcdefgh"], ["12345678"]]), out_type="float32"),
    case("DecodeRaw", "abcd", out_type="int16", little_endian=False),
    case("DecodeRaw", strings(["", ""]), out_type="uint8"),
    refused("DecodeRaw", strings(["a", "bc"]), out_type="uint8"),
    case("DecodePaddedRaw", strings(["a", "bcdefg"]), 4, out_type="uint16"),
    *(case("EncodeBase64", strings([b"\xfb\xff", "", "abc"]), pad=pad) for pad in (False, True)),
    case("DecodeBase64", strings(["-_8", "-_8=", "", "YQ"])),
    refused("DecodeBase64", "a+b/"),
    case("DecodeCSV", strings(['1, 2.5,"a,""b"""', ",3,", '"4",5e1, c']), CSV_DEFAULTS),
    case(
        "DecodeCSV",
        *('NA;x;1;"q;z', CSV_DEFAULTS),
        field_delim=";",
        use_quote_delim=False,
        na_value="NA",
        select_cols=[0, 2, 3],
    ),
    *(refused("DecodeCSV", bad, CSV_DEFAULTS) for bad in ("1,,a", "1,2", '1,2,a"b', '1,2,"a')),
    refused("DecodePng", "not an image"),
]
CASES = [
    *(parsed.but(gradient=False) for parsed in PARSED),
    scenario(["ParseTensor"], parse_tensor),
    *(decoded("DecodePng", png(n), channels=c) for n in (1, 2, 3, 4) for c in (0, 3, 4)),
    decoded("DecodePng", png(3), dtype="uint16"),
    *(decoded("DecodeJpeg", jpeg, channels=c, dct_method="INTEGER_ACCURATE") for c in (0, 1)),
    decoded("DecodeBmp", saved_as("BMP", 1)),
    decoded("DecodeGif", saved_as("GIF", 2)),
    decoded("DecodeImage", saved_as("GIF", 2)),
    decoded("DecodeImage", saved_as("GIF", 2), expand_animations=False),
    decoded("DecodeImage", png(3), dtype="float32"),
]
