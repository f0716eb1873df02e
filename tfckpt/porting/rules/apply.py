"""Applying rules: each in turn takes the waiting tensors that it matches."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from tfckpt.names.globs import variable_names
from tfckpt.porting.ledger import Plan
from tfckpt.porting.rules import steps
from tfckpt.porting.rules.parse import Rule, Rules
from tfckpt.porting.weights import Weight
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.errors import (
    CheckpointError,
    InvalidArgumentError,
    UnsupportedError,
    some_of,
    suggest,
)


def apply_rules(rules: Rules, plan: Plan, names: Mapping[str, str] | None = None) -> None:
    """`names` is what the rules see for each key, if not what they ask for."""
    if names is None:
        known = variable_names(plan.checkpoint) if rules.names == "variable" else {}
        names = {
            key: known.get(key, key).removesuffix(VARIABLE_VALUE) for key in plan.checkpoint.tensors
        }
    available = {key: weight for key, weight in plan.waiting.items() if key in names}
    seen = dict(names)

    def make(rule: Rule, match: re.Match[str], sources: list[Weight]) -> None:
        for name, weight in _made(rules, rule, plan, match, sources):
            if not rule.temporary:
                plan.add(name.replace("/", rules.separator), weight)
            elif name in seen:
                raise rule.place.error(rule.naming_key, f"a tensor is called {name!r} already.")
            else:
                available[name], seen[name] = weight, name

    for rule in rules.rules:
        _note_unread_arithmetic(rule, plan)
        if rule.constant and (nothing := rule.patterns[0].fullmatch("")):
            make(rule, nothing, [rule.constant])
            continue
        sets = _matching_sets(rule, {key: seen[key] for key in available})
        if not sets and not rule.optional:
            if rules.shipped_as:
                raise _not_of_the_family(rules, plan, f"no tensor is '{rule.patterns[0].pattern}'")
            raise _unused(rule, seen)
        for match, keys in sets:
            sources = [available[key] if rule.reuse else available.pop(key) for key in keys]
            if rule.names:
                make(rule, match, sources)
            else:
                plan.drop(keys, f"by {rule.place.label}")


def _note_unread_arithmetic(rule: Rule, plan: Plan) -> None:
    if any(name.has_unread_arithmetic for name in rule.names):
        cause = "the braces are kept as text. To compute them, put version = 2 above the rules."
        plan.note(str(rule.place.error(rule.naming_key, cause)))


def _matches(
    pattern: re.Pattern[str], names: dict[str, str]
) -> Iterator[tuple[re.Match[str], str]]:
    for key, name in names.items():
        match = pattern.fullmatch(name)
        if match is None and "ATTRIBUTES" in pattern.pattern:
            match = pattern.fullmatch(key)
        if match:
            yield match, key


def _matching_sets(rule: Rule, names: dict[str, str]) -> list[tuple[re.Match[str], list[str]]]:
    """The keys that a rule takes together: one for each pattern, whose groups agree."""
    if len(rule.patterns) == 1:
        return [(match, [key]) for match, key in _matches(rule.patterns[0], names)]
    by_groups = defaultdict(list)
    for pattern in rule.patterns:
        for match, key in _matches(pattern, names):
            by_groups[match.groups()].append((match, key))
    sets = []
    for found in by_groups.values():
        keys = [key for _, key in found]
        if [match.re for match, _ in found] != rule.patterns or len(set(keys)) < len(keys):
            cause = f"each pattern must match a tensor of its own, but they match {some_of(keys)}."
            raise rule.place.error(rule.source, cause)
        sets.append((found[0][0], keys))
    return sets


def _unused(rule: Rule, names: dict[str, str]) -> InvalidArgumentError:
    pattern = rule.patterns[0]
    if taken := [key for _, key in _matches(pattern, names)]:
        cause = f"'{pattern.pattern}' matches only what is taken or dropped: {some_of(taken, 3)}."
    else:
        hint = suggest(pattern.pattern, names.values())
        cause = f"'{pattern.pattern}' is not the whole name of any tensor.{hint}"
    return rule.place.error(rule.source, f"{cause} If that is expected, add optional = true.")


def _not_of_the_family(rules: Rules, plan: Plan, cause: str) -> UnsupportedError:
    """A user cannot mend the rules that ship, so the message is about the checkpoint."""
    return UnsupportedError(
        f"{plan.checkpoint.path}: it is not a usual {rules.shipped_as} checkpoint: {cause}."
    )


def _made(
    rules: Rules, rule: Rule, plan: Plan, match: re.Match[str], sources: list[Weight]
) -> Iterator[tuple[str, Weight]]:
    for new_name, weight in zip(rule.names, _changed(rules, rule, plan, sources), strict=True):
        try:
            name = new_name.of(match)
        except ValueError as error:
            raise rule.place.error(rule.naming_key, f"{error}.") from None
        if not name:
            cause = f"{some_of(weight.keys)} would get an empty name."
            raise rule.place.error(rule.naming_key, cause)
        final = name.replace("/", rules.separator)
        if final in plan.ported and not rules.shipped_as:
            keys = some_of(plan.ported[final].keys + weight.keys) or "two tensors"
            raise rule.place.error(rule.naming_key, f"{keys} would get the same name, {final!r}.")
        yield name, weight


def _changed(rules: Rules, rule: Rule, plan: Plan, sources: list[Weight]) -> list[Weight]:
    def misfit(key: str, step: str, weights: list[Weight], cause: Exception) -> CheckpointError:
        if rules.shipped_as:
            return _not_of_the_family(rules, plan, f"{_described(sources)} has another shape there")
        return rule.place.error(key, f"cannot {step} {_described(weights)}: {cause}.")

    weights = sources
    try:
        if rule.source == "concatenate":
            weights = [steps.concatenated(sources, rule.axis)]
        elif rule.source == "sum":
            weights = [steps.summed(sources)]
    except steps.MisfitError as cause:
        raise misfit(rule.source, rule.source, sources, cause) from None
    for key, step in rule.steps:
        results = []
        for weight in weights:
            try:
                results += steps.run(step, weight)
            except steps.MisfitError as cause:
                verb = "add to" if step.name == "add" else step.name
                raise misfit(key, verb, [weight], cause) from None
        weights = results
    return weights


def _described(weights: list[Weight]) -> str:
    return " and ".join(
        f"{some_of(weight.keys)} ({weight.tensor.dtype} {list(weight.shape)})" for weight in weights
    )
