"""`tfckpt diff`."""

from collections.abc import Sized
from typing import Any

import click

import tfckpt
from tfckpt.inspection.diff.wording import differences, unexplained
from tfckpt_cli.findings import selection_options, tolerance_options
from tfckpt_cli.options import (
    PATH,
    dequantize_option,
    json_option,
    names_option,
    open_reader,
    storage_option,
    strategy_option,
)
from tfckpt_cli.output import FINDING, count_of, print_json, print_table, progress_bar, say
from tfckpt_formats.storage import StorageOptions


@click.command("diff")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@tolerance_options
@selection_options
@click.option("--ignore-dtype", is_flag=True, help="Judge numbers by their values alone.")
@names_option
@strategy_option
@dequantize_option
@json_option
@storage_option
def command(a: str, b: str, as_json: bool, storage_options: StorageOptions, **options: Any) -> None:
    """Compare two checkpoints of any formats, and suggest renames.

    Numbers agree if |a - b| <= atol + rtol * |b|. It exits 0 for same and 1 for different.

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
    if as_json:
        print_json(result)
    elif result.same:
        within = " within the tolerance" if options["atol"] or options["rtol"] else ""
        say(f"Same{within}: {count_of(result.common, 'tensor')}", fg="green", bold=True)
    else:
        print_table(("name", "kind", "detail"), differences(result))
        say(_summary(result), bold=True)
    click.get_current_context().exit(0 if result.same else FINDING)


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
