"""`tfckpt export`."""

from typing import Any

import click

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.forward_text import spelled_shape
from tfckpt_cli.models import inference_option, model_options, open_model
from tfckpt_cli.options import destination, dry_run_option, force_option, pairs, sync_option
from tfckpt_cli.output import FINDING, note, print_json, say

_TITLES = {"onnx": "ONNX", "frozen": "a frozen graph", "saved-model": "a SavedModel"}


@click.command("export", cls=help_pages.Command)
@model_options
@destination
@click.option(
    "--to",
    type=click.Choice(list(_TITLES), case_sensitive=False),
    help="What to write. By default .onnx, .pb or no suffix chooses.",
)
@click.option(
    "--signature", "-s", help="The signature to export. By default the usual or only one."
)
@click.option(
    "--input",
    "-i",
    "inputs",
    metavar="NAME[=EXAMPLE]",
    multiple=True,
    help="A tensor to take as an input, with an example as for `run`. Repeatable.",
)
@click.option("--fetch", metavar="TENSOR", multiple=True, help="An output. Repeatable.")
@click.option(
    "--constant",
    "constants",
    metavar="NAME=VALUE",
    multiple=True,
    help="Fix an input, as in keep_prob=1. Repeatable.",
)
@inference_option
@click.option("--no-check", is_flag=True, help="Do not run the export beside the model first.")
@dry_run_option
@sync_option
@force_option
def command(
    dst: str,
    to: Any,
    signature: str | None,
    inputs: tuple[str, ...],
    fetch: tuple[str, ...],
    constants: tuple[str, ...],
    no_check: bool,
    force: bool,
    dry_run: bool,
    sync: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Write a model as ONNX, as a frozen graph or as a SavedModel.

    The export is run beside the model first. If they differ, nothing is written and the exit
    status is 1.

    \b
    Examples:
      tfckpt export model.ckpt-300.meta model.onnx
      tfckpt export saved_model frozen.pb --fetch hidden/Relu
      tfckpt export frozen.pb served --input Mfcc:0=features.npy --constant keep_prob=1
    """
    from tfckpt_cli.inputs import read_input

    storage_options = options["storage_options"]
    examples = {
        name: read_input(name, text, storage_options) if equals else None
        for name, equals, text in (each.partition("=") for each in inputs)
    }
    fixed = {
        name: read_input(name, text, storage_options, "--constant")
        for name, text in pairs(constants, "NAME=VALUE").items()
    }
    try:
        done = tfckpt.export(
            open_model(**options),
            dst,
            to=to,
            signature=signature,
            inputs=examples,
            fetches=fetch,
            constants=fixed,
            check=not no_check,
            force=force,
            dry_run=dry_run,
            sync=sync,
            storage_options=storage_options,
        )
    except tfckpt.MismatchError as error:
        note(f"error: {error}")
        if as_json:
            print_json({"path": None, "mismatch": str(error)})
        click.get_current_context().exit(FINDING)
    for text in done.notes:
        note(f"note: {text}")
    ends = {
        side: {
            name: {"dtype": s.dtype.name, "shape": s.shape, "tensor": done.tensor_names[side][name]}
            for name, s in specs.items()
        }
        for side, specs in (("inputs", done.inputs), ("outputs", done.outputs))
    }
    if as_json:
        found = {"path": done.path, "to": done.to, "files": done.files, **ends}
        return print_json(
            found | {"largest_difference": done.largest_difference, "notes": done.notes}
        )
    return _print(done, ends, "Would write" if dry_run else "Wrote")


def _print(done: "tfckpt.ExportedModel", ends: dict[str, dict[str, Any]], verb: str) -> None:
    weights = (
        f", with its weights in {done.files[1]}" if done.to == "onnx" and done.files[1:] else ""
    )
    say(f"{verb} {done.path}: {_TITLES[done.to]}{weights}", bold=True)
    for side, described in ends.items():
        for name, each in described.items():
            is_renamed = done.to == "frozen" and each["tensor"] not in (name, f"{name}:0")
            tensor = f"  as {each['tensor']}" if is_renamed else ""
            say(f"  {side[:-1]:6}  {name}  {each['dtype']}{spelled_shape(each['shape'])}{tensor}")
    if done.largest_difference is None:
        say("It was not checked.")
    else:
        say(f"Checked against the model: the largest difference is {done.largest_difference:.2g}")
