"""Reading a rules file. docs/reference/porting-rules.md describes the format."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from math import isfinite, prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfckpt.names.globs import Names
from tfckpt.porting.rules.new_names import NewName
from tfckpt.porting.rules.steps import parse_slice
from tfckpt.porting.text_files import read_text
from tfckpt.porting.weights import Step, Weight
from tfckpt_formats import dtypes
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError, suggest
from tfckpt_formats.limits import MAX_RANK
from tfckpt_formats.storage import Location, location_of

SHIPPED_RULES = Path(__file__).with_name("shipped")
_VERSIONS = (1, 2)  # From 2, braces in a new name hold arithmetic.
_SOURCES = ("match", "concatenate", "sum", "fill")
_NUMBER_DTYPES = {each.name: each for each in dtypes.ALL if each.is_floating or each.is_integer}
_MAX_STEPS, _MAX_FILLED = 32, 1 << 31


class Place(NamedTuple):
    """Where a table of the file is. TOML's parser keeps no positions, so its lines are searched."""

    file: str
    lines: dict[int, str]
    label: str = ""

    def error(self, key: str, cause: str) -> InvalidArgumentError:
        assignment = re.compile(rf"""\s*\[*["']?{re.escape(key)}["']?\s*[=\]]""")
        found = (number for number, line in self.lines.items() if assignment.match(line))
        line = next(found, next(iter(self.lines), None) if self.label else None)
        where = ", ".join(filter(None, [self.file, f"line {line}" if line else "", self.label]))
        return InvalidArgumentError(f"{where}: {cause}")


@dataclass(frozen=True)
class Rule:
    place: Place
    source: str  # The key that says what it takes: match, concatenate, sum or fill.
    patterns: list[re.Pattern[str]]  # Several to concatenate or sum.
    constant: Weight | None  # What it fills.
    names: list[NewName]  # Several to split, none to drop.
    steps: list[tuple[str, Step]]  # In the order written, each with the key that holds it.
    axis: int
    optional: bool
    reuse: bool
    temporary: bool

    @property
    def naming_key(self) -> str:
        return "split" if self.names[1:] else "rename"


@dataclass(frozen=True)
class Rules:
    file: str
    rules: list[Rule]
    names: Names
    separator: str

    @property
    def shipped_as(self) -> str | None:
        path = Path(self.file)
        return path.stem if path.parent == SHIPPED_RULES else None


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _is_integer(value: object) -> bool:
    return type(value) is int


def _is_dimension(value: Any) -> bool:
    return value >= -1 if _is_integer(value) else bool(re.fullmatch(r"d-?\d\d?", str(value)))


def _list_of(accepts: Callable[[Any], bool], least: int = 0) -> Callable[[Any], bool]:
    return lambda value: (
        isinstance(value, list) and len(value) >= least and all(map(accepts, value))
    )


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _is_number(value: Any) -> bool:
    return abs(value) < 1 << 63 if _is_integer(value) else type(value) is float and isfinite(value)


def _is_order(value: Any) -> bool:
    return _list_of(_is_integer, 2)(value) and sorted(value) == list(range(len(value)))


def _is_slice(value: object) -> bool:
    try:
        return isinstance(value, str) and bool(parse_slice(value))
    except ValueError:
        return False


def _is_table(value: object) -> bool:
    return isinstance(value, dict)


