"""What commands print: tables and colour on a terminal, plain lines in a pipe, or JSON.

Text from a file goes through `printable`, so that it cannot steer the terminal.
"""

import errno
import math
import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, TextIO, TypeVar

import click

from tfckpt.support.progress import Progress
from tfckpt.support.text import natural_order, printable

Item = TypeVar("Item")

FINDING = 1  # The exit status for damage found, or a difference.


def on_terminal() -> bool:
    return sys.stdout.isatty()


def array_width() -> int:
    return shutil.get_terminal_size().columns if on_terminal() else 100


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


def say(text: str = "", *, wrap: bool = False, **style: Any) -> None:
    """Print a line of the result. `wrap` is for prose, and `style` is as for `click.style`."""
    lines = [printable(text)]
    if wrap and on_terminal():
        width = shutil.get_terminal_size().columns
        lines = textwrap.wrap(lines[0], width, subsequent_indent="  ", break_on_hyphens=False)
    write_lines(styled(line, **style) if style else line for line in lines)


def in_reading_order(items: Iterable[Item], name: Callable[[Item], str]) -> list[Item]:
    """On a terminal `layer_10` comes after `layer_2`. A pipe keeps the order that it is given."""
    return sorted(items, key=lambda item: natural_order(name(item))) if on_terminal() else [*items]


def note(text: str) -> None:
    """Print a remark that is not part of the result."""
    with unless_closed(sys.stderr):
        click.echo(printable(text), err=True)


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
