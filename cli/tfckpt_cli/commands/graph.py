"""`tfckpt graph`."""

from functools import partial
from typing import Any

import click

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.forward_text import forward_lines
from tfckpt_cli.layer_table import print_layers
from tfckpt_cli.models import inference_option, model_options, open_model, usual_signature
from tfckpt_cli.output import note, print_json, say
from tfckpt_cli.tables import wide_option


@click.command("graph", cls=help_pages.Command)
@model_options
@wide_option
@click.argument("tensor", required=False)
@click.option("--signature", "-s", help="The signature to show. By default the usual or only one.")
@inference_option
@click.option(
    "--layers", is_flag=True, help="Of a Keras SavedModel, print the layers, not the ops."
)
def command(
    tensor: str | None, signature: str | None, layers: bool, as_json: bool, **options: Any
) -> None:
    """Print a model's forward pass, or its Keras layers.

    The pass has each op's attributes, shapes and variables. It leads to TENSOR, or to the
    signature's outputs, or to the output that `tfckpt signatures` suggests first. Switches such as
    is_training are set for inference. A Keras .h5 or .keras has no ops, so its layers are printed.

    \b
    Examples:
      tfckpt graph saved_model
      tfckpt graph model.ckpt-300.meta logits:0 --json
      tfckpt graph old_model.h5
    """
    show_layers = print_json if as_json else print_layers
    describe = partial(
        tfckpt.architecture, options["path"], storage_options=options["storage_options"]
    )
    if layers:
        return show_layers(describe())
    try:
        model = open_model(**options)
    except (tfckpt.NotFoundError, tfckpt.UnsupportedError) as no_graph:
        try:
            return show_layers(describe())
        except (tfckpt.NotFoundError, tfckpt.UnsupportedError):
            raise no_graph from None
    signature = signature or usual_signature(model, needed=bool(model.signatures) and not tensor)
    forward = model.forward_pass(tensor, signature=signature)
    if as_json:
        found = {"path": model.path, "signature": signature}
        return print_json(found | vars(forward))
    for line in forward_lines(forward):
        say(line)
    for text in forward.notes:
        note(f"note: {text}")
    return None
