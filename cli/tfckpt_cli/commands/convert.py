"""`tfckpt convert`."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import click

from tfckpt_cli import help_pages
from tfckpt_cli.options import (
    PATH,
    Command,
    cast_option,
    dequantize_option,
    destination,
    open_reader,
    pairs,
    selection_options,
    strategy_option,
)
from tfckpt_cli.writing import output_options, write_and_report


def _edit(flag: str, name: str, metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag, name, metavar=metavar, multiple=True, help=f"{help} Repeatable.")


def _split_rename(text: str) -> tuple[str, str]:
    """At the first `=` that is not escaped, nor part of a lookaround such as `(?=`."""
    split = re.fullmatch(r"((?:\\.|\(\?<?=|\(\?P=|[^=\\])*+)=(.*)", text, re.DOTALL)
    if split is None:
        raise click.BadParameter(f"write {text!r} as REGEX=REPLACEMENT", param_hint="--rename")
    return split[1], split[2]


def _split_files(text: str) -> tuple[str, str]:
    """At the only comma or, where a name has one too, at the one that the new file follows."""
    splits = [(text[: m.start()].strip(), text[m.end() :].strip()) for m in re.finditer(",", text)]
    splits = [pair for pair in splits if len(splits) == 1 or os.path.isfile(pair[1])]
    if len(splits) != 1 or not all(splits[0]):
        raise click.BadParameter(f"write {text!r} as OLD.txt,NEW.txt", param_hint="--vocabulary")
    return splits[0]


@dataclass(frozen=True)
class _File:
    """Text that is to be taken for a path. A `Path` would spoil a URL."""

    text: str

    def __fspath__(self) -> str:
        return self.text


def _value(text: str) -> Any:
    """JSON, a number as Python writes it, or else a file."""
    text = text.strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        if text.startswith(("[", '"')) and not os.path.exists(text):
            raise click.BadParameter(f"this is not JSON: {error}", param_hint="--assign") from None
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return _File(text)


@click.command("convert", cls=help_pages.Command)
@click.argument("src", type=PATH)
@destination
@selection_options
@click.option("--use-ema", is_flag=True, help="Give weights the values of their moving averages.")
@_edit("--rename", "rename", "REGEX=REPLACEMENT", "Rename keys, as Python's re.sub does.")
@dequantize_option
@cast_option
@click.option("--allow-overflow", is_flag=True, help="Cast even values that do not fit.")
@_edit("--partition", "partitions", "GLOB=N[:AXIS]", "Cut into N slices; 1 joins.")
@_edit("--resize", "resize", "GLOB=ROWS", "Add rows, in a weight and its optimizer slots.")
@_edit("--vocabulary", "vocabulary", "GLOB=OLD,NEW", "Move rows to a new vocabulary file.")
@_edit("--assign", "assign", "NAME=VALUE", "Set a tensor from JSON or a file.")
@strategy_option
@click.option("--scheduler", metavar="ADDRESS", help="Do the work on this Dask cluster.")
@output_options
def command(
    src: str,
    dst: str,
    rename: tuple[str, ...],
    partitions: tuple[str, ...],
    resize: tuple[str, ...],
    vocabulary: tuple[str, ...],
    assign: tuple[str, ...],
    **options: Any,
) -> None:
    """Write a checkpoint in another format, or edited.

    DST ends in .safetensors, .npz, .h5 or .pt, or is a TensorFlow prefix. It may be SRC itself.

    \b
    Examples:
      tfckpt convert runs/bert bert.safetensors --strip-optimizer --cast bf16
      tfckpt convert model.ckpt new/m.ckpt --rename '^encoder/=bert/' --dry-run
      tfckpt convert model.ckpt big/model.ckpt --resize embedding=50000
      tfckpt convert model.ckpt cut/model.ckpt --partition 'embedding*=8'
      tfckpt convert model.ckpt new/m --vocabulary 'embedding=old.txt,new.txt'
      tfckpt convert model.ckpt fresh/model.ckpt --assign global_step=0
    """
    reader = open_reader(src, options["storage_options"])
    rows = pairs(resize, "GLOB=ROWS", last=True)
    write_and_report(
        reader,
        dst,
        rename=[_split_rename(text) for text in rename],
        partitions=pairs(partitions, "GLOB=N[:AXIS]", last=True),
        resize={glob: click.INT(count) for glob, count in rows.items()},
        vocabulary={
            glob: _split_files(files) for glob, files in pairs(vocabulary, "GLOB=OLD,NEW").items()
        },
        assign={name.strip(): _value(text) for name, text in pairs(assign, "NAME=VALUE").items()},
        **options,
    )
