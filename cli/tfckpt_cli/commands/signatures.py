"""`tfckpt signatures`."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from tfckpt_cli.models import model_options, open_model
from tfckpt_cli.output import FINDING, print_json, print_table, say

_MOST_ENDS = 20  # Each is planned, and a training graph can have hundreds.


@click.command("signatures")
@model_options
@click.option("--nodes", is_flag=True, help="List every node that `run --fetch` can name.")
def command(as_json: bool, nodes: bool, **options: Any) -> None:
    """Show a model's inputs and outputs, and whether they can be run.

    A graph without signatures is shown by its placeholders and the nodes that end it.
    The exit status is 1 if a signature needs an op that is not supported, or a variable, a
    table or a file that is missing.

    \b
    Examples:
      tfckpt signatures saved_model
      tfckpt signatures model.ckpt-300.meta --nodes
    """
    model = open_model(**options)
    if nodes and as_json:
        return print_json({"path": model.path, "nodes": model.nodes})
    if nodes:
        return print_table(("node", "op"), model.nodes.items())

    signatures = {}
    for name, each in model.signatures.items():
        unsupported, problems = each.unsupported_ops(), each.problems()
        signatures[name] = {
            "inputs": _described(each.inputs, each.tensor_names["inputs"]),
            "outputs": _described(each.outputs, each.tensor_names["outputs"]),
            "supported": not unsupported and not problems,
            "unsupported_ops": unsupported,
            "problems": problems,
        }
    found: dict[str, Any] = {"path": model.path, "tags": model.tags, "signatures": signatures}
    if not signatures:
        ends = {name: model.unsupported_ops([name]) for name in model.ends[:_MOST_ENDS]}
        found |= {"placeholders": _described(model.placeholders, {}), "ends": ends}
    print_json(found) if as_json else _print(found)
    if not all(signature["supported"] for signature in signatures.values()):
        click.get_current_context().exit(FINDING)
    return None


def _described(specs: Mapping[str, Any], tensors: Mapping[str, str]) -> dict[str, Any]:
    return {
        name: {"dtype": spec.dtype.name, "shape": spec.shape, "tensor": tensors.get(name, name)}
        for name, spec in specs.items()
    }


def _print(found: dict[str, Any]) -> None:
    for name, signature in found["signatures"].items():
        say(f"{name}: {_verdict(signature['unsupported_ops'], signature['problems'])}", bold=True)
        for problem in signature["problems"]:
            say(f"  {problem}")
        rows = _rows("input", signature["inputs"]) + _rows("output", signature["outputs"])
        print_table(("", "name", "dtype", "shape", "tensor"), rows)
    if not found["signatures"]:
        say("No signatures: run it with --fetch. --nodes lists every node.", bold=True)
        inputs = [row[:-1] for row in _rows("input", found["placeholders"])]
        print_table(("", "tensor", "dtype", "shape"), inputs)
        ends = [("end", name, _verdict(ops)) for name, ops in found["ends"].items()]
        print_table(("", "node", "support"), ends)


def _verdict(unsupported: list[str], problems: Sequence[str] = ()) -> str:
    if unsupported:
        return f"unsupported ops: {', '.join(unsupported)}"
    return "cannot be called" if problems else "every op is supported"


def _rows(side: str, tensors: dict[str, Any]) -> list[tuple[str, ...]]:
    def spelled(shape: Any) -> str:
        return "any" if shape is None else str(list(shape)).replace("None", "?")

    return [
        (side, name, t["dtype"], spelled(t["shape"]), t["tensor"]) for name, t in tensors.items()
    ]
