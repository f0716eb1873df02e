"""`tfckpt graph`."""

from typing import Any

import click

from tfckpt_cli.forward_text import forward_lines
from tfckpt_cli.models import inference_option, model_options, open_model, usual_signature
from tfckpt_cli.output import note, print_json, say


@click.command("graph")
@model_options
@click.argument("tensor", required=False)
@click.option("--signature", "-s", help="The signature to show. By default the usual or only one.")
@inference_option
def command(tensor: str | None, signature: str | None, as_json: bool, **options: Any) -> None:
    """Print a model's forward pass: its ops, attributes, shapes and variables.

    It leads to TENSOR, or to the signature's outputs, or to the output that `tfckpt signatures`
    suggests first. Switches such as is_training are set for inference.

    \b
    Examples:
      tfckpt graph saved_model
      tfckpt graph model.ckpt-300.meta logits:0 --json
    """
    model = open_model(**options)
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
