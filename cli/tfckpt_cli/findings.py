"""What the commands that examine checkpoints share: their flags, and printing faults."""

from collections.abc import Iterable

import click

from tfckpt import Fault
from tfckpt_cli.options import together
from tfckpt_cli.output import count_of, on_terminal, say

_MOST_NAMES = 20  # On a terminal; a pipe gets all.

tolerance_options = together(
    click.option("--atol", type=float, default=0.0, help="The absolute tolerance (default 0)."),
    click.option(
        "--rtol", type=float, default=0.0, help="The tolerance relative to B (default 0)."
    ),
)


def print_faults(faults: Iterable[Fault], *, briefly: bool = False) -> None:
    for fault in faults:
        say(f"{fault.file}: {fault.kind}", fg="red", bold=True)
        say(f"  {fault.cause[:1].upper()}{fault.cause[1:]}.", wrap=True)
        if fault.match or not briefly:
            say(
                f"  What to do: {fault.remedy}.", wrap=not fault.match
            )  # A match is a path to copy.
        if fault.tensors and not briefly:
            _print_hit(fault.tensors)
        say()


def _print_hit(names: tuple[str, ...]) -> None:
    shown = names[:_MOST_NAMES] if on_terminal() else names
    say(f"  It hits {count_of(len(names), 'tensor')}:")
    for name in shown:
        say(f"    {name}", fg="cyan")
    if len(names) > len(shown):
        say(f"    and {len(names) - len(shown):,} more, which --json lists")


def print_notes(notes: Iterable[str]) -> None:
    for remark in notes:
        say(f"note: {remark}", wrap="`" not in remark, fg="yellow")
