"""The arguments and options that commands share, and opening what they name."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar

import click

import tfckpt
from tfckpt_cli.output import note
from tfckpt_formats.registry import WRITABLE
from tfckpt_formats.storage import StorageOptions, is_url, location_of

Command = TypeVar("Command", bound=Callable[..., Any])

# Not checked by click, since a prefix is no file. The type brings the shell's completion.
PATH = click.Path(readable=False)
_SECRETS = ("key", "secret", "token", "password", "username")  # Text, even if all digits.


def pairs(texts: Sequence[str], form: str, *, last: bool = False) -> dict[str, str]:
    """Split each `KEY=VALUE` at its first `=`, or its last."""
    split = {}
    for text in texts:
        key, equals, value = text.rpartition("=") if last else text.partition("=")
        if not equals:
            raise click.BadParameter(f"write it as {form}; there is no '=' in it")
        split[key] = value
    return split


def _with_wildcards(ctx: click.Context, argument: click.Parameter, typed: Sequence[str]) -> Any:
    """The shells of Windows leave `*` and `?` to the program. Brackets are part of a name there."""
    if sys.platform != "win32":
        return typed
    from glob import glob

    paths: list[str] = []
    for path in typed:
        matches = [] if is_url(path) else glob(os.path.expanduser(path).replace("[", "[[]"))
        paths += sorted(matches) or [path]
    return tuple(paths)


several_paths = click.argument(
    "paths", nargs=-1, required=True, type=PATH, callback=_with_wildcards
)


def _storage_options(ctx: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    if not texts:
        return None
    import json  # Late, for start-up time.

    options: dict[str, Any] = dict(pairs(texts, "KEY=VALUE"))
    for key, text in options.items():
        if text.lower() in ("true", "false"):
            options[key] = text.lower() == "true"
        elif text.startswith("{") or (text.isdecimal() and key not in _SECRETS):
            with suppress(ValueError):
                options[key] = json.loads(text)
    return options


storage_option = click.option(
    "--storage-option",
    "storage_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_storage_options,
    help="A setting for a URL's file system, such as anon=true. Repeatable.",
)
strategy_option = click.option(
    "--strategy",
    "strategies",
    metavar="GLOB=mod|div",
    multiple=True,
    callback=lambda ctx, option, texts: pairs(texts, "GLOB=mod or GLOB=div", last=True),
    help="How a table's ids are spread over its partitions, if no graph tells. Repeatable.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
dequantize_option = click.option(
    "--dequantize", is_flag=True, help="Give quantized tensors the values that they stand for."
)
force_option = click.option("--force", "-f", is_flag=True, help="Replace what is there.")
names_option = click.option(
    "--names",
    type=click.Choice(["key", "variable"], case_sensitive=False),
    default="key",
    help="Use the stored keys (default), or the variables' own names, such as dense/kernel.",
)


def format_option(
    help: str = "The format to write. By default the suffix says; with no known one it is v2.",
) -> Callable[[Command], Command]:
    return click.option("--format", type=click.Choice(WRITABLE, case_sensitive=False), help=help)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


include_option = click.option(
    "--include", metavar="GLOB", multiple=True, help="Take only these tensors. Repeatable."
)
exclude_option = click.option(
    "--exclude", metavar="GLOB", multiple=True, help="Leave these tensors out. Repeatable."
)
selection_options = together(
    include_option,
    exclude_option,
    click.option("--strip-optimizer", is_flag=True, help="Leave out optimizer state."),
    names_option,
)


def _casts(ctx: click.Context, option: click.Parameter, texts: Sequence[str]) -> Any:
    """A dtype for all floats comes first, so that a glob can make an exception to it."""
    split = sorted((text.rpartition("=") for text in texts), key=lambda parts: bool(parts[0]))
    return {glob or None: dtype.strip() for glob, _, dtype in split}


cast_option = click.option(
    "--cast",
    metavar="[GLOB=]DTYPE",
    multiple=True,
    callback=_casts,
    help="Change the dtype of floats, or of the named tensors, as to fp16 or bf16. Repeatable.",
)
sync_option = click.option(
    "--sync/--no-sync", default=True, help="Wait until it is on the disk (default)."
)
dry_run_option = click.option("--dry-run", is_flag=True, help="Say what it would write, and stop.")


def destination(command: Callable[..., Any]) -> Callable[..., Any]:
    """The argument DST, which may also be given as -o."""

    @wraps(command)
    def with_dst(dst: str | None, output: str | None, **options: Any) -> Any:
        if (dst is None) == (output is None):
            raise click.UsageError("Say where to write, once: as DST, or with -o.")
        return command(dst=output if dst is None else dst, **options)

    return together(
        click.argument("dst", metavar="DST", type=PATH, required=False),
        click.option("--output", "-o", type=PATH, help="Where to write, in place of DST."),
    )(with_dst)


def announce(typed: str, chosen: str, notes: Iterable[str] = ()) -> None:
    """Say which checkpoint a path led to, unless that is plain."""
    if chosen != str(location_of(typed)):
        note(f"Using {chosen}")
    for remark in notes:
        note(f"note: {remark}")


def open_reader(
    path: str, storage_options: StorageOptions, *, verify: bool = True
) -> "tfckpt.CheckpointReader":
    """Open a checkpoint for the rest of the command, and say which one it is."""
    reader = tfckpt.load_checkpoint(path, verify=verify, storage_options=storage_options)
    announce(path, reader.path, reader.notes)
    return click.get_current_context().with_resource(reader)


def complete_names(ctx: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    """Complete a tensor's name from the local checkpoint that was typed before it."""
    path = ctx.params.get("path")
    with suppress(tfckpt.CheckpointError):
        if path and location_of(path).is_local:
            names = (name for name, _ in tfckpt.list_variables(path))
            return [name for name in names if name.startswith(typed) and _is_plain(name)]
    return []


def _is_plain(name: str) -> bool:
    """Shells insert a completion unquoted, so a name must not be able to become a command."""
    return all(char.isalnum() or char in "/._-:" for char in name)
