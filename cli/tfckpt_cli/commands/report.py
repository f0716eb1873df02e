"""`tfckpt report`."""

from typing import Any

import click

import tfckpt
from tfckpt.support.sizes import format_size
from tfckpt_cli import help_pages
from tfckpt_cli.findings import tolerance_options
from tfckpt_cli.options import (
    PATH,
    force_option,
    json_option,
    open_reader,
    selection_options,
    storage_option,
)
from tfckpt_cli.output import count_of, print_json, progress_bar, say


@click.command("report", cls=help_pages.Command)
@click.argument("path", type=PATH)
@click.option("--output", "-o", type=PATH, default="report.html", help="The page to write.")
@click.option("--against", type=PATH, metavar="B", help="Add a comparison with this checkpoint.")
@tolerance_options
@selection_options
@click.option("--all-steps", is_flag=True, help="Add the history of the training folder.")
@click.option(
    "--values/--no-values", default=True, help="Read the values for statistics (default)."
)
@force_option
@json_option
@storage_option
def command(path: str, output: str, against: str | None, as_json: bool, **options: Any) -> None:
    """Write one self-contained HTML page about a checkpoint.

    It has a treemap of size by scope, weights against optimizer state, a table with histograms
    to search and sort, and a picture of each partitioned variable.

    \b
    Examples:
      tfckpt report runs/bert -o report.html
      tfckpt report runs/bert --all-steps -o history.html
      tfckpt report model.ckpt-200 --against model.ckpt-100 -o change.html
    """
    source = path if options["all_steps"] else open_reader(path, options["storage_options"])
    other = None if against is None else open_reader(against, options["storage_options"])
    with progress_bar("Reading") as progress:
        result = tfckpt.report(source, output, against=other, progress=progress, **options)
    if as_json:
        return print_json(result)
    held = f"{count_of(result.tensors, 'tensor')}, {format_size(result.bytes)}"
    return say(f"Wrote {result.path}: {held}")