# For each key, a test of its value, and what the value should be.
_Schema = dict[str, tuple[Callable[[Any], bool], str]]
_FILE_KEYS: _Schema = {
    "version": (lambda value: value in _VERSIONS, "1 or 2, the versions that this tfckpt reads"),
    "names": (lambda value: value in ("key", "variable"), '"key" or "variable"'),
    "separator": (_is_text, 'text, such as "."'),
    "rule": (_list_of(_is_table), "tables that start with [[rule]]"),
}
_STEP_KEYS: _Schema = {
    "transpose": (
        lambda value: _is_flag(value) or _list_of(_is_integer, 1)(value),
        "true, or a list of axes such as [3, 2, 0, 1]",
    ),
    "reshape": (_list_of(_is_dimension), 'a list of sizes such as [4, -1] or ["d1", "d2"]'),
    "slice": (_is_slice, "NumPy's notation in quotes, such as '1:' or '..., :10'"),
    "reorder": (_is_order, "the blocks' numbers from 0, each once, such as [1, 0, 2]"),
    "add": (
        lambda value: _is_number(value) or _list_of(_is_number, 1)(value),
        "a number, or one for each block, such as [0, 1.0, 0, 0]",
    ),
}
_AXIS_KEY: _Schema = {"axis": (_is_integer, "a whole number")}
_RULE_KEYS: _Schema = {
    "match": (_is_text, "a regular expression in quotes"),
    "concatenate": (_list_of(_is_text, 2), "a list of two or more regular expressions"),
    "sum": (_list_of(_is_text, 2), "a list of two or more regular expressions"),
    "fill": (_is_number, "a number"),
    "shape": (_list_of(lambda size: _is_integer(size) and size >= 0), "a list of sizes"),
    "dtype": (_is_text, 'a name such as "float32"'),
    "rename": (_is_text, "a name in quotes"),
    "split": (_list_of(_is_text, 2), "a list of two or more names"),
    **_STEP_KEYS,
    "steps": (_list_of(_is_table, 1), "a list such as [{ reshape = [4, -1] }, { slice = '1:' }]"),
    **_AXIS_KEY,
    "sizes": (_list_of(lambda size: _is_integer(size) and size > 0, 1), "a list of positive sizes"),
    "drop": (_is_flag, "true or false"),
    "optional": (_is_flag, "true or false"),
    "reuse": (_is_flag, "true or false"),
    "temporary": (_is_flag, "true or false"),
}


def find_rules(path: Location) -> Location:
    """The file at a path or, failing that, the shipped file of that name."""
    if path.is_file():
        return path
    shipped = {file.stem: file for file in sorted(SHIPPED_RULES.glob("*.toml"))}
    if path.path not in shipped:
        raise MissingFileError(
            f"{path}: there is no such rules file. Those that ship are {', '.join(shipped)}."
        )
    return location_of(shipped[path.path])


def shipped_rules(name: str) -> Rules:
    return read_rules(location_of(SHIPPED_RULES / f"{name}.toml"))


def read_rules(file: Location) -> Rules:
    text = read_text(file)
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put text with a backslash in 'single quotes'." if "\\" in str(error) else ""
        raise InvalidArgumentError(f"{file}: this is not valid TOML: {error}.{hint}") from None
    lines = dict(enumerate(text.split("\n"), 1))
    _check_keys(document, _FILE_KEYS, Place(str(file), lines))
    tables = document.get("rule")
    if not tables:
        raise InvalidArgumentError(f"{file}: it has no rules. Start each with a line [[rule]].")
    places = _places(str(file), lines, len(tables))
    arithmetic = document.get("version", 1) >= 2
    rules = [_rule(table, place, arithmetic) for table, place in zip(tables, places, strict=True)]
    return Rules(str(file), rules, document.get("names", "key"), document.get("separator", "/"))


def _places(file: str, lines: dict[int, str], count: int) -> list[Place]:
    tables: list[dict[int, str]] = []
    for number, line in lines.items():
        if re.match(r"\s*\[\[\s*rule\s*\]\]", line):
            tables.append({})
        if tables:
            tables[-1][number] = line
    if len(tables) != count:  # They are written inline, so only their numbers can place them.
        tables = [{}] * count
    return [Place(file, table, f"rule {number}") for number, table in enumerate(tables, 1)]


def _check_keys(table: dict[str, Any], schema: _Schema, place: Place) -> None:
    for key, value in table.items():
        if key not in schema:
            hint = suggest(key, schema) or f" The keys are {', '.join(schema)}."
            if key in _FILE_KEYS:
                hint = " Move it above the first [[rule]]."
            elif key in _RULE_KEYS:
                hint = " Put a line [[rule]] above it."
            raise place.error(key, f"there is no key {key!r} here.{hint}")
        accepts, expected = schema[key]
        if not accepts(value):
            raise place.error(key, f"{key} is {value!r}; it must be {expected}.")


def _rule(table: dict[str, Any], place: Place, arithmetic: bool) -> Rule:
    _check_keys(table, _RULE_KEYS, place)
    table = {key: value for key, value in table.items() if value is not False}
    source = _check_combination(table, place)
    texts = [table.get("match", "")] if source in ("match", "fill") else table[source]
    patterns = [_compiled(text, source, place) for text in texts]
    if len({pattern.groups for pattern in patterns}) > 1:
        raise place.error(source, "each pattern needs the same groups, to pair tensors by.")
    texts = [] if "drop" in table else table.get("split", [table.get("rename", r"\g<0>")])
    try:
        names = [NewName(text, patterns[0], arithmetic) for text in texts]
    except ValueError as error:
        raise place.error("split" if "split" in table else "rename", f"{error}.") from None
    return Rule(
        place,
        source,
        patterns,
        _constant(table, place) if source == "fill" else None,
        names,
        _steps(table, place),
        axis=table.get("axis", 0),
        optional="optional" in table or "drop" in table,
        reuse="reuse" in table,
        temporary="temporary" in table,
    )


