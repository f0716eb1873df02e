"""`tfckpt ls`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import click

from tfckpt import Listing, Scope, StoredTensor
from tfckpt.support.sizes import format_size
from tfckpt_cli import help_pages
from tfckpt_cli.options import (
    PATH,
    complete_names,
    json_option,
    open_reader,
    selection_options,
    storage_option,
)
from tfckpt_cli.output import count_of, in_reading_order, note, on_terminal, print_json, say
from tfckpt_cli.quantized import described
from tfckpt_cli.tables import print_table, wide_option
from tfckpt_formats.storage import StorageOptions

_MOST_FAULTS = 3


@click.command("ls", cls=help_pages.Command)
@click.argument("path", type=PATH)
@click.argument("glob", required=False, shell_complete=complete_names)
@selection_options
@click.option("--tree", is_flag=True, help="Show sizes by scope.")
@click.option("--slices", is_flag=True, help="Show each slice of a partitioned variable.")
@click.option(
    "--sort",
    type=click.Choice(["name", "size"], case_sensitive=False),
    default="name",
    help="By name (default), or largest first.",
)
@wide_option
@json_option
@storage_option
def command(
    path: str,
    glob: str | None,
    tree: bool,
    slices: bool,
    sort: str,
    as_json: bool,
    storage_options: StorageOptions,
    **selection: Any,
) -> None:
    """List the tensors of a checkpoint, without reading them.

    \b
    Examples:
      tfckpt ls runs/bert
      tfckpt ls model.ckpt '*/kernel' --sort size
      tfckpt ls saved_model --tree
    """
    found = open_reader(path, storage_options).listing(glob, by_size=sort == "size", **selection)
    for fault in found.faults()[:_MOST_FAULTS]:
        note(f"note: {fault.file}: {fault.cause}. `tfckpt verify` tells what can be read.")
    if as_json:
        tensors = [_described(tensor, found) for tensor in found.tensors]
        return print_json({"path": found.path, "format": found.format, "tensors": tensors})
    if tree:
        rows = _tree_rows(found.scopes(), by_size=sort == "size")
        print_table(("scope", "size", "tensors"), rows, right=("size", "tensors"))
    else:
        _print_tensors(found, slices, by_name=sort == "name")
    return say(_totals(found), wrap=True, bold=True)


def _print_tensors(found: Listing, with_slices: bool, by_name: bool) -> None:
    header = ["name", "dtype", "shape", "size", "slices"]
    if found.variables:
        header.append("variable")
    if found.optimizer:
        header.append("role")
    if is_quantized := any(tensor.quantization for tensor in found.tensors):
        header.append("quantization")
    if by_name:
        found = replace(found, tensors=in_reading_order(found.tensors, lambda each: each.name))
    rows: Iterable[list[object]] = _rows(found, with_slices, is_quantized)
    if found.variables and on_terminal():  # Such keys are long, and say less than the variables.
        order = [5, 1, 2, 3, 4, *range(6, len(header)), 0]
        header = [*(header[column] for column in order[:-1]), "key"]
        rows = ([row[5] or row[0], *(row[column] for column in order[1:])] for row in rows)
    spare = ["key", "role", "size", "slices", "quantization"]
    print_table(header, rows, right=("size", "slices"), spare=spare)


def _described(tensor: StoredTensor, found: Listing) -> dict[str, Any]:
    entry = {
        "name": tensor.name,
        "dtype": tensor.dtype.name,
        "shape": tensor.shape,
        "bytes": tensor.nbytes,
        "role": found.role(tensor),
        "slices": [{"start": part.start, "shape": part.shape} for part in tensor.slices],
    }
    if tensor.quantization:
        entry["quantization"] = described(tensor.quantization, in_full=False)
    variable = found.variables.get(tensor.name)
    return entry | {"variable": variable} if variable else entry


def _rows(found: Listing, with_slices: bool, is_quantized: bool) -> Iterator[list[object]]:
    for tensor in found.tensors:
        more = [found.variables.get(tensor.name, "")] if found.variables else []
        if found.optimizer:
            more.append("optimizer" if tensor.name in found.optimizer else "")
        if is_quantized:
            more.append(str(tensor.quantization or ""))
        size = format_size(tensor.nbytes)
        yield [tensor.name, tensor.dtype, list(tensor.shape), size, len(tensor.slices), *more]
        for part in tensor.slices if with_slices and tensor.partitioned else ():
            cells = [f"  {part.box}", part.dtype, list(part.shape), format_size(part.nbytes), ""]
            yield [*cells, *[""] * len(more)]


def _tree_rows(root: Scope, by_size: bool) -> Iterator[tuple[str, str, int]]:
    # For a child and for the last child: what leads its own line, and the lines below it.
    middle, last = (("├─ ", "│  "), ("└─ ", "   ")) if on_terminal() else (("  ", "  "),) * 2
    waiting = [(root, "", "")]
    while waiting:
        scope, lead, indent = waiting.pop()
        if scope is not root:
            yield lead + scope.label, format_size(scope.nbytes), scope.count
        children = in_reading_order(scope.children, lambda child: child.label)
        if by_size:
            children.sort(key=lambda child: -child.nbytes)
        for from_end, child in enumerate(reversed(children)):
            lines = middle if from_end else last
            branch, below = ("", "") if scope is root else lines
            waiting.append((child, indent + branch, indent + below))


def _totals(found: Listing) -> str:
    values = sum(tensor.size for tensor in found.tensors if tensor.dtype.size)
    size = format_size(sum(tensor.nbytes for tensor in found.tensors))
    totals = f"{count_of(len(found.tensors), 'tensor')}, {count_of(values, 'value')}, {size}"
    state = sum(tensor.nbytes for tensor in found.tensors if tensor.name in found.optimizer)
    return f"{totals}, of which {format_size(state)} is optimizer state" if state else totals
