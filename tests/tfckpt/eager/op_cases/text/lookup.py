import tempfile
from pathlib import Path

import numpy as np

from support.op_table import f32, floats, i32, i64, program, strings

KEYS = strings(["a", "b", "c"])
WANTED = strings([["c", "?"], ["a", "c"]])


def fixed(maker, filler):
    def steps(run):
        table = run(maker, key_dtype="string", value_dtype="int64")
        run(filler, table, KEYS, i64([5, 6, 7]))
        run(filler, table, KEYS, i64([5, 6, 7]))
        return run("LookupTableFindV2", table, WANTED, i64(-1)), run("LookupTableSizeV2", table)

    return program([maker, filler, "LookupTableFindV2", "LookupTableSizeV2"], steps)


def mutable(maker, *markers, **attrs):
    shape = attrs.get("value_shape", [])

    def steps(run):
        table = run(maker, *markers, value_dtype="float32", **attrs)
        run("LookupTableInsertV2", table, KEYS, floats(3, *shape))
        run("LookupTableInsertV2", table, KEYS[2:], floats(1, *shape))
        run("LookupTableRemoveV2", table, KEYS[:1])
        found = run("LookupTableFindV2", table, WANTED.ravel(), floats(*shape))
        return found, run("LookupTableSizeV2", table)

    return program([maker, "LookupTableInsertV2", "LookupTableRemoveV2"], steps)


def replace_and_export(run):
    table = run("AnonymousMutableHashTable", key_dtype="int64", value_dtype="string")
    run("LookupTableInsertV2", table, i64([1, 2, 3]), KEYS)
    run("LookupTableImportV2", table, i64([9]), KEYS[:1])
    return (
        run("LookupTableFindV2", table, i64([1, 9, 2]), KEYS),
        run("LookupTableExportV2", table, Tkeys="int64", Tvalues="string"),
    )


def import_buckets(run):
    table = run("AnonymousMutableDenseHashTable", i64(-1), i64(-2), value_dtype="float32")
    run("LookupTableImportV2", table, i64([[-1], [5], [-2], [3]]), floats(4, 1))
    return run("LookupTableFindV2", table, i64([3, 4, 5]), f32(0)), run("LookupTableSizeV2", table)


def from_file(content, keys, default, **attrs):
    def steps(run):
        dtypes = ["string" if x.dtype == object else x.dtype.name for x in (keys, default)]
        table = run("AnonymousHashTable", key_dtype=dtypes[0], value_dtype=dtypes[1])
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "vocabulary.txt")
            path.write_bytes(content)
            run("InitializeTableFromTextFileV2", table, str(path), **attrs)
            return run("ReadFile", str(path)), run("LookupTableFindV2", table, keys, default)

    return program(["InitializeTableFromTextFileV2", "ReadFile"], steps)


def both(name):
    return f"{name}V2", f"Anonymous{name}"


CASES = [
    fixed("HashTableV2", "InitializeTableV2"),
    fixed("AnonymousHashTable", "LookupTableImportV2"),
    *(mutable(op, key_dtype="string") for op in both("MutableHashTable")),
    *(mutable(op, key_dtype="string", value_shape=[2]) for op in both("MutableHashTableOfTensors")),
    *(mutable(op, strings(""), strings("$")) for op in both("MutableDenseHashTable")),
    program(["LookupTableImportV2", "LookupTableExportV2"], replace_and_export),
    program(["LookupTableImportV2"], import_buckets),
    from_file(b"a\nb c\nc\n", WANTED, i64(-1), key_index=-2, value_index=-1),
    from_file(b"a\r\nb\r\nc", WANTED, i64(-1), key_index=-2, value_index=-1, offset=2),
    from_file(
        b"a\nb\nc\n\n", i64([0, 1, 2]), strings("?"), key_index=-1, value_index=-2, vocab_size=2
    ),
    from_file(b"1.5,a\n-2,c\n", WANTED, f32(np.nan), key_index=1, value_index=0, delimiter=","),
    from_file(b"7\t1\n9\t2\n", i64([7, 8, 9, 10]), i64(-1), key_index=0, value_index=1, offset=1),
    from_file(b"a\t1\nc\t2\n", WANTED, i32(-1), key_index=0, value_index=1, offset=1),
]
