"""Recurrent cells, and joining the directions and depths of one RNN into one module."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfckpt.porting import spelling
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.to_torch.modules import (
    Module,
    NoEquivalentError,
    call,
    require_weights,
    setting,
    shape_of,
)
from tfckpt.porting.weights import Weight
from tfckpt_formats.errors import option

_CELL = re.compile(r"(\w*_)?cell(_\d+)?|\w+Cell")
_STACK = re.compile(r"cells|stacked_rnn_cells(_\d+)?|multi_rnn_cell|MultiRNNCell")
_DIRECTION = re.compile(r"(?P<forward>fw|FW|forward_\w+)|bw|BW|backward_\w+")


@dataclass
class Cell:
    """One direction of one depth. Its tensors are named without `_l0` and `_reverse`."""

    class_name: str
    inputs: int
    units: int
    tensors: dict[str, Weight]
    options: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Position(NamedTuple):
    """Where a cell is in the RNN that it belongs to."""

    rnn: str
    depth: int | None
    backward: bool | None

    @property
    def own_name(self) -> str:
        direction = {None: "", False: "/forward_layer", True: "/backward_layer"}[self.backward]
        return self.rnn + direction + ("" if self.depth is None else f"/{self.depth}")


def position_of(path: str) -> Position:
    """Read a path such as `rnn/fw/multi_rnn_cell/cell_1/lstm_cell`, or `lstm/cell`."""
    parts, depth, backward = path.split("/"), None, None
    if parts[1:] and _CELL.fullmatch(parts[-1]) and not _STACK.fullmatch(parts[-2]):
        parts.pop()
    numbered = re.fullmatch(r"(?:cell_?)?(\d{1,4})", parts[-1], re.IGNORECASE)
    if numbered and parts[2:] and _STACK.fullmatch(parts[-2]):
        depth, parts = int(numbered[1]), parts[:-2]
        if parts[1:] and parts[-1] == "cell":
            parts.pop()
    if parts[1:] and (direction := _DIRECTION.fullmatch(parts[-1])):
        backward, parts = not direction["forward"], parts[:-1]
    return Position("/".join(parts), depth, backward)


def joined(cells: Sequence[tuple[Position, Cell]]) -> dict[str, Module]:
    """One module for the cells of an RNN or, if PyTorch's cannot be built so, one for each."""
    first, places = cells[0][1], {(position.depth, position.backward) for position, _ in cells}
    is_stack = places == {(depth, None) for depth in range(len(cells))}
    is_pair = len(cells) == 2 and places == {(None, False), (None, True)}
    kinds = {(cell.class_name, cell.units, *cell.options.items()) for _, cell in cells}
    if len(kinds) > 1 or not (is_stack or is_pair):
        return {position.own_name: _single(position, cell) for position, cell in cells}
    tensors = {
        f"{name}_l{position.depth or 0}{'_reverse' if position.backward else ''}": weight
        for position, cell in sorted(cells, key=lambda placed: placed[0][1:])
        for name, weight in cell.tensors.items()
    }
    inputs = next(cell.inputs for position, cell in cells if not position.depth)
    shape = {"num_layers": len(cells)} if is_stack else {"bidirectional": True}
    notes = [note for position, cell in cells if not position.backward for note in cell.notes]
    return {cells[0][0].rnn: Module(_call(first, inputs, **shape), tensors, notes)}


def _single(position: Position, cell: Cell) -> Module:
    tensors = {f"{name}_l0": weight for name, weight in cell.tensors.items()}
    reverse = ["it is the backward direction: flip its input in time, and its output back."]
    notes = reverse if position.backward else []
    return Module(_call(cell, cell.inputs), tensors, notes + cell.notes)


def _call(cell: Cell, inputs: int, **shape: object) -> str:
    return call(cell.class_name, inputs, cell.units, **cell.options, **shape, batch_first=True)


def lstm(layer: Layer) -> Cell:
    return _keras_cell(layer, "LSTM", gates=4)


def rnn(layer: Layer) -> Cell:
    return _keras_cell(layer, "RNN", gates=1)


def gru(layer: Layer) -> Cell:
    bias = layer.weights.get("bias")
    resets_after = len(bias.shape) == 2 if bias else setting(layer, "reset_after", bool)
    if resets_after is None:
        remedy = option(
            "--set reset_after=true", 'settings={"reset_after": True} (--set reset_after=true)'
        )
        raise NoEquivalentError(
            "a GRU without biases does not show whether it has reset_after=True, which nn.GRU "
            f"needs. If it has, add {remedy}"
        )
    if not resets_after:
        raise NoEquivalentError(
            "a GRU with reset_after=False has another formula than nn.GRU, so no weights make "
            "them agree"
        )
    cell = _keras_cell(layer, "GRU", gates=3)
    # Keras orders the gates update, reset, new; PyTorch starts with reset.
    cell.tensors = {name: _gates(weight, 1, 0, 2) for name, weight in cell.tensors.items()}
    return cell


