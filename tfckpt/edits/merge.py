"""Uniting checkpoints, and the slices of one tensor that different workers saved."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

from tfckpt.names.graph_rewriting import unite_graphs, with_graph
from tfckpt.reading.reader import CheckpointReader, reader_of
from tfckpt.reading.source import Source, checkpoint_of, source_list
from tfckpt.tables.key_values import KeyValues
from tfckpt.tables.matching import shared_tables, shared_values, spread_like
from tfckpt.tables.strategies import Strategies, all_with_strategies, forgetting
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint, is_bookkeeping
from tfckpt_formats.core.extras import Caution, unite_extras
from tfckpt_formats.core.slices import CHUNK_BYTES, StoredSlice, chunk_boxes
from tfckpt_formats.core.stored_tensor import StoredTensor, WindowSlice
from tfckpt_formats.errors import InvalidArgumentError, option, some_of
from tfckpt_formats.storage import StorageOptions


def merge(
    sources: Iterable[Source],
    *,
    prefer: Literal["first", "last"] | None = None,
    strategies: Strategies | None = None,
    storage_options: StorageOptions = None,
) -> CheckpointReader:
    """Unite the tensors and slices of several checkpoints, such as those that workers saved apart.

    What several hold must be equal, which is checked here by reading it, unless `prefer` says whose
    counts. Hash tables are united by key.

    Args:
        sources: Paths, readers or mappings of names to arrays.
        prefer: Take a tensor that several hold from the "first" or the "last" of them, whatever
            its dtype and shape in the others. In a hash table, that goes for each key.
        strategies: By glob, "mod" or "div", where no graph tells how ids are spread.
        storage_options: For a URL: the credentials or endpoint, as fsspec takes them.

    Returns:
        A reader of the result, for `save`, `load` or another edit.

    Raises:
        InvalidArgumentError: Two hold different values under one name, or slices that overlap.

    Example:
        >>> sorted(tfckpt.merge([{"a": np.zeros(2)}, {"b": np.ones(3)}]))
        ['a', 'b']
        >>> tfckpt.merge([{"head": np.zeros(2)}, {"head": np.ones(3)}], prefer="last")["head"].shape
        (3,)
    """
    given = source_list(sources)
    if not given:
        raise InvalidArgumentError("to merge, give at least one checkpoint")
    if prefer not in (None, "first", "last"):
        raise InvalidArgumentError(f"cannot prefer {prefer!r}: give 'first' or 'last'")
    checkpoints = [checkpoint_of(source, storage_options=storage_options) for source in given]
    path = " + ".join(checkpoint.path for checkpoint in checkpoints)
    ranked = all_with_strategies(checkpoints[::-1] if prefer == "last" else checkpoints, strategies)
    ranked = _aligned(ranked)
    versions: dict[str, list[StoredTensor]] = {key: [] for c in checkpoints for key in c.tensors}
    for checkpoint in ranked:
        for key, tensor in checkpoint.tensors.items():
            versions[key].append(tensor)
    for tables in shared_tables(ranked):
        table = _united_by_key(tables, path, must_agree=not prefer)
        for key in {key for each in tables for key in each.tensor_names} - {*table.tensor_names}:
            del versions[key]  # The shards of another count.
        versions.update({key: [table.checkpoint.tensors[key]] for key in table.tensor_names})
    unite = _preferred if prefer else _united
    united = {key: unite(tensors, path) for key, tensors in versions.items()}
    if clashing := [key for key, tensor in united.items() if tensor is None]:
        raise InvalidArgumentError(
            f"{path}: they collide: {some_of(clashing)} differ in dtype, shape or values, or have "
            f"slices that overlap. {_remedy('Rename or exclude those in all but one')}"
        )
    files = [file for checkpoint in checkpoints for file in checkpoint.files]
    tensors = {key: tensor for key, tensor in united.items() if tensor}
    extras = unite_extras(extra for checkpoint in ranked for extra in checkpoint.extras)
    merged = Checkpoint(tensors, path, checkpoints[0].format, files=files, extras=extras)
    if prefer:
        merged = merged.carrying(*_account(ranked, prefer))
    graphs = [graph for checkpoint in ranked if (graph := checkpoint.object_graph)]
    if len({graph.serialized for graph in graphs}) > 1:
        message = graphs[0].message()
        for graph in graphs[1:]:
            unite_graphs(message, graph)
        merged = with_graph(merged, message)
    return reader_of(merged)


def _remedy(first_way: str) -> str:
    telling = option("--prefer first or --prefer last", "prefer='first' or prefer='last'")
    return f"{first_way}, or choose with {telling}."


def _aligned(ranked: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Each table has its ids where the first checkpoint that holds it whole has them."""
    aligned: list[Checkpoint] = []
    holders: dict[str, int] = {}
    for place, checkpoint in enumerate(ranked):
        taken = defaultdict(list)
        for key, tensor in checkpoint.tensors.items():
            if not tensor.flaw() and holders.setdefault(key, place) != place:
                taken[holders[key]].append(key)
        for holder, keys in taken.items():
            checkpoint = forgetting(spread_like(checkpoint, aligned[holder], keys), set(keys))
        aligned.append(checkpoint)
    return aligned


