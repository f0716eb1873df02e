"""`tfckpt signatures`."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from tfckpt_cli import help_pages
from tfckpt_cli.forward_text import spelled_shape
from tfckpt_cli.models import model_options, open_model
from tfckpt_cli.output import FINDING, print_json, say
from tfckpt_cli.tables import print_table, wide_option

if TYPE_CHECKING:
    from tfckpt.eager import Model, Suggestion

_MOST_ENDS = 20  # Each is planned, and a training graph can have hundreds.


@click.command("signatures", cls=help_pages.Command)
@model_options
@wide_option
@click.option("--nodes", is_flag=True, help="List every node that `run --fetch` can name.")
def command(as_json: bool, nodes: bool, **options: Any) -> None:
    """Show a model's inputs and outputs, and whether it can run.

    For a graph without signatures it suggests the likeliest outputs, with a command to run each.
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
        found["suggestions"] = [_suggested(model, each, options) for each in model.suggestions]
    print_json(found) if as_json else _print(found)
    if not all(signature["supported"] for signature in signatures.values()):
        click.get_current_context().exit(FINDING)
    return None


def _suggested(
    model: "Model", suggestion: "Suggestion", options: Mapping[str, Any]
) -> dict[str, Any]:
    fetches, feeds = [suggestion.fetch], dict.fromkeys(suggestion.inputs) | suggestion.switches
    unsupported, notes = model.unsupported_ops(fetches, feeds), model.training_notes(fetches, feeds)
    words = ["tfckpt", "run", options["path"]]
    for name in ("tags", "checkpoint"):
        if options[name] is not None:
            words += [f"--{name}", options[name]]
    words += ["--fetch", suggestion.fetch]
    for name, value in feeds.items():
        words += ["--input", f"{name}={_file_for(name) if value is None else json.dumps(value)}"]
    if notes and model.for_inference().training_notes(fetches, feeds) != notes:
        words.append("--inference")
    return {
        "fetch": suggestion.fetch,
        "inputs": _described(suggestion.inputs, {}),
        "switches": suggestion.switches,
        "unsupported_ops": unsupported,
        "problems": model.problems(fetches, feeds),
        "notes": notes,
        "command": shlex.join(map(str, words)),
    }


def _file_for(tensor: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", tensor.removesuffix(":0")) + ".npy"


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
        print_table(("", "name", "dtype", "shape", "tensor"), rows, spare=["tensor"])
    if found.get("suggestions"):
        say("No signatures. These are the likeliest outputs; --nodes lists every node.")
        for place, suggestion in enumerate(found["suggestions"], 1):
            _print_suggestion(place, suggestion)
    elif not found["signatures"]:
        say("No signatures: run it with --fetch. --nodes lists every node.", bold=True)
        inputs = [row[:-1] for row in _rows("input", found["placeholders"])]
        print_table(("", "tensor", "dtype", "shape"), inputs)
        ends = [("end", name, _verdict(ops)) for name, ops in found["ends"].items()]
        print_table(("", "node", "support"), ends)


def _print_suggestion(place: int, suggestion: dict[str, Any]) -> None:
    verdict = _verdict(suggestion["unsupported_ops"], suggestion["problems"])
    say()
    say(f"{place}. {suggestion['fetch']}  {verdict}", bold=True)
    for name, each in suggestion["inputs"].items():
        if name not in suggestion["switches"]:
            say(f"   input   {name}  {each['dtype']}{spelled_shape(each['shape'])}")
    for name, value in suggestion["switches"].items():
        say(f"   switch  {name}  {json.dumps(value)} for inference")
    for text in (*suggestion["problems"], *suggestion["notes"]):
        say(f"   note    {text}")
    if not suggestion["unsupported_ops"] and not suggestion["problems"]:
        say(f"   {suggestion['command']}")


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
