"""Tables: fitted to the width of a terminal, and plain rows with tabs in a pipe."""

import re
import shutil
import textwrap
from collections.abc import Collection, Iterable, Sequence

import click

from tfckpt.support.text import printable, separator_in
from tfckpt_cli.output import on_terminal, say, styled, write_lines
from tfckpt_formats.core.object_graph import VARIABLE_VALUE

_GAP = "  "
_ROOMY, _LEAST = 36, 12  # Characters of a name: before columns are left out, and at the very least.
_MOST_PADDED = 72  # One long name should not push every other row off the screen.
_MOST_SCOPES = 32
# The columns that can be shortened.
_NAMES = ("name", "key", "variable", "source", "target", "tensor", "node", "layer", "inputs")
_SENTENCES = ("detail", "change")  # As the last column, these go on in the next line.
_TEXTS = ("scope", "detail", "change", "settings", "values", "damaged", "support", "quantization")


def _keep_width(ctx: click.Context, option: click.Parameter, is_wide: bool) -> None:
    ctx.meta["wide"] = is_wide


wide_option = click.option(
    "--wide",
    is_flag=True,
    expose_value=False,
    callback=_keep_width,
    help="Print every column, uncut, however narrow the terminal.",
)


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    spare: Sequence[str] = (),
) -> None:
    """`spare` are the columns to leave out if room is short, the least useful first."""
    cells = ([printable(str(cell)) for cell in row] for row in rows)
    if not on_terminal():
        return write_lines(map("\t".join, cells))
    columns = [list(column) for column in zip(header, *cells, strict=True)]
    columns = [column for column in columns if column[0] not in spare or any(column[1:])]
    is_wide = click.get_current_context().meta.get("wide")
    shown, is_cut = (columns, False) if is_wide else _fitted(columns, spare)
    widths = [min(_width(column), _MOST_PADDED) for column in shown]

    def aligned(row: Sequence[str]) -> list[str]:
        placed = zip(row, shown, widths, strict=True)
        return [c.rjust(n) if column[0] in right else c.ljust(n) for c, column, n in placed]

    titles, *lines = map(aligned, zip(*shown, strict=True))
    write_lines([styled(_GAP.join(titles).rstrip(), bold=True)])
    write_lines(_GAP.join([styled(first, fg="cyan"), *rest]).rstrip() for first, *rest in lines)
    kept = [column[0] for column in shown]
    hidden = [column[0] for column in columns if column[0] not in kept]
    if is_cut:
        hidden.insert(0, "what is cut short")
    if hidden:
        say(f"--wide shows {', '.join(hidden)}.", wrap=True, dim=True)
    return None


def _width(column: list[str]) -> int:
    return max(map(len, column))


def _fitted(columns: list[list[str]], spare: Sequence[str]) -> tuple[list[list[str]], bool]:
    """The columns that fit, and whether some cell of theirs was cut."""
    room = shutil.get_terminal_size().columns + len(_GAP)
    columns = [[cell.removesuffix(VARIABLE_VALUE) for cell in column] for column in columns]
    sizes = {id(column): _width(column) for column in columns}

    def widths(most: int) -> list[int]:
        return [
            min(sizes[id(column)], most) if column[0] in _NAMES + _TEXTS else sizes[id(column)]
            for column in columns
        ]

    def fits(most: int) -> bool:
        return sum(width + len(_GAP) for width in widths(most)) <= room

    is_idle = {column[0]: len(set(column[1:])) == 1 for column in columns}  # All rows are alike.
    for title in sorted(filter(is_idle.__contains__, spare), key=lambda title: not is_idle[title]):
        if not fits(room if is_idle[title] else _ROOMY):
            columns = [column for column in columns if column[0] != title]
    limits = widths(next((most for most in range(room, _LEAST, -1) if fits(most)), _LEAST))
    if columns[-1][0] in _SENTENCES:
        columns = _with_last_wrapped(columns, limits[-1])
    cut = [
        [_shortened(cell, limit, column[0] in _NAMES) for cell in column]
        for column, limit in zip(columns, limits, strict=True)
    ]
    return cut, cut != columns


def _with_last_wrapped(columns: list[list[str]], width: int) -> list[list[str]]:
    rows = []
    for *cells, sentence in zip(*columns, strict=True):
        for line in textwrap.wrap(sentence, width, break_on_hyphens=False) or [""]:
            rows.append([*cells, line])
            cells = [""] * len(cells)
    return [list(column) for column in zip(*rows, strict=True)]


def _shortened(text: str, room: int, is_name: bool) -> str:
    """A name first gives up the letters of its outer scopes, and keeps their numbers."""
    if len(text) <= room:
        return text
    if not is_name:
        return f"{text[: room - 1]}…"
    separator = separator_in(text)
    scopes = text.split(separator, _MOST_SCOPES)
    for place, scope in enumerate(scopes[:-1]):
        brief = "".join([scope[:1], "…", *re.findall(r"\d+", scope[1:])[-1:]])
        scopes[place] = min(scope, brief, key=len)
        if len(text := separator.join(scopes)) <= room:
            return text
    return f"…{text[1 - room :]}"