def _check_combination(table: dict[str, Any], place: Place) -> str:
    """Refuse keys that do not go together, and return the one that says what the rule takes."""
    sources = [key for key in _SOURCES if key in table]
    if len(sources) != 1:
        cause = "a rule needs either match, concatenate, sum or fill."
        raise place.error(sources[-1] if sources else "match", cause)
    if "drop" in table and (others := sorted(table.keys() - {"match", "drop", "optional"})):
        raise place.error(others[0], f"a rule that drops cannot also have {others[0]}.")
    if "split" in table and "rename" in table:
        raise place.error("rename", "split gives the new names, so there can be no rename.")
    if "match" not in table and table.keys().isdisjoint(("rename", "split")):
        raise place.error(sources[0], "give the result a name with rename.")
    if "axis" in table and table.keys().isdisjoint(("split", "concatenate", "reorder", "add")):
        raise place.error("axis", "axis goes with split, concatenate, reorder or add.")
    if "sizes" in table and len(table["sizes"]) != len(table.get("split", ())):
        raise place.error("sizes", "sizes needs one size for each name in split.")
    if "fill" not in table and (others := sorted(table.keys() & {"shape", "dtype"})):
        raise place.error(others[0], f"{others[0]} goes with fill.")
    return sources[0]


def _steps(table: dict[str, Any], place: Place) -> list[tuple[str, Step]]:
    axis, steps = table.get("axis", 0), []
    for key, value in table.items():
        if key == "split":
            steps.append((key, Step(key, table.get("sizes", len(value)), axis)))
        elif key == "steps":
            steps += [(key, _listed_step(each, place)) for each in value]
        elif key in _STEP_KEYS:
            steps.append((key, Step(key, value, axis)))
    if len(steps) > _MAX_STEPS:
        raise place.error("steps", f"a rule may have {_MAX_STEPS} steps.")
    for key, step in steps:
        if step.name == "reshape" and step.argument.count(-1) > 1:
            raise place.error(key, "only one size can be -1.")
    return steps


def _listed_step(table: dict[str, Any], place: Place) -> Step:
    names = [key for key, value in table.items() if key != "axis" and value is not False]
    if len(names) != 1 or names[0] not in _STEP_KEYS:
        cause = f"each of steps has one of {', '.join(_STEP_KEYS)}, but one is {table}."
        raise place.error("steps", cause)
    if "axis" in table and names[0] not in ("reorder", "add"):
        raise place.error("steps", "in steps, axis goes with reorder or add.")
    _check_keys(table, _STEP_KEYS | _AXIS_KEY, place)
    return Step(names[0], table[names[0]], table.get("axis", 0))


def _constant(table: dict[str, Any], place: Place) -> Weight:
    value, shape, name = table["fill"], table.get("shape"), table.get("dtype", "float32")
    if shape is None:
        raise place.error("fill", "fill needs a shape, such as shape = [64].")
    if len(shape) > MAX_RANK or prod(size or 1 for size in shape) > _MAX_FILLED:
        raise place.error("shape", f"fill makes at most {_MAX_FILLED:,} elements.")
    if name not in _NUMBER_DTYPES:
        raise place.error("dtype", f"{name!r} is no dtype of floats or integers.")
    dtype = _NUMBER_DTYPES[name]
    with np.errstate(all="ignore"):
        stored = np.array(value).astype(dtype.numpy).item()
    if not isfinite(stored) or (dtype.is_integer and stored != value):
        raise place.error("fill", f"{name} cannot hold {value}.")
    return Weight.filled(dtype, tuple(shape), value)


def _compiled(pattern: str, key: str, place: Place) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.DOTALL)
    except (re.error, OverflowError) as error:
        hint = " For any text, write .* and not *." if "nothing to repeat" in str(error) else ""
        raise place.error(key, f"'{pattern}' is not a regular expression: {error}.{hint}") from None
