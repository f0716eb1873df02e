"""An ONNX model with its weights: inside it, or past 2 GB in a file beside it."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper

from tfckpt.eager.core.tensor import Tensor, unwrap
from tfckpt.eager.export.onnx.assemble import Assembly
from tfckpt.eager.export.onnx.nodes import IR_VERSION, OPSETS, element_type
from tfckpt.eager.export.onnx.shorthand import byte_count
from tfckpt.eager.export.onnx.symbols import Deferred
from tfckpt_formats import dtypes

MOST_MESSAGE_BYTES = 2**31 - 2**24  # Protobuf's limit, less room for names and shapes.
_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 4096  # So that a runtime can map each tensor.


def fits_one_file(assembly: Assembly) -> bool:
    weights = sum(byte_count(each.shape, each.dtype) for each in assembly.constants.values())
    return weights + assembly.graph.ByteSize() <= MOST_MESSAGE_BYTES


def serialized(assembly: Assembly, data_file: BinaryIO | None = None) -> bytes:
    """The model. With a `data_file`, all but the smallest weights go there."""
    opsets = [helper.make_opsetid(*each) for each in OPSETS.items()]
    model = helper.make_model(
        assembly.graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="tfckpt"
    )
    for name, tensor in assembly.constants.items():
        stored = model.graph.initializer.add(
            name=name, dims=tensor.shape, data_type=element_type(tensor.dtype)
        )
        if tensor.dtype is dtypes.string:
            stored.string_data.extend(unwrap(tensor).flat)
        elif data_file and byte_count(tensor.shape, tensor.dtype) >= _LEAST_EXTERNAL_BYTES:
            _append(tensor, stored, data_file)
        else:
            stored.raw_data = unwrap(tensor).tobytes()
    return bytes(model.SerializeToString())


def _append(tensor: Tensor, stored: onnx.TensorProto, file: BinaryIO) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    start = file.tell()
    for chunk in tensor.chunks() if isinstance(tensor, Deferred) else [unwrap(tensor)]:
        file.write(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
    place = {"location": Path(file.name).name, "offset": start, "length": file.tell() - start}
    stored.data_location = onnx.TensorProto.EXTERNAL
    for key, value in place.items():
        stored.external_data.add(key=key, value=str(value))


def write(assembly: Assembly, path: Path) -> list[Path]:
    if fits_one_file(assembly):
        path.write_bytes(serialized(assembly))
        return [path]
    data_path = path.with_name(f"{path.name}.data")
    with data_path.open("wb") as data_file:
        path.write_bytes(serialized(assembly, data_file))
    return [path, data_path]
