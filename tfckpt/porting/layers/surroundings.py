"""Layers, with what the files beside a checkpoint tell of them: Keras's config, or a graph."""

from tfckpt.porting.layers.described import described_layers
from tfckpt.porting.layers.graph_evidence import GraphEvidence
from tfckpt.porting.layers.listing import list_layers
from tfckpt.porting.layers.tree import Layer, layer_tree
from tfckpt.porting.ledger import Plan
from tfckpt.reading.architecture import describing_folder, keras_model_of
from tfckpt.reading.training_folder import saved_model_of
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.keras_model.read import naming
from tfckpt_formats.keras_model.saved_model import read_keras_objects
from tfckpt_formats.storage import Location


def model_of(plan: Plan, prefix: Location | None) -> Layer:
    """The tree of layers, with their classes and configs if Keras 2 saved them."""
    folder = describing_folder(plan.checkpoint, prefix)
    return layer_tree(plan, read_keras_objects(folder) if folder else {})


def layers_of(plan: Plan, prefix: Location | None) -> list[Layer]:
    """The layers with weights, with what a Keras config or a TF1 graph shows of them."""
    layers = list_layers(plan, model_of(plan, prefix))
    if prefix and plan.checkpoint.object_graph is None:
        layers = _consult_config(plan, prefix, layers)
        folder = saved_model_of(prefix)
        graph = folder.child("saved_model.pb") if folder else prefix.plus(".meta")
        if graph.is_file():
            _consult_graph(plan, graph, layers)
    if not all(layer.class_name or "epsilon" in layer.config for layer in layers):
        plan.note(
            "A checkpoint does not store what its layers are, so their kinds were told from names "
            "and shapes. Check the list of modules against your model."
        )
    return layers


def _consult_config(plan: Plan, prefix: Location, layers: list[Layer]) -> list[Layer]:
    try:
        model = keras_model_of(plan.checkpoint, prefix)
        with naming(plan.checkpoint.path):
            return described_layers(plan, model, layers) if model else layers
    except CheckpointError as error:
        plan.note(f"The model's config could not help to tell the layers apart: {error}")
        return layers


def _consult_graph(plan: Plan, file: Location, layers: list[Layer]) -> None:
    try:
        evidence = GraphEvidence(file)
        for layer in layers:
            evidence.describe(layer)
    except CheckpointError as error:
        plan.note(f"The graph could not help to tell the layers apart: {error}")
