"""What a file may claim. Each limit is far above real use; docs/reference/limits.md lists them."""

from tfckpt_formats.errors import LimitError

MAX_RANK = 64  # NumPy's own limit.
MAX_TENSORS = 20_000_000
MAX_SLICES = 250_000  # Of one tensor.
MAX_SHARDS = 99_999  # File names have five digits for it.
MAX_KEY_BYTES = 1 << 16
MAX_INDEX_BYTES = 2 << 30  # A V2 index, which is held in memory.
MAX_INDEX_BLOCK_BYTES = 32 << 20  # Writers end a block at 256 KiB, or after one longer entry.
MAX_BLOCK_BYTES = (1 << 31) + (1 << 20)  # A V1 block holds a whole slice, of up to 2 GiB.
MAX_HEADER_BYTES = 100 << 20  # Headers, object graphs and other metadata that is parsed whole.
MAX_OBJECT_GRAPH_FIELDS = 10_000_000
MAX_VOCABULARY_BYTES = 2 << 30  # It is held in memory.
MAX_STATE_FILE_BYTES = 16 << 20
# Compression, shared key prefixes and shared ranges let a few stored bytes stand for many.
MAX_EXPANSION = 64
FREE_EXPANSION_BYTES = 64 << 20


def require_within(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"{what} is {amount:,}, past tfckpt's limit of {limit:,}")


def most_expanded(stored_bytes: int) -> int:
    """How many bytes may come out of so many stored ones."""
    return max(FREE_EXPANSION_BYTES, stored_bytes * MAX_EXPANSION)
