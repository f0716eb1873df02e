"""`tfckpt run`."""

from typing import Any

import click

import tfckpt
from tfckpt_cli import help_pages
from tfckpt_cli.models import inference_option, model_options, open_model, usual_signature
from tfckpt_cli.options import PATH, force_option, pairs
from tfckpt_cli.output import array_width, count_of, note, print_json, say
from tfckpt_formats.discovery.own_source import require_model_survives
from tfckpt_formats.errors import some_of
from tfckpt_formats.storage import location_of


@click.command("run", cls=help_pages.Command)
@click.option("--signature", "-s", help="The signature to call. By default the usual or only one.")
@click.option(
    "--input",
    "-i",
    "inputs",
    metavar="NAME=VALUE",
    multiple=True,
    help="An input or tensor, and x.npy, data.npz, data.npz[KEY] or JSON. Repeatable.",
)
@click.option("--fetch", metavar="TENSOR", multiple=True, help="A tensor to compute. Repeatable.")
@click.option("--output", "-o", type=PATH, help="Write the results to a file, such as out.npz.")
@click.option(
    "--engine",
    type=click.Choice(["numpy", "onnxruntime"], case_sensitive=False),
    default="numpy",
    help="What computes: NumPy (default), or onnxruntime, which is faster for large models.",
)
@force_option
@inference_option
@model_options
def command(
    signature: str | None,
    inputs: tuple[str, ...],
    fetch: tuple[str, ...],
    output: str | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a SavedModel, a .meta graph or a frozen graph.

    \b
    Examples:
      tfckpt run saved_model --input ids=ids.npy
      tfckpt run saved_model --input 'ids=[[1, 2, 3, 4]]' --fetch hidden/Relu --json
      tfckpt run model.ckpt.meta --input ids:0=ids.npy --fetch logits:0 -o out.npz
    """
    import numpy as np

    from tfckpt_cli.inputs import read_input

    storage_options = options["storage_options"]

    def write(arrays: dict[str, Any], dry_run: bool = False) -> str | None:
        if output is None:
            return None
        format = None if "." in location_of(output, storage_options).name else "npz"
        return tfckpt.convert(
            arrays,
            output,
            format=format,
            force=force,
            dry_run=dry_run,
            storage_options=storage_options,
        ).path

    write({}, dry_run=True)  # A bad or taken path is refused before the model runs.
    given = pairs(inputs, "NAME=VALUE")
    feeds = {name: read_input(name, text, storage_options) for name, text in given.items()}
    model = open_model(**options)
    if output is not None:
        require_model_survives(location_of(output, storage_options), model.path)
    signature = signature or usual_signature(model, needed=not fetch)
    if signature and not fetch:
        results = model.signatures[signature](**feeds)
    else:
        results = dict(zip(fetch, model.run(fetch, feeds, signature=signature), strict=True))
    notes = model.training_notes(results, feeds, signature=signature)
    for text in notes:
        note(f"note: {text}")
    tensors = {name: tensor for name, tensor in results.items() if tensor is not None}
    if opaque := [name for name, t in tensors.items() if not t.dtype.is_numpy_compatible]:
        raise tfckpt.InvalidArgumentError(
            f"{some_of(opaque)}: a resource or variant has no value to show"
        )

    arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
    written = write(arrays)
    if as_json:
        outputs = {
            name: {"dtype": t.dtype.name, "shape": t.shape}
            | ({} if written else {"values": arrays[name]})
            for name, t in tensors.items()
        }
        found = {"path": model.path, "signature": signature, "outputs": outputs}
        return print_json(found | {"written": written, "notes": notes})
    for name, tensor in tensors.items():
        say(f"{name}  {tensor.dtype} {list(tensor.shape)}", bold=True)
        for line in () if written else np.array2string(arrays[name], array_width()).splitlines():
            say(line)
    return say(f"Wrote {written}: {count_of(len(arrays), 'tensor')}") if written else None
