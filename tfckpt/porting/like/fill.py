"""Giving each tensor of a template its value from the source."""

from collections.abc import Callable, Mapping
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.layers.surroundings import model_of
from tfckpt.porting.ledger import Plan
from tfckpt.porting.like.fitting import Filling, by_layouts, by_shape
from tfckpt.porting.like.pairing import Pairing, Pairs
from tfckpt.porting.like.sides import Side, note_assumptions
from tfckpt.porting.like.template import Template
from tfckpt.porting.like.undo import Undoer
from tfckpt.porting.like.units import Unit, is_torch
from tfckpt.porting.rules.write import rules_text
from tfckpt.porting.to_keras.target import fit_tree
from tfckpt.porting.to_keras.templates import is_keras_weights
from tfckpt_formats.errors import UnsupportedError, some_of
from tfckpt_formats.storage import Location

_KEPT = "the template's own are kept"
_MOST_LISTED = 10
_SQUARE = "it has a square matrix, whose shape does not show whether to transpose it"


def fill_template(
    plan: Plan, prefix: Location | None, template: Template, settings: Mapping[str, Any]
) -> None:
    """What rules have ported stays, and shows which layers belong together."""
    plan.ported = template.checked(plan.ported)
    _Filler(plan, prefix, template).run(settings)


