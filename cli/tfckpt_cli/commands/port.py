"""`tfckpt port`."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import Any

import click

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.options import (
    PATH,
    announce,
    cast_option,
    dequantize_option,
    destination,
    dry_run_option,
    exclude_option,
    force_option,
    format_option,
    include_option,
    json_option,
    pairs,
    storage_option,
    strategy_option,
    sync_option,
)
from tfckpt_cli.output import count_of, print_json, progress_bar, say
from tfckpt_cli.tables import print_table, wide_option
from tfckpt_formats.errors import some_of


def _value(text: str) -> Any:
    """A number, true, false or other JSON; anything else is text."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


@click.command("port", cls=help_pages.Command)
@click.argument("src", type=PATH)
@destination
@click.option(
    "--to",
    type=click.Choice(["transformers", "torch", "keras3"], case_sensitive=False),
    help="The framework whose model is to load it.",
)
@click.option("--rules", type=PATH, metavar="FILE.toml", help="Rules of your own; they go first.")
@click.option("--like", type=PATH, metavar="TEMPLATE", help="Fill a checkpoint of the new model.")
@click.option(
    "--keep",
    metavar="GLOB",
    multiple=True,
    help="Leave these as the template has them. Repeatable.",
)
@click.option("--save-rules", type=PATH, metavar="FILE.toml", help="Write the mapping as rules.")
@click.option("--config", type=PATH, help="bert_config.json or hparams.json, if not beside SRC.")
@click.option(
    "--set",
    "settings",
    metavar="KEY=VALUE",
    multiple=True,
    help="What a checkpoint cannot tell, such as num_attention_heads=12. Repeatable.",
)
@include_option
@exclude_option
@cast_option
@click.option("--use-ema", is_flag=True, help="Port moving averages in their weights' place.")
@strategy_option
@dequantize_option
@format_option("The format for torch or rules. By default the suffix says.")
@sync_option
@dry_run_option
@force_option
@wide_option
@json_option
@storage_option
def command(src: str, dst: str, settings: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Fit a checkpoint to a model in PyTorch, Keras 3 or transformers.

    Every tensor is ported, or dropped and reported. If any is left over, nothing is written.

    \b
    Examples:
      tfckpt port uncased_L-12_H-768_A-12 bert --to transformers
      tfckpt port saved_model model.pt --to torch --dry-run
      tfckpt port old_model.h5 model.keras --to keras3
      tfckpt port model.ckpt model.pt --like untrained.pt --keep 'head.*'
      tfckpt port model.ckpt model.safetensors --rules my_model.toml
    """
    values = {
        key.strip(): _value(text.strip()) for key, text in pairs(settings, "KEY=VALUE").items()
    }
    with progress_bar("Porting") as progress:
        report = tfckpt.port(src, dst, settings=values, progress=progress, **options)
    announce(src, report.source)
    if as_json:
        return print_json(report)
    if not report.written:
        _print_mapping(report)
    return _print_summary(report)


def _print_mapping(report: tfckpt.PortReport) -> None:
    ported = [
        (" + ".join(each.sources) or "-", each.name, list(each.shape), ", ".join(each.changes))
        for each in report.tensors
    ]
    dropped = [(key, "-", "", f"dropped: {reason}") for key, reason in report.dropped.items()]
    print_table(("source", "target", "shape", "change"), [*ported, *dropped], spare=["shape"])


def _print_summary(report: tfckpt.PortReport) -> None:
    verb, drop = ("Wrote", "Dropped") if report.written else ("Would write", "Would drop")
    say(f"{verb} {report.path}: {count_of(len(report.tensors), 'tensor')}", bold=True)
    by_reason = defaultdict(list)
    for key, reason in report.dropped.items():
        by_reason[reason].append(key)
    for reason, keys in by_reason.items():
        say(f"{drop} {count_of(len(keys), 'tensor')} ({reason}): {some_of(keys, 2)}", wrap=True)
    if report.modules:
        say("Load it into:", bold=True)
    for name, call in report.modules.items():
        say(f"  {name}: {call}")
    for text in report.notes:
        say(f"note: {text}", wrap=True)
