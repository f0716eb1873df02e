"""`tfckpt merge`."""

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
from tfckpt_cli.writing import narrowed, output_options, write_and_report


@click.command("merge", cls=help_pages.Command)
@several_paths
@click.option("--output", "-o", required=True, type=PATH, help="Where to write the result.")
@click.option(
    "--prefer",
    type=click.Choice(["first", "last"], case_sensitive=False),
    help="Whose tensor to take, where several hold it.",
)
@selection_options
@cast_option
@strategy_option
@output_options
def command(paths: tuple[str, ...], output: str, **options: Any) -> None:
    """Unite checkpoints, and the slices that different workers saved.

    What several of them hold must be equal, unless --prefer says whose counts. Hash tables are
    united by key.

    \b
    Examples:
      tfckpt merge encoder.ckpt head.safetensors -o whole/model.ckpt
      tfckpt merge pretrained.ckpt head.ckpt --prefer last -o tuned/model.ckpt
      tfckpt merge worker-*/part.index -o whole/model.ckpt
    """
    readers = [open_reader(path, options["storage_options"]) for path in paths]
    prefer, strategies = options.pop("prefer"), options.pop("strategies")
    merged = tfckpt.merge(narrowed(readers, options), prefer=prefer, strategies=strategies)
    write_and_report(merged, output, **options)