class _Filler:
    def __init__(self, plan: Plan, prefix: Location | None, template: Template) -> None:
        self._plan, self._prefix, self._template = plan, prefix, template
        self._wanted = dict(template.plan.waiting)
        self._undoer, self._suggested = Undoer(), Undoer()
        self._crosses = is_torch(plan.checkpoint) != is_torch(template.checkpoint)
        self._undecided: set[str] = set()  # Keys of both sides that a refusal has explained.

    def run(self, settings: Mapping[str, Any]) -> None:
        plan, template = self._plan, self._template
        if settings or not self._copy_by_keys():
            tree = model_of(plan, self._prefix)
            place = template.place
            if place and is_keras_weights(template.checkpoint, place) and tree.all_weights():
                fit_tree(plan, tree, place)
            else:
                self._pair_layers(settings)
        for key in template.kept & plan.ported.keys():
            plan.withdraw(key, _KEPT)
        for key, first in template.ties.items():
            if first in plan.ported and key not in plan.ported:
                plan.add(key, plan.ported[first])
        self._require_complete()

    def _unfilled(self) -> list[str]:
        settled = self._plan.ported.keys() | self._template.kept
        return [key for key in self._wanted if key not in settled]

    def _copy_by_keys(self) -> bool:
        """The same model, or a part of it."""
        waiting, unfilled = self._plan.waiting, self._unfilled()
        if not all(k in waiting and waiting[k].shape == self._wanted[k].shape for k in unfilled):
            return False
        for key in unfilled:
            self._plan.add(key, waiting[key])
        self._plan.drop(self._template.kept, _KEPT)
        return bool(unfilled) or not waiting

    def _pair_layers(self, settings: Mapping[str, Any]) -> None:
        """Settings are for the side that has TensorFlow's layers, and the source's if both have."""
        plan, template = self._plan, self._template
        for_source = not is_torch(plan.checkpoint)
        source = Side(plan.as_started(), self._prefix, settings if for_source else {})
        target = Side(template.plan.as_started(), template.place, {} if for_source else settings)
        self._pair(source.units, target.units, self._by_layouts)
        note_assumptions(plan, source, target)
        self._pair(self._loose_sources(source), self._loose_targets(target), self._by_shape)
        for key, reason in source.plan.dropped.items():
            plan.drop([key], reason)
        self._wanted = {k: w for k, w in self._wanted.items() if k not in target.plan.dropped}

    def _loose_sources(self, source: Side) -> list[Unit]:
        keys = (key for key in self._plan.waiting if key not in self._undecided)
        return source.single_tensors(keys)

    def _loose_targets(self, target: Side) -> list[Unit]:
        keys = (key for key in self._wanted if key not in self._plan.ported)
        return target.single_tensors(key for key in keys if key not in self._undecided)

    def _by_layouts(self, source: Unit, target: Unit) -> Filling | None:
        kept = self._template.kept
        is_partly_kept = not kept.issuperset(target.keys)
        settled = {
            k for k in target.keys if k in self._plan.ported or (is_partly_kept and k in kept)
        }
        return by_layouts(source, target, settled)

    def _by_shape(self, source: Unit, target: Unit) -> Filling | None:
        return by_shape(source, target, self._crosses)

    def _pair(
        self, sources: list[Unit], targets: list[Unit], fit: Callable[[Unit, Unit], Filling | None]
    ) -> None:
        plan, known = self._plan, self._paired_by_rules(sources, targets)
        targets = [unit for unit in targets if not plan.ported.keys() >= set(unit.keys)]
        waiting = {key for weight in plan.waiting.values() for key in weight.keys}
        sources = [unit for unit in sources if not waiting.isdisjoint(unit.keys)]
        optional = {unit for unit in targets if self._template.kept.issuperset(unit.keys)}
        pairing = Pairing(sources, targets, lambda s, t: bool(fit(s, t)), known, optional)
        for source, target in pairing.pairs.items():
            if not (filling := fit(source, target)):
                continue
            if filling.is_unsure and (source, target) not in known and target not in optional:
                self._refuse([source], [target], _SQUARE, fit)
            else:
                filling.fill(self._undoer)
        for key, value in self._undoer.values.items():
            if key not in plan.ported:
                plan.add(key, value)
        for group in pairing.open:
            if needed := [unit for unit in group.targets if unit not in optional]:
                reason = f"it fits each of {some_of(unit.name for unit in needed)}"
                if not needed[1:]:
                    reason = f"each of these fits {needed[0].name!r}"
                self._refuse(group.sources, needed, reason, fit)
        for unit in (unit for unit in sources if unit not in pairing.pairs and not unit.forms):
            if unit.refusal and self._crosses:
                self._refuse([unit], [], unit.refusal, fit)
        if ordered := [f"{each.name} to {pairing.pairs[each].name}" for each in pairing.by_order]:
            plan.note(f"Only their order pairs these layers, so check it: {some_of(ordered)}.")

    def _paired_by_rules(self, sources: list[Unit], targets: list[Unit]) -> Pairs:
        by_key = {key: unit for unit in sources for key in unit.keys}
        shared = {key for unit in sources for key in unit.keys if by_key[key] is not unit}
        found = {
            by_key[origin]: target
            for target in targets
            for key in target.keys
            for origin in (self._plan.ported[key].keys if key in self._plan.ported else ())
            if origin in by_key and origin not in shared
        }
        return list(found.items())

    def _refuse(
        self,
        sources: list[Unit],
        targets: list[Unit],
        reason: str,
        fit: Callable[[Unit, Unit], Filling | None],
    ) -> None:
        self._plan.refuse_keys((key for unit in sources for key in unit.keys), reason)
        self._undecided.update(key for unit in (*sources, *targets) for key in unit.keys)
        for source, target in zip(sources[:_MOST_LISTED], targets, strict=False):
            if filling := fit(source, target):
                filling.fill(self._suggested)

    def _require_complete(self) -> None:
        plan, unfilled = self._plan, self._unfilled()
        if fixed := [key for key in unfilled if not self._wanted[key].tensor.dtype.is_floating]:
            plan.note("the source has no such integers or text, so the template's stay.", *fixed)
        unfilled = [key for key in unfilled if key not in fixed]
        if not unfilled:
            self._drop_what_is_replaced()
        listed = [f"{key!r} {list(self._wanted[key].shape)}" for key in unfilled[:_MOST_LISTED]]
        more = f" and {len(unfilled) - _MOST_LISTED:,} more" if unfilled[_MOST_LISTED:] else ""
        lack = f"Nothing fills {', '.join(listed)}{more}. " if unfilled else ""
        way_out = (
            f"{lack}Check that the template is of the same model. "
            f"{spelling.named('keep')} leaves tensors as the template has them, and "
            f"{spelling.named('exclude')} leaves out those of the source."
        )
        if suggested := self._suggested.values:
            way_out += (
                " Rules settle the doubts. These are a guess, so mend them, save them, and add "
                f"{spelling.given('rules', 'pairs.toml')}:\n\n{rules_text(suggested)}"
            )
        plan.require_complete(way_out)
        if unfilled:
            raise UnsupportedError(f"{plan.checkpoint.path}: it has too few layers. {way_out}")

    def _drop_what_is_replaced(self) -> None:
        """An old head has no place in a template whose new head is kept."""
        plan = self._plan
        replaced = sum(reason == _KEPT for reason in plan.dropped.values())
        if len(plan.waiting) <= len(self._template.kept & self._wanted.keys()) - replaced:
            plan.drop(list(plan.waiting), _KEPT)
