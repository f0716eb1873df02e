"""The ledger of a port: where each tensor of the source goes, or why it goes nowhere."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tfckpt.porting import layouts, spelling
from tfckpt.porting.port_report import PortedTensor, PortReport
from tfckpt.porting.weights import Step, Weight
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import Extra
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, some_of

LEFT_OUT = "left out on request"
_MOST_LISTED = 30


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
        self._at_start: dict[str, Weight] = {}
        self._refusals: dict[str, str] = {}
        self._notes: defaultdict[str, list[str]] = defaultdict(list)

    def start(self) -> None:
        """Take the waiting weights as read, whatever was done to them. Rules see them so."""
        self.waiting = {
            key: weight._replace(step=Step("read", key), inputs=())
            for key, weight in self.waiting.items()
        }
        self._at_start = dict(self.waiting)

    def as_started(self) -> "Plan":
        """Another plan, in which all that waited at the start waits."""
        plan = Plan(self.checkpoint)
        plan.waiting, plan._standing_for = dict(self._at_start), self._standing_for
        return plan

    def unused(self) -> list[str]:
        """The keys that waited at the start, and of which nothing was made."""
        used = {key for weight in self.ported.values() for key in weight.keys}
        return [key for key, weight in self._at_start.items() if weight.keys[0] not in used]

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
        self.refuse_keys((key for weight in weights for key in weight.keys), reason)

    def refuse_keys(self, keys: Iterable[str], reason: str) -> None:
        self._refusals |= dict.fromkeys(keys, reason)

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

    def report(self, result: Checkpoint, path: str, files: list[str], written: bool) -> PortReport:
        stored = result.tensors
        tensors = [
            PortedTensor(name, stored[name].dtype.name, weight.shape, weight.keys, weight.changes)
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
