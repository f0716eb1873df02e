"""Lookup tables, and the vocabulary files that fill them."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfckpt.eager.core.asset_files import read_asset
from tfckpt.eager.opdef.registry import Array, define
from tfckpt.eager.opdef.roles import Role
from tfckpt.eager.opdef.specs import Shape, scalar_shape
from tfckpt.eager.ops.common import allocate, checks
from tfckpt.eager.ops.text.string_numbers import parser_for
from tfckpt_formats.dtypes import DType, from_numpy

_WHOLE_LINE, _LINE_NUMBER = -2, -1


class Table:
    """A table that is filled once."""

    key_shape: tuple[int, ...] = ()

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> None:
        if value_shape is None or None in value_shape:
            raise ValueError("value_shape must be fully known")
        self.key_dtype = key_dtype
        self.value_dtype = value_dtype
        self.value_shape = allocate.require_room(value_shape, value_dtype)
        self.entries: dict[Any, Any] = {}
        self.ready = False

    def keys_in(self, keys: Array) -> list[Any]:
        _require_dtype(keys, self.key_dtype, "keys")
        if not self.key_shape:
            return list(keys.ravel().tolist())
        return list(map(tuple, keys.reshape(-1, *self.key_shape).tolist()))

    def shape_for(self, keys: Array) -> tuple[int, ...]:
        return (*keys.shape[: keys.ndim - len(self.key_shape)], *self.value_shape)

    def pairs(self, keys: Array, values: Array) -> Iterator[tuple[Any, Any]]:
        _require_dtype(values, self.value_dtype, "values")
        if values.size != math.prod(self.shape_for(keys)):
            raise ValueError(f"the values must have the shape {list(self.shape_for(keys))}")
        return zip(self.keys_in(keys), values.reshape(-1, *self.value_shape).tolist(), strict=True)

    def load(self, keys: Array, values: Array) -> None:
        entries: dict[Any, Any] = {}
        for key, value in self.pairs(keys, values):
            first = entries.setdefault(key, value)
            if first is not value and first != value:
                raise ValueError(f"the key {key!r} has two values, {first!r} and {value!r}")
        if self.ready and entries.keys() != self.entries.keys():
            raise ValueError("the table is already initialized, with other keys")
        self.entries, self.ready = entries, True

    def find(self, keys: Array, default: Array) -> Array:
        if not self.ready:
            raise ValueError("the table is not initialized")
        _require_dtype(default, self.value_dtype, "values")
        shape = allocate.require_room(self.shape_for(keys), self.value_dtype)
        get = self.entries.get
        if default.shape == self.value_shape:
            fallback = default.tolist()
            found = [get(key, fallback) for key in self.keys_in(keys)]
        else:
            found = [get(*pair) for pair in self.pairs(keys, np.broadcast_to(default, shape))]
        return np.array(found, default.dtype).reshape(shape)

    def export(self) -> tuple[Array, Array]:
        keys = np.array(list(self.entries), self.key_dtype.numpy)
        values = np.array(list(self.entries.values()), self.value_dtype.numpy)
        return keys, values.reshape(len(keys), *self.value_shape)


class MutableTable(Table):
    """A table that starts empty, and can change."""

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> None:
        super().__init__(key_dtype, value_dtype, value_shape)
        self.ready = True

    def load(self, keys: Array, values: Array) -> None:
        self.entries = dict(self.pairs(keys, values))


class DenseTable(MutableTable):
    """A mutable table that TensorFlow saves bucket by bucket, marking the unused ones."""

    def __init__(self, markers: Array, value_dtype: DType, value_shape: Shape) -> None:
        super().__init__(from_numpy(markers.dtype), value_dtype, value_shape)
        self.key_shape = markers.shape[1:]
        self._markers = self.keys_in(markers)

    def load(self, keys: Array, values: Array) -> None:
        super().load(keys, values)
        for marker in self._markers:
            self.entries.pop(marker, None)

    def export(self) -> tuple[Array, Array]:
        raise ValueError("exporting the buckets of a dense hash table is not supported")


def _require_dtype(given: Array, dtype: DType, what: str) -> None:
    if given.dtype != dtype.numpy:
        raise ValueError(f"the table has {dtype} {what}, not {from_numpy(given.dtype)}")


def _table(handle: object) -> Table:
    if not isinstance(handle, Table):
        raise ValueError("the handle is not a lookup table")
    return handle


def _mutable(handle: object) -> MutableTable:
    if not isinstance(handle, MutableTable):
        raise ValueError("the handle is not a mutable lookup table")
    return handle


def _define_table(name: str, inputs: str = "") -> Callable[[Callable[..., Table]], Any]:
    """Every call makes a new table: sharing by name is the graph runner's work."""

    def register(kernel: Callable[..., Table]) -> Any:
        ignore = "container shared_name use_node_name_sharing initial_num_buckets max_load_factor"
        for op in (f"{name}V2", f"Anonymous{name}"):
            signature = f"{op}({inputs}) -> table_handle: resource"
            define(
                signature,
                kernel,
                shape=scalar_shape,
                stateful=True,
                grad=None,
                role=Role.TABLE,
                ignore=ignore,
            )
        return kernel

    return register


