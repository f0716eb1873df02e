"""What the commands that write a checkpoint share: their flags, and their account."""

from collections.abc import Mapping
from typing import Any

import click

import tfckpt
from tfckpt.support.sizes import format_size
from tfckpt_cli.options import (
    dry_run_option,
    force_option,
    format_option,
    json_option,
    storage_option,
    sync_option,
    together,
)
from tfckpt_cli.output import count_of, note, print_json, progress_bar, say
from tfckpt_cli.tables import print_table, wide_option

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
    sync_option,
    dry_run_option,
    force_option,
    wide_option,
    json_option,
    storage_option,
)


def narrowed(
    readers: "list[tfckpt.CheckpointReader]", options: dict[str, Any]
) -> "list[tfckpt.CheckpointReader]":
    """Several sources without what is to be left out, since that need not agree among them.

    This uses those options up.
    """
    if options.pop("strip_optimizer"):
        readers = [tfckpt.strip_optimizer(reader) for reader in readers]
    include, exclude = options.pop("include"), options.pop("exclude")
    if not include and not exclude:
        return readers

    def matched(glob: str) -> set[str]:
        found, errors = set[str](), []
        for reader in readers:
            try:
                found.update(tensor.name for tensor in reader.listing(glob).tensors)
            except tfckpt.NotFoundError as error:
                errors.append(error)
        if len(errors) == len(readers):
            raise errors[0]
        return found

    wanted = set().union(*map(matched, include or "*")).difference(*map(matched, exclude))
    holding = [(reader, wanted.intersection(reader)) for reader in readers]
    return [tfckpt.select(reader, include=keys) for reader, keys in holding if keys]


def write_and_report(
    source: Mapping[str, Any], target: str, *, as_json: bool, **options: Any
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
