"""What the commands that write a checkpoint share: their flags, and their account."""

from typing import Any

import click

import tfckpt
from tfckpt.support.sizes import format_size
from tfckpt_cli.options import force_option, format_option, json_option, storage_option, together
from tfckpt_cli.output import count_of, note, print_json, print_table, progress_bar, say

output_options = together(
    format_option(),
    click.option("--max-shard-size", metavar="SIZE", help="Split into files, such as of 2GB."),
    click.option("--skip-unsupported", is_flag=True, help="Leave out what the format cannot hold."),
    click.option("--update-state", is_flag=True, help="Make it the latest in the state file."),
    click.option(
        "--keep-last",
        type=click.IntRange(1),
        metavar="N",
        help="Update the state file, and delete all but the last N checkpoints that it lists.",
    ),
    click.option("--sync/--no-sync", default=True, help="Wait until it is on the disk (default)."),
    click.option("--dry-run", is_flag=True, help="Print the plan, and write nothing."),
    force_option,
    json_option,
    storage_option,
)


def write_and_report(
    source: "tfckpt.CheckpointReader", target: str, *, as_json: bool, **options: Any
) -> None:
    with progress_bar("Writing") as progress:
        result = tfckpt.convert(source, target, progress=progress, **options)
    for name, why in result.skipped.items():
        note(f"Left out {name!r}: {why}")
    for caution in result.notes:
        note(f"note: {caution}")
    if as_json:
        return print_json(result)
    if not result.written and result.changes:
        print_table(("name", "change"), ((c.name, ", ".join(c.edits)) for c in result.changes))
    before, after = result.bytes_before, result.bytes_after
    sizes = f"{count_of(result.tensors, 'tensor')}, {format_size(after)}"
    if after > before:
        sizes += f" ({format_size(after - before)} more)"
    elif after < before or not result.written:
        sizes += f" ({format_size(before - after)} saved)"
    verb = "Wrote" if result.written else "Would write"
    return say(f"{verb} {result.path} ({result.format}): {sizes}")
