"""Ops that only old graphs have, as today's ops.

A TF1 variable is passed around by reference. Here the reference is the variable's handle, and
flatten.py adds a read wherever a node takes it as a value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor, unwrap

_TABLE_OPS = (
    "HashTable MutableHashTable MutableHashTableOfTensors MutableDenseHashTable InitializeTable "
    "InitializeTableFromTextFile LookupTableFind LookupTableInsert LookupTableSize "
    "LookupTableExport LookupTableImport"
)
_ARRAY_VERBS = ("", "Read", "Write", "Gather", "Scatter", "Concat", "Split", "Size", "Close")

# These differ from their successors only in the type of a handle, or in name.
RENAMED = {
    **{name: f"{name}V2" for name in _TABLE_OPS.split()},
    **{f"TensorArray{v}{old}": f"TensorArray{v}V3" for v in _ARRAY_VERBS for old in ("", "V2")},
    **{
        f"BatchMatrix{name}": f"Matrix{name}"
        for name in ("Diag", "DiagPart", "SetDiag", "BandPart")
    },
    **{f"Batch{name}{rank}": name + rank for name in ("FFT", "IFFT") for rank in ("", "2D", "3D")},
    "Variable": "VariableV2",
    "HostConst": "Const",
    "DestroyTemporaryVariable": "Identity",
}

UPDATES: dict[str, str] = {
    "StridedSliceAssign": "ResourceStridedSliceAssign",
    **{f"Assign{verb}": f"Assign{verb}VariableOp" for verb in ("", "Add", "Sub")},
    **{
        f"Scatter{verb}": f"ResourceScatter{verb}"
        for verb in (
            "Update",
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Min",
            "Max",
            "NdUpdate",
            "NdAdd",
            "NdSub",
        )
    },
}


def _update(
    op: str, run: Callable[..., Any], attrs: Mapping[str, Any], handle: Tensor, *rest: Tensor
) -> Tensor:
    run(op, handle, *rest, **{name: attrs[name] for name in attrs if name.endswith("_mask")})
    return handle


def _temporary_variable(_: object, attrs: Mapping[str, Any]) -> Any:
    return execute("VarHandleOp", dtype=attrs.get("dtype"), shape=None)


def _unpack_into_array(_: object, __: object, handle: Tensor, value: Tensor, flow: Tensor) -> Any:
    indices = np.arange(len(value), dtype=np.int32)
    return execute("TensorArrayScatterV3", handle, indices, value, flow)


def _pack_array(_: object, attrs: Mapping[str, Any], handle: Tensor, flow: Tensor) -> Any:
    indices = execute("Range", 0, unwrap(handle).size, 1)
    return execute("TensorArrayGatherV3", handle, indices, flow, dtype=attrs.get("dtype"))


# Each is given a function that runs ops on variables, the node's attributes, and its inputs.
REWRITTEN: dict[str, Callable[..., Tensor]] = {
    **{name: partial(_update, op) for name, op in UPDATES.items()},
    "IsVariableInitialized": lambda run, _, handle: run("VarIsInitializedOp", handle),
    "TemporaryVariable": _temporary_variable,
    "TensorArrayUnpack": _unpack_into_array,
    "TensorArrayPack": _pack_array,
}
