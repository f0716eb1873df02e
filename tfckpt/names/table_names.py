"""Tables that are stored under several keys: `-keys` with `-values`, and `NAME/part_N`."""

import re
from collections import defaultdict

from tfckpt_formats import dtypes
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.object_graph import ATTRIBUTES
from tfckpt_formats.errors import option, some_of

KEYS, VALUES = "-keys", "-values"
PART = re.compile(r"/part_(0|[1-9]\d{0,8})(?=/|$)")
# How TensorFlow Recommenders Addons, TensorFlow's sharded tables and DeepRec number their shards.
_SHARD = re.compile(r"_mht_\d+of\d+|-\d+-of-\d+$|/part_\d+(?=/|$)|/_tables/\d+(?=/)")


def key_value_tables(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """Each table's name, with what its shards' stored keys start with."""
    tables, tensors = defaultdict(list), checkpoint.tensors
    for key in [key for key in tensors if key.endswith(KEYS)]:
        shard = key.removesuffix(KEYS)
        keys, values = tensors[key], tensors.get(shard + VALUES)
        is_hashable = keys.dtype.is_integer or keys.dtype is dtypes.string
        if values and is_hashable and 1 <= keys.ndim <= 2 and keys.shape[:1] == values.shape[:1]:
            tables[_SHARD.sub("", shard).removesuffix(f"{ATTRIBUTES}table")].append(shard)
    return {name: sorted(shards, key=lambda s: (len(s), s)) for name, shards in tables.items()}


def part_families(checkpoint: Checkpoint) -> dict[str, list[str]]:
    """Keys that differ only in their `/part_N`, in order, by the name that they have without it."""
    numbered: dict[str, dict[int, str]] = defaultdict(dict)
    for key in checkpoint.tensors:
        if "/part_" in key and (part := PART.search(key)) and not key.endswith((KEYS, VALUES)):
            numbered[PART.sub("", key, 1)][int(part[1])] = key
    return {
        name: [keys[number] for number in sorted(keys)]
        for name, keys in numbered.items()
        if name not in checkpoint.tensors
    }


def hint_on_table(checkpoint: Checkpoint, name: str) -> str:
    """A sentence for a name that is no key, if it is that of a part, or of several keys."""
    part = PART.search(name)
    whole = checkpoint.tensors.get(PART.sub("", name, 1)) if part else None
    if part and whole and whole.partitioned:
        boxes, number = sorted(whole.boxes), int(part[1])
        if number >= len(boxes):
            return f" {whole.name!r} is one tensor, in {len(boxes)} slices."
        index = option(f"--index '{str(boxes[number])[1:-1]}'", f"the index {boxes[number]}")
        return f" It is slice {number} of {whole.name!r}: ask for that, with {index}."
    if keys := part_families(checkpoint).get(name):
        joining = option(f"--partition '{name}=1'", f"partitions={{{name!r}: 1}}")
        return f" It is stored as {some_of(keys, 2)}, which {joining} joins."
    if name in key_value_tables(checkpoint):
        return f" It is a hash table, which {option('`tfckpt rows`', 'tfckpt.load_table')} reads."
    return ""
