"""`tfckpt convert`."""

import re
from collections.abc import Callable
from typing import Any

import click

from tfckpt_cli.options import PATH, Command, names_option, open_reader, pairs
from tfckpt_cli.writing import output_options, write_and_report


def _edit(flag: str, name: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, name, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def _split_rename(text: str) -> tuple[str, str]:
    """At the first `=` that is not escaped, nor part of a lookaround such as `(?=`."""
    split = re.fullmatch(r"((?:\\.|\(\?<?=|\(\?P=|[^=\\])*+)=(.*)", text, re.DOTALL)
    if split is None:
        raise click.BadParameter(f"write {text!r} as REGEX=REPLACEMENT", param_hint="--rename")
    return split[1], split[2]


@click.command("convert")
@click.argument("src", type=PATH)
@click.argument("dst", type=PATH)
@_edit("--include", "include", "GLOB", "Keep only these tensors.")
@_edit("--exclude", "exclude", "GLOB", "Leave these out.")
@click.option("--strip-optimizer", is_flag=True, help="Leave out optimizer state.")
@click.option("--use-ema", is_flag=True, help="Give weights the values of their moving averages.")
@names_option
@_edit("--rename", "rename", "REGEX=REPLACEMENT", "Rename keys, as Python's re.sub does.")
@_edit("--cast", "cast", "[GLOB=]DTYPE", "Change the dtype of floats, or of the named tensors.")
@click.option("--allow-overflow", is_flag=True, help="Cast even values that do not fit.")
@_edit("--partition", "partitions", "GLOB=N[:AXIS]", "Cut into N slices; 1 joins.")
@_edit("--resize", "resize", "GLOB=ROWS", "Add rows: the mean row, and zeros in optimizer slots.")
@click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
@output_options
def command(
    src: str,
    dst: str,
    rename: tuple[str, ...],
    cast: tuple[str, ...],
    partitions: tuple[str, ...],
    resize: tuple[str, ...],
    **options: Any,
) -> None:
    """Write a checkpoint in another format, or edited.

    DST ends in .safetensors, .npz, .h5 or .pt, or is a TensorFlow prefix. It may be SRC itself.

    \b
    Examples:
      tfckpt convert runs/bert bert.safetensors --strip-optimizer --cast bfloat16
      tfckpt convert model.ckpt new/model.ckpt --rename '^encoder/=bert/' --dry-run
      tfckpt convert model.ckpt big/model.ckpt --resize embedding=50000 --partition 'embedding*=8'
    """
    reader = open_reader(src, options["storage_options"])
    casts = (text.rpartition("=") for text in cast)
    rows = pairs(resize, "GLOB=ROWS", last=True)
    write_and_report(
        reader,
        dst,
        rename=[_split_rename(text) for text in rename],
        # A dtype for all floats comes first, so that a glob can make an exception to it.
        cast={
            glob or None: dtype.strip()
            for glob, _, dtype in sorted(casts, key=lambda c: bool(c[0]))
        },
        partitions=pairs(partitions, "GLOB=N[:AXIS]", last=True),
        resize={glob: click.INT(count) for glob, count in rows.items()},
        **options,
    )
