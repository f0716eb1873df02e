"""What a PyTorch file holds besides tensors: its dicts and lists, and values such as the epoch."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple, Self

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra, NotKept, not_kept
from tfckpt_formats.errors import some_of
from tfckpt_formats.interchange import MANIFEST_NAME

_PLAIN = (type(None), bool, int, float, complex, str, bytes, bytearray)
_MOST_VERSION_FIELDS = 16


class _Place(NamedTuple):
    """Stands where a tensor stood."""

    name: str
    is_parameter: bool
    requires_grad: bool
    tied_to: str = ""  # The first tensor that was the same view of the same memory.


class _Container(NamedTuple):
    kind: Any  # Its class.
    start: str  # Of the names in it.
    items: dict[Any, Any]  # By key or position.
    versions: dict[str, Any]  # A state dict's `_metadata`.


@dataclass
class Nesting(Extra):
    root: Any = None
    tensors: set[str] = field(default_factory=set)
    values: dict[str, Any] = field(default_factory=dict)  # All that is no tensor, by name.
    lost: list[str] = field(default_factory=list)  # Those whose content was never loaded.
    dict_starts: set[str] = field(default_factory=set)
    has_versions: bool = False
    views: dict[tuple[Any, ...], str] = field(default_factory=dict, compare=False)
    ties: dict[str, str] = field(default_factory=dict, compare=False)  # The `tied_to` of each copy.
    _judged: dict[tuple[Any, int], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, torch: ModuleType, root: Any) -> Self:
        """The reader has bounded the depth of `root`, and the number of its items."""
        nesting = cls()
        nesting.root = nesting._outline(torch, root, None)
        nesting._judged.clear()
        return nesting

    def _once(self, judge: Callable[[Any], Any], value: Any) -> Any:
        """A pickle can name one large set a million times."""
        if (judge, id(value)) not in self._judged:
            self._judged[judge, id(value)] = judge(value)
        return self._judged[judge, id(value)]

    def _outline(self, torch: ModuleType, value: Any, name: str | None) -> Any:
        if isinstance(value, torch.Tensor):
            self.tensors.add(name := "tensor" if name is None else name)
            first = self.views.setdefault(_view(torch, value), name)
            if first != name and value.numel():
                self.ties[name] = first
            return _Place(name, isinstance(value, torch.nn.Parameter), value.requires_grad, first)
        if not isinstance(value, dict | list | tuple):
            is_simple = isinstance(value, (*_PLAIN, torch.dtype, torch.device))
            if is_simple or self._once(_is_plain, value):
                self.values[str(name)] = value
                return value
            self.lost.append(str(name))
            return None
        start = "" if name is None else f"{name}."
        if isinstance(value, dict):
            self.dict_starts.add(start)
        if name is not None and not value:
            self.values[name] = value
        items = {}
        for key, item in dict.items(value) if isinstance(value, dict) else enumerate(value):
            outline = self._outline(torch, item, f"{start}{key}")
            items[key if _is_plain(key) else str(key)] = outline
        versions = self._once(_versions, getattr(value, "_metadata", None))
        self.has_versions |= bool(versions)
        kinds = (OrderedDict, Counter, dict, list, torch.Size, tuple)
        kind = next(kind for kind in kinds if isinstance(value, kind))
        return _Container(kind, start, items, versions)

    @property
    def _is_flat(self) -> bool:
        root = self.root
        is_dict = isinstance(root, _Container) and "" in self.dict_starts
        return is_dict and not any(isinstance(item, _Container) for item in root.items.values())

    def describe(self) -> str:
        values = [*self.values, *self.lost]
        parts = [f"the values {some_of(values, 5)}, which are no tensors"] if values else []
        if not self._is_flat and isinstance(self.root, _Container):
            parts.append("the nesting of the PyTorch file, which becomes dots in the names")
        if self.has_versions:
            parts.append("the version numbers of PyTorch's modules")
        return "; ".join(parts)

    def notes_if_kept(self, result: Checkpoint) -> list[str]:
        return not_kept(f"the values of {some_of(self.lost)}") if self.lost else []

    def united(self, other: Self) -> list[Extra]:
        both = self
        if self._is_flat and other._is_flat:
            root = self.root._replace(
                items=self.root.items | other.root.items | self.root.items,
                versions=other.root.versions | self.root.versions,
            )
            both = replace(
                self,
                root=root,
                tensors=self.tensors | other.tensors,
                values=other.values | self.values,
                has_versions=bool(root.versions),
            )
        elif other.tensors != self.tensors:
            return super().united(other)
        ours = both.values
        differing = [
            name for name, v in other.values.items() if name not in ours or ours[name] != v
        ]
        if lost := [*differing, *other.lost]:
            return [both, NotKept(f"another input's values of {some_of(lost, 5)}")]
        return [both]

    def holds(self, names: Collection[str], *, with_manifest: bool) -> bool:
        """Whether each tensor has a place in it.

        Tensors that were renamed out of `state_dict.` are meant as a flat state dict.
        """
        if not self._is_flat and with_manifest and "" not in self.dict_starts:
            return False
        if not isinstance(self.root, _Container):
            return set(names) == self.tensors
        is_top_open = self._is_flat or (
            "" in self.dict_starts and any(isinstance(i, _Place) for i in self.root.items.values())
        )
        new, values = set(names) - self.tensors, {*self.values, *self.lost}
        values.update(start.removesuffix(".") for start in self.dict_starts if start)
        return values.isdisjoint(new) and (is_top_open or all(map(self._home, new)))

    def _home(self, name: str) -> str:
        """The start of the innermost dict that a name would lie in."""
        starts = (name[: at + 1] for at in reversed(range(len(name))) if name[at] == ".")
        return next((start for start in starts if start in self.dict_starts), "")

    def around(self, torch: ModuleType, tensors: Mapping[str, Any]) -> Any:
        """What to save: these tensors in their places. It `holds` them."""
        newcomers = defaultdict(list)
        for name in tensors:
            if name not in self.tensors:
                newcomers[self._home(name)].append(name)
        ranks = {id(tensor): rank for rank, tensor in enumerate(tensors.values())}

        def filled(outline: Any) -> Any:
            if isinstance(outline, _Place):
                tensor, twin = tensors.get(outline.name), tensors.get(outline.tied_to)
                if tensor is None:
                    return None
                is_tied = twin is not None and twin is not tensor and _is_equal(torch, tensor, twin)
                return _as_before(torch, outline, twin if is_tied else tensor)
            if not isinstance(outline, _Container):
                return outline
            if not issubclass(outline.kind, dict):  # None keeps the positions of the others.
                return outline.kind(filled(item) for item in outline.items.values())
            left = {
                key: item
                for key, item in outline.items.items()
                if not isinstance(item, _Place) or item.name in tensors
            }
            if added := newcomers.pop(outline.start, []):
                left |= {n.removeprefix(outline.start): _Place(n, False, False) for n in added}
                left = dict(sorted(left.items(), key=lambda pair: rank_of(pair[1])))
            made = outline.kind({key: filled(item) for key, item in left.items()})
            if outline.versions and outline.kind is not dict:
                made._metadata = outline.versions
            return made

        def rank_of(item: Any) -> int:
            return ranks[id(tensors[item.name])] if isinstance(item, _Place) else len(ranks)

        return filled(self.root)


def _view(torch: ModuleType, tensor: Any) -> tuple[Any, ...]:
    """What tied weights have in common."""
    if tensor.is_nested or tensor.layout != torch.strided:
        return (id(tensor),)
    storage = tensor.untyped_storage()
    place = getattr(storage, "_checkpoint_offset", None) or storage.data_ptr() or id(storage)
    return place, tensor.storage_offset(), tensor.shape, tensor.stride()


def _is_equal(torch: ModuleType, first: Any, second: Any) -> bool:
    """Bit for bit. An edit may have changed one of two tied weights."""
    if (first.dtype, first.shape) != (second.dtype, second.shape) or not first.numel():
        return False
    return bool(torch.equal(*(each.reshape(-1).view(torch.uint8) for each in (first, second))))


def _as_before(torch: ModuleType, place: _Place, tensor: Any) -> Any:
    learns = place.requires_grad and (tensor.is_floating_point() or tensor.is_complex())
    if place.is_parameter:
        return torch.nn.Parameter(tensor, learns)
    return tensor.detach().requires_grad_(learns)


def _is_plain(value: Any) -> bool:
    if isinstance(value, set | frozenset | tuple):
        return all(isinstance(item, _PLAIN) for item in value)
    return isinstance(value, _PLAIN)


def _versions(found: Any) -> dict[str, Any]:
    """`Module.state_dict` leaves `{"fc": {"version": 1}, ...}`, which tells it how to load."""
    return {
        module: entry
        for module, entry in (found.items() if isinstance(found, dict) else ())
        if isinstance(module, str) and module != MANIFEST_NAME
        if isinstance(entry, dict) and len(entry) <= _MOST_VERSION_FIELDS
        if all(map(_is_plain, entry.items()))
    }
