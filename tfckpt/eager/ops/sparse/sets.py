"""Set operations along the last dimension of dense and sparse tensors."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from tfckpt.eager.opdef.registry import INTEGER, Array, define
from tfckpt.eager.ops.common import allocate, checks, ragged_rows
from tfckpt.eager.ops.common.shape_rules import dim
from tfckpt.eager.ops.common.sparse_tensors import require_sparse, sparse_shapes

_ELEMENT = f"{INTEGER} string"
_OPERATIONS = {
    "a-b": operator.sub,
    "b-a": lambda a, b: b - a,
    "intersection": operator.and_,
    "union": operator.or_,
}


class _Sets(NamedTuple):
    shape: list[int]
    members: defaultdict[tuple[int, ...], set[Any]]


def _read(tensor: Sequence[Array]) -> _Sets:
    """The sets of one dense tensor, or of the three parts of a sparse one."""
    if len(tensor) == 1:
        (dense,) = tensor
        tensor = np.argwhere(np.ones(dense.shape, bool)), dense.ravel(), np.array(dense.shape)
    indices, values, shape = tensor
    require_sparse(indices, values, shape)
    checks.require_below(indices, shape, "indices")
    if len(shape) < 2:
        raise ValueError("sets must have at least rank 2")
    members = defaultdict(set)
    for index, value in zip(indices[:, :-1].tolist(), values.tolist(), strict=True):
        members[tuple(index)].add(value)
    return _Sets(shape[:-1].tolist(), members)


def _inputs(name: str, kind: str) -> str:
    sparse = f"{name}_indices: int64, {name}_values: T, {name}_shape: int64"
    return f"{name}: T" if kind == "Dense" else sparse


def _define_operation(first: str, second: str) -> None:
    @define(
        f"{first}To{second}SetOperation({_inputs('set1', first)}, {_inputs('set2', second)}) "
        "-> result_indices: int64, result_values: T, result_shape: int64",
        T=_ELEMENT,
        shape=lambda *inputs: sparse_shapes(
            inputs[0].rank if first == "Dense" else dim(inputs[2], 0)
        ),
        ignore="validate_indices",
    )
    def kernel(
        *inputs: Array, set_operation: Literal["a-b", "b-a", "intersection", "union"]
    ) -> tuple[Array, ...]:
        boundary = 1 if first == "Dense" else 3
        a, b = _read(inputs[:boundary]), _read(inputs[boundary:])
        if a.shape != b.shape:
            raise ValueError(f"the sets are arranged as {a.shape} and as {b.shape}")
        groups = sorted(a.members.keys() | b.members.keys())
        operation = _OPERATIONS[set_operation]
        results = [sorted(operation(a.members[group], b.members[group])) for group in groups]
        values, lengths = ragged_rows.flatten(results, inputs[boundary // 2].dtype)
        rows, columns = ragged_rows.coordinates(lengths)
        outer = np.array(groups, np.int64).reshape(-1, len(a.shape))[rows]
        shape = np.array([*a.shape, lengths.max(initial=0)])
        return np.column_stack([outer, columns]), values, shape


_define_operation("Dense", "Dense")
_define_operation("Dense", "Sparse")
_define_operation("Sparse", "Sparse")


@define(
    f"SetSize({_inputs('set', 'Sparse')}) -> size: int32", T=_ELEMENT, ignore="validate_indices"
)
def _size(indices: Array, values: Array, shape: Array) -> Array:
    sets = _read([indices, values, shape])
    sizes = allocate.filled(sets.shape, np.int32)
    for group, members in sets.members.items():
        sizes[group] = len(members)
    return sizes
