"""Pairing names that look alike, in time near linear in their number."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice

_FEW = 24  # Up to so many candidates are all scored.
_CANDIDATES = 4
_WORD = re.compile(r"[^/.:]+")
_SYNONYMS = {"kernel": "weight", "gamma": "weight", "embeddings": "weight", "beta": "bias"}
_NOISE = re.compile(r"/\.ATTRIBUTES/VARIABLE_VALUE$|:0$")


def _words(name: str) -> list[str]:
    return [_SYNONYMS.get(word, word) for word in _WORD.findall(_NOISE.sub("", name).lower())]


@lru_cache(maxsize=1024)
def _traits(name: str) -> tuple[str, set[str]]:
    text = f"/{'/'.join(_words(name))}/".replace("_", "/")
    traits = {text[at : at + 3] for at in range(len(text) - 2)}
    # Layers differ in little but their numbers, so those count as a whole too.
    return text, traits | {f"#{number}" for number in enumerate(re.findall(r"\d+", text))}


def likeness(first: str, second: str) -> float:
    """From 0 to 1. A name under a new scope is very like its old self."""
    (one, ours), (other, theirs) = _traits(first), _traits(second)
    shared = 2 * len(ours & theirs) / max(1, len(ours) + len(theirs))
    return (3 + shared) / 4 if one.endswith(other) or other.endswith(one) else shared


class _Lookup:
    def __init__(self, labels: Mapping[str, str]) -> None:
        self._names = dict.fromkeys(labels)
        self._holders: dict[str, dict[str, None]] = defaultdict(dict)
        for name, label in labels.items() if len(labels) > _FEW else ():
            for word in self._keys(label):
                self._holders[word][name] = None

    @staticmethod
    def _keys(label: str) -> set[str]:
        return {*_words(label), "#" + " ".join(re.findall(r"\d+", _NOISE.sub("", label)))}

    def candidates(self, label: str) -> Iterable[str]:
        """The names that share the rarest words with this one."""
        if len(self._names) <= _FEW:
            return self._names
        groups = sorted(filter(None, map(self._holders.get, sorted(self._keys(label)))), key=len)
        names = list(islice(groups[0] if groups else self._names, 1000))
        for group in groups[1:]:
            names = [name for name in names if name in group] or names
        return names[:_CANDIDATES]


def pair_by_name(
    left: Mapping[str, str], right: Mapping[str, str], least: float
) -> Iterator[tuple[str, str]]:
    """Pairs of keys whose labels are at least so alike, the likest first. No key is in two."""
    lookup = _Lookup(right)
    scored = sorted(
        (-likeness(label, right[other]), name, other)
        for name, label in left.items()
        for other in lookup.candidates(label)
    )
    ours, theirs = set(), set()
    for score, name, other in scored:
        if -score >= least and name not in ours and other not in theirs:
            ours.add(name)
            theirs.add(other)
            yield name, other
