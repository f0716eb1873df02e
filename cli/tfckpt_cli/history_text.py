"""What `stats --all-steps` prints."""

from collections.abc import Iterator
from itertools import takewhile

from tfckpt import History, Series, Step
from tfckpt_cli.figures import change_text, figure, largest, trend
from tfckpt_cli.output import count_of, in_reading_order, note, on_terminal, say
from tfckpt_cli.tables import print_table

_MOST_BARS = 8
_MOST_BLOW_UPS = 5


def print_history(history: History, per_step: bool) -> None:
    for step in history.steps:
        if step.error:
            note(f"warning: a step could not be read: {step.error}")
    if per_step:
        _print_each_step(history)
        if not on_terminal():  # Such rows are for a program to read.
            return
    elif on_terminal():
        _print_trends(history)
    if history.tensors:
        _print_onsets(history)
    _print_verdict(history)


def _print_trends(history: History) -> None:
    header = ("name", "norm", "first", "last", "change", "largest")
    series = in_reading_order(history.series.values(), lambda each: each.name)
    print_table(header, map(_trend_row, series), right=("first", "last", "largest"))
    first, last = (_label(history.steps[end]) for end in (0, -1))
    say(f"Bars go from step {first} to {last}, and ! is a NaN or an infinity.", dim=True)
    say("A scalar shows its value, not its norm. --per-step lists every figure.", dim=True)
    say()


def _trend_row(series: Series) -> list[str]:
    levels = series.values or series.norms
    present = [level for level in levels if level is not None]
    ends = [figure(present[end], 4) for end in (0, -1)]
    changes = trend(series.changes, _MOST_BARS, from_zero=True)
    most = change_text(largest(series.changes))
    return [series.name, trend(levels, _MOST_BARS), *ends, changes, most]


def _label(step: Step) -> str:
    return "-" if step.step is None else str(step.step)


def _print_each_step(history: History) -> None:
    def rows(digits: int) -> Iterator[list[str]]:
        for name, series in history.series.items():
            values = series.values or [None] * len(history.steps)
            for step, *row in zip(history.steps, series.norms, series.changes, values, strict=True):
                if row[0] is not None:
                    yield [name, _label(step), *(figure(each, digits) for each in row)]

    header = ("name", "step", "norm", "change", "value")
    if not on_terminal():
        return print_table(header, rows(8))
    print_table(header, rows(4), right=header[1:])
    return say()


def _print_onsets(history: History) -> None:
    rows = [
        [each.name, figure(each.step, 0), str(each.nan), str(each.inf), each.path]
        for each in history.tensors
    ]
    header = ("name", "first bad step", "nan", "inf", "checkpoint")
    print_table(header, rows, right=header[1:-1], spare=["checkpoint"])
    if on_terminal():
        say()


def _print_verdict(history: History) -> None:
    read = count_of(sum(not step.error for step in history.steps), "step")
    blown = history.blow_ups
    if history.finite and not blown:
        return say(f"{read}, all finite", bold=True)
    found = f"{count_of(len(history.tensors), 'tensor')} went bad"
    if history.finite:
        found = f"all finite, but {count_of(len(blown), 'tensor')} blew up"
    elif blown:
        found += f", {len(blown):,} blew up"
    say(f"{read}, {found}", fg="red", bold=True)
    earliest = list(takewhile(lambda each: each.path == blown[0].path, blown))[:_MOST_BLOW_UPS]
    for each in earliest:
        where = each.path if each.step is None else f"step {each.step}"
        growth = f"its norm went from {each.norm_before:.4g} to {each.norm:.4g}"
        say(f"{each.name} blew up at {where}: {growth}", wrap=True)
    if len(blown) > len(earliest):
        say(f"{len(blown) - len(earliest):,} more blew up then or later, which --json lists")
    good = history.last_good
    return say(f"The last good checkpoint is {good}" if good else "No earlier step is good")
