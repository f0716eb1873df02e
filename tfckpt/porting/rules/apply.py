"""Applying rules: each in turn takes the waiting tensors that it matches."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import prod

from tfckpt.names.globs import variable_names
from tfckpt.porting.ledger import Plan, Weight
from tfckpt.porting.rules.parse import Rule, Rules
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.errors import InvalidArgumentError, some_of, suggest
from tfckpt_formats.limits import MAX_RANK


def apply_rules(rules: Rules, plan: Plan, scope: str = "") -> None:
    """`scope` is a start of the names that the rules do not mention."""
    known = variable_names(plan.checkpoint) if rules.names == "variable" else {}
    names = {
        key: known.get(key, key).removesuffix(VARIABLE_VALUE).removeprefix(scope)
        for key in plan.checkpoint.tensors
    }
    for rule in rules.rules:
        sets = _matching_sets(rule, {key: names[key] for key in plan.waiting})
        if not sets and not rule.optional:
            raise _unused(rule, names)
        for match, keys in sets:
            if not rule.names:
                plan.drop(keys, f"by {rule.place.label}")
                continue
            weights = _rearranged(rule, [plan.waiting[key] for key in keys])
            for template, weight in zip(rule.names, weights, strict=True):
                name = match.expand(template).replace("/", rules.separator)
                _require_free(rule, plan, name, weight)
                plan.add(name, weight)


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
            raise rule.place.error("concatenate", cause)
        sets.append((found[0][0], keys))
    return sets


def _unused(rule: Rule, names: dict[str, str]) -> InvalidArgumentError:
    pattern = rule.patterns[0]
    if taken := [key for _, key in _matches(pattern, names)]:
        cause = f"'{pattern.pattern}' matches only what is taken or dropped: {some_of(taken, 3)}."
    else:
        hint = suggest(pattern.pattern, names.values())
        cause = f"'{pattern.pattern}' is not the whole name of any tensor.{hint}"
    key = "concatenate" if rule.patterns[1:] else "match"
    return rule.place.error(key, f"{cause} If that is expected, add optional = true.")


def _require_free(rule: Rule, plan: Plan, name: str, weight: Weight) -> None:
    key = "split" if "split" in rule.steps else "rename"
    if not name:
        raise rule.place.error(key, f"{some_of(weight.keys)} would get an empty name.")
    if name in plan.ported:
        keys = some_of(plan.ported[name].keys + weight.keys)
        raise rule.place.error(key, f"{keys} would get the same name, {name!r}.")


def _rearranged(rule: Rule, sources: list[Weight]) -> list[Weight]:
    weights = [_concatenated(rule, sources)] if sources[1:] else sources
    for step, argument in rule.steps.items():
        if not weights[0].tensor.dtype.size:
            raise _misfit(rule, step, weights, "it does not hold numbers")
        if step == "split":
            weights = _split(rule, weights[0])
        elif step == "transpose":
            weights = [_transposed(rule, weight, argument) for weight in weights]
        else:
            weights = [_reshaped(rule, weight, argument) for weight in weights]
    return weights


def _misfit(rule: Rule, step: str, weights: list[Weight], cause: str) -> InvalidArgumentError:
    named = " and ".join(
        f"{some_of(weight.keys)} ({weight.tensor.dtype} {list(weight.shape)})" for weight in weights
    )
    return rule.place.error(step, f"cannot {step} {named}: {cause}.")


def _axis(rule: Rule, step: str, weight: Weight) -> int:
    rank = len(weight.shape)
    if not -rank <= rule.axis < rank:
        raise _misfit(rule, step, [weight], f"there is no axis {rule.axis}")
    return rule.axis % rank


def _concatenated(rule: Rule, weights: list[Weight]) -> Weight:
    axis = _axis(rule, "concatenate", weights[0])
    others = {(len(w.shape), w.shape[:axis], w.shape[axis + 1 :], w.tensor.dtype) for w in weights}
    if len(others) > 1:
        raise _misfit(rule, "concatenate", weights, f"only the size of axis {axis} may differ")
    return Weight.concatenated(weights, axis)


def _split(rule: Rule, weight: Weight) -> list[Weight]:
    axis, count = _axis(rule, "split", weight), len(rule.names)
    sizes = rule.sizes or [weight.shape[axis] // count] * count
    if sum(sizes) != weight.shape[axis]:
        parts = f"parts of {rule.sizes}" if rule.sizes else f"{count} equal parts"
        raise _misfit(rule, "split", [weight], f"axis {axis} does not divide into {parts}")
    return weight.split(sizes, axis)


def _transposed(rule: Rule, weight: Weight, axes: bool | list[int]) -> Weight:
    rank = len(weight.shape)
    if isinstance(axes, bool):
        if rank != 2:
            raise _misfit(rule, "transpose", [weight], "true is for matrices; list the axes")
        return weight.transposed()
    order = [axis + rank if axis < 0 else axis for axis in axes]
    if sorted(order) != list(range(rank)):
        raise _misfit(rule, "transpose", [weight], f"{axes} must name each of its axes once")
    return weight.transposed(*order)


def _reshaped(rule: Rule, weight: Weight, sizes: list[int | str]) -> Weight:
    dimensions = {f"d{axis}": size for axis, size in enumerate(weight.shape)}
    if lacking := [size for size in sizes if isinstance(size, str) and size not in dimensions]:
        raise _misfit(rule, "reshape", [weight], f"it has no axis for {lacking[0]}")
    shape = [dimensions[size] if isinstance(size, str) else size for size in sizes]
    if -1 in shape and 0 not in shape:
        shape[shape.index(-1)] = weight.tensor.size // -prod(shape)
    if prod(shape) != weight.tensor.size or -1 in shape or len(shape) > MAX_RANK:
        raise _misfit(rule, "reshape", [weight], f"its elements do not fill {sizes}")
    return weight.reshaped(*shape)
