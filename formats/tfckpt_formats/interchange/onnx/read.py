"""An ONNX model is one protobuf message. Its weights are the initializers of its graphs.

Only the tags and names are read to list them. There are no checksums.
"""

from collections import ChainMap
from collections.abc import Iterator

from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import NotKept
from tfckpt_formats.core.quantization import Quantization
from tfckpt_formats.core.quantized import mark_quantized
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.errors import some_of
from tfckpt_formats.faults import MalformedError
from tfckpt_formats.interchange.common.contents import Contents, require_modest_expansion
from tfckpt_formats.interchange.common.distinct_names import distinct
from tfckpt_formats.interchange.common.pages import Pages
from tfckpt_formats.interchange.common.read_file import checkpoint_in, parsing
from tfckpt_formats.interchange.onnx.graph import Graph, parse_graph
from tfckpt_formats.interchange.onnx.message import Span
from tfckpt_formats.interchange.onnx.quantized import quantizations
from tfckpt_formats.interchange.onnx.tensors import Slicer, SparseTensor, Tensor
from tfckpt_formats.storage import File, Location

_GRAPH, _METADATA, _TRAINING = 7, 14, 20


def read(location: Location, *, verify: bool = True) -> Checkpoint:
    file = location.open()
    slicer = Slicer(location, file)
    try:
        with parsing(file):
            graph, besides = _model(file)
            listing = _Listing(graph, slicer)
            require_modest_expansion(file, listing.sparse_sizes)
            contents = Contents(listing.slices, extras=tuple(map(NotKept, besides)))
            checkpoint = checkpoint_in(location, file, "onnx", contents)
    except BaseException:
        for external in slicer.files:
            external.close()
        raise
    checkpoint.files += slicer.files
    return mark_quantized(checkpoint, listing.quantized)


def _model(file: File) -> tuple[Graph, list[str]]:
    """Its graph, and all that is no weight, in words."""
    graph, keys, besides = None, [], ["the operations of the ONNX model, with their constants"]
    for number, span in Span(Pages(file), 0, file.size).fields():
        if number == _GRAPH:
            graph = parse_graph(span)
        elif number == _METADATA:
            keys.append(span.entry()[0])
        elif number == _TRAINING:
            besides.append("its training graphs")
    if graph is None:
        raise MalformedError("it is corrupt or cut short: it has no ONNX graph")
    return graph, [*besides, f"its metadata {some_of(keys)}"] if keys else besides


def _walk(graph: Graph) -> Iterator[Graph]:
    yield graph
    for inner in graph.inner:
        yield from _walk(inner)


class _Listing:
    def __init__(self, root: Graph, slicer: Slicer) -> None:
        self._slicer = slicer
        # Some exporters write every weight as a node. Beside initializers, those are mere shapes.
        self._lists_constants = not any(graph.initializers for graph in _walk(root))
        names = [tensor.name for graph in _walk(root) for tensor in self._listed(graph)]
        self._keys = iter(distinct([name or "unnamed" for name in names]))
        self.slices: list[StoredSlice] = []
        self.sparse_sizes: list[tuple[int, str]] = []
        self.quantized: dict[str, Quantization] = {}
        self._add(root, ChainMap())

    def _listed(self, graph: Graph) -> list[Tensor | SparseTensor]:
        return graph.constants if self._lists_constants else graph.initializers

    def _add(self, graph: Graph, outer: ChainMap[str, StoredSlice]) -> None:
        known = outer.new_child()
        if not self._lists_constants:  # A scale may be one. No key is empty.
            known.update({each.name: self._slice("", each) for each in graph.constants})
        for tensor in self._listed(graph):
            known[tensor.name] = self._slice(next(self._keys), tensor)
            self.slices.append(known[tensor.name])
        found = quantizations(graph.nodes, known)
        self.quantized |= {key: each for key, each in found.items() if key}
        for inner in graph.inner:
            self._add(inner, known)

    def _slice(self, key: str, tensor: Tensor | SparseTensor) -> StoredSlice:
        part = self._slicer.slice(key, tensor)
        if isinstance(tensor, SparseTensor):
            self.sparse_sizes.append((part.nbytes, tensor.name))
        return part