@_define_table("HashTable")
def _hash_table(*, key_dtype: DType, value_dtype: DType) -> Table:
    return Table(key_dtype, value_dtype)


@_define_table("MutableHashTable")
def _mutable_table(*, key_dtype: DType, value_dtype: DType) -> Table:
    return MutableTable(key_dtype, value_dtype)


@_define_table("MutableHashTableOfTensors")
def _table_of_tensors(*, key_dtype: DType, value_dtype: DType, value_shape: Shape = ()) -> Table:
    return MutableTable(key_dtype, value_dtype, value_shape)


@_define_table("MutableDenseHashTable", "empty_key: key_dtype, deleted_key: key_dtype")
def _dense_table(
    empty_key: Array, deleted_key: Array, *, value_dtype: DType, value_shape: Shape = ()
) -> Table:
    return DenseTable(np.stack([empty_key, deleted_key]), value_dtype, value_shape)


@define(
    "LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> values: Tout",
    stateful=True,
    grad=None,
    role=Role.READ,
)
def _find(handle: object, keys: Array, default: Array) -> Array:
    return _table(handle).find(keys, default)


@define(
    "LookupTableSizeV2(table_handle: resource) -> size: int64",
    shape=scalar_shape,
    stateful=True,
    role=Role.READ,
)
def _size(handle: object) -> int:
    return len(_table(handle).entries)


@define(
    "LookupTableExportV2(table_handle: resource) -> keys: Tkeys, values: Tvalues",
    stateful=True,
    grad=None,
    role=Role.READ,
)
def _export(handle: object, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    table = _table(handle)
    if (Tkeys, Tvalues) != (table.key_dtype, table.value_dtype):
        raise ValueError(f"the table has {table.key_dtype} keys and {table.value_dtype} values")
    return table.export()


@define("InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval)", stateful=True)
@define("LookupTableImportV2(table_handle: resource, keys: Tin, values: Tout)", stateful=True)
def _import(handle: object, keys: Array, values: Array) -> None:
    _table(handle).load(keys, values)


@define("LookupTableInsertV2(table_handle: resource, keys: Tin, values: Tout)", stateful=True)
def _insert(handle: object, keys: Array, values: Array) -> None:
    table = _mutable(handle)
    table.entries.update(table.pairs(keys, values))


@define("LookupTableRemoveV2(table_handle: resource, keys: Tin)", stateful=True)
def _remove(handle: object, keys: Array) -> None:
    table = _mutable(handle)
    for key in table.keys_in(keys):
        table.entries.pop(key, None)


@define("ReadFile(filename: string) -> contents: string", shape=scalar_shape, stateful=True)
def _read_file(filename: Array) -> Array:
    return np.array(read_asset(checks.scalar(filename, "filename")), object)


def _lines(content: bytes, count: int) -> list[bytes]:
    lines = content.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if count > len(lines):
        raise ValueError(f"it has {len(lines)} lines, and vocab_size is {count}")
    lines = lines[:count] if count >= 0 else lines
    if b"" in lines:
        raise ValueError(f"line {lines.index(b'') + 1} is empty")
    return lines


def _field(lines: list[bytes], index: int, dtype: DType, delimiter: bytes, offset: int) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=np.int64)
    parse = bytes if dtype == "string" else parser_for(dtype)
    values: list[Any] = []
    for number, line in enumerate(lines, 1):
        try:
            values.append(parse(line if index == _WHOLE_LINE else line.split(delimiter)[index]))
        except IndexError:
            raise ValueError(f"line {number} has no column {index}") from None
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    field = np.array(values, dtype.numpy)
    return field + offset if dtype == "int32" else field  # As TensorFlow, which leaves int64 be.


@define("InitializeTableFromTextFileV2(table_handle: resource, filename: string)", stateful=True)
def _initialize_from_file(
    handle: object,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int = -1,
    delimiter: bytes = b"\t",
    offset: int = 0,
) -> None:
    table = _table(handle)
    if min(key_index, value_index) < _WHOLE_LINE:
        raise ValueError("key_index and value_index must be at least -2")
    content = _read_file(filename).item()
    try:
        lines = _lines(content, vocab_size)
        table.load(
            _field(lines, key_index, table.key_dtype, delimiter, offset),
            _field(lines, value_index, table.value_dtype, delimiter, offset),
        )
    except ValueError as error:
        name = filename.item().decode(errors="replace")
        raise ValueError(f"cannot use the vocabulary {name!r}: {error}") from None
