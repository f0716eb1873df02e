"""`tfckpt stats`."""

from collections.abc import Sequence
from typing import Any

import click

from tfckpt import History, Statistics, TensorStatistics, stats
from tfckpt_cli import help_pages
from tfckpt_cli.figures import BARS, figure
from tfckpt_cli.history_text import print_history
from tfckpt_cli.options import (
    PATH,
    complete_names,
    dequantize_option,
    json_option,
    open_reader,
    selection_options,
    storage_option,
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
from tfckpt_cli.quantized import note_if_as_stored
from tfckpt_cli.tables import print_table, wide_option
from tfckpt_formats.errors import some_of

_BARS = f" {BARS}"
_FIGURES = ("min", "max", "mean", "std", "norm")
_COUNTS = ("zeros", "nan", "inf")


@click.command("stats", cls=help_pages.Command)
@click.argument("path", type=PATH)
@click.argument("glob", required=False, shell_complete=complete_names)
@selection_options
@click.option("--check", is_flag=True, help="Exit 1 if there is a NaN or an infinity.")
@click.option(
    "--all-steps",
    is_flag=True,
    help="Follow each tensor through a training folder, and find where it blew up or went NaN.",
)
@click.option(
    "--per-step",
    is_flag=True,
    help="As --all-steps, with a row for each tensor at each step: norm, change and value.",
)
@dequantize_option
@wide_option
@json_option
@storage_option
def command(
    path: str,
    glob: str | None,
    check: bool,
    all_steps: bool,
    per_step: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Show each tensor's range, mean and histogram, and find NaNs.

    The figures are of the finite values. In a pipe the columns are: name, dtype, shape, min, max,
    mean, std, norm, zeros, nan, inf and the histogram's counts.

    \b
    Examples:
      tfckpt stats model.ckpt '*/kernel'
      tfckpt stats model.ckpt --exclude '*/Adam*' --check
      tfckpt stats runs/bert --all-steps
      tfckpt stats runs/bert learning_rate --per-step
    """
    all_steps = all_steps or per_step
    source = path if all_steps else open_reader(path, options["storage_options"])
    result: Statistics | History
    with progress_bar("Measuring") as progress:
        if all_steps:
            result = stats(source, glob, all_steps=True, progress=progress, **options)
        else:
            result = stats(source, glob, progress=progress, **options)
    if isinstance(result, Statistics) and not (isinstance(source, str) or options["dequantize"]):
        note_if_as_stored(source[name] for name in result)
    if as_json:
        print_json(result)
    elif isinstance(result, History):
        print_history(result, per_step)
    else:
        _print_statistics(result)
    unread = isinstance(result, History) and any(step.error for step in result.steps)
    click.get_current_context().exit(FINDING if check and (unread or not result.finite) else 0)


def _print_statistics(result: Statistics) -> None:
    header = ("name", "dtype", "shape", *_FIGURES, *_COUNTS, "histogram")
    terminal = on_terminal()
    rows = (_row(t, terminal) for t in in_reading_order(result.tensors, lambda t: t.name))
    spare = ["dtype", "zeros", "norm", "shape", "histogram", "mean", "std"]
    spare += [name for name in ("inf", "nan") if not any(getattr(t, name) for t in result.tensors)]
    print_table(header, rows, right=_FIGURES + _COUNTS, spare=spare)
    total = count_of(len(result.tensors), "tensor")
    if bad := [tensor.name for tensor in result.tensors if tensor.nan or tensor.inf]:
        say(
            f"{total}, {len(bad):,} with NaN or infinity: {some_of(bad)}",
            wrap=True,
            fg="red",
            bold=True,
        )
    else:
        say(f"{total}, all finite", bold=True)


def _row(tensor: TensorStatistics, terminal: bool) -> list[object]:
    figures = [figure(getattr(tensor, name), 3 if terminal else 8) for name in _FIGURES]
    counts = [getattr(tensor, name) for name in _COUNTS]
    shown = _sparkline(tensor.histogram) if terminal else ",".join(map(str, tensor.histogram))
    return [tensor.name, tensor.dtype, list(tensor.shape), *figures, *counts, shown]


def _sparkline(counts: Sequence[int]) -> str:
    """Rounded up, so that a single outlier shows."""
    pairs = [sum(counts[at : at + 2]) for at in range(0, len(counts), 2)]
    return "".join(_BARS[-(-count * (len(_BARS) - 1) // max(pairs))] for count in pairs)
