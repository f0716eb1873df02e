"""`tfckpt show`."""

import ast
import math
import sys
from itertools import takewhile
from typing import Any

import click
import numpy as np

import tfckpt
from tfckpt import LimitError, StoredTensor
from tfckpt.reading.listing import edges_of
from tfckpt_cli.options import (
    PATH,
    complete_names,
    dequantize_option,
    json_option,
    open_reader,
    storage_option,
)
from tfckpt_cli.output import print_json, say
from tfckpt_cli.quantized import described, note_if_as_stored
from tfckpt_formats.storage import StorageOptions

_MOST_READ_WHOLE = 32 << 20
_MOST_EMPTY_LISTS = 1_000_000


def _parse_index(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    def value(node: ast.expr | None) -> Any:
        if isinstance(node, ast.Tuple):
            return tuple(map(value, node.elts))
        if isinstance(node, ast.Slice):
            return slice(value(node.lower), value(node.upper), value(node.step))
        return None if node is None else ast.literal_eval(node)

    if text is None:
        return ...
    text = text.strip()
    # Brackets around the whole are NumPy's when they hold a slice, and otherwise a list of rows.
    spellings = [f"_[{text}]"]
    if text.startswith("[") and ":" in text:
        spellings.append(f"_{text}")
    for spelling in spellings:
        try:
            tree = ast.parse(spelling, mode="eval").body
            if isinstance(tree, ast.Subscript) and isinstance(tree.value, ast.Name):
                return value(tree.slice)
        except (SyntaxError, ValueError):
            continue
    raise click.BadParameter("write it as in NumPy, such as '10:20, :4' or '[7, 99]'")


@click.command("show")
@click.argument("path", type=PATH)
@click.argument("name", shell_complete=complete_names)
@click.option("--index", callback=_parse_index, help="Only this part, as in NumPy: '10:20, :4'.")
@click.option("--all", "everything", is_flag=True, help="Print every value, however many.")
@dequantize_option
@json_option
@storage_option
def command(
    path: str,
    name: str,
    index: Any,
    everything: bool,
    dequantize: bool,
    as_json: bool,
    storage_options: StorageOptions,
) -> None:
    """Print a tensor's values, by its key or its variable's name.

    \b
    Examples:
      tfckpt show model.ckpt dense/bias
      tfckpt show model.ckpt embedding --index '10:20, :4'
      tfckpt show model.ckpt embedding --index '[7, 99]' --json
    """
    reader = open_reader(path, storage_options)
    tensor = (tfckpt.dequantize(reader) if dequantize else reader)[name]
    note_if_as_stored([tensor])
    if index is ... and not (everything or as_json) and tensor.nbytes > _MOST_READ_WHOLE:
        return _print(tensor, edges_of(tensor), tensor.shape, threshold=0)
    value = tensor[index]
    value = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    if as_json:
        if not value.size and math.prod(takewhile(bool, value.shape)) > _MOST_EMPTY_LISTS:
            raise LimitError(
                f"{tensor.path}: tensor {tensor.name!r}: its shape {list(value.shape)} has no "
                "values, and too many empty rows to write as JSON. Choose some with --index."
            )
        shown: dict[str, Any] = {
            "name": tensor.name,
            "dtype": tensor.dtype.name,
            "shape": value.shape,
        }
        if tensor.quantization:
            shown["quantization"] = described(tensor.quantization, in_full=True)
        return print_json(shown | {"values": value})
    return _print(tensor, value, value.shape, threshold=sys.maxsize if everything else 1000)


def _print(tensor: StoredTensor, value: Any, shape: tuple[int, ...], threshold: int) -> None:
    part = "" if shape == tensor.shape else f", showing {list(shape)}"
    say(f"{tensor.name}  {tensor.dtype} {list(tensor.shape)}{part}", bold=True)
    with np.printoptions(threshold=threshold, linewidth=100):
        text = str(value)
        if found := tensor.quantization:
            say(f"Quantization: {found}")
            if found.axis is not None:
                text = f"Scales: {found.scale}\nZero points: {found.zero_point}\n{text}"
        for line in text.splitlines():
            say(line)
