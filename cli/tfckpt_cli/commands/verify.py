"""`tfckpt verify`."""

import click

import tfckpt
from tfckpt.support.sizes import format_size
from tfckpt_cli.findings import print_faults, print_notes
from tfckpt_cli.options import PATH, announce, json_option, storage_option
from tfckpt_cli.output import FINDING, count_of, print_json, progress_bar, say
from tfckpt_formats.storage import StorageOptions


@click.command("verify")
@click.argument("path", type=PATH)
@click.option("--scheduler", metavar="ADDRESS", help="Read on the workers of this Dask scheduler.")
@json_option
@storage_option
def command(
    path: str, scheduler: str | None, as_json: bool, storage_options: StorageOptions
) -> None:
    """Check every checksum and slice, and diagnose any damage.

    For each fault it names the file, the tensors hit, the cause and what to do, and exits 1.

    \b
    Examples:
      tfckpt verify model.ckpt
      tfckpt verify runs/bert --json
    """
    with progress_bar("Checking") as progress:
        result = tfckpt.verify(
            path, scheduler=scheduler, progress=progress, storage_options=storage_options
        )
    if result.format:
        announce(path, result.path)
    if as_json:
        print_json(result)
    else:
        print_faults(result.faults)
        print_notes(result.notes)
        if result.ok:
            size = format_size(result.bytes)
            say(f"OK: {count_of(result.tensors, 'tensor')}, {size}", fg="green", bold=True)
        else:
            say(f"FAILED: {count_of(len(result.faults), 'fault')}", bold=True)
    click.get_current_context().exit(0 if result.ok else FINDING)
