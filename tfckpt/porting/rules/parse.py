"""Reading a rules file. docs/porting.md describes the format."""

import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tfckpt.names.globs import Names
from tfckpt.porting.text_files import read_text
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError, suggest
from tfckpt_formats.storage import Location, location_of

SHIPPED_RULES = Path(__file__).with_name("shipped")
_VERSION = 1
_STEPS = ("split", "transpose", "reshape")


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
    patterns: list[re.Pattern[str]]  # Several to concatenate.
    names: list[str]  # Templates: several to split, none to drop.
    steps: dict[str, Any]  # In the order written.
    axis: int
    sizes: list[int] | None
    optional: bool


@dataclass(frozen=True)
class Rules:
    file: str
    rules: list[Rule]
    names: Names
    separator: str


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""


def _is_integer(value: object) -> bool:
    return type(value) is int


def _is_dimension(value: Any) -> bool:
    return value >= -1 if _is_integer(value) else bool(re.fullmatch(r"d\d\d?", str(value)))


def _list_of(accepts: Callable[[Any], bool], least: int = 0) -> Callable[[Any], bool]:
    return lambda value: (
        isinstance(value, list) and len(value) >= least and all(map(accepts, value))
    )


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


# For each key, a test of its value, and what the value should be.
_Schema = dict[str, tuple[Callable[[Any], bool], str]]
_FILE_KEYS: _Schema = {
    "version": (lambda value: value == _VERSION, f"{_VERSION}, the version that this tfckpt reads"),
    "names": (lambda value: value in ("key", "variable"), '"key" or "variable"'),
    "separator": (_is_text, 'text, such as "."'),
    "rule": (_list_of(lambda table: isinstance(table, dict)), "tables that start with [[rule]]"),
}
_RULE_KEYS: _Schema = {
    "match": (_is_text, "a regular expression in quotes"),
    "concatenate": (_list_of(_is_text, 2), "a list of two or more regular expressions"),
    "rename": (_is_text, "a name in quotes"),
    "split": (_list_of(_is_text, 2), "a list of two or more names"),
    "transpose": (
        lambda value: _is_flag(value) or _list_of(_is_integer, 1)(value),
        "true, or a list of axes such as [3, 2, 0, 1]",
    ),
    "reshape": (_list_of(_is_dimension), 'a list of sizes such as [4, -1] or ["d1", "d2"]'),
    "axis": (_is_integer, "a whole number"),
    "sizes": (_list_of(lambda size: _is_integer(size) and size > 0, 1), "a list of positive sizes"),
    "drop": (_is_flag, "true or false"),
    "optional": (_is_flag, "true or false"),
}


def find_rules(path: Location) -> Location:
    """The file at a path or, failing that, the shipped file of that name."""
    if path.is_file():
        return path
    shipped = {file.stem: file for file in sorted(SHIPPED_RULES.glob("*.toml"))}
    if path.path not in shipped:
        raise MissingFileError(
            f"{path}: there is no such rules file. Those that ship are {' and '.join(shipped)}."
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
    rules = [_rule(table, place) for table, place in zip(tables, places, strict=True)]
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


def _rule(table: dict[str, Any], place: Place) -> Rule:
    _check_keys(table, _RULE_KEYS, place)
    table = {key: value for key, value in table.items() if value is not False}
    _check_combination(table, place)
    if "match" in table:
        patterns = [_compiled(table["match"], "match", place)]
    else:
        patterns = [_compiled(text, "concatenate", place) for text in table["concatenate"]]
    if len({pattern.groups for pattern in patterns}) > 1:
        raise place.error("concatenate", "each pattern needs the same groups, to pair tensors by.")
    names = [] if "drop" in table else table.get("split", [table.get("rename", r"\g<0>")])
    key = "split" if "split" in table else "rename"
    for name in names:
        if patterns[0].groups and (dollar := re.search(r"\$\{?(\d)", name)):
            raise place.error(key, f"a group is written \\{dollar[1]}, not ${dollar[1]}.")
        try:
            patterns[0].sub(name, "")
        except (re.error, IndexError) as error:
            raise place.error(
                key, f"the name '{name}' does not fit the pattern: {error}."
            ) from None
    steps = {key: value for key, value in table.items() if key in _STEPS}
    optional = "optional" in table or "drop" in table
    return Rule(place, patterns, names, steps, table.get("axis", 0), table.get("sizes"), optional)


def _check_combination(table: dict[str, Any], place: Place) -> None:
    if ("match" in table) == ("concatenate" in table):
        raise place.error("concatenate", "a rule needs either match or concatenate.")
    if "drop" in table and (others := sorted(table.keys() - {"match", "drop", "optional"})):
        raise place.error(others[0], f"a rule that drops cannot also have {others[0]}.")
    if "split" in table and "rename" in table:
        raise place.error("rename", "split gives the new names, so there can be no rename.")
    if "concatenate" in table and table.keys().isdisjoint(("rename", "split")):
        raise place.error("concatenate", "give the result a name with rename.")
    if "axis" in table and table.keys().isdisjoint(("split", "concatenate")):
        raise place.error("axis", "axis goes with split or concatenate.")
    if "sizes" in table and len(table["sizes"]) != len(table.get("split", ())):
        raise place.error("sizes", "sizes needs one size for each name in split.")
    if table.get("reshape", []).count(-1) > 1:
        raise place.error("reshape", "only one size can be -1.")


def _compiled(pattern: str, key: str, place: Place) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.DOTALL)
    except (re.error, OverflowError) as error:
        hint = " For any text, write .* and not *." if "nothing to repeat" in str(error) else ""
        raise place.error(key, f"'{pattern}' is not a regular expression: {error}.{hint}") from None
