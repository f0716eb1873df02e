"""The forward pass of all the networks in a graph, for those who ask how it uses each weight."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tfckpt.eager.core.limits import Limits, limited
from tfckpt.eager.forward.flow import Flow
from tfckpt.eager.forward.inference import for_inference
from tfckpt.eager.forward.links import Links
from tfckpt.eager.forward.records import ForwardPass
from tfckpt.eager.forward.switches import find_switches
from tfckpt.eager.graph.plan import Planner
from tfckpt.eager.graph.resources import Resources
from tfckpt.eager.models.explore import Explorer
from tfckpt.eager.models.open import choose_graph
from tfckpt.eager.models.restore import Restorer
from tfckpt_formats.core.checkpoint import Checkpoint, collector_paused
from tfckpt_formats.graphs.metagraph import MetaGraph, decode_metagraph
from tfckpt_formats.graphs.parsing import read_metagraphs
from tfckpt_formats.graphs.structure import Node, Ref
from tfckpt_formats.storage import Location


class WholePass(NamedTuple):
    forward: ForwardPass  # Its variables are named by their keys, the parts of one too.
    keys: set[str]  # Of all the variables that the graph has, used or not.


def whole_pass(file: Location, checkpoint: Checkpoint) -> WholePass:
    """The graph as it is for inference. In a frozen one, the weights count as variables."""
    content, limits = decode_metagraph(choose_graph(read_metagraphs(file), None)), Limits()
    with limited(limits), collector_paused():
        if str(file) == checkpoint.path:
            content = _thawed(content)
        planner = Planner(for_inference(content.graph), Resources(not content.object_based), limits)
        variables, _ = Restorer(content, planner, checkpoint).bind()
        explorer = Explorer(planner, {}, variables, ())
        is_tf2 = content.object_based
        fetches = _signature_outputs(content) if is_tf2 else _last_tensors(Links(planner.graph))
        fetches.reverse()  # The planner starts at the last.
        forward = explorer.forward_pass(fetches, _inputs_with_defaults(content), by_key=True)
        return WholePass(forward, set(variables))


def _inputs_with_defaults(content: MetaGraph) -> dict[Ref, str]:
    """Their defaults would be folded into the layers that follow. A lone number is a setting."""
    return {
        Ref(name): f"{name}:0"
        for name, node in content.graph.nodes.items()
        if node.op == "PlaceholderWithDefault" and node.attrs.get("shape")
    }


def _thawed(content: MetaGraph) -> MetaGraph:
    """With variables for weights, the planner does not fold one weight into another."""
    nodes = dict(content.graph.nodes)
    for name, node in content.graph.nodes.items():
        value = node.attrs.get("value") if node.op == "Const" else None
        if value is None or not value.dtype.is_floating or name.endswith(("zeros", "ones")):
            continue
        if (value.shape and value.nbytes) or f"{name}/read" in nodes:
            attrs = {"dtype": value.dtype, "shape": value.shape}
            nodes[name] = Node(name, "VariableV2", (), (), attrs)
    return replace(content, graph=replace(content.graph, nodes=nodes))


def _signature_outputs(content: MetaGraph) -> list[Ref]:
    """TF2 has all its computing in functions, among which are those that save and restore."""
    signatures = content.signatures
    names = sorted(signatures, key=lambda name: name != "serving_default")
    return [end.tensor for name in names for end in signatures[name].outputs.values()]


def _last_tensors(links: Links) -> list[Ref]:
    """Those that take both data and weights, and that no other such is computed from."""
    flow = Flow(links, find_switches(links))
    training = {name for name, node in flow.nodes.items() if _waits_for_training(flow, node)}
    training |= flow.downstream_of(training)
    weighted = [
        name
        for name, node in flow.nodes.items()
        if node.inputs and flow.weights[name] and not flow.depth[name] and name not in training
        if not node.op.startswith("Assign")
    ]
    fed = [name for name in weighted if flow.inputs[name]] or weighted
    earlier = flow.upstream_of(fed)
    return [Ref(name) for name in fed if name not in earlier]


def _waits_for_training(flow: Flow, node: Node) -> bool:
    """As an assignment of gradients does, or Slim's `train_op`: the loss, after the update."""
    if node.op.startswith("Assign"):
        return any(ref.node not in flow.nodes for ref in flow.links.graph.nodes[node.name].inputs)
    if all(name in flow.nodes for name in node.controls):
        return False
    return any("Apply" in each.op for each in flow.links.ancestors(node, 4))
