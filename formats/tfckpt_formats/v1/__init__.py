"""V1: one table that holds the data too. A sharded save is files `PREFIX-%05d-of-%05d`.

    ""         {1 meta {1 tensor* {1 name, 2 Shape, 3 dtype, 4 Slice*}, 2 Version}}
    slice key  {2 data {1 name, 2 Slice, 3 TensorProto}}, even for a whole tensor

Each file lists only its own slices. The checksums of its blocks are the only ones.

Start at `read.py` or `write.py`. `table_slice.py` fetches values, and `tensor_proto.py` codes them.
"""

import re

SHARD_NAME = re.compile(r"(?P<stem>.*)-(?:\d{5}|\?{5})-of-(?P<count>\d{5})", re.DOTALL)


def shard_name(stem: str, shard: int, count: int) -> str:
    return f"{stem}-{shard:05d}-of-{count:05d}"


def shard_pattern(stem: str, count: int) -> str:
    """How TensorFlow names all the shards together."""
    return f"{stem}-?????-of-{count:05d}"
