"""V2, the tensor bundle: a table `PREFIX.index` and files `PREFIX.data-%05d-of-%05d`.

    ""         header {1 num_shards, 2 big_endian, 3 Version}
    name       entry {1 dtype, 2 Shape, 3 shard, 4 offset, 5 size, 6 masked CRC32C, 7 Slice*}
    slice key  the entry of one slice; the entry under the name then lists slices and has no data

Data files have no header: tensors follow each other, in the order in which they were saved.

Start at `read.py` or `write.py`. `publish.py` replaces a bundle so that it is whole at all times.
"""

import re

INDEX_SUFFIX = ".index"
_MEMBER = re.compile(r"(.*)\.(?:index|data-[\d?]{5}-of-[\d?]{5})", re.DOTALL)


def data_suffix(shard: int, shard_count: int) -> str:
    return f".data-{shard:05d}-of-{shard_count:05d}"


def prefix_of_member(name: str) -> str | None:
    """The prefix of an index or data file. It may be empty."""
    member = _MEMBER.fullmatch(name)
    return member[1] if member else None
