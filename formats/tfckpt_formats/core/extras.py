"""What travels with the tensors: metadata, attributes, settings, graphs.

A reader puts each such thing into `Checkpoint.extras`, and edits pass it on. A format's `keeping`
function, in the registry, says which kinds its writer writes. A note names all the others.
For something that no format writes, `NotKept("the model's operations")` is enough.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from tfckpt_formats.core.checkpoint import Checkpoint


class Extra:
    """One kind of thing that is no tensor. It never changes, and reads its file only on demand."""

    def describe(self) -> str:
        """What it holds, to follow "Not kept: ". Empty if that is nothing."""
        raise NotImplementedError

    def notes_if_kept(self, result: Checkpoint) -> list[str]:
        """The parts that even its own format leaves out, or that no longer fit the tensors."""
        return []

    def notes_if_lost(self, result: Checkpoint) -> list[str]:
        return not_kept(self.describe())

    def verify(self) -> None:
        """Raise a `CheckpointError` if a writer could not read it."""

    def name_of_owner(self, key: str) -> str:
        """What it calls the layer or optimizer that holds a tensor. Empty if it does not say."""
        return ""

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The same after a rename. `names` has the new name of every tensor that is left."""
        return self

    def united(self, other: Self) -> list[Extra]:
        """For a merge or an average: one of this kind for both, and then what that leaves out."""
        lost = "" if other == self else other.describe()
        return [self, NotKept(f"{lost}, of another input")] if lost else [self]


@dataclass(frozen=True)
class NotKept(Extra):
    """Something that no writer gets."""

    what: str

    def describe(self) -> str:
        return self.what

    def united(self, other: Self) -> list[Extra]:
        return [self] if other == self else [self, other]


@dataclass(frozen=True)
class Caution(Extra):
    """What an edit has to say about its result, whatever the format."""

    sentence: str

    def describe(self) -> str:
        return ""

    def united(self, other: Self) -> list[Extra]:
        return [self] if other == self else [self, other]


def not_kept(*descriptions: str) -> list[str]:
    return [f"Not kept: {what}." for what in descriptions if what]


def notes_on(result: Checkpoint, kept: Iterable[type[Extra]]) -> list[str]:
    """What to tell whoever writes a checkpoint, if its writer keeps these kinds."""
    kept, notes = set(kept), []
    for extra in result.extras:
        if isinstance(extra, Caution):
            notes.append(extra.sentence)
        elif type(extra) in kept:
            notes += extra.notes_if_kept(result)
        else:
            notes += extra.notes_if_lost(result)
    return list(dict.fromkeys(notes))


def unite_extras(extras: Iterable[Extra]) -> tuple[Extra, ...]:
    """One of each kind that a writer may keep. Where they disagree, the earliest wins."""
    firsts: dict[type[Extra], Extra] = {}
    others: list[Extra] = []
    for extra in extras:
        if first := firsts.get(type(extra)):
            extra, *rest = first.united(extra)
            others += rest
        firsts[type(extra)] = extra
    return (*firsts.values(), *others)
