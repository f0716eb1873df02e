"""What the ops on strings, tables and sparse tensors refuse, and how they say so."""

import sys

import numpy as np
import pytest

from support.op_runtimes import run_ours
from support.op_table import f32, floats, i32, i64, strings
from tfckpt import eager
from tfckpt.eager.core.limits import limited
from tfckpt.eager.errors import OpError
from tfckpt.support import hashes
from tfckpt_formats.errors import LimitError, UnsupportedError

# Small enough to pass quickly if the check were missing, and far past the limit set here.
MANY = 200_000
IMAGE, WORDS = floats(1, 2, 2, 1), strings(["a"] * 500)
CORNER = i64([[0, 0]]), f32([1]), i64([MANY, 2])
PADS = {"separator": "", "left_pad": "<", "right_pad": ">", "preserve_short_sequences": False}
GREEDY = [
    ("AsString", [i32([1])], {"width": MANY}),
    ("AudioSpectrogram", [floats(900, 1)], {"window_size": 512, "stride": 1}),
    ("Bincount", [[1], MANY, f32([])], {}),
    ("CropAndResize", [IMAGE, f32([[0, 0, 1, 1]]), [0], [500, 500]], {}),
    ("DecodePaddedRaw", ["a", MANY], {"out_type": "uint8"}),
    ("HistogramFixedWidth", [f32([1]), f32([0, 2]), MANY], {}),
    ("IRFFT", [np.zeros((1, 0), "complex64"), [MANY]], {}),
    (
        "NonMaxSuppressionV4",
        [floats(1, 4), f32([1]), MANY, 0.5, 0.0],
        {"pad_to_max_output_size": True},
    ),
    ("RaggedRange", [0, MANY, 1], {}),
    (
        "RaggedTensorToTensor",
        [[1, MANY], f32([1]), 0.0, [[0, 1]]],
        {"row_partition_types": ["ROW_SPLITS"]},
    ),
    ("RegexReplace", ["a" * 500, "", "b" * 500], {}),
    ("ResizeBilinear", [IMAGE, [500, 500]], {}),
    ("ResizeNearestNeighbor", [IMAGE, [500, 500]], {}),
    ("SparseCrossV2", [[], [], [], [WORDS[None], WORDS[None]], ""], {}),
    ("SparseFillEmptyRows", [*CORNER, 0.0], {}),
    ("SparseReduceSum", [*CORNER, [1]], {}),
    ("SparseSegmentSum", [f32([1]), [0], [MANY]], {}),
    ("SparseTensorDenseMatMul", [*CORNER, floats(2, 1)], {}),
    ("SparseToDense", [[0], [MANY], 1, 0], {}),
    ("StringJoin", [[WORDS, strings("b" * 500)]], {}),
    ("StringNGrams", [WORDS[:1], i64([0, 1])], {"ngram_widths": [500], "pad_width": -1, **PADS}),
    ("Svd", [floats(500, 1)], {"full_matrices": True}),
    ("UnsortedSegmentJoin", [WORDS[:1], [0], MANY], {}),
]


@pytest.mark.parametrize(("op", "inputs", "attrs"), GREEDY, ids=[row[0] for row in GREEDY])
def test_sizes_that_a_model_asks_for_are_limited(op, inputs, attrs):
    with limited(eager.Limits(max_tensor_bytes=100_000)), pytest.raises(LimitError):
        run_ours(op, *inputs, **attrs)


def load_vocabulary(path, content, value_index=-1, **attrs):
    path.write_bytes(content)
    table = eager.execute("HashTableV2", key_dtype="string", value_dtype="int64")
    attrs |= {"key_index": 0, "value_index": value_index}
    eager.execute("InitializeTableFromTextFileV2", table, str(path), **attrs)
    return table


@pytest.mark.parametrize(
    ("content", "attrs", "cause"),
    [
        (b"a\n\nb\n", {}, "line 2 is empty"),
        (b"a\nb\na\n", {}, "the key b'a' has two values, 0 and 2"),
        (b"a\n", {"vocab_size": 2}, "it has 1 lines, and vocab_size is 2"),
        (b"a\t1\nb\n", {"value_index": 1}, "line 2 has no column 1"),
        (b"a\tone\n", {"value_index": 1}, "line 1: b'one' is not a valid int64"),
    ],
)
def test_a_bad_vocabulary_is_named_with_its_fault(tmp_path, content, attrs, cause):
    with pytest.raises(OpError, match=f"words.txt.*{cause}"):
        load_vocabulary(tmp_path / "words.txt", content, **attrs)


def test_tables_refuse_misuse(tmp_path):
    empty = eager.execute("HashTableV2", key_dtype="string", value_dtype="int64")
    with pytest.raises(OpError, match="not initialized"):
        eager.execute("LookupTableFindV2", empty, "a", i64(0))
    table = load_vocabulary(tmp_path / "words.txt", b"a\n")
    with pytest.raises(OpError, match="has string keys, not int64"):
        eager.execute("LookupTableFindV2", table, i64([1]), i64(0))
    with pytest.raises(OpError, match="not a mutable"):
        eager.execute("LookupTableInsertV2", table, strings(["b"]), i64([1]))
    with pytest.raises(OpError, match="already initialized"):
        eager.execute("InitializeTableV2", table, strings(["b"]), i64([1]))


@pytest.mark.parametrize(
    ("module", "extra", "op", "attrs"),
    [
        ("farmhash", "hash", "StringToHashBucketFast", {"num_buckets": 2}),
        ("PIL.Image", "image", "DecodePng", {}),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, op, attrs):
    monkeypatch.setitem(sys.modules, module, None)
    hashes.fingerprinter.cache_clear()
    with pytest.raises(UnsupportedError, match=rf"tfckpt\[{extra}\]"):
        eager.execute(op, "a", **attrs)
