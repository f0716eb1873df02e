"""What a TF1 graph shows of a layer: the op that uses its weights, and that op's settings."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tfckpt.porting.layers.tree import Layer
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.graphdef import decode_graph
from tfckpt_formats.graphs.parsing import read_metagraphs
from tfckpt_formats.graphs.structure import Node
from tfckpt_formats.storage import Location

_PASSING = {"Identity", "ReadVariableOp", "Enter", "Switch", "RefSwitch", "Cast", "ExpandDims"}
_GATHERS = {"Gather", "GatherV2", "ResourceGather"}
_CONVOLUTIONS = {
    "Conv2D": "Conv{}D",
    "Conv3D": "Conv{}D",
    "Conv2DBackpropInput": "Conv{}DTranspose",
    "Conv3DBackpropInputV2": "Conv{}DTranspose",
    "DepthwiseConv2dNative": "DepthwiseConv{}D",
}
_ADDS = {"Add", "AddV2"}


class GraphEvidence:
    def __init__(self, file: Location) -> None:
        self._nodes = decode_graph(read_metagraphs(file)[0].graph_def).nodes
        self._users: defaultdict[str, list[tuple[Node, int]]] = defaultdict(list)
        for name in self._nodes:
            if "gradients" not in name:  # They use each kernel in the opposite op.
                for place, ref in enumerate(self._nodes[name].inputs):
                    self._users[ref.node].append((self._nodes[name], place))

    def describe(self, layer: Layer) -> None:
        """Fill in the layer's class and config, as far as the graph shows them."""
        matrices = [role for role, weight in layer.weights.items() if len(weight.shape) >= 2]
        if matrices[1:] and not any(role.startswith("pointwise") for role in matrices):
            return  # No one op tells what several kernels are together, as in a Keras cell.
        for role, weight in layer.weights.items():
            variable = f"{layer.name}/{role}".lstrip("/")
            uses = list(self._uses(variable, weight.keys[0], f"{weight.keys[0]}/part_0"))
            if role == "moving_variance":
                layer.config |= self._epsilon(uses)
            elif any(node.op in _GATHERS and place == 0 for node, place in uses):
                layer.class_name = "Embedding"
            elif (
                len(weight.shape) >= 2 and not role.startswith("pointwise") and not layer.class_name
            ):
                for node, place in uses:
                    self._describe_use(layer, len(weight.shape) - 2, node, place)

    def _uses(self, *names: str) -> Iterator[tuple[Node, int]]:
        """The nodes that compute with these values, and which of their inputs the value is."""
        waiting, seen = list(dict.fromkeys(names)), set(names)
        for name in waiting:
            for node, place in self._users.get(name, ()):
                if node.op not in _PASSING or place:
                    yield node, place
                elif node.name not in seen:
                    seen.add(node.name)
                    waiting.append(node.name)

    def _describe_use(self, layer: Layer, rank: int, node: Node, place: int) -> None:
        if node.op in _CONVOLUTIONS and place == 1 and rank:
            layer.class_name = _CONVOLUTIONS[node.op].format(rank)
            layer.config |= self._convolution(node, rank)
        elif node.op == "MatMul" and not rank:
            flipped = node.attrs.get("transpose_b" if place else "transpose_a", False)
            layer.class_name = "Dense"
            layer.config["transposed"] = bool(flipped) == bool(place)
            if (forget_bias := self._forget_bias(node)) is not None:
                layer.class_name, layer.config["forget_bias"] = "BasicLSTMCell", forget_bias
        elif "forget_bias" in node.attrs:  # The fused ops of LSTMBlockCell.
            layer.class_name = "BasicLSTMCell"
            layer.config["forget_bias"] = node.attrs["forget_bias"]

    def _convolution(self, node: Node, rank: int) -> dict[str, Any]:
        source = self._nodes.get(node.inputs[0].node)
        if source and source.op == "ExpandDims" and source.inputs:
            source = self._nodes.get(source.inputs[0].node)
        padding = node.attrs.get("padding")
        # Dilation by SpaceToBatchND leaves the op itself with settings that say nothing.
        if padding not in (b"SAME", b"VALID") or (source and source.op == "SpaceToBatchND"):
            return {}
        channels_first = node.attrs.get("data_format") in (b"NCHW", b"NCDHW")
        spatial = slice(-rank, None) if channels_first else slice(-rank - 1, -1)
        config: dict[str, Any] = {"padding": padding.decode().lower()}
        for attribute, key in (("strides", "strides"), ("dilations", "dilation_rate")):
            if isinstance(sizes := node.attrs.get(attribute), tuple):
                config[key] = list(sizes[spatial])
        return config

    def _epsilon(self, uses: list[tuple[Node, int]]) -> dict[str, float]:
        for node, place in uses:
            epsilon = node.attrs.get("epsilon") or self._added(node, place)
            if isinstance(epsilon, float):
                return {"epsilon": epsilon}
        return {}

    def _forget_bias(self, product: Node) -> float | None:
        """An LSTM cell splits its biased product in four, and adds a constant to the third part."""
        for biased, _ in self._uses(product.name):
            for split, _ in self._uses(biased.name):
                if split.op == "Split" and split.attrs.get("num_split") == 4:
                    for node, place in self._users.get(split.name, ()):
                        if node.inputs[place].position == 2:
                            return self._added(node, place)
        return None

    def _added(self, node: Node, place: int) -> float | None:
        """The constant number that a node adds to one of its inputs."""
        if node.op not in _ADDS or len(node.inputs) != 2:
            return None
        other = self._nodes.get(node.inputs[1 - place].node)
        value = other.attrs.get("value") if other else None
        if isinstance(value, Constant) and value.dtype.is_floating and not value.shape:
            return float(value.read())
        return None
