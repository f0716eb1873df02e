"""The ops that the planner handles itself, each defined once. They need no kernel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt.eager.graph import tf1_ops
from tfckpt.eager.opdef.registry import lookup
from tfckpt.eager.opdef.roles import Role
from tfckpt_formats import dtypes

INPUT = "<input>"  # The op of a work whose value each call supplies.
NATIVE = "<native>"  # The op of one that is a kernel of our own making, its attribute `run`.


class GraphOp(NamedTuple):
    role: Role
    outputs: int | None = 1  # None if the node's attributes tell.
    is_placeholder: bool = False  # It is meant to be fed, and declares a shape.
    takes_reference: bool = False  # To a TF1 variable, as its first input.
    gives_reference: bool = False


def _by_reference(role: Role, outputs: int = 1) -> GraphOp:
    return GraphOp(role, outputs, takes_reference=True, gives_reference=True)


GRAPH_OPS = {
    "Const": GraphOp(Role.CONSTANT),
    "HostConst": GraphOp(Role.CONSTANT),
    "Placeholder": GraphOp(Role.PLACEHOLDER, is_placeholder=True),
    "PlaceholderV2": GraphOp(Role.PLACEHOLDER, is_placeholder=True),
    "PlaceholderWithDefault": GraphOp(Role.PASS, is_placeholder=True),
    "PartitionedCall": GraphOp(Role.CALL, outputs=None),
    "StatefulPartitionedCall": GraphOp(Role.CALL, outputs=None),
    "BatchFunction": GraphOp(Role.CALL, outputs=None),
    # TF1 control flow.
    "Enter": GraphOp(Role.ENTER),
    "Exit": GraphOp(Role.EXIT),
    "Merge": GraphOp(Role.MERGE, outputs=2),
    "Switch": GraphOp(Role.SWITCH, outputs=2),
    "NextIteration": GraphOp(Role.NEXT),
    "LoopCond": GraphOp(Role.PASS),
    "ControlTrigger": GraphOp(Role.TRIGGER, outputs=None),
    "RefIdentity": _by_reference(Role.PASS),
    "RefEnter": _by_reference(Role.ENTER),
    "RefExit": _by_reference(Role.EXIT),
    "RefMerge": _by_reference(Role.MERGE, outputs=2),
    "RefSwitch": _by_reference(Role.SWITCH, outputs=2),
    "RefNextIteration": _by_reference(Role.NEXT),
    # TF1 variables.
    "Variable": GraphOp(Role.VARIABLE, gives_reference=True),
    "VariableV2": GraphOp(Role.VARIABLE, gives_reference=True),
    # These run as later ops, by `tf1_ops.REWRITTEN`.
    **dict.fromkeys(tf1_ops.UPDATES, _by_reference(Role.PLAIN)),
    "IsVariableInitialized": GraphOp(Role.READ, takes_reference=True),
    "TemporaryVariable": GraphOp(Role.PLAIN, gives_reference=True),
    "TensorArrayUnpack": GraphOp(Role.PLAIN),
    "TensorArrayPack": GraphOp(Role.PLAIN),
}


def _with_role(role: Role) -> frozenset[str]:
    return frozenset(name for name, op in GRAPH_OPS.items() if op.role is role)


# No registered op has these roles, so a test of membership imports no family of ops.
CALLS = _with_role(Role.CALL)
ENTERS = _with_role(Role.ENTER)
EXITS = _with_role(Role.EXIT)
MERGES = _with_role(Role.MERGE)
SWITCHES = _with_role(Role.SWITCH)
NEXTS = _with_role(Role.NEXT)
TRIGGERS = _with_role(Role.TRIGGER)
CARRYING = ENTERS | EXITS | NEXTS
CONTROL_FLOW = CARRYING | MERGES | SWITCHES | TRIGGERS
PLACEHOLDERS = frozenset(name for name, op in GRAPH_OPS.items() if op.is_placeholder)
# For scanning a whole graph, where `role_of` would import the families of ops that never run.
VARIABLES = _with_role(Role.VARIABLE) | {"VarHandleOp"}


def role_of(op: str) -> Role:
    """The role of any op. One that nobody defines is plain, and fails when it has to run."""
    if op in (INPUT, NATIVE):
        return Role.READ
    definition = GRAPH_OPS.get(op) or lookup(op)
    return Role.PLAIN if definition is None else definition.role


def gives_reference(op: str, attrs: Mapping[str, Any], position: int) -> bool:
    definition = GRAPH_OPS.get(op)
    if definition is None or not definition.gives_reference or (position and op not in SWITCHES):
        return False
    # Old tables and arrays travel by reference too, as strings.
    only_carries = definition.role is Role.PASS or op in CARRYING or op in SWITCHES
    return not (only_carries and attrs.get("T") is dtypes.string)


def references_taken(op: str, inputs: int) -> int:
    """How many of an op's first inputs it takes by reference."""
    definition = GRAPH_OPS.get(op)
    if definition is None or not definition.takes_reference:
        return 0
    return inputs if op in MERGES else 1
