"""The values of a translation: outputs of ONNX nodes, and constants that are not read yet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfckpt.eager.core.operation import Operation
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.specs import Array, Shape
from tfckpt_formats.dtypes import DType
from tfckpt_formats.errors import UnsupportedError


class NoConversion(UnsupportedError):
    """One op cannot be translated. The message says why, if the op as such has a converter."""


class UnknownRank(NoConversion):
    """This may only follow from an earlier op that could not be translated."""


@dataclass(frozen=True, eq=False)
class Scope:
    """The main graph, or a branch or a loop's body inside `parent`."""

    parent: Scope | None = None
    condition: Tensor | None = None  # A branch runs when this equals `side`.
    side: bool = True

    def is_within(self, other: Scope) -> bool:
        return self is other or (self.parent is not None and self.parent.is_within(other))


class Block(NamedTuple):
    """A branch or a body. It has a result for each output of its node, after a loop's condition."""

    scope: Scope
    parameters: list[Symbol]
    results: list[Tensor]


@dataclass(eq=False)
class Node:
    op: str
    inputs: Sequence[Tensor | None]
    attrs: dict[str, Any]
    scope: Scope
    origin: str  # The name of the TensorFlow node that it comes from.
    outputs: list[Symbol] = field(default_factory=list)
    blocks: Sequence[Block] = ()


@dataclass(eq=False)
class Gap(Node):
    """It stands for a TensorFlow op that could not be translated, so that the rest can go on."""

    reason: str | None = None  # None if an earlier gap is to blame.


class Moved(NamedTuple):
    source: Tensor
    order: tuple[int, ...]


class Symbol(Tensor):
    """An output of a node, or an input of the model or of a loop's body."""

    moved: Moved | None = None  # Set if it is a transposition of another tensor.
    sizes: Array | None = None  # Its elements, as far as they are known. See `known_sizes`.
    made_by: tuple[Operation, Sequence[Tensor]] | None = None
    needs: Sequence[Tensor] = ()  # What it depends on besides the inputs of its node.
    is_sequence = False  # An ONNX sequence, of tensors of this dtype.
    after_gap = False

    def __init__(self, dtype: DType, shape: Shape, scope: Scope, node: Node | None = None) -> None:
        self._dtype, self.known_shape, self.scope, self.node = dtype, shape, scope, node
        if node:
            node.outputs.append(self)
            self.after_gap = isinstance(node, Gap) or follows_gap(node.inputs)

    @property
    def shape(self) -> Any:
        return self.known_shape

    def _resolve(self) -> Any:
        raise NoConversion("one of its inputs must be a constant")


class Deferred(Tensor):
    """A large constant. It is made while the model is written, and dropped again."""

    def __init__(
        self,
        dtype: DType,
        shape: Shape,
        read: Callable[[], Array],
        chunks: Callable[[], Iterable[Array]] | None = None,
        reads: int = 1,
    ) -> None:
        """`reads` is how many stored tensors one `read` goes back to."""
        self._dtype, self._shape, self._read, self.reads = dtype, shape, read, reads
        self.chunks = chunks or (lambda: [read()])

    @property
    def shape(self) -> Any:
        return self._shape

    def _resolve(self) -> Any:
        return self._read()


class Compound(Tensor):
    """One tensor to TensorFlow, and several to ONNX. Branches and loops carry its parts."""

    @property
    def parts(self) -> list[Tensor]:
        raise NotImplementedError

    def rebuilt(self, parts: Sequence[Tensor], *alternatives: Any) -> Compound:
        """The like of it and of any alternatives, from other parts."""
        raise NotImplementedError

    def _resolve(self) -> Any:
        raise NoConversion("one of its inputs must be a constant")


def is_constant(tensor: Tensor) -> bool:
    return not isinstance(tensor, Symbol | Compound)


def op_of(x: Tensor) -> str:
    """The ONNX op that makes a tensor, or "" if none does."""
    return x.node.op if isinstance(x, Symbol) and x.node else ""


def follows_gap(tensors: Iterable[Tensor | None]) -> bool:
    return any(
        follows_gap(each.parts) if isinstance(each, Compound) else getattr(each, "after_gap", False)
        for each in tensors
    )


def common_shape(first: Shape, second: Shape) -> Shape:
    """What is known of a tensor that has one of two shapes."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


def upstream(
    tensors: Iterable[Tensor | None], stop: Callable[[Symbol], bool] = lambda _: False
) -> list[Symbol]:
    """These symbols and all that they need, short of each at which to `stop`."""
    found, seen, pending = [], set(), list(tensors)
    while pending:
        symbol = pending.pop()
        if not isinstance(symbol, Symbol) or id(symbol) in seen:
            continue
        seen.add(id(symbol))
        if stop(symbol):
            continue
        found.append(symbol)
        pending += symbol.needs
        if node := symbol.node:
            # Whatever else a Loop takes is needed by the outputs that it belongs to.
            pending += (
                [node.inputs[1], node.blocks[0].results[0]] if node.op == "Loop" else node.inputs
            )
    return found
