"""`tfckpt salvage`."""

from typing import Any

import click

from tfckpt import Salvage, salvage
from tfckpt_cli import help_pages
from tfckpt_cli.findings import print_faults, print_notes
from tfckpt_cli.options import (
    PATH,
    announce,
    destination,
    dry_run_option,
    force_option,
    format_option,
    json_option,
    storage_option,
    sync_option,
)
from tfckpt_cli.output import FINDING, count_of, on_terminal, print_json, progress_bar, say
from tfckpt_cli.tables import print_table, wide_option


@click.command("salvage", cls=help_pages.Command)
@click.argument("src", type=PATH)
@destination
@click.option("--from", "older", type=PATH, metavar="OLDER", help="Fill the gaps from this one.")
@click.option(
    "--keep-slices",
    is_flag=True,
    help="Write the sound slices of an incomplete tensor as tensors, such as 'w[0:25, 0:16]'.",
)
@format_option()
@force_option
@sync_option
@dry_run_option
@wide_option
@json_option
@storage_option
def command(src: str, dst: str, as_json: bool, **options: Any) -> None:
    """Write everything of a damaged checkpoint that still checks out.

    It never changes SRC. It lists what was lost, and exits 1 if anything was.

    \b
    Examples:
      tfckpt salvage model.ckpt-300 saved/model.ckpt
      tfckpt salvage model.ckpt-300 saved/model.ckpt --from model.ckpt-200
    """
    with progress_bar("Salvaging") as progress:
        result = salvage(src, dst, progress=progress, **options)
    announce(src, result.source)
    if as_json:
        print_json(result)
    else:
        _print_account(result, options["older"], options["dry_run"])
    click.get_current_context().exit(0 if result.complete else FINDING)


def _print_account(result: Salvage, older: str | None, dry_run: bool) -> None:
    print_faults(result.faults, briefly=True)
    origin = "" if on_terminal() else f" from {older}"  # The names need the room.
    fates = [(name, f"filled{origin}") for name in result.filled]
    fates += [(name, "lost") for name in result.lost]
    if fates:
        rows = ((name, fate, " ".join(result.parts.get(name, ["whole"]))) for name, fate in fates)
        print_table(("tensor", "fate", "damaged"), rows)
    print_notes(result.notes)
    filled = f", {len(result.filled):,} filled" if older else ""
    counts = f"{count_of(len(result.saved), 'tensor')} saved{filled}, {len(result.lost):,} lost"
    say(
        f"{'Would write' if dry_run else 'Wrote'} {result.path} ({result.format}): {counts}",
        bold=True,
    )
