"""From the name that a person gives a table to the tensors that hold it."""

from typing import NamedTuple

from tfckpt.names.globs import NameFinder, variable_names_if_readable
from tfckpt.names.table_names import KEYS, VALUES, key_value_tables, part_families
from tfckpt.tables.key_values import KeyValues
from tfckpt.tables.parts import joined_parts, replacing
from tfckpt.tables.strategies import IN_ORDER, Spread, SpreadFinder
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import InvalidArgumentError, option


class StoredTable(NamedTuple):
    values: StoredTensor
    spread: Spread
    entries: KeyValues | None  # For a hash table.
    notes: list[str]


def locate_table(checkpoint: Checkpoint, name: str, strategy: str | None) -> StoredTable:
    names = NameFinder(checkpoint)
    is_variable = names.keys(name) and not name.endswith((KEYS, VALUES))
    if not is_variable and (entries := _hash_table(checkpoint, name)):
        if strategy is not None:
            raise InvalidArgumentError(
                f"{checkpoint.path}: {name!r} is a hash table, whose rows go by key. "
                f"Leave out {option('--strategy', 'strategy=')}."
            )
        return StoredTable(entries.values, IN_ORDER, entries, entries.notes)
    if not is_variable and (parts := part_families(checkpoint).get(name)):
        tensor = joined_parts(checkpoint, name, parts)
        checkpoint = replacing(checkpoint, {tuple(parts): [tensor]})
    else:
        tensor = names.tensor(name)
    if not tensor.ndim:
        raise InvalidArgumentError(
            f"{checkpoint.path}: {name!r} is a scalar, and has no rows. `tfckpt show` prints it."
        )
    finder = SpreadFinder(checkpoint)
    if strategy is not None:
        return StoredTable(
            tensor, finder.as_told(finder.weight_of(tensor.name), strategy), None, []
        )
    if spread := finder.as_stored(tensor.name):
        return StoredTable(tensor, spread, None, [])
    note = finder.assumption([tensor.name], option("--strategy mod", "strategy='mod'"))
    return StoredTable(tensor, IN_ORDER, None, [note] if note else [])


def _hash_table(checkpoint: Checkpoint, name: str) -> KeyValues | None:
    """By its own name, a shard's or a tensor's; or by its scope, if that has no other."""
    tables = key_value_tables(checkpoint)
    if not tables:
        return None
    bare, own = name.removesuffix(KEYS).removesuffix(VALUES), variable_names_if_readable(checkpoint)
    found = [
        table
        for table, shards in tables.items()
        if bare in (table, *shards) or own.get(shards[0] + KEYS) == bare + KEYS
    ]
    # Recommenders Addons saves the variable `a/b` as `a/b/a_b_mht_1of1`.
    found = found or [table for table in tables if table.endswith(f"/{bare.replace('/', '_')}")]
    found = found or [table for table in tables if table.startswith(f"{bare}/")]
    return KeyValues(checkpoint, found[0], tables[found[0]]) if len(found) == 1 else None
