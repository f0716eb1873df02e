"""From a model's description to the config and the weights of a `.keras` file."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.layers.surroundings import model_of
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras.paths import place_by_class
from tfckpt.porting.to_keras_model.config import ConfigWriter
from tfckpt.porting.to_keras_model.inputs import apply_settings, settle_inputs
from tfckpt.porting.to_keras_model.layers import MissingWeightError
from tfckpt.porting.to_keras_model.models import ModelPorter
from tfckpt.porting.to_keras_model.new_layers import NewLayer
from tfckpt.reading.architecture import keras_model_of
from tfckpt.reading.training_folder import saved_model_of
from tfckpt_formats.core.extras import not_kept
from tfckpt_formats.errors import InvalidArgumentError, UnsupportedError, some_of
from tfckpt_formats.keras_model.archive import NewConfig
from tfckpt_formats.keras_model.archive_weights import folders_of, is_training_state
from tfckpt_formats.keras_model.description import KerasModel
from tfckpt_formats.keras_model.read import naming
from tfckpt_formats.storage import Location


def plan_whole_model(
    plan: Plan, prefix: Location | None, target: Location, settings: Mapping[str, Any]
) -> None:
    model = _required_model(plan, prefix)
    apply_settings(plan.checkpoint.path, model.root, settings)
    root = _ported(plan, prefix, model)
    with naming(plan.checkpoint.path):
        settle_inputs(plan, root)
        writer = ConfigWriter()
        plan.extras.append(NewConfig(json.dumps(writer.entry(root))))
    _note_layers(plan, root)
    plan.modules[root.name] = _load_call(target, writer.references)
    if writer.references:
        graph = " `tfckpt export` keeps the SavedModel's graph, which needs no code."
        plan.note(
            f"The file refers to code that it does not hold: {some_of(writer.references, 20)}. "
            "Write each for Keras 3, and pass it in custom_objects."
            + (graph if model.container == "SavedModel" else "")
        )
    for note in [*not_kept(model.unread), *_notes_on_training(model)]:
        plan.note(note)


def plan_described_weights(plan: Plan, prefix: Location | None) -> bool:
    """The weights alone, if they are those of a whole `.h5` or a `.keras`."""
    model = None if plan.checkpoint.object_graph else keras_model_of(plan.checkpoint, prefix)
    if model:
        _note_layers(plan, _ported(plan, prefix, model))
    return model is not None


def _required_model(plan: Plan, prefix: Location | None) -> KerasModel:
    model, path = keras_model_of(plan.checkpoint, prefix), plan.checkpoint.path
    folder = prefix and saved_model_of(prefix)
    if model and (model.root.wiring or not folder):
        return model
    if not folder:
        raise UnsupportedError(
            f"{path}: it holds weights and no model. Only a whole .h5, a .keras or a Keras 2 "
            "SavedModel describes its layers. Build the model in Keras 3, and port to a "
            f".weights.h5 with {spelling.given('like', 'template.weights.h5')}."
        )
    cause = "Keras 2 did not note its layers, or its variables were edited"
    if model:
        cause = f"its class, {model.root.class_name:.60}, is code that the files do not hold"
    raise UnsupportedError(
        f"{folder}: this SavedModel cannot become Keras layers, since {cause}. "
        "`tfckpt export` keeps its graph, and Keras 3 calls that with keras.layers.TFSMLayer. "
        "If you have the model's code, port to a .weights.h5."
    )


def _ported(plan: Plan, prefix: Location | None, model: KerasModel) -> NewLayer:
    """The new model. Its weights go into the plan."""
    with naming(plan.checkpoint.path):
        try:
            root = ModelPorter(plan, model.backend).layers.replacement(model.root).main
        except MissingWeightError as error:
            raise InvalidArgumentError(
                f"{plan.checkpoint.path}: {error}, which was left out. Keras loads a model only "
                "with all of its weights."
            ) from None
    _place_weights(plan, prefix, root)
    _drop_the_rest(plan, model)
    return root


def _note_layers(plan: Plan, root: NewLayer) -> None:
    for layer in root.walk():
        for note in layer.notes:
            plan.note(note, layer.name)


def _load_call(target: Location, references: dict[str, str]) -> str:
    entries = ", ".join(f"{name!r}: your_{kind}" for name, kind in references.items())
    custom = f", custom_objects={{{entries}}}" if entries else ""
    return f"keras.models.load_model({str(target)!r}{custom})"


def _place_weights(plan: Plan, prefix: Location | None, root: NewLayer) -> None:
    saved = [
        each for each in root.walk() if each.custom_name and each.node is not None and each.values
    ]
    by_node = {layer.node: layer for layer in model_of(plan, prefix).walk()} if saved else {}
    users: dict[str, NewLayer] = {}
    for layer, folder in folders_of(root):
        if layer in saved and layer.node in by_node:
            place_by_class(plan, by_node[layer.node], folder.rstrip("/"))
            continue
        counts: Counter[str] = Counter()
        for role, weight in layer.values.items():
            inner, _, name = role.rpartition("/")
            variable = name if name == "idf_weights" else counts[inner]
            plan.add(f"{folder}{inner}/vars/{variable}".replace("//", "/").lstrip("/"), weight)
            counts[inner] += 1
            if (
                weight.keys
                and users.setdefault(weight.keys[0], layer) not in layer.walk()
                and layer not in users[weight.keys[0]].walk()
            ):
                plan.note(
                    "two models shared it. Each now has a copy, which trains alone.", layer.name
                )
        parts = [part for part in counts if part not in ("", "cell")]
        if layer.custom_name and parts and not all(role[-1].isdecimal() for role in layer.values):
            plan.note(
                "Keras 3 finds the layers inside a custom layer by attribute, which an HDF5 file "
                f"does not store. Name the attributes {some_of(parts, 20)}, or rename those "
                "folders with `tfckpt convert --rename`.",
                layer.name,
            )


def _drop_the_rest(plan: Plan, model: KerasModel) -> None:
    unused = [key for layer in model.root.walk() for key in layer.weights.values()]
    plan.drop(unused, "weights that no output depends on")
    if model.container == "archive":
        plan.drop(list(filter(is_training_state, plan.waiting)), "the state of training")
    elif model.container == "hdf5":
        outside = [key for key in plan.waiting if not key.startswith("model_weights/")]
        plan.drop(outside, "data outside model_weights")
    plan.require_complete(f"No layer has them. Leave them out with {spelling.named('exclude')}.")


def _notes_on_training(model: KerasModel) -> Iterator[str]:
    def name(value: Any) -> str:
        return str(
            value["class_name"] if isinstance(value, dict) and "class_name" in value else value
        ).rpartition(">")[2]

    optimizer = model.training.get("optimizer_config") or model.training.get("optimizer")
    loss = model.training.get("loss")
    if optimizer:
        is_one = isinstance(loss, str) or (isinstance(loss, dict) and "class_name" in loss)
        yield (
            "The model is not compiled, so call compile before fit or evaluate. It was trained "
            f"with {name(optimizer):.60}" + (f" and {name(loss):.60}." if is_one else ".")
        )
