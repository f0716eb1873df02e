"""A cut as a frozen graph or as a SavedModel. The executor reads either back, for the check."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.core.variables import variable_of
from tfckpt.eager.deploy import trials
from tfckpt.eager.deploy.check import Runner
from tfckpt.eager.deploy.cut import Cut, End
from tfckpt.eager.export.flat.flat_graph import FlatGraph
from tfckpt.eager.export.flat.freeze import Freezer, Weight
from tfckpt.eager.export.flat.resources import constant, shape_of, starting_from
from tfckpt.eager.export.flat.tidy import tidied
from tfckpt.eager.graph.resources import Part, run_on_variable
from tfckpt.eager.models.open import load_model
from tfckpt.eager.opdef.specs import Array
from tfckpt.eager.ops.text.lookup import MutableTable
from tfckpt.reading.from_arrays import stored_tensor
from tfckpt.writing.save import save
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate_graph import MODEL_FILES
from tfckpt_formats.errors import UnsupportedError, option, some_of
from tfckpt_formats.graphs.graphdef import encode_graph
from tfckpt_formats.graphs.parsing import MAX_FILE_BYTES
from tfckpt_formats.graphs.saved_model import encode_saved_model
from tfckpt_formats.graphs.signature import Endpoint, SignatureDef
from tfckpt_formats.graphs.structure import Graph, Node, Ref

MOST_FROZEN_BYTES = MAX_FILE_BYTES - (16 << 20)  # Less room for the nodes.


class _GraphFile:
    """What the two have in common. `opened` closes what the check opens."""

    files: list[str]

    def __init__(self, cut: Cut, path: Path, opened: ExitStack) -> None:
        _require_self_contained(cut)
        self._cut, self._path, self._opened = cut, path, opened
        model, self.notes = cut.written, list[str]()
        self._source = model._planner.graph
        specs = {end.ref: end.spec for end in cut.inputs.values()}
        refs = [end.ref for end in cut.outputs.values()]
        flat = self._flat = FlatGraph(model._planner, model._constants, specs, refs)
        self._inputs = dict(zip(cut.inputs, map(Ref, flat.inputs), strict=True))
        self._outputs = dict(zip(cut.outputs, flat.outputs, strict=True))
        # Any other variable is one that the graph makes and fills for itself.
        self._variables = {name: each for name, each in flat.variables.items() if _has_value(each)}
        self._changed = self._frozen(self._variables).changed | (
            flat.variables.keys() - self._variables.keys()
        )
        self._graph = self._write()
        self.inner: Collection[str] = {f"{name}:0" for name in self._graph.nodes}
        sides = {"inputs": self._inputs, "outputs": self._outputs}
        self.tensor_names = {
            side: {n: str(r) for n, r in ends.items()} for side, ends in sides.items()
        }

    def _write(self) -> Graph:
        raise NotImplementedError

    def _with(self, nodes: Mapping[str, Node]) -> Graph:
        return Graph(nodes, self._source.functions, self._source.producer)

    def _frozen(self, variables: Mapping[str, Tensor]) -> Freezer:
        weights = [
            Weight(name, unwrap(each).dtype, shape_of(each)) for name, each in variables.items()
        ]
        return Freezer(self._with(self._flat.nodes), weights)

    def _tidied(self, graph: Graph, more: Sequence[str] = ()) -> Graph:
        ends = [ref.node for ref in (*self._inputs.values(), *self._outputs.values())]
        return tidied(graph, [*ends, *more], self._changed)

    def runner(self, inner: Sequence[str] = ()) -> Runner:
        model = self._opened.enter_context(load_model(self._path, limits=self._cut.model._limits))
        fetches = [*map(str, self._outputs.values()), *inner]
        return partial(trials.run, model, fetches, [*map(str, self._inputs.values())])


class FrozenFile(_GraphFile):
    def _write(self) -> Graph:
        weights = {
            name: each for name, each in self._variables.items() if name not in self._changed
        }
        state = {name: each for name, each in self._variables.items() if name in self._changed}
        _require_room(self._variables.values())
        graph = self._frozen(weights).graph
        nodes: list[Node] = []
        for name, node in graph.nodes.items():
            if name in weights:
                nodes.append(constant(name, _value_of(weights[name])))
            elif name in state:
                nodes += starting_from(_value_of(state[name]), node, self._flat.new_name)
            else:
                nodes.append(node)
        if state:
            self.notes.append(
                f"a call changes {some_of(state)}, so that stays a variable. It starts from its "
                "present value in each session"
            )
        named = {node.name: node for node in nodes}
        calls = self._name_outputs(named)
        graph = Graph(self._with_named_inputs(named), graph.functions, graph.producer)
        graph = self._tidied(graph, calls)
        self._path.write_bytes(encode_graph(graph))
        self.files = [self._path.name]
        return graph

    def _free_name(self, label: str) -> str | None:
        name = label.removesuffix(":0")
        return self._flat.new_name(name) if self._flat.is_free(name) else None

    def _with_named_inputs(self, nodes: dict[str, Node]) -> dict[str, Node]:
        """An input takes the name that it was given. Its old name can still be fed."""
        placeholders = {}
        for label, ref in self._inputs.items():
            if name := self._free_name(label):
                placeholders[name] = nodes[ref.node]._replace(name=name)
                nodes[ref.node] = _copy(ref.node, [Ref(name)], [self._cut.inputs[label]])
                self._inputs[label] = Ref(name)
        return placeholders | nodes

    def _name_outputs(self, nodes: dict[str, Node]) -> list[str]:
        """Add nodes for the outputs' own names and for those of inlined calls. Give the latter."""
        ends = self._cut.outputs
        by_node: dict[str, dict[int, str]] = defaultdict(dict)
        for label, end in ends.items():
            by_node[end.ref.node][end.ref.position] = label
        calls = []
        for node, by_position in by_node.items():
            if max(by_position) < len(by_position) and (name := self._free_name(node)):
                labels = [by_position[position] for position in sorted(by_position)]
                nodes[name] = _copy(
                    name, [self._outputs[x] for x in labels], [ends[x] for x in labels]
                )
                calls.append(name)
                if not labels[1:]:  # OpenCV takes every output of an IdentityN for its first.
                    self._outputs[labels[0]] = Ref(name)
        for label, ref in self._outputs.items():
            if name := self._free_name(label):
                nodes[name] = _copy(name, [ref], [ends[label]])
                self._outputs[label] = Ref(name)
        return calls


