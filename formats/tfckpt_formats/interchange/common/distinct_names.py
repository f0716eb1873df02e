"""Keys for the tensors of a graph, whose names may repeat."""

from collections import Counter
from collections.abc import Sequence


def distinct(names: Sequence[str]) -> list[str]:
    """The first `w` stays, and the later ones become `w#2`, `w#3` and so on."""
    taken, uses, keys = set(names), Counter[str](), []
    for name in names:
        uses[name] += 1
        while uses[name] > 1 and f"{name}#{uses[name]}" in taken:
            uses[name] += 1
        keys.append(name if uses[name] == 1 else f"{name}#{uses[name]}")
    return keys
