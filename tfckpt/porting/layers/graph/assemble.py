"""Putting what a graph shows together with what names and classes have told."""

from collections.abc import Iterable
from typing import Any

from tfckpt.eager.models.whole_pass import whole_pass
from tfckpt.porting.layers.graph.attention import heads_after
from tfckpt.porting.layers.graph.cells import find_fused_cells, keras_activations
from tfckpt.porting.layers.graph.norms import find_norms
from tfckpt.porting.layers.graph.products import find_products
from tfckpt.porting.layers.graph.slopes import find_slopes
from tfckpt.porting.layers.graph.wiring import Found, Wiring
from tfckpt.porting.layers.kinds import NORMS, kind_by_class
from tfckpt.porting.layers.naming import name_layers, parameter_layers
from tfckpt.porting.layers.tree import Doubt, Layer
from tfckpt.porting.ledger import Plan
from tfckpt_formats.storage import Location

_KERAS_CELLS = ("lstm", "gru", "rnn")
# Two uses of the same variables are one layer, unless they differ in one of these.
_DEFINING = ("strides", "dilation_rate", "padding", "pixels", "groups", "transposed")
_PROVED = ("transposed", "forget_bias", "flattened_channels")
# A use with one of these holds all of another: a norm as in training, or a dense layer.
_EXTRA_ROLES = frozenset({"moving_mean", "projection"})
_UNUSED = "the graph's forward pass does not use it"
_UNCONFIRMED = Doubt("the graph computes it in a way that is not recognized", "parameter")