def _keras_cell(layer: Layer, class_name: str, gates: int) -> Cell:
    inputs, units = shape_of(layer, "kernel", 2)[0], shape_of(layer, "recurrent_kernel", 2)[0]
    width, stored = gates * units, layer.weights
    required = {"kernel": (inputs, width), "recurrent_kernel": (units, width)}
    require_weights(layer, {**required}, {"bias": (2, width) if class_name == "GRU" else (width,)})
    tensors = {
        "weight_ih": stored["kernel"].transposed(),
        "weight_hh": stored["recurrent_kernel"].transposed(),
    }
    if class_name == "GRU" and "bias" in stored:
        rows = stored["bias"].reshaped(2 * width).split([width, width])
        tensors |= {"bias_ih": rows[0], "bias_hh": rows[1]}
    elif "bias" in stored:
        tensors |= _biases(stored["bias"])
    return _configured(layer, Cell(class_name, inputs, units, tensors))


def tf1_lstm(layer: Layer) -> Cell:
    """BasicLSTMCell and LSTMCell: one kernel for input and state, with the gates i, j, f, o."""
    rows, width = shape_of(layer, "kernel", 2)
    units, projection = width // 4, layer.weights.get("projection")
    state = shape_of(layer, "projection", 2)[1] if projection else units
    required = {"kernel": (rows, 4 * units), "bias": (4 * units,)}
    require_weights(layer, {**required}, {"projection": (units, state)})
    forget_bias, notes = setting(layer, "forget_bias", float, int), []
    if forget_bias is None:
        forget_bias = 0.0 if "cudnn_compatible" in layer.name else 1.0
        notes.append(
            f"forget_bias is not stored, and the default of {forget_bias} was added to the bias. "
            f"Give another as in {spelling.setting('forget_bias', '0')}."
        )
    bias = _gates(layer.weights["bias"], 0, 2, 1, 3)
    bias = bias.added([0, forget_bias, 0, 0], change=f"add forget_bias {forget_bias:g}")
    kernels = _input_and_state(layer, state)
    tensors = {name: _gates(weight, 0, 2, 1, 3) for name, weight in kernels.items()} | _biases(bias)
    cell = Cell("LSTM", rows - state, units, tensors, notes=notes)
    if projection:
        cell.tensors["weight_hr"], cell.options["proj_size"] = projection.transposed(), state
    return _configured(layer, cell)


def tf1_rnn(layer: Layer) -> Cell:
    rows, units = shape_of(layer, "kernel", 2)
    require_weights(layer, {"kernel": (rows, units), "bias": (units,)}, {})
    tensors = _input_and_state(layer, units) | _biases(layer.weights["bias"])
    return _configured(layer, Cell("RNN", rows - units, units, tensors))


def _input_and_state(layer: Layer, state: int) -> dict[str, Weight]:
    kernel = layer.weights["kernel"]
    if kernel.shape[0] <= state:
        raise NoEquivalentError("its kernel has too few rows for both an input and a state")
    of_input, of_state = kernel.split([kernel.shape[0] - state, state])
    return {"weight_ih": of_input.transposed(), "weight_hh": of_state.transposed()}


def _biases(bias: Weight) -> dict[str, Weight]:
    return {"bias_ih": bias, "bias_hh": Weight.filled(bias.tensor.dtype, bias.shape, 0)}


def _gates(weight: Weight, *order: int) -> Weight:
    return weight.reordered(order, change="reorder gates")


def _configured(layer: Layer, cell: Cell) -> Cell:
    """Refuse the activations that PyTorch lacks, and note what the wrapper must do."""
    config = layer.config
    allowed = {"activation": ["tanh"], "recurrent_activation": ["sigmoid"]}
    if cell.class_name == "RNN":
        allowed = {"activation": ["tanh", "relu"]}
        cell.options["nonlinearity"] = "relu" if config.get("activation") == "relu" else None
    for key, names in allowed.items():
        if config.get(key, names[0]) not in names:
            raise NoEquivalentError(
                f"its {key} is {config[key]!r}, and nn.{cell.class_name} has only "
                f"{' and '.join(names)}"
            )
    cell.options["bias"] = None if "bias_ih" in cell.tensors else False
    if "activation" not in config:
        cell.notes.append("activations are not stored, and are taken to be the defaults.")
    if "recurrent_kernel" in layer.weights and "recurrent_activation" in allowed.keys() - config:
        cell.notes.append("Keras before TensorFlow 2 gated with hard_sigmoid, which PyTorch lacks.")
    if config.get("go_backwards") and not position_of(layer.name).backward:
        cell.notes.append("it has go_backwards=True: flip its input in time.")
    if (merge := config.get("merge_mode", "concat")) != "concat":
        cell.notes.append(f"its merge_mode is {merge!r}; PyTorch concatenates the directions.")
    return cell