class SavedModelFolder(_GraphFile):
    def _write(self) -> Graph:
        def endpoints(refs: Mapping[str, Ref], ends: Mapping[str, End]) -> dict[str, Endpoint]:
            return {n: Endpoint(refs[n], end.spec.dtype, end.spec.shape) for n, end in ends.items()}

        graph = self._tidied(self._with(self._flat.nodes))
        variables = {name: each for name, each in self._variables.items() if name in graph.nodes}
        self._path.mkdir()
        if variables:
            stored = {name: _stored(name, handle) for name, handle in variables.items()}
            save(self._path / "variables" / "variables", stored, sync=False)
        signature = SignatureDef(
            endpoints(self._inputs, self._cut.inputs), endpoints(self._outputs, self._cut.outputs)
        )
        trainable = {name: _is_trainable(handle) for name, handle in variables.items()}
        (self._path / MODEL_FILES[0]).write_bytes(encode_saved_model(graph, signature, trainable))
        files = [*sorted(self._path.glob("variables/variables.*")), self._path / MODEL_FILES[0]]
        self.files = [file.relative_to(self._path.parent).as_posix() for file in files]
        return graph


def _copy(name: str, refs: Sequence[Ref], ends: Sequence[End]) -> Node:
    types = [end.spec.dtype for end in ends]
    op, attrs = ("IdentityN", {"T": types}) if refs[1:] else ("Identity", {"T": types[0]})
    return Node(name, op, tuple(refs), (), attrs)


def _has_value(handle: Tensor) -> bool:
    return not isinstance(buffer := unwrap(handle), Buffer) or buffer.initialized


def _value_of(handle: Tensor) -> Array:
    value: Array = unwrap(run_on_variable("ReadVariableOp", handle))
    return value


def _is_trainable(handle: Tensor) -> bool:
    variable = part.whole if isinstance(part := unwrap(handle), Part) else variable_of(handle)
    return variable is not None and variable.trainable


def _stored(name: str, handle: Tensor) -> StoredTensor:
    """A variable that was never read goes from file to file, a chunk at a time."""
    variable = variable_of(handle)
    if variable is not None and variable.origin and unwrap(handle).is_unread:
        checkpoint, key = variable.origin
        return stored_tensor(name, checkpoint.tensor(key))
    return stored_tensor(name, _value_of(handle))


def _require_room(variables: Collection[Tensor]) -> None:
    sizes = ((shape_of(each) or (), unwrap(each).dtype.size or 0) for each in variables)
    total = sum(math.prod(filter(None, shape)) * size for shape, size in sizes)
    if total > MOST_FROZEN_BYTES:
        raise UnsupportedError(
            f"its weights take {total:,} bytes, and a frozen graph holds at most 2 GB. "
            "Export it as a SavedModel or as ONNX, which have no such limit."
        )


def _require_self_contained(cut: Cut) -> None:
    plan = cut.plan_of(cut.written)
    tasks = [task for each in plan.with_callees() for task in each.tasks]
    ops = {task.work.op: task.work.name for task in tasks}
    has_entries = any(isinstance(each, MutableTable) and each.entries for each in plan.held())
    obstacles = {"ReadFile": "reads an asset"} if cut.model._asset_names else {}
    if has_entries:
        obstacles |= dict.fromkeys(
            ("LookupTableInsertV2", "LookupTableRemoveV2"), "changes a table"
        )
    for op, what in obstacles.items():
        if op in ops:
            raise UnsupportedError(
                f"{ops[op]!r} {what} at each call, which cannot be exported. Cut the model after "
                f"it, with {option('--input', 'inputs=')}"
            )
    # A function names an output by its group, and only an op's definition tells its position.
    top = cut.written._planner.graph.nodes
    if inlined := {t.work.op for t in plan.tasks if t.work.name not in top} & plan.unsupported:
        raise UnsupportedError(
            f"its functions use {', '.join(sorted(inlined))}, which tfckpt does not know. "
            "Cut those off, or add them with eager.register_op"
        )