class GraphLayers:
    """Making one reads the graph, and changes nothing."""

    def __init__(self, plan: Plan, file: Location) -> None:
        self._plan, self._is_frozen = plan, str(file) == plan.checkpoint.path
        forward, self._in_graph = whole_pass(file, plan.checkpoint)
        self._wiring = wiring = Wiring(forward, plan.waiting)
        self._places = {key: place for place, key in enumerate(wiring.used_keys())}
        finders = (find_products, find_fused_cells, find_norms, find_slopes)
        found = [each for find in finders for each in find(wiring)]
        self._found = _distinct(e for e in found if all(k in self._places for k in e.keys.values()))
        self._order = {found: place for place, found in enumerate(self._found)}
        # With `use_ema`, a weight is made of another key than the one that it waits under.
        self._keys = {weight.keys[0]: key for key, weight in plan.waiting.items()}

    @property
    def computes(self) -> bool:
        """A script that converts weights saves a graph that only holds them."""
        return bool(self._places and self._wiring.steps)

    def attention_heads(self) -> set[int]:
        dense = (each for each in self._found if each.kind == "dense")
        return {heads for each in dense if (heads := heads_after(self._wiring, each))}

    def layers(self, named: list[Layer]) -> list[Layer]:
        """In the order of use. Variables that the forward pass does not use are dropped."""
        uses: dict[str, list[Found]] = {}
        for found in self._found:
            for key in found.keys.values():
                uses.setdefault(key, []).append(found)
        kept = [layer for layer in named if self._stands(layer, uses)]
        taken = {key for layer in kept for key in self._keys_of(layer)}
        paths = {self._keys[w.keys[0]]: p for each in named for p, w in each.stored.items()}
        whole = {frozenset(self._keys_of(layer)): layer for layer in named if layer.kind}
        made = [
            self._layer(found, paths, whole)
            for found in self._found
            if not taken.issuperset(found.keys.values())
        ]
        left = [key for key in paths if key not in taken and key not in uses]
        rest = {paths[key]: self._plan.waiting[key] for key in left if key in self._places}
        unknown = {paths[key]: self._plan.waiting[key] for key in left if not self._knows(key)}
        self._drop([key for key in left if key not in self._places and self._knows(key)])
        loose = parameter_layers(unknown)
        for layer in loose:
            layer.kind = ""
        name_layers(
            [each for each in made if each not in whole.values()], _names(kept, made, whole)
        )
        depths = self._wiring.depths()
        for layer in (*kept, *made):
            layer.depth = min((depths[k] for k in self._keys_of(layer) if k in depths), default=0)
        return sorted([*kept, *made, *parameter_layers(rest), *loose], key=self._place)

    def _knows(self, key: str) -> bool:
        return key in self._in_graph or self._is_frozen

    def _drop(self, keys: list[str]) -> None:
        self._plan.drop([key for key in keys if key not in self._in_graph], "constants of ops")
        self._plan.drop(keys, _UNUSED)

    def _keys_of(self, layer: Layer) -> list[str]:
        return [self._keys[key] for weight in layer.stored.values() for key in weight.keys]

    def _place(self, layer: Layer) -> int:
        return min(self._places.get(key, len(self._places)) for key in self._keys_of(layer))

    def _stands(self, layer: Layer, uses: dict[str, list[Found]]) -> bool:
        """Whether a layer stays as its names or its class made it. If so, it learns the rest."""
        keys = self._keys_of(layer)
        found = sorted(
            {each for key in keys for each in uses.get(key, ())}, key=self._order.__getitem__
        )
        is_used = any(key in self._places for key in keys)
        if not any(map(self._knows, keys)):
            return bool(layer.kind or layer.refusal)
        if not is_used:  # An object may have methods that were not saved with it.
            is_of_object = self._plan.checkpoint.object_graph is not None
            return is_of_object and bool(layer.kind) and not layer.doubt
        if layer.kind in _KERAS_CELLS:
            key = self._keys[layer.weights["recurrent_kernel"].keys[0]]
            layer.config = keras_activations(self._wiring, key, layer.kind) | layer.config
            return True
        if layer.kind == "tf1_lstm":
            found = [each for each in found if each.kind == "tf1_lstm"]
            if not found or layer.weights.keys() - {"kernel", "bias", "projection"}:
                return False
        elif layer.kind == "tf1_rnn":
            if not found or found[0].config.get("activation") not in ("tanh", "relu"):
                return False
        elif not (kind_by_class(layer) or layer.kind == "separable_conv"):
            is_sure = layer.kind in (*NORMS, "embedding") and not found
            if is_sure and layer.kind != "embedding":
                layer.doubt = _UNCONFIRMED
            return is_sure
        if found and layer.kind != "attention":
            _learn(layer, found)
        return True

    def _layer(
        self, found: Found, paths: dict[str, str], whole: dict[frozenset[str], Layer]
    ) -> Layer:
        """If names had put the same variables together, the layer keeps that name."""
        layer = whole.get(frozenset(found.keys.values()))
        if layer is None or layer.shown:
            layer = Layer()
        layer.kind, layer.weights, layer.doubt = found.kind, dict(found.weights), None
        layer.stored = {paths[key]: self._plan.waiting[key] for key in found.keys.values()}
        layer.config = {}
        _learn(layer, [found])
        if found.kind == "dense" and (heads := heads_after(self._wiring, found)):
            layer.notes.append(f"its output is cut into {heads} attention heads.")
        return layer


def _names(kept: list[Layer], made: list[Layer], whole: dict[frozenset[str], Layer]) -> list[str]:
    return [layer.name for layer in (*kept, *(each for each in made if each in whole.values()))]


def _learn(layer: Layer, found: list[Found]) -> None:
    """Of a separable convolution, the first op has the geometry and the last the activation."""
    config: dict[str, Any] = dict(found[0].config)
    if layer.kind == "separable_conv" and "activation" in found[-1].config:
        config["activation"] = found[-1].config["activation"]
    layer.shown = {"kind": layer.kind} | {key: config[key] for key in _PROVED if key in config}
    if layer.kind == "dense":
        del layer.shown["kind"]  # The user may know of a cell around it.
    layer.config, layer.doubt = config | layer.config, None
    layer.notes += found[0].notes


def _distinct(uses: Iterable[Found]) -> list[Found]:
    """The first use of each layer. A graph may have it for training and for testing."""
    first: dict[str, Found] = {}
    for use in uses:
        settings = [use.config.get(key) for key in (*_DEFINING, "flattened_channels")]
        first.setdefault(repr((use.kind, use.keys, settings)), use)
    larger = [use for use in first.values() if not _EXTRA_ROLES.isdisjoint(use.keys)]
    parts = {key for use in larger for key in use.keys.values()}
    return [use for use in first.values() if use in larger or not parts >= {*use.keys.values()}]
