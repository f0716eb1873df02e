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
from tfckpt_cli import help_pages
from tfckpt_cli.options import (
    PATH,
    complete_names,
    dequantize_option,
    force_option,
    json_option,
    open_reader,
    storage_option,
    sync_option,
)
from tfckpt_cli.output import array_width, in_reading_order, print_json, say
from tfckpt_cli.quantized import described, note_if_as_stored
from tfckpt_cli.writing import write_and_report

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


@click.command("show", cls=help_pages.Command)
@click.argument("path", type=PATH)
@click.argument("name", shell_complete=complete_names)
@click.option("--index", callback=_parse_index, help="Only this part, as in NumPy: '10:20, :4'.")
@click.option("--all", "everything", is_flag=True, help="Print every value, however many.")
@click.option("--output", "-o", type=PATH, help="Write them to a .npy, .npz or other file.")
@force_option
@sync_option
@dequantize_option
@json_option
@storage_option
def command(
    path: str,
    name: str,
    index: Any,
    everything: bool,
    output: str | None,
    dequantize: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Print a tensor's values, or write them to a file.

    NAME is a key, a variable's own name, or a glob of either.

    \b
    Examples:
      tfckpt show model.ckpt dense/bias
      tfckpt show model.ckpt '*/bias'
      tfckpt show model.ckpt embedding --index '[7, 99]' --json
      tfckpt show model.ckpt embedding --index '10:20, :4' -o part.npy
    """
    reader = open_reader(path, options["storage_options"])
    reader = tfckpt.dequantize(reader) if dequantize else reader
    is_glob = reader.get(name) is None and any(sign in name for sign in "*?[")
    tensors = reader.listing(name).tensors if is_glob else [reader[name]]
    note_if_as_stored(tensors)
    if output is not None:
        values = {each.name: each if index is ... else each[index] for each in tensors}
        format = "npy" if output.lower().endswith(".npy") else None
        return write_and_report(values, output, format=format, as_json=as_json, **options)
    if as_json:
        shown = [_as_json(tensor, _value(tensor, index)) for tensor in tensors]
        return print_json({"tensors": shown} if is_glob else shown[0])
    for tensor in in_reading_order(tensors, lambda each: each.name):
        if index is ... and not everything and tensor.nbytes > _MOST_READ_WHOLE:
            _print(tensor, edges_of(tensor), tensor.shape, threshold=0)
        else:
            value = _value(tensor, index)
            _print(tensor, value, value.shape, threshold=sys.maxsize if everything else 1000)
    return None


def _value(tensor: StoredTensor, index: Any) -> Any:
    value = tensor[index]
    return np.array(value, object) if isinstance(value, bytes) else np.asarray(value)


def _as_json(tensor: StoredTensor, value: Any) -> dict[str, Any]:
    if not value.size and math.prod(takewhile(bool, value.shape)) > _MOST_EMPTY_LISTS:
        raise LimitError(
            f"{tensor.path}: tensor {tensor.name!r}: its shape {list(value.shape)} has no "
            "values, and too many empty rows to write as JSON. Choose some with --index."
        )
    shown = {"name": tensor.name, "dtype": tensor.dtype.name, "shape": value.shape}
    if tensor.quantization:
        shown["quantization"] = described(tensor.quantization, in_full=True)
    return shown | {"values": value}


def _print(tensor: StoredTensor, value: Any, shape: tuple[int, ...], threshold: int) -> None:
    part = "" if shape == tensor.shape else f", showing {list(shape)}"
    say(f"{tensor.name}  {tensor.dtype} {list(tensor.shape)}{part}", bold=True)
    with np.printoptions(threshold=threshold, linewidth=array_width()):
        text = str(value)
        if found := tensor.quantization:
            say(f"Quantization: {found}")
            if found.axis is not None:
                text = f"Scales: {found.scale}\nZero points: {found.zero_point}\n{text}"
        for line in text.splitlines():
            say(line)
