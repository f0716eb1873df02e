"""An order to run works in: each after all that it needs, and each TF1 loop in one piece."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from tfckpt.eager.graph.flatten import Work
from tfckpt.eager.graph.graph_ops import ENTERS, EXITS, MERGES, NEXTS
from tfckpt_formats.errors import DataLossError

T = TypeVar("T", bound=Hashable)

_MAX_NESTING = 64


def in_order(roots: Iterable[Work]) -> list[Work]:
    pending = list(roots)

    def needs(work: Work) -> list[Work]:
        if work.op in MERGES:  # The one edge that may close a cycle.
            pending.extend(source for source, _ in work.inputs if source.op in NEXTS)
        return _needs(work)

    order = _sorted(pending, needs, lambda work: work.name)
    if not any(work.op in ENTERS or work.op in EXITS or work.op in NEXTS for work in order):
        return order
    for work in order:
        _place_in_frame(work)
    return _grouped(order, 0)


def _needs(work: Work) -> list[Work]:
    if work.op in MERGES:
        return work.controls + [source for source, _ in work.inputs if source.op not in NEXTS]
    return work.needs()


def _sorted(roots: list[T], needs: Callable[[T], Iterable[T]], name: Callable[[T], str]) -> list[T]:
    """Depth first, which keeps few values alive. `needs` may add to `roots`."""
    done: dict[T, None] = {}
    for root in roots:
        if root in done:
            continue
        path: dict[T, Iterator[T]] = {root: iter(needs(root))}
        while path:
            last = next(reversed(path))
            for needed in path[last]:
                if needed in path:
                    cycle = [*map(name, path)][[*path].index(needed) :]
                    shown = " <- ".join(map(repr, cycle[:6]))
                    if len(cycle) > 6:
                        shown += " <- ..."
                    raise DataLossError(f"the graph has a cycle: {shown} <- {cycle[0]!r}")
                if needed not in done:
                    path[needed] = iter(needs(needed))
                    break
            else:
                done[path.popitem()[0]] = None
    return list(done)


def _place_in_frame(work: Work) -> None:
    """Enter and Exit count as part of their loop."""
    frames = {source.frame[:-1] if source.op in EXITS else source.frame for source in _needs(work)}
    frame = max(frames, key=len, default=())
    if any(frame[: len(other)] != other for other in frames):
        raise DataLossError(f"the node {work.name!r} mixes values of different loops")
    if work.op in ENTERS:
        frame = (*frame, repr(work.attrs.get("frame_name")))
    elif not frame and (work.op in EXITS or work.op in NEXTS):
        raise DataLossError(f"the {work.op} node {work.name!r} is in no loop")
    if len(frame) > _MAX_NESTING:
        raise DataLossError(f"the node {work.name!r} is inside more than {_MAX_NESTING} loops")
    work.frame = frame


def _grouped(works: list[Work], depth: int) -> list[Work]:
    """Sort one frame's works again, with each inner loop as a single unit."""
    members: dict[Work | str, list[Work]] = defaultdict(list)
    units = {work: work.frame[depth] if len(work.frame) > depth else work for work in works}
    for work, unit in units.items():
        members[unit].append(work)

    def needs(unit: Work | str) -> list[Work | str]:
        sources = [source for work in members[unit] for source in _needs(work) if source in units]
        return [
            units[s] for s in sources if units[s] != unit or (s.op in EXITS and _left(s, depth))
        ]

    order = _sorted(list(members), needs, lambda unit: getattr(unit, "name", str(unit)))
    return [
        work
        for unit in order
        for work in (_grouped(members[unit], depth + 1) if isinstance(unit, str) else [unit])
    ]


def _left(exit_: Work, depth: int) -> bool:
    """Whether a value has come out to the frame at this depth: its loop cannot use it again."""
    return len(exit_.frame) == depth + 1
