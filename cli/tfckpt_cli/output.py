"""What commands print: tables and colour on a terminal, plain lines in a pipe, or JSON.

Text from a file goes through `printable`, so that it cannot steer the terminal.
"""

import errno
import math
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO

import click

from tfckpt.support.progress import Progress
from tfckpt.support.text import printable

FINDING = 1  # The exit status for damage found, or a difference.
_MOST_PADDED = 72  # One long name should not push every other row off the screen.


def on_terminal() -> bool:
    return sys.stdout.isatty()


def styled(text: str, **style: Any) -> str:
    in_colour = on_terminal() and not os.environ.get("NO_COLOR") and _takes_colour_codes()
    return click.style(text, **style) if in_colour else text


@cache
def _takes_colour_codes() -> bool:
    """A Windows console prints them as text, until it is asked to obey them."""
    if sys.platform != "win32":
        return True
    import ctypes.wintypes
    import msvcrt

    kernel, mode, obey_codes = ctypes.windll.kernel32, ctypes.wintypes.DWORD(), 0x4
    console = ctypes.wintypes.HANDLE(msvcrt.get_osfhandle(1))
    return bool(
        kernel.GetConsoleMode(console, ctypes.byref(mode))
        and kernel.SetConsoleMode(console, mode.value | obey_codes)
    )


@contextmanager
def unless_closed(stream: TextIO) -> Iterator[None]:
    """If the reader, such as `head`, has had enough, go on unheard to the true exit status."""
    try:
        yield
    except OSError as error:
        # Windows reports a closed pipe as an invalid argument.
        as_windows = sys.platform == "win32" and error.errno == errno.EINVAL
        if not (isinstance(error, BrokenPipeError) or (as_windows and type(error) is OSError)):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def write_lines(lines: Iterable[str]) -> None:
    """Print lines that are safe already."""
    encoding = sys.stdout.encoding or "utf-8"
    with unless_closed(sys.stdout):
        for line in lines:
            sys.stdout.write(line.encode(encoding, "backslashreplace").decode(encoding) + "\n")


def say(text: str = "", **style: Any) -> None:
    """Print a line of the result; `style` is as for `click.style`."""
    write_lines([styled(printable(text), **style) if style else printable(text)])


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    with unless_closed(sys.stderr):
        click.echo(printable(text), err=True)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, right: Collection[str] = ()
) -> None:
    """Aligned under a header on a terminal; in a pipe, only the rows, with tabs between cells."""
    cells = ([printable(str(cell)) for cell in row] for row in rows)
    if not on_terminal():
        return write_lines(map("\t".join, cells))
    table = [list(header), *cells]
    widths = [min(max(map(len, column)), _MOST_PADDED) for column in zip(*table, strict=True)]

    def aligned(row: list[str]) -> list[str]:
        columns = zip(row, header, widths, strict=True)
        return [c.rjust(width) if title in right else c.ljust(width) for c, title, width in columns]

    write_lines([styled("  ".join(aligned(table[0])).rstrip(), bold=True)])
    return write_lines(
        "  ".join([styled(first, fg="cyan"), *rest]).rstrip()
        for first, *rest in map(aligned, table[1:])
    )


def print_json(data: object) -> None:
    """One object of strict JSON: dataclasses are objects, and non-finite numbers are strings."""
    import json  # Late, for start-up time.

    write_lines([json.dumps(_plain(data), allow_nan=False)])


def _plain(data: Any) -> Any:
    if data is None or isinstance(data, str | int):
        return data
    if isinstance(data, float):
        return data if math.isfinite(data) else str(data)
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    if isinstance(data, Mapping):
        return {key: _plain(value) for key, value in data.items()}
    if hasattr(data, "__dataclass_fields__"):
        return {name: _plain(getattr(data, name)) for name in data.__dataclass_fields__}
    if isinstance(data, bytes):
        return data.decode("utf-8", "surrogateescape")
    if isinstance(data, complex):
        return [_plain(data.real), _plain(data.imag)]
    return _plain(data.tolist()) if hasattr(data, "tolist") else str(data)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def progress_bar(title: str) -> Iterator[Progress]:
    """A `progress` argument that draws a bar on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars  # Late, for start-up time.
    from rich.console import Console

    columns = bars.BarColumn(), bars.DownloadColumn(), bars.TimeRemainingColumn()
    console = Console(stderr=True)
    with bars.Progress(title, *columns, console=console, transient=True) as bar:
        task = bar.add_task(title, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
