"""The checkpoint to fill, and the filled one."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass

from tfckpt.edits.assign import assign
from tfckpt.names.globs import NameFinder, matching
from tfckpt.porting.ledger import Plan
from tfckpt.porting.training_state import drop_training_state
from tfckpt.porting.weights import Weight
from tfckpt.reading.source import checkpoint_of
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.errors import InvalidArgumentError, suggest
from tfckpt_formats.interchange.torch.nesting import Nesting
from tfckpt_formats.storage import Location


@dataclass
class Template:
    plan: Plan  # Its waiting weights are those that need values.
    place: Location | None
    kept: set[str]  # What the user wants left as it is.
    ties: Mapping[str, str]  # Of a tensor that shares another's memory, the name of that other.

    @classmethod
    def of(
        cls, given: object, checkpoint: Checkpoint, place: Location | None, keep: list[str]
    ) -> "Template":
        plan, ties = Plan(checkpoint), ties_of(given, checkpoint)
        drop_training_state(plan, use_ema=False, keep_statistics=True)
        plan.drop(ties, "tied")
        if not plan.waiting:
            raise InvalidArgumentError(f"{checkpoint.path}: this template has no weights to fill")
        plan.start()
        return cls(plan, place, {key for glob in keep for key in matching(checkpoint, glob)}, ties)

    @property
    def checkpoint(self) -> Checkpoint:
        return self.plan.checkpoint

    def checked(self, ruled: Mapping[str, Weight]) -> dict[str, Weight]:
        """What rules made, under the template's keys."""
        finder, path, checked = NameFinder(self.checkpoint), self.checkpoint.path, {}
        for name, weight in ruled.items():
            if not finder.keys(name):
                raise InvalidArgumentError(
                    f"the rules make {name!r}, and {path} has no such tensor."
                    + suggest(name, self.checkpoint.tensors)
                )
            wanted = finder.tensor(name)
            if wanted.shape != weight.shape:
                raise InvalidArgumentError(
                    f"the rules make {name!r} {list(weight.shape)}, and {path} has it as "
                    f"{list(wanted.shape)}."
                )
            checked[wanted.name] = weight
        return checked

    def filled(self, ported: Checkpoint) -> Checkpoint:
        return checkpoint_of(assign(self.checkpoint, ported.tensors))


def ties_of(given: object, checkpoint: Checkpoint) -> Mapping[str, str]:
    nesting = checkpoint.extra(Nesting)
    if isinstance(given, dict) and (torch := sys.modules.get("torch")):
        nesting = Nesting.of(torch, given)
    return nesting.ties if nesting else {}
