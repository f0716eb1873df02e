"""Fused recurrent layers, and greedy CTC decoding. Single cells are composite ops already."""

from functools import partial
from typing import Any

from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.export.onnx.control import Values, loop
from tfckpt.eager.export.onnx.converters.table import converts
from tfckpt.eager.export.onnx.layouts import transposed
from tfckpt.eager.export.onnx.shorthand import arange, dim, joined, long, segment_count, take, where
from tfckpt.eager.export.onnx.tensor_lists import TensorList
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.nn.recurrence import lstm_step


def _lstm(order: str, steps: Tensor, x: Tensor, *inputs: Tensor, **attrs: Any) -> list[Tensor]:
    state, h, *weights = inputs
    options = attrs.get("forget_bias", 0.0), attrs["cell_clip"], attrs["use_peephole"]

    def step(values: Values) -> Values:
        turn, state, h, *series = values
        results = lstm_step((take(x, turn), state, h, *weights), order, *options)
        series = [a.with_item(turn, b, grows=False) for a, b in zip(series, results, strict=True)]
        return turn + 1, results[1], results[-1], *series

    blank = [TensorList(x.dtype, state.shape, dim(x, 0)) for _ in range(7)]
    final = loop([long(0), state, h, *blank], lambda values: values[0] < steps, step)
    return [run("TensorListStack", each, -1, element_dtype=x.dtype) for each in final[3:]]


converts("BlockLSTM")(partial(_lstm, "icfo"))
converts("BlockLSTMV2")(partial(_lstm, "ifco"))


@converts("CTCGreedyDecoder")
def _decode_greedily(
    logits: Tensor, lengths: Tensor, *, merge_repeated: bool, blank_index: int
) -> list[Tensor]:
    logits = transposed(logits, [1, 0, 2])
    labels, is_used = run("ArgMax", logits, 2), arange(dim(logits, 1)) < long(lengths)[:, None]
    is_kept = is_used & (labels != blank_index % dim(logits, 2))
    if merge_repeated:
        is_kept &= labels != run("PadV2", labels, [[0, 0], [1, 0]], long(-1))[:, :-1]
    kept = run("Where", is_kept)
    columns = run("GatherNd", run("Cumsum", long(is_kept), 1, exclusive=True), kept)
    return [
        run("Pack", [kept[:, 0], columns], axis=1),
        run("GatherNd", labels, kept),
        joined(dim(logits, 0), segment_count(columns)),
        -run("Sum", where(is_used, run("Max", logits, 2), 0), 1, keep_dims=True),
    ]
