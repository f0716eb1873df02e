"""The command group: finds commands, and turns failures into a line and an exit status."""

import importlib
import os
import sys
import warnings
from functools import partial
from typing import Any

import click

import tfckpt
from tfckpt_cli import commands
from tfckpt_cli.help_pages import list_by_job
from tfckpt_cli.output import note, unless_closed
from tfckpt_formats.errors import on_command_line

FAILED = 2
INTERRUPTED = 130
_MOST_LINES = 300  # Of one message. A port may show rules.


class Commands(click.Group):
    """Imports only the command that runs, so that each starts quickly."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a program of its own."""
        try:
            # On Windows, click would match each glob of tensor names against the current folder.
            return super().__call__(*args, **kwargs, windows_expand_args=False)
        except SystemExit as end:
            if end.code == INTERRUPTED:
                # The command has tidied up. Python's own exit would wait for threads that a server
                # keeps waiting, and have their clients complain of open connections.
                os._exit(INTERRUPTED)
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        files = os.listdir(commands.__path__[0])
        return sorted(name[:-3] for name in files if name.endswith(".py") and name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        list_by_job(self, ctx, formatter)

    def invoke(self, ctx: click.Context) -> Any:
        ctx.call_on_close(partial(on_command_line.reset, on_command_line.set(True)))
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
                try:
                    return super().invoke(ctx)
                finally:
                    with unless_closed(sys.stdout):
                        sys.stdout.flush()
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except KeyboardInterrupt:
            ctx.exit(INTERRUPTED)
        except Exception as error:
            if os.environ.get("TFCKPT_DEBUG"):
                raise
            for line in _message(error).splitlines()[:_MOST_LINES]:
                note(line)
            ctx.exit(FAILED)


def _message(error: Exception) -> str:
    if isinstance(error, tfckpt.CheckpointError | OSError):
        return f"error: {error}"
    if isinstance(error, MemoryError):
        return "error: out of memory"
    return (
        f"error: unexpected {type(error).__name__}: {error}\n"
        "This is a bug in tfckpt. Set TFCKPT_DEBUG=1 for a traceback to report."
    )


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(tfckpt.__version__, prog_name="tfckpt")
def main() -> None:
    """Inspect, convert, edit and run TensorFlow checkpoints without TensorFlow.

    A PATH is a checkpoint's prefix, any of its files, its folder, or a URL.
    The exit status is 0 for fine, 1 for a finding, and 2 if the command could not run.

    \b
    Examples:
      tfckpt ls runs/bert
      tfckpt show runs/bert bert/pooler/dense/bias
      tfckpt convert runs/bert bert.safetensors --strip-optimizer
      eval "$(_TFCKPT_COMPLETE=bash_source tfckpt)"  # completion
    """
