"""Binding a graph's variables to its checkpoint, as its restore op would.

That op is read and not run: each assignment of a restored tensor tells which key, and which box of
it, a variable has. Values are then fetched at first use. What else the op does, such as filling a
table, is left over for initializers.py. A TF2 function may take a variable through a node that the
restore op never fills; the model's object graph gives the key of such a node.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

from tfckpt.eager.checkpoint_variables import Variables
from tfckpt.eager.core.limits import check_size
from tfckpt.eager.core.tensor import Tensor, unwrap, wrap
from tfckpt.eager.core.variable_buffer import Buffer
from tfckpt.eager.core.variables import Variable
from tfckpt.eager.graph.flatten import Edge, Flattener, Work
from tfckpt.eager.graph.graph_ops import NATIVE, VARIABLES
from tfckpt.eager.graph.node_outputs import declared_shape
from tfckpt.eager.graph.order import in_order
from tfckpt.eager.graph.plan import Planner
from tfckpt.eager.graph.resources import Part, declared_dtype
from tfckpt.eager.opdef.specs import are_compatible, describe
from tfckpt_formats import dtypes
from tfckpt_formats.core.boxes import Box
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.slice_messages import decode_name
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import CheckpointError, DataLossError
from tfckpt_formats.graphs.constants import Constant
from tfckpt_formats.graphs.metagraph import MetaGraph

_RESTORES = frozenset({"RestoreV2", "RestoreSlice", "Restore"})
_ASSIGNS = frozenset({"Assign", "AssignVariableOp"})
_USUAL_RESTORE = "save/restore_all"  # A bare GraphDef does not name its restore op.
_SLICE = re.compile(r"((?:\d{1,18} )+)((?:(?:-|\d{1,18},\d{1,18}):?)+)")


class _Wanted(NamedTuple):
    key: str
    slice_text: str  # The full shape, then `start,length` or `-` for each axis: `10 6 5,5:-`.


class Restorer:
    def __init__(self, model: MetaGraph, planner: Planner, checkpoint: Checkpoint) -> None:
        self._model, self._planner, self._checkpoint = model, planner, checkpoint
        self._variables: dict[str, Variable] = {}
        self._lists: dict[Work, list[str]] = {}
        self._bound: set[str] = set()  # Nodes.
        # Each raises what a variable's first read would, as far as that is known beforehand.
        self.checks: dict[Buffer, Callable[[], None]] = {}
        self._own_names: dict[str, str] = {}  # By key.
        if model.object_based and (objects := checkpoint.object_graph):
            self._own_names = {
                attribute.key: attribute.full_name
                for node in objects.nodes
                for attribute in node.attributes
            }

    def bind(self) -> tuple[Variables, list[Work]]:
        """The variables, and the works of the restore op that must really run."""
        nodes = self._model.graph.nodes
        restore = self._model.restore or (_USUAL_RESTORE if _USUAL_RESTORE in nodes else "")
        rest = self._follow(restore) if restore else self._by_name()
        for name, key in self._model.captured.items():
            if name not in self._bound and name in nodes and nodes[name].op in VARIABLES:
                self._bind(Work(name, nodes[name].op, nodes[name].attrs), _Wanted(key, ""))
        return Variables(dict(sorted(self._variables.items())), self._checkpoint), rest

    def _by_name(self) -> list[Work]:
        """With no saver in the graph, as in a TF1 Hub module, a variable's name is its key."""
        for node in self._model.graph.nodes.values():
            if node.op in VARIABLES and node.name not in self._model.captured:
                wanted = _Wanted(*self._model.partitions.get(node.name, (node.name, "")))
                self._bind(Work(node.name, "VariableV2", node.attrs), wanted)
        return []

    def _follow(self, restore: str) -> list[Work]:
        flattener = Flattener(self._model.graph, {}, self._planner.limits)
        root = flattener.work(restore)
        flattener.finish()
        rest: dict[Work, None] = {}
        for work in in_order([root]):
            if work.op in _ASSIGNS and len(work.inputs) == 2:
                (variable, _), value = map(_origin, work.inputs)
                if variable.op in VARIABLES and (wanted := self._wanted(value)):
                    resizes = work.op == "Assign" and work.attrs.get("validate_shape") is False
                    self._bind(variable, wanted, exact=not resizes)
                    continue
            if work.op not in ("Identity", "NoOp"):
                work.inputs, work.controls = [self._restored(edge) for edge in work.inputs], []
                if any(s.op == NATIVE or s.op in _RESTORES or s in rest for s, _ in work.inputs):
                    rest[work] = None
        return list(rest)

    def _wanted(self, edge: Edge) -> _Wanted | None:
        """What a restore op's output holds, if it is one whose keys are constants."""
        work, position = edge
        lists = [_origin(each)[0] for each in work.inputs[1:]] if work.op in _RESTORES else []
        if not lists or any(each.op != "Const" for each in lists):
            return None
        texts = [self._strings(each) for each in lists]
        if any(position >= len(each) for each in texts):
            raise DataLossError(f"the node {work.name!r} restores more tensors than it names")
        return _Wanted(texts[0][position], texts[1][position] if texts[1:] else "")

    def _strings(self, work: Work) -> list[str]:
        if work not in self._lists:
            value = work.attrs.get("value")
            if not isinstance(value, Constant) or value.dtype is not dtypes.string:
                raise DataLossError(f"the node {work.name!r} should name tensors to restore")
            check_size((*value.shape, 64), value.dtype)
            self._lists[work] = [decode_name(text) for text in value.read().flat]
        return self._lists[work]

    def _restored(self, edge: Edge) -> Edge:
        if (wanted := self._wanted(_origin(edge))) is None:
            return _origin(edge)
        return Work(wanted.key, NATIVE, {"run": partial(self._read, wanted)}), 0

    def _read(self, wanted: _Wanted, _: Sequence[Tensor]) -> list[Tensor]:
        stored = self._checkpoint.tensor(wanted.key)
        return [wrap(stored.read(_box(wanted, stored)), stored.dtype)]

    def _bind(self, work: Work, wanted: _Wanted, exact: bool = True) -> None:
        self._bound.add(work.name)
        dtype = declared_dtype(work)
        shape = declared_shape(work.attrs, self._model.graph.producer) if exact else None
        try:
            stored = self._checkpoint.tensor(wanted.key)
            box = _box(wanted, stored)
            if stored.dtype is not dtype or not are_compatible(shape, box.shape):
                raise DataLossError(
                    f"the variable {work.name!r} is {describe(dtype, shape)} in the graph, but "
                    f"{describe(stored.dtype, box.shape)} in {stored.path}. They do not belong "
                    "together"
                )
        except CheckpointError as error:
            # No harm if nothing uses it, as when an optimizer's state was stripped.
            lacking = Buffer(dtype, work.name, partial(_raise, error))
            self._planner.resources.bind(work, lacking)
            self.checks[lacking] = partial(_raise, error)
            return
        if not dtype.is_numpy_compatible:
            return
        if wanted.key not in self._variables:
            self._variables[wanted.key] = self._variable(work, stored)
            self.checks[unwrap(self._variables[wanted.key].handle)] = stored.check
        whole = self._variables[wanted.key]
        self._planner.resources.bind(work, whole if box.shape == whole.shape else Part(whole, box))

    def _variable(self, work: Work, stored: StoredTensor) -> Variable:
        trainable = self._model.trainable is None or work.name in self._model.trainable
        return Variable.deferred(
            stored.read,
            stored.shape,
            stored.dtype,
            name=self._own_names.get(stored.name) or stored.name,
            trainable=trainable and stored.name not in self._model.untrainable,
            origin=(self._checkpoint, stored.name),
        )


def _origin(edge: Edge) -> Edge:
    """Where a value comes from, before any Identity."""
    while edge[0].op == "Identity" and edge[0].inputs:
        edge = edge[0].inputs[0]
    return edge


def _box(wanted: _Wanted, stored: StoredTensor) -> Box:
    if not wanted.slice_text:
        return Box.whole(stored.shape)
    match = _SLICE.fullmatch(wanted.slice_text)
    if match and tuple(map(int, match[1].split())) == stored.shape:
        extents: list[Any] = [
            (0, size) if text == "-" else tuple(map(int, re.findall(r"\d+", text)))
            for text, size in zip(match[2].split(":"), stored.shape, strict=False)
        ]
        if all(len(extent) == 2 for extent in extents):
            box = Box(*zip(*extents, strict=True))
            if box.fits(stored.shape):
                return box
    raise DataLossError(
        f"the graph restores the slice {wanted.slice_text[:100]!r} of {stored.name!r}, which is "
        f"{describe(stored.dtype, stored.shape)} in {stored.path}. They do not belong together"
    )


def _raise(error: CheckpointError) -> NoReturn:
    raise type(error)(*error.args)
