"""The fused LSTM and GRU cells of TF1's contrib.rnn, spelled out in plainer ops."""

from typing import Any

from tfckpt.eager.core.dispatch import execute
from tfckpt.eager.core.tensor import Tensor
from tfckpt.eager.opdef.registry import FLOAT, define
from tfckpt.eager.opdef.specs import Shape, TensorSpec
from tfckpt.eager.ops.common.derivatives import run
from tfckpt.eager.ops.common.shape_rules import merge, ranked

_LSTM = "x: T, cs_prev: T, h_prev: T, w: T, wci: T, wcf: T, wco: T, b: T)"
_LSTM += " -> i: T, cs: T, f: T, o: T, ci: T, co: T, h: T"


def _dense(x: Tensor, h: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    return run("BiasAdd", run("MatMul", run("ConcatV2", [x, h], 1), kernel), bias)


def lstm_step(
    inputs: tuple[Tensor, ...], order: str, forget_bias: float, clip: float, peep: bool
) -> tuple[Tensor, ...]:
    """One step. `order` is that of the input, cell, forget and output gates in the kernel."""
    x, state, h, kernel, peep_in, peep_forget, peep_out, bias = inputs
    gates = dict(
        zip(order, execute("Split", 1, _dense(x, h, kernel, bias), num_split=4), strict=True)
    )

    def gate(total: Tensor, seen: Tensor, weights: Tensor) -> Tensor:
        return run("Sigmoid", total + seen * weights if peep else total)

    admit = gate(gates["i"], state, peep_in)
    keep = gate(gates["f"] + forget_bias, state, peep_forget)
    candidate = run("Tanh", gates["c"])
    state = candidate * admit + state * keep
    if clip > 0:
        state = run("ClipByValue", state, -clip, clip)
    emit, squashed = gate(gates["o"], state, peep_out), run("Tanh", state)
    return admit, state, keep, emit, candidate, squashed, squashed * emit


def _state_shape(x: Shape, state: TensorSpec, bias: TensorSpec, gates: int) -> Any:
    (width,) = ranked(bias.shape, 1, "the bias")
    return merge(state.shape, (ranked(x, 2, "a step of x")[0], width and width // gates))


@define(
    f"LSTMBlockCell({_LSTM}",
    T=FLOAT,
    shape=lambda x, state, *others: [_state_shape(x.shape, state, others[-1], 4)] * 7,
    composite=True,
)
def _lstm_cell(
    *inputs: Tensor, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> tuple[Tensor, ...]:
    return lstm_step(inputs, "icfo", forget_bias, cell_clip, use_peephole)


def _lstm_sequence(inputs: tuple[Tensor, ...], *options: Any) -> tuple[Tensor, ...]:
    length, x, state, h, *weights = inputs
    if x.shape is None or x.shape[0] is None:
        raise ValueError("the number of steps must be known")
    rows, used = execute("Unpack", x, num=x.shape[0]), int(length.numpy())
    if not 0 <= used <= len(rows):
        raise ValueError(f"seq_len_max must be from 0 to {len(rows)}, not {used}")
    steps = []
    for row in rows[:used]:
        steps.append(lstm_step((row, state, h, *weights), *options))
        state, h = steps[-1][1], steps[-1][-1]
    steps += [(run("ZerosLike", state),) * 7] * (len(rows) - used)
    return tuple(run("Pack", list(series)) for series in zip(*steps, strict=True))


def _sequence_shape(
    length: TensorSpec, x: TensorSpec, state: TensorSpec, *others: TensorSpec
) -> list[Shape]:
    dims = ranked(x.shape, 3, "x")
    return [(dims[0], *_state_shape(dims[1:], state, others[-1], 4))] * 7


@define(f"BlockLSTM(seq_len_max: int64, {_LSTM}", T=FLOAT, shape=_sequence_shape, composite=True)
def _lstm(
    *inputs: Tensor, forget_bias: float = 1.0, cell_clip: float = 3.0, use_peephole: bool = False
) -> tuple[Tensor, ...]:
    return _lstm_sequence(inputs, "icfo", forget_bias, cell_clip, use_peephole)


@define(f"BlockLSTMV2(seq_len_max: int64, {_LSTM}", T=FLOAT, shape=_sequence_shape, composite=True)
def _lstm_v2(
    *inputs: Tensor, cell_clip: float = 0.0, use_peephole: bool = False
) -> tuple[Tensor, ...]:
    return _lstm_sequence(inputs, "ifco", 0.0, cell_clip, use_peephole)


@define(
    "GRUBlockCell(x: T, h_prev: T, w_ru: T, w_c: T, b_ru: T, b_c: T) -> r: T, u: T, c: T, h: T",
    T=FLOAT,
    shape=lambda x, state, *others: [_state_shape(x.shape, state, others[-1], 1)] * 4,
    composite=True,
)
def _gru_cell(
    x: Tensor, h: Tensor, gate_kernel: Tensor, kernel: Tensor, gate_bias: Tensor, bias: Tensor
) -> tuple[Tensor, ...]:
    gates = run("Sigmoid", _dense(x, h, gate_kernel, gate_bias))
    reset, update = execute("Split", 1, gates, num_split=2)
    candidate = run("Tanh", _dense(x, h * reset, kernel, bias))
    return reset, update, candidate, update * (h - candidate) + candidate
