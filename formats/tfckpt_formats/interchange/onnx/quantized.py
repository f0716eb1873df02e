"""ONNX stores scales as tensors of their own. The nodes that take them tell whose they are."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt_formats.core.quantization import Quantization
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.slices import StoredSlice
from tfckpt_formats.interchange.onnx.graph import Node


class _Use(NamedTuple):
    """The inputs of a node that are a quantized tensor, its scale and its zero point."""

    weight: int
    scale: int | None  # None if a later node applies it.
    zero_point: int | None
    axis: int


_BINARY = (_Use(0, 1, 2, -1), _Use(3, 4, 5, -1))
_USES = {
    "DequantizeLinear": (_Use(0, 1, 2, 1),),
    "QLinearConv": (_Use(3, 4, 5, 0),),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul", "QGemm"), _BINARY),
    "DynamicQuantizeMatMul": (_Use(1, 2, 3, -1),),
    "MatMulIntegerToFloat": (_Use(1, 3, 5, -1),),
    "MatMulInteger": (_Use(1, None, 3, -1),),
    "ConvInteger": (_Use(1, None, 3, 0),),
}
_BIASES = {"QLinearConv": 8, "QGemm": 6}  # Their scale is that of the input times the weight's.
_PACKED_BY_RUNTIME = {"MatMulNBits": 1, "MatMulBnb4": 1, "GatherBlockQuantized": 0}
_SUFFIX = "_quantized"  # ONNX Runtime's quantizer makes NAME_quantized, NAME_scale and so on.


def quantizations(nodes: list[Node], known: Mapping[str, StoredSlice]) -> dict[str, Quantization]:
    """By key. `known` has the tensors that the nodes can see, by their names in the graph."""
    found: dict[str, Quantization] = {}
    for node in nodes:
        for weight, quantization in _in_node(node, known):
            found.setdefault(weight.name, quantization)
    # Such as an embedding, which is scaled only after its rows are looked up.
    for name in {name for node in nodes for name in node.inputs if name.endswith(_SUFFIX)}:
        scale, zero_point = _by_convention(name, known)
        if (part := known.get(name)) and _is_coarse(part):
            is_plain = scale and scale.box.size == 1
            found.setdefault(part.name, _linear(part, scale if is_plain else None, zero_point, 0))
    return found


def _in_node(
    node: Node, known: Mapping[str, StoredSlice]
) -> Iterator[tuple[StoredSlice, Quantization]]:
    names: dict[int | None, str] = dict(enumerate(node.inputs))

    def given(position: int | None) -> StoredSlice | None:
        return known.get(names[position]) if names.get(position) else None

    for use in _USES.get(node.op, ()):
        if not ((weight := given(use.weight)) and _is_coarse(weight)):
            continue
        scale, zero_point = given(use.scale), given(use.zero_point)
        if use.scale is None:
            scale = _by_convention(names[use.weight], known)[0]
        if use.zero_point and names.get(use.zero_point) and zero_point is None:
            scale = None  # The zero point is computed.
        axis = 0 if node.integers.get("transB") else node.integers.get("axis", use.axis)
        yield weight, _linear(weight, scale, zero_point, axis, node.integers.get("block_size", 0))
    if (bias := given(_BIASES.get(node.op))) and _is_coarse(bias):
        yield bias, _of_bias(given(1), given(4))
    if packed := given(_PACKED_BY_RUNTIME.get(node.op)):
        yield packed, Quantization("unknown")


def _is_coarse(part: StoredSlice) -> bool:
    return part.dtype.is_integer or (part.dtype.is_floating and part.dtype.size == 1)


def _is_scale(part: StoredSlice) -> bool:
    return part.dtype.is_floating and part.box.size > 0


def _by_convention(
    name: str, known: Mapping[str, StoredSlice]
) -> tuple[StoredSlice | None, StoredSlice | None]:
    stem = name.removesuffix(_SUFFIX)
    return known.get(f"{stem}_scale"), known.get(f"{stem}_zero_point")


def _linear(
    weight: StoredSlice,
    scale: StoredSlice | None,
    zero_point: StoredSlice | None,
    axis: int,
    block_size: int = 0,
) -> Quantization:
    if not (scale and _is_scale(scale)) or (zero_point and not _is_coarse(zero_point)):
        return Quantization("unknown")
    scheme = "tensor" if scale.box.size == 1 else "block" if block_size > 0 else "axis"
    rank = len(weight.shape)
    axis = 0 if rank == 1 else axis + rank if axis < 0 else axis
    return Quantization(
        scheme,
        scale.dtype,
        read_scale=scale.read,
        read_zero_point=zero_point.read if zero_point else None,
        axis=None if scheme == "tensor" else axis,
        block_size=block_size if scheme == "block" else None,
    )


def _of_bias(of_input: StoredSlice | None, of_weight: StoredSlice | None) -> Quantization:
    if not (of_input and of_weight and _is_scale(of_input) and _is_scale(of_weight)):
        return Quantization("unknown")

    def product() -> Array:
        scales: Array = of_weight.read().ravel() * of_input.read().ravel()[0]
        return scales

    if of_weight.box.size == 1:
        return Quantization("tensor", read_scale=product)
    return Quantization("axis", read_scale=product, axis=0)
