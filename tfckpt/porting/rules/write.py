"""Writing down, as rules, how some weights were made."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfckpt.porting.weights import Step, Weight
from tfckpt_formats.core.object_graph import VARIABLE_VALUE
from tfckpt_formats.errors import UnsupportedError

_JOINING = ("concatenate", "sum")

Table = dict[str, Any]


def rules_text(weights: Mapping[str, Weight], dropped: Iterable[str] = ()) -> str:
    """A rules file that gives these weights their names, and drops some keys."""
    tables = [table for name, weight in weights.items() for table in _tables(name, weight)]
    uses = Counter(pattern for table in tables for pattern in _patterns(table))
    for table in tables:
        uses.subtract(_patterns(table))
        if any(uses[pattern] for pattern in _patterns(table)):
            table["reuse"] = True
    tables += [{"match": _pattern(key), "drop": True} for key in dropped]
    rules = (
        "\n".join(["[[rule]]", *(f"{key} = {_spelled(value)}" for key, value in table.items())])
        for table in tables
    )
    return "\n\n".join(["version = 2", *rules]) + "\n"


def _tables(name: str, weight: Weight) -> Iterator[Table]:
    """The rule for a weight, after those for the tensors that it needs on the way."""
    steps: list[Table] = []
    while weight.step and weight.step.name not in ("read", "fill", *_JOINING):
        steps.insert(0, _step_table(weight.step))
        (weight,) = weight.inputs
    if weight.step is None:
        raise UnsupportedError(f"no rule can say how {name!r} is made: {weight.changes[-1]}")
    kind, argument, axis = weight.step
    table: Table
    if kind == "read":
        table = {"match": _pattern(argument)}
    elif kind == "fill":
        table = {"fill": argument, "shape": list(weight.shape), "dtype": weight.tensor.dtype.name}
    else:
        parts = []
        for number, part in enumerate(weight.inputs, 1):
            is_stored = part.step is not None and part.step.name == "read"
            parts.append(part.step.argument if part.step and is_stored else f"{name} part {number}")
            if not is_stored:
                *earlier, last = _tables(parts[-1], part)
                yield from (*earlier, last | {"temporary": True})
        table = {kind: list(map(_pattern, parts))} | ({"axis": axis} if axis else {})
    table["rename"] = re.sub(r"[\\{}]", lambda found: found[0] * 2, name)
    is_simple = len(steps) == 1 and kind not in _JOINING
    yield table | (steps[0] if is_simple else {"steps": steps} if steps else {})


def _step_table(step: Step) -> Table:
    name, argument, axis = step
    if name == "part":
        place, sizes = argument
        start = sum(sizes[:place])
        return {"slice": ":, " * axis + f"{start}:{start + sizes[place]}"}
    if name == "transpose" and argument == [1, 0]:
        return {name: True}
    return {name: argument} | ({"axis": axis} if axis else {})


def _pattern(key: str) -> str:
    return re.sub(r"[][\\.^$*+?{}|()]", r"\\\g<0>", key.removesuffix(VARIABLE_VALUE))


def _patterns(table: Table) -> list[str]:
    if "match" in table:
        return [table["match"]]
    return [pattern for kind in _JOINING for pattern in table.get(kind, ())]


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {_spelled(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    if isinstance(value, str) and value.isprintable() and "'" not in value:
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False)
