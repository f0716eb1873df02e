"""`tfckpt diff`."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any

import click

import tfckpt
from tfckpt.inspection.diff.wording import differences, unchanged_scopes, unexplained
from tfckpt_cli import help_pages
from tfckpt_cli.figures import change_text, figure
from tfckpt_cli.findings import tolerance_options
from tfckpt_cli.options import (
    PATH,
    dequantize_option,
    json_option,
    open_reader,
    selection_options,
    storage_option,
    strategy_option,
)
from tfckpt_cli.output import (
    FINDING,
    count_of,
    in_reading_order,
    on_terminal,
    print_json,
    progress_bar,
    say,
)
from tfckpt_cli.tables import print_table, wide_option
from tfckpt_formats.storage import StorageOptions

_MOST_UNCHANGED = 12  # On a terminal; a pipe gets all.


@click.command("diff", cls=help_pages.Command)
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@tolerance_options
@selection_options
@click.option("--ignore-dtype", is_flag=True, help="Judge numbers by their values alone.")
@click.option(
    "--sort",
    type=click.Choice(["change", "name"], case_sensitive=False),
    help="The largest relative change first (default on a terminal), or by name (in a pipe).",
)
@strategy_option
@dequantize_option
@wide_option
@json_option
@storage_option
def command(
    a: str, b: str, sort: str | None, as_json: bool, storage_options: StorageOptions, **options: Any
) -> None:
    """Compare two checkpoints of any formats, and suggest renames.

    Numbers agree if |a - b| <= atol + rtol * |b|. It exits 0 for same and 1 for different.
    A tensor's relative change is norm(B - A) / norm(A), so give the older checkpoint first.

    \b
    Examples:
      tfckpt diff model.ckpt model.safetensors
      tfckpt diff model.ckpt-100 model.ckpt-200 --exclude '*/Adam*'
      tfckpt diff model.ckpt half.npz --ignore-dtype --rtol 1e-3
      tfckpt diff saved_model model.tflite --names variable
    """
    readers = open_reader(a, storage_options), open_reader(b, storage_options)
    with progress_bar("Comparing") as progress:
        result = tfckpt.diff(*readers, progress=progress, **options)
    if sort == "change" or (sort is None and on_terminal() and not as_json):
        result = replace(result, values=sorted(result.values, key=_size_of_change, reverse=True))
    elif not as_json:
        result = replace(result, values=in_reading_order(result.values, lambda each: each.name))
    if as_json:
        print_json(result)
    elif result.same:
        within = " within the tolerance" if options["atol"] or options["rtol"] else ""
        say(f"Same{within}: {count_of(result.common, 'tensor')}", fg="green", bold=True)
    else:
        _print_differences(result)
        _print_unchanged(result)
        say(_summary(result), wrap=True, bold=True)
    click.get_current_context().exit(0 if result.same else FINDING)


def _size_of_change(change: tfckpt.ValueChange) -> tuple[float, float]:
    return change.relative_change or 0, change.distance or 0


def _print_differences(result: tfckpt.Comparison) -> None:
    """On a terminal, changed arrays of numbers get a table of figures. The rest get words."""
    in_figures: list[tfckpt.ValueChange] = []
    in_words: list[tfckpt.ValueChange] = []
    for change in result.values:
        has_figures = change.distance is not None and change.index and not change.transposed
        (in_figures if has_figures and on_terminal() else in_words).append(change)
    rows = list(differences(replace(result, values=in_words)))
    if in_figures:
        header = ("name", "change", "cosine", "differ", "largest")
        print_table(header, map(_figures, in_figures), right=header[1:])
        worst = max(in_figures, key=lambda change: change.largest or 0)
        say(f"The largest difference is in {worst.name}", wrap=True, dim=True)
        both = f"{figure(worst.a, 9)} vs {figure(worst.b, 9)}"
        say(f"at {list(worst.index)}: {both}", dim=True)
        say()
    if rows:
        print_table(("name", "kind", "detail"), rows)


def _figures(change: tfckpt.ValueChange) -> list[str]:
    relative = "from 0" if change.norm_a == 0 else change_text(change.relative_change)
    cosine = "-" if change.cosine is None else f"{change.cosine:.6f}"
    differ = "all" if change.count == change.size else f"{change.count:,}"
    return [change.name, relative, cosine, differ, figure(change.largest, 3)]


def _print_unchanged(result: tfckpt.Comparison) -> None:
    if not result.unchanged:
        return
    groups = unchanged_scopes(result)
    shown = groups[:_MOST_UNCHANGED] if on_terminal() else groups
    say(f"{count_of(len(result.unchanged), 'tensor')} did not change:")
    for name, count in shown:
        say(f"  {name} ({count:,} tensors)" if count > 1 else f"  {name}", fg="cyan")
    if rest := sum(count for _, count in groups[len(shown) :]):
        say(f"  and {rest:,} more, which --json lists")


def _summary(result: tfckpt.Comparison) -> str:
    counts: dict[str, Sized] = {
        "converted": result.derived,
        "missing": unexplained(result.missing, result.derived, "a"),
        "extra": unexplained(result.extra, result.derived, "b"),
        "in shape": result.shapes,
        "in dtype": result.dtypes,
        "in values": result.values,
    }
    found = ", ".join(f"{len(items):,} {words}" for words, items in counts.items() if items)
    return f"Different: {found} ({count_of(result.common, 'name')} in common)"
