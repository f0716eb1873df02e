"""Layers, with what the files beside a checkpoint tell of them: Keras's config, or a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tfckpt.porting.layers.composites import with_parts_joined
from tfckpt.porting.layers.described import described_layers
from tfckpt.porting.layers.hand_names import with_hand_names_paired
from tfckpt.porting.layers.kinds import CONVOLUTIONS, identify, kind_by_class
from tfckpt.porting.layers.listing import list_layers
from tfckpt.porting.layers.settings import SETTINGS, apply_settings
from tfckpt.porting.layers.tree import Layer, layer_tree
from tfckpt.porting.layers.unlearned import drop_second_copies, without_unlearned
from tfckpt.porting.ledger import Plan
from tfckpt.reading.architecture import describing_folder, keras_model_of
from tfckpt.reading.training_folder import saved_model_of
from tfckpt_formats.discovery.graph_beside import GraphBeside
from tfckpt_formats.discovery.locate_graph import MODEL_FILES
from tfckpt_formats.errors import CheckpointError
from tfckpt_formats.keras_model.read import naming
from tfckpt_formats.keras_model.saved_model import read_keras_objects
from tfckpt_formats.storage import Location

if TYPE_CHECKING:
    from tfckpt.porting.layers.graph.assemble import GraphLayers

_OUR_KEYS = (*SETTINGS.keys() - {"reset_after"}, "pixels", "output_size")


def model_of(plan: Plan, prefix: Location | None) -> Layer:
    """The tree of layers, with their classes and configs if Keras 2 saved them."""
    folder = describing_folder(plan.checkpoint, prefix)
    return layer_tree(plan, read_keras_objects(folder) if folder else {})


def layers_of(plan: Plan, prefix: Location | None, settings: Mapping[str, Any]) -> list[Layer]:
    """The layers that the waiting weights make, each with a kind or a refusal.

    They are in the order of use where a graph or a config tells it. With a graph, the variables
    that its forward pass does not use are dropped from the plan.
    """
    drop_second_copies(plan)
    layers = list_layers(plan, model_of(plan, prefix))
    if prefix and plan.checkpoint.object_graph is None:
        layers = _consult_config(plan, prefix, layers)
    layers = with_parts_joined(layers)
    for layer in layers:
        if not kind_by_class(layer):  # A custom layer may use the same keys in its own sense.
            layer.config = {k: v for k, v in layer.config.items() if k not in _OUR_KEYS}
        identify(layer)
    if _may_learn(layers) and (graph := _graph_of(plan, prefix)):
        layers = graph.layers(layers)
    elif not all(layer.class_name for layer in layers):
        plan.note(
            "A checkpoint does not store what its layers are, so their kinds were told from names "
            "and shapes. Check the list of modules against your model."
        )
    if not all(layer.kind or layer.refusal for layer in layers):
        layers = with_hand_names_paired(without_unlearned(plan, layers))
    apply_settings(layers, settings)
    return layers


def attention_heads(plan: Plan, prefix: Location | None) -> set[int]:
    """How many heads the attention layers have, as far as a graph shows it."""
    graph = _graph_of(plan, prefix)
    return graph.attention_heads() if graph else set()


def _may_learn(layers: list[Layer]) -> bool:
    """Of Keras's own layers, a graph tells nothing new but a flatten between two."""
    kinds = set(map(kind_by_class, layers))
    return "" in kinds or ("dense" in kinds and not kinds.isdisjoint(CONVOLUTIONS))


def _graph_of(plan: Plan, prefix: Location | None) -> GraphLayers | None:
    if prefix is None:
        return None
    folder = saved_model_of(prefix)
    metas = [each.meta for each in plan.checkpoint.extras if isinstance(each, GraphBeside)]
    places = [*map(folder.child, MODEL_FILES)] if folder else [prefix.plus(".meta"), *metas]
    if plan.checkpoint.format == "frozen":
        places = [prefix]
    if not (file := next(filter(Location.is_file, places), None)):
        return None
    # Imported late: it brings the executor, which a port without a graph has no use for.
    from tfckpt.porting.layers.graph.assemble import GraphLayers

    try:
        graph = GraphLayers(plan, file)
    except CheckpointError as error:
        plan.note(f"The graph could not help to tell the layers apart: {error}")
        return None
    return graph if graph.computes else None


def _consult_config(plan: Plan, prefix: Location, layers: list[Layer]) -> list[Layer]:
    try:
        model = keras_model_of(plan.checkpoint, prefix)
        with naming(plan.checkpoint.path):
            return described_layers(plan, model, layers) if model else layers
    except CheckpointError as error:
        plan.note(f"The model's config could not help to tell the layers apart: {error}")
        return layers
