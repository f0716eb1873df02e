"""What the commands that open a model share."""

from typing import TYPE_CHECKING, Any

import click

import tfckpt
from tfckpt_cli.options import PATH, json_option, storage_option, together
from tfckpt_formats.errors import some_of

if TYPE_CHECKING:
    from tfckpt.eager import Model

_LIMITS = {
    "call-depth": "How deep functions may nest or recurse.",
    "iterations": "How often all loops together may turn.",
    "nodes": "How many nodes a graph may have, with its calls inlined.",
}

model_options = together(
    click.argument("path", metavar="MODEL", type=PATH),
    click.option("--tags", help="Which graph of a SavedModel, such as serve,gpu."),
    click.option("--checkpoint", type=PATH, help="The variables, if not those beside the graph."),
    *(
        click.option(f"--max-{name}", type=click.IntRange(1), metavar="N", help=text)
        for name, text in _LIMITS.items()
    ),
    click.option("--max-tensor-bytes", metavar="SIZE", help="The largest tensor, such as 8GB."),
    json_option,
    storage_option,
)

inference_option = click.option(
    "--inference",
    is_flag=True,
    help="Take dropout out, use moving averages for batch statistics, and turn switches off.",
)


def open_model(path: str, inference: bool = False, **options: Any) -> "Model":
    """`options` are those of `model_options`, less --json. It closes with the command."""
    from tfckpt.eager import Limits
    from tfckpt.support.sizes import parse_size

    if options["max_tensor_bytes"] is not None:
        options["max_tensor_bytes"] = parse_size(options["max_tensor_bytes"])
    given = {name: options.pop(name) for name in list(options) if name.startswith("max_")}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    model = tfckpt.load_model(path, limits=limits, **options)
    click.get_current_context().with_resource(model)
    return model.for_inference() if inference else model


def usual_signature(model: "Model", needed: bool) -> str | None:
    if model.usual_signature or not needed:
        return model.usual_signature
    names = list(model.signatures)
    choice = f"Choose a --signature: {some_of(names, 20)}" if names else "It has no signatures"
    if not names and model.suggestions:
        choice += f", and its likeliest output is {model.suggestions[0].fetch!r}"
    raise tfckpt.InvalidArgumentError(
        f"{model.path}: what should be run? {choice}. --fetch takes any tensor; "
        "`tfckpt signatures` shows what there is."
    )
