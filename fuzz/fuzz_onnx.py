"""An ONNX model: initializers in each spelling, external data, and quantization."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from scaffolding import scratch, use_converted


def seeds():
    outside = TensorProto(name="x", dims=[2], data_type=TensorProto.FLOAT, data_location=1)
    outside.external_data.add(key="location", value="weights")
    tensors = [
        numpy_helper.from_array(np.int8([[1, 2], [3, 4]]), "q"),
        helper.make_tensor("s", TensorProto.FLOAT, [2], [0.5, 2]),
        helper.make_tensor("i", TensorProto.INT64, [2], [-1, 300]),
        helper.make_tensor("t", TensorProto.STRING, [1], [b"hi"]),
        outside,
    ]
    inner = helper.make_graph([], "inner", [], [], tensors[2:3])
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s"], ["w"], axis=0),
        helper.make_node("If", ["c"], ["y"], then_branch=inner),
    ]
    values = helper.make_tensor("few", TensorProto.FLOAT, [2], [1, 2])
    sparse = helper.make_sparse_tensor(values, helper.make_tensor("", 7, [2], [0, 3]), [4])
    graph = helper.make_graph(nodes, "g", [], [], tensors, sparse_initializer=[sparse])
    yield helper.make_model(graph).SerializeToString()


def exercise(data):
    scratch("weights").write_bytes(bytes(8))
    scratch("model.onnx").write_bytes(data)
    use_converted(scratch("model.onnx"))
