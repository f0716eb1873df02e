"""What the results of public functions share: a repr that fits a screen, and rows by name."""

import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from functools import cached_property
from itertools import islice
from typing import Any, Generic, TypeVar

from tfckpt_formats.errors import InvalidArgumentError, MissingTensorError, suggest

Row = TypeVar("Row")

_MOST_ITEMS = 3
_abridged = reprlib.Repr()
_abridged.maxstring = _abridged.maxother = 100


class Brief:
    """A base for a `dataclass(repr=False)`. Its repr shows the first few items of each list."""

    __slots__ = ()

    def __repr__(self: Any) -> str:
        shown = (f"{each.name}={_brief(getattr(self, each.name))}" for each in fields(self))
        return f"{type(self).__name__}({', '.join(shown)})"


def _brief(value: object) -> str:
    if not isinstance(value, list | dict | set) or not value:
        return _abridged.repr(value)
    labels = (getattr(item, "name", item) for item in islice(value, _MOST_ITEMS))
    more = f" and {len(value) - _MOST_ITEMS:,} more" if len(value) > _MOST_ITEMS else ""
    return f"<{', '.join(map(_abridged.repr, labels))}{more}>"


class ByName(Brief, Generic[Row]):
    """A result with `result[name]`, `name in result`, and iteration over the names.

    It has no `len`, which would make a result without rows false.
    """

    _absent = "there is no tensor {!r}."

    def _rows_by_name(self) -> Mapping[str, Row]:
        raise NotImplementedError

    @cached_property
    def _rows(self) -> Mapping[str, Row]:
        return self._rows_by_name()

    def __getitem__(self, name: str) -> Row:
        if not isinstance(name, str):
            raise InvalidArgumentError(
                f"a {type(self).__name__} is indexed by a tensor's name, "
                f"as in result['dense/kernel'], and not by {_abridged.repr(name)}"
            )
        if name not in self._rows:
            raise MissingTensorError(self._absent.format(name) + suggest(name, self._rows))
        return self._rows[name]

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self._rows)
