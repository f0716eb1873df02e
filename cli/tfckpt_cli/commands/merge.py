"""`tfckpt merge`."""

from typing import Any

import click

import tfckpt
from tfckpt_cli.options import PATH, open_reader, several_paths
from tfckpt_cli.writing import output_options, write_and_report


@click.command("merge")
@several_paths
@click.option("--output", "-o", required=True, type=PATH, help="Where to write the result.")
@output_options
def command(paths: tuple[str, ...], output: str, **options: Any) -> None:
    """Unite checkpoints, and the slices that different workers saved.

    What several of them hold must be equal.

    \b
    Examples:
      tfckpt merge encoder.ckpt head.safetensors -o whole/model.ckpt
      tfckpt merge worker-*/part.index -o whole/model.ckpt
    """
    readers = [open_reader(path, options["storage_options"]) for path in paths]
    write_and_report(tfckpt.merge(readers), output, **options)
