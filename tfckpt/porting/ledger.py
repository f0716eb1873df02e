"""The ledger of a port: where each tensor of the source goes, or why it goes nowhere."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Self

from tfckpt.porting import layouts, spelling
from tfckpt.porting.port_report import PortedTensor, PortReport
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, some_of

LEFT_OUT = "left out on request"
_MOST_LISTED = 30


class Weight(NamedTuple):
    """A lazy tensor, with the keys that it is made of and what was done to them."""

    tensor: StoredTensor
    keys: tuple[str, ...]
    changes: tuple[str, ...] = ()

    @classmethod
    def filled(cls, dtype: DType, shape: Shape, value: float) -> Self:
        return cls(layouts.filled(dtype, shape, value), (), (f"filled with {value}",))

    @classmethod
    def concatenated(cls, weights: Sequence["Weight"], axis: int = 0) -> Self:
        tensor = layouts.concatenated([weight.tensor for weight in weights], axis)
        keys = dict.fromkeys(key for weight in weights for key in weight.keys)
        changes = dict.fromkeys(change for weight in weights for change in weight.changes)
        return cls(tensor, tuple(keys), (*changes, f"concatenate on axis {axis}"))

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    def becoming(self, tensor: StoredTensor, change: str) -> "Weight":
        return Weight(tensor, self.keys, (*self.changes, change))

    def transposed(self, *axes: int) -> "Weight":
        """With its axes in this order, or reversed."""
        axes = axes or tuple(reversed(range(len(self.shape))))
        change = "transpose" if axes == (1, 0) else f"transpose {list(axes)}"
        return self.becoming(layouts.transposed(self.tensor, axes), change)

    def reshaped(self, *shape: int) -> "Weight":
        return self.becoming(layouts.reshaped(self.tensor, shape), "reshape")

    def computed(self, shape: Shape, function: Callable[[Array], Array], change: str) -> "Weight":
        return self.becoming(layouts.derived(self.tensor, shape, function), change)

    def split(self, sizes: Sequence[int], axis: int = 0) -> list["Weight"]:
        return [
            self.becoming(part, f"part {number} of {len(sizes)} on axis {axis}")
            for number, part in enumerate(layouts.split(self.tensor, sizes, axis), 1)
        ]


class Plan:
    """A key is waiting until something is made of it, or it is dropped, or it is refused."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.waiting = {key: Weight(tensor, (key,)) for key, tensor in checkpoint.tensors.items()}
        self.ported: dict[str, Weight] = {}
        self.dropped: dict[str, str] = {}
        self.modules: dict[str, str] = {}
        self.files: dict[str, bytes] = {}  # To write beside the weights.
        self.extras: list[Extra] = []  # To write with them, such as a model's config.
        self._standing_for: dict[str, str] = {}
        self._refusals: dict[str, str] = {}
        self._notes: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, name: str, weight: Weight) -> None:
        if name in self.ported:
            raise InvalidArgumentError(
                f"{self.checkpoint.path}: {some_of(self.ported[name].keys + weight.keys)} would "
                f"all become {name!r}. Give them different names, or leave one out "
                f"({spelling.named('exclude')})."
            )
        self.ported[name] = weight
        for key in weight.keys:
            self.waiting.pop(self._standing_for.get(key, key), None)

    def substitute(self, stand_ins: Mapping[str, str], reason: str) -> None:
        """Let other tensors give the values of some keys. The keys keep giving the names."""
        for key, stand_in in stand_ins.items():
            if key in self.waiting and stand_in in self.waiting:
                self.waiting[key] = self.waiting.pop(stand_in)
                self.dropped[key], self._standing_for[stand_in] = reason, key

    def drop(self, keys: Iterable[str], reason: str) -> None:
        """Drop those of the keys that are waiting."""
        for key in keys:
            if weight := self.waiting.pop(key, None):
                self.dropped |= dict.fromkeys(weight.keys, reason)

    def withdraw(self, name: str, reason: str) -> None:
        """Drop what was ported under a name."""
        self.dropped |= dict.fromkeys(self.ported.pop(name).keys, reason)

    def refuse(self, weights: Iterable[Weight], reason: str) -> None:
        self._refusals.update((key, reason) for weight in weights for key in weight.keys)

    def note(self, text: str, *subjects: str) -> None:
        """Tell the user something, once for all the subjects that it is true of."""
        self._notes[text] += subjects

    def notes(self) -> list[str]:
        return [
            f"{some_of(dict.fromkeys(subjects))}: {text}" if subjects else text
            for text, subjects in self._notes.items()
        ]

    def require_complete(self, way_out: str) -> None:
        """Fail, listing them, if any tensors of the source are not accounted for."""
        if not self.waiting:
            return
        by_reason = defaultdict(list)
        for key, weight in self.waiting.items():
            by_reason[self._refusals.get(weight.keys[0], "")].append(
                f"{key!r} {list(weight.shape)}"
            )
        lines = by_reason.pop("", [])
        for reason, keys in by_reason.items():
            more = f" and {len(keys) - _MOST_LISTED:,} more" if keys[_MOST_LISTED:] else ""
            lines.append(f"{reason} ({', '.join(keys[:_MOST_LISTED])}{more})")
        if lines[_MOST_LISTED:]:
            lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED:,} more"]
        count = "1 tensor is" if len(self.waiting) == 1 else f"{len(self.waiting):,} tensors are"
        heading = f"{self.checkpoint.path}: {count} not accounted for, so nothing was written:"
        raise UnsupportedError("\n  ".join([heading, *lines]) + f"\n{way_out}")

    def result(self) -> Checkpoint:
        tensors = {
            name: layouts.unpartitioned(weight.tensor).renamed(name)
            for name, weight in self.ported.items()
        }
        return Checkpoint(tensors, self.checkpoint.path, extras=tuple(self.extras))

    def report(self, path: str, files: list[str], written: bool) -> PortReport:
        tensors = [
            PortedTensor(name, weight.tensor.dtype.name, weight.shape, weight.keys, weight.changes)
            for name, weight in self.ported.items()
        ]
        return PortReport(
            self.checkpoint.path,
            path,
            files,
            tensors,
            self.dropped,
            self.modules,
            self.notes(),
            written,
        )
