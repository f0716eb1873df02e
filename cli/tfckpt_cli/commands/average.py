"""`tfckpt average`."""

from typing import Any

import click

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.options import (
    PATH,
    cast_option,
    open_reader,
    selection_options,
    several_paths,
    strategy_option,
)
from tfckpt_cli.output import note
from tfckpt_cli.writing import narrowed, output_options, write_and_report


@click.command("average", cls=help_pages.Command)
@several_paths
@click.option("--output", "-o", required=True, type=PATH, help="Where to write the result.")
@click.option("--last", type=click.IntRange(1), metavar="N", help="The last N of one folder.")
@selection_options
@cast_option
@strategy_option
@output_options
def command(paths: tuple[str, ...], output: str, last: int | None, **options: Any) -> None:
    """Write the mean of several checkpoints of one model.

    Floats are summed in a wider dtype and keep their own. The rest is copied from the last.
    Hash tables are matched by key.

    \b
    Examples:
      tfckpt average a.ckpt b.ckpt -o mean/model.ckpt
      tfckpt average runs/bert --last 5 -o bert.safetensors
    """
    storage_options, strategies = options["storage_options"], options.pop("strategies")
    if last is None:
        readers = [open_reader(path, storage_options) for path in paths]
        mean = tfckpt.average(narrowed(readers, options), strategies=strategies)
    else:
        mean = tfckpt.average(
            paths, last=last, strategies=strategies, storage_options=storage_options
        )
        note(f"Using {mean.path}")
    with mean:
        write_and_report(mean, output, **options)
