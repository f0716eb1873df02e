"""`tfckpt verify`."""

from functools import partial
from typing import Any

import click

import tfckpt
from tfckpt.support.sizes import format_size
from tfckpt_cli import help_pages
from tfckpt_cli.findings import print_faults, print_notes
from tfckpt_cli.options import announce, json_option, several_paths, storage_option
from tfckpt_cli.output import FINDING, count_of, print_json, progress_bar, say


@click.command("verify", cls=help_pages.Command)
@several_paths
@click.option("--all-steps", is_flag=True, help="Check every checkpoint of a training folder.")
@click.option("--scheduler", metavar="ADDRESS", help="Read on the workers of this Dask scheduler.")
@json_option
@storage_option
def command(paths: tuple[str, ...], all_steps: bool, as_json: bool, **options: Any) -> None:
    """Check every checksum and slice, and diagnose any damage.

    For each fault it names the file, the tensors hit, the cause and what to do, and exits 1.

    \b
    Examples:
      tfckpt verify model.ckpt
      tfckpt verify runs/bert --all-steps
      tfckpt verify a.ckpt b.safetensors --json
    """
    is_several = all_steps or len(paths) > 1
    if all_steps:
        list_steps = partial(tfckpt.list_checkpoints, storage_options=options["storage_options"])
        paths = tuple(step for path in paths for step in list_steps(path))
    results = []
    for path in paths:
        with progress_bar("Checking") as progress:
            results.append(result := tfckpt.verify(path, progress=progress, **options))
        if result.format:
            announce(path, result.path)
        if not as_json:
            _print(result, f"{result.path}: " if is_several else "")
    is_sound = all(results)
    if as_json:
        print_json({"ok": is_sound, "results": results} if is_several else results[0])
    click.get_current_context().exit(0 if is_sound else FINDING)


def _print(result: tfckpt.Verification, label: str) -> None:
    print_faults(result.faults)
    print_notes(result.notes)
    if result.ok:
        size = format_size(result.bytes)
        say(f"{label}OK: {count_of(result.tensors, 'tensor')}, {size}", fg="green", bold=True)
    else:
        say(f"{label}FAILED: {count_of(len(result.faults), 'fault')}", bold=True)
