"""`export`: write a model to a scratch folder, check it there, and then put it in its place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from tfckpt.eager.deploy.check import Written, compare
from tfckpt.eager.deploy.cut import cut_of
from tfckpt.eager.deploy.publish import Output, Target
from tfckpt.eager.deploy.to_onnx import OnnxFile
from tfckpt.eager.deploy.to_tensorflow import FrozenFile, SavedModelFolder
from tfckpt.eager.deploy.trials import find_trials
from tfckpt.eager.models.model import Model
from tfckpt.eager.models.open import load_model
from tfckpt.eager.opdef.specs import TensorSpec
from tfckpt.support.arguments import by_name, require_kind, texts
from tfckpt_formats.storage import PathLike, StorageOptions, location_of


@dataclass(frozen=True)
class ExportedModel:
    """What `export` wrote.

    Attributes:
        path: The file, or the SavedModel's folder.
        to: "onnx", "frozen" or "saved-model".
        files: Every file. An ONNX model past 2 GB has its weights in a second one.
        inputs, outputs: An `eager.TensorSpec` for each, by name.
        tensor_names: What the file's graph calls each of the "inputs" and the "outputs".
        largest_difference: Between the export and the model, or None if it was not checked.
        notes: What else to know, such as which switches were fixed.

    Example:
        >>> done = tfckpt.export("sample_checkpoints/saved_model", "model.pb")
        >>> done.to, done.tensor_names["outputs"], done.largest_difference
        ('frozen', {'logits': 'logits:0'}, 0.0)
    """

    path: str
    to: str
    files: list[str]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    tensor_names: dict[str, dict[str, str]]
    largest_difference: float | None
    notes: list[str]


def export(
    model: Model | PathLike,
    dst: PathLike,
    *,
    to: Target | None = None,
    signature: str | None = None,
    inputs: str | Iterable[str] | Mapping[str, Any] | None = None,
    fetches: str | Iterable[str] | None = None,
    constants: Mapping[str, Any] | None = None,
    inference: bool = False,
    check: bool = True,
    force: bool = False,
    dry_run: bool = False,
    sync: bool = True,
    storage_options: StorageOptions = None,
) -> ExportedModel:
    """Write a model as ONNX, as a frozen graph or as a SavedModel, once it gives the same results.

    Args:
        model: What `load_model` takes, or what it gave. Its variables are written as they are now.
        dst: The path or URL to write.
        to: "onnx", "frozen" or "saved-model". By default `.onnx`, `.pb` or no suffix chooses.
        signature: The signature to export. By default the usual or only one.
        inputs: Tensors at which to cut the model: names, or a mapping of names to examples for
            the check. Other inputs that the outputs need are added.
        fetches: The outputs. By default the signature's, or else the one clear suggestion.
        constants: Values to fix for some inputs or other tensors, by name.
        inference: Take dropout out, and use moving averages, as `Model.for_inference` does.
        check: Whether to run the export beside the model before it appears.
        force: Replace what is there.
        dry_run: Make and check the export in a temporary folder, and leave nothing at `dst`.
        sync: Wait until the files are on the disk.
        storage_options: Settings for a remote store, as fsspec takes them.

    Returns:
        An `ExportedModel`, with the inputs, the outputs and the largest difference.

    Raises:
        MismatchError: The export gives other results. Nothing was written.
        UnsupportedError: The target cannot express some ops. All are named, with where to cut.
        InvalidArgumentError: The outputs must be chosen, or the check needs examples.
        AlreadyExistsError: `dst` exists.

    Example:
        >>> done = tfckpt.export("sample_checkpoints/v2/model.ckpt-300.meta", "served")
        >>> list(done.inputs), list(done.outputs)
        (['ids:0'], ['logits:0'])
    """
    require_kind("signature", signature, str | None, "'serving_default'")
    examples = (
        by_name("inputs", inputs, "{'x:0': array}")
        if isinstance(inputs, Mapping)
        else dict.fromkeys(texts("inputs", inputs, "['x:0']"))
    )
    outputs = texts("fetches", fetches, "['logits:0']")
    fixed = by_name("constants", constants, "{'keep_prob:0': 1.0}")
    output = Output(location_of(dst, storage_options), to, force, dry_run, sync)
    with ExitStack() as stack:
        if not isinstance(model, Model):
            model = stack.enter_context(load_model(model, storage_options=storage_options))
        model._require_open()
        output.require_allowed(model)
        scratch = stack.enter_context(output.scratch())
        with model._working(), ExitStack() as opened:
            source = model.for_inference() if inference else model
            cut = cut_of(source, signature, examples, outputs, fixed)
            trials = cache(partial(find_trials, cut))
            written: Written
            if output.to == "onnx":
                written = OnnxFile(cut, scratch, trials)
            else:
                written = (FrozenFile if output.to == "frozen" else SavedModelFolder)(
                    cut, scratch, opened
                )
            checked = compare(cut, written, trials()) if check else None
            notes = [*cut.notes, *cut.training_notes, *written.notes]
        return ExportedModel(
            str(output.place),
            output.to,
            output.publish(scratch.parent, written.files),
            {name: end.spec for name, end in cut.inputs.items()},
            {name: end.spec for name, end in cut.outputs.items()},
            written.tensor_names,
            checked.largest_difference if checked else None,
            notes + (checked.notes if checked else []),
        )
