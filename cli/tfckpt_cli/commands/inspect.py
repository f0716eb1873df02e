"""`tfckpt inspect`: the flags and output of TensorFlow's `inspect_checkpoint.py`."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

import tfckpt
from tfckpt.support.text import printable
from tfckpt_cli import help_pages
from tfckpt_cli.options import PATH, Command, open_reader, pairs, storage_option
from tfckpt_cli.output import write_lines
from tfckpt_formats.storage import StorageOptions


def _switch(name: str, help: str) -> Callable[[Command], Command]:
    return click.option(name, type=bool, is_flag=False, flag_value=True, default=False, help=help)


@click.command("inspect", cls=help_pages.Command)
@click.argument("words", nargs=-1, metavar="[PATH]", type=PATH)
@click.option("--file_name", type=PATH, help="The checkpoint.")
@click.option("--tensor_name", default="", help="Print this tensor.")
@_switch("--all_tensors", "Print every tensor.")
@_switch("--all_tensor_names", "Print every name, dtype and shape.")
@click.option("--count_exclude_pattern", default="", metavar="REGEX", help="Do not count these.")
@click.option("--printoptions", multiple=True, metavar="K=V ...", help="For numpy.printoptions.")
@storage_option
def command(
    words: tuple[str, ...],
    file_name: str | None,
    tensor_name: str,
    all_tensors: bool,
    all_tensor_names: bool,
    count_exclude_pattern: str,
    printoptions: tuple[str, ...],
    storage_options: StorageOptions,
) -> None:
    """Stand in for TensorFlow's inspect_checkpoint.py.

    \b
    Examples:
      tfckpt inspect --file_name=model.ckpt
      tfckpt inspect --file_name=model.ckpt --all_tensors --printoptions precision=3
    """
    # TensorFlow's --printoptions takes any number of values, which click sees as arguments.
    settings = [*printoptions, *(word for word in words if printoptions and "=" in word)]
    paths = [word for word in (file_name, *words) if word and word not in settings]
    if len(paths) != 1:
        raise click.UsageError("name one checkpoint, as in --file_name=model.ckpt")
    try:
        excluded = re.compile(count_exclude_pattern) if count_exclude_pattern else None
    except re.error as error:
        raise click.BadParameter(str(error), param_hint="--count_exclude_pattern") from None
    reader = open_reader(paths[0], storage_options)
    if all_tensors or all_tensor_names:
        _print_tensors(reader, sorted(reader), all_tensors, settings)
    elif tensor_name:
        reader[tensor_name].check()
        _print_tensors(reader, [tensor_name], True, settings)
    else:
        listing = reader.debug_string().decode("utf-8", "surrogateescape")
        for name in sorted((name for name in reader if "\n" in name), key=len, reverse=True):
            listing = listing.replace(f"{name} (DT_", f"{_on_one_line(name)} (DT_")
        _print(listing)
    left_out = [name for name in reader if excluded and excluded.search(name)]
    uncounted = sum(reader[name].size for name in left_out)
    if excluded:
        _print(
            f"# Excluding {len(left_out)} tensors ({uncounted} params) "
            f"that match {count_exclude_pattern} when counting."
        )
    _print(f"# Total number of params: {sum(each.size for each in reader.values()) - uncounted}")


def _print_tensors(
    reader: "tfckpt.CheckpointReader", names: list[str], values: bool, settings: Sequence[str]
) -> None:
    import numpy as np  # Late, since listing the names does without it.

    with np.printoptions(**_print_options(settings)):
        for name in names:
            tensor = reader[name]
            _print(f"tensor: {_on_one_line(name)} ({tensor.dtype}) {list(tensor.shape)}")
            if values and tensor.dtype.is_numpy_compatible:
                _print(str(reader.get_tensor(name)))
            elif values:
                _print("<not convertible to a numpy dtype>")


def _print_options(settings: Sequence[str]) -> dict[str, Any]:
    import numpy as np  # Late, since listing the names does without it.

    current: dict[str, Any] = dict(np.get_printoptions())
    options = {}
    for key, text in pairs(settings, "K=V").items():
        if current.get(key) is None:
            raise click.BadParameter(f"{key!r} cannot be set", param_hint="--printoptions")
        options[key] = click.types.convert_type(type(current[key]))(text)
    return options


def _on_one_line(name: str) -> str:
    return name.replace("\n", "\\n")


def _print(text: str) -> None:
    """As TensorFlow prints it, but for characters that would steer a terminal."""
    write_lines([re.sub(r"[^\n\t\0]+", lambda run: printable(run[0]), text)])