def _account(ranked: Sequence[Checkpoint], prefer: str) -> list[Caution]:
    counts = Counter(k for c in ranked for k, t in c.tensors.items() if not is_bookkeeping(t))
    shared = [key for key, count in counts.items() if count > 1]
    sentence = f"Several inputs hold {some_of(shared, 3)}. The values of the {prefer} were taken."
    return [Caution(sentence)] if shared else []


def _united_by_key(tables: Sequence[KeyValues], path: str, must_agree: bool) -> KeyValues:
    united = tables[0]
    for other in tables[1:]:
        if must_agree and not _equal(*(each.slices[0] for each in shared_values(united, other))):
            raise InvalidArgumentError(
                f"{path}: they collide: the table {united.name!r} has different values for one "
                f"key. {_remedy('Average them')}"
            )
        united = united.with_keys_of(other)
    return united


def _preferred(versions: Sequence[StoredTensor], path: str) -> StoredTensor | None:
    """The first or, if that is a worker's share, the fewest that make a whole."""
    for count in range(1, len(versions) + 1):
        united = _united(versions[:count], path)
        if united is None or not united.flaw():
            break
    return united


def _united(versions: Sequence[StoredTensor], path: str) -> StoredTensor | None:
    first = versions[0]
    if any((other.dtype, other.shape) != (first.dtype, first.shape) for other in versions):
        return None
    # One that is complete stands for all, if the others agree with it.
    whole = next((tensor for tensor in versions if not tensor.flaw()), None)
    slices: dict[Box, StoredSlice] = {part.box: part for part in whole.slices} if whole else {}
    for tensor in () if is_bookkeeping(first) else versions:
        for part in tensor.slices if tensor is not whole else ():
            if whole and part.box not in slices:
                known: StoredSlice = WindowSlice(whole, part.box)
            else:
                known = slices.setdefault(part.box, part)
            if known is not part and not _equal(known, part):
                return None
    partitioned = (whole or first).partitioned
    parts = [part.unplaced() for part in slices.values()]
    result = StoredTensor(first.name, first.dtype, first.shape, parts, path, partitioned)
    flaw = result.flaw()
    return None if flaw and flaw.covering else result


def _equal(first: StoredSlice, second: StoredSlice) -> bool:
    if not first.dtype.is_numpy_compatible:
        return first.encoded() == second.encoded()
    if not first.dtype.size:
        return bool((first.read() == second.read()).all())
    windows = chunk_boxes(first.shape, first.dtype, CHUNK_BYTES)
    return all(first.read(box).tobytes() == second.read(box).tobytes() for box in windows)
