"""Printing faults, for `verify` and `salvage`."""

from collections.abc import Iterable

from tfckpt_cli.output import count_of, say
from tfckpt_formats.faults import Fault

_MOST_NAMES = 20


def print_faults(faults: Iterable[Fault], *, with_remedies: bool = True) -> None:
    for fault in faults:
        say(f"{fault.file}: {fault.kind}", fg="red", bold=True)
        say(f"  {fault.cause[:1].upper()}{fault.cause[1:]}.")
        if fault.tensors:
            say(f"  It hits {count_of(len(fault.tensors), 'tensor')}:")
        for name in fault.tensors[:_MOST_NAMES]:
            say(f"    {name}", fg="cyan")
        if len(fault.tensors) > _MOST_NAMES:
            say(f"    and {len(fault.tensors) - _MOST_NAMES:,} more, which --json lists")
        if with_remedies:
            say(f"  What to do: {fault.remedy}.")
        say()


def print_notes(notes: Iterable[str]) -> None:
    for remark in notes:
        say(f"Note: {remark}", fg="yellow")
