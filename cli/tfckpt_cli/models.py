"""What the commands that open a model share."""

from typing import TYPE_CHECKING, Any

import click

import tfckpt
from tfckpt_cli.options import PATH, json_option, storage_option, together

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


def open_model(path: str, **options: Any) -> "Model":
    """`options` are those of `model_options`, less --json. It closes with the command."""
    from tfckpt.eager import Limits
    from tfckpt.support.sizes import parse_size

    if options["max_tensor_bytes"] is not None:
        options["max_tensor_bytes"] = parse_size(options["max_tensor_bytes"])
    given = {name: options.pop(name) for name in list(options) if name.startswith("max_")}
    limits = Limits(**{name: value for name, value in given.items() if value is not None})
    model = tfckpt.load_model(path, limits=limits, **options)
    return click.get_current_context().with_resource(model)
