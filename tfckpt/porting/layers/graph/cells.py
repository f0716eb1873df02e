"""Recurrent cells. Most are no op of their own, but a dense layer and the gates after it."""

import re
from collections.abc import Iterator

from tfckpt.eager.forward.records import Operand
from tfckpt.porting.layers.graph.wiring import ADDS, CONCATS, Found, Wiring, number_of

_FUSED = {"LSTMBlockCell": 3, "BlockLSTM": 4}  # The place of the kernel among the inputs.
_CLIPS = ("ClipByValue", "Minimum", "Maximum", "Relu6")


def recognize_cell(wiring: Wiring, dense: Found, result: Operand) -> bool:
    """Make a dense layer a `tf1_lstm` if it takes an input and a state, and gives their gates."""
    split = wiring.only_user(result, ("Split",))
    concat = wiring.maker(dense.step.inputs[0], CONCATS)
    if not (split and concat and "bias" in dense.keys) or dense.config["transposed"]:
        return False
    if len(split.outputs) != 4 or not (gated := _gated(wiring, *split.outputs)):
        return False
    hidden, forget_bias = gated
    product = wiring.only_user(hidden, ("MatMul",))
    projection = product and wiring.view(product.inputs[-1])
    if projection and "projection" not in projection.key:
        projection = None
    state = (projection.weight.shape[-1] if projection else dense.weights["bias"].shape[0] // 4,)
    widths = [(each.shape or ())[-1:] for each in concat.inputs if each.shape != ()]
    # TensorFlow's cells put the state last. In code of one's own, only its width can tell.
    is_stock = re.search("lstm_?cell", dense.keys["kernel"], re.IGNORECASE)
    if not (is_stock or (widths[-1:] == [state] and state not in widths[:-1])):
        return False
    if projection:
        dense.take("projection", projection, projection.weight)
    dense.kind, dense.config = "tf1_lstm", {"forget_bias": forget_bias, "activation": "tanh"}
    return True


def _gated(
    wiring: Wiring, into: Operand, new: Operand, forget: Operand, out: Operand
) -> tuple[Operand, float] | None:
    """The output and the forget bias, if these are the gates of an LSTM."""
    forget_bias: float | None = 0.0
    if adding := wiring.only_user(forget, ADDS):
        forget_bias, forget = number_of(wiring.other_input(adding, forget)), adding.outputs[0]
    added, hidden = (_through(wiring, gate, "Sigmoid", "Mul") for gate in (into, out))
    state = added and _through(wiring, added, "Add")
    if not (state and hidden) or forget_bias is None:
        return None
    squashed = (s.outputs[0] for s in wiring.users(state) if s.op == "Tanh" and s.outputs)
    is_lstm = (
        added == _through(wiring, new, "Tanh", "Mul")
        and state == _through(wiring, forget, "Sigmoid", "Mul", "Add")
        and any(hidden == _through(wiring, each, "Mul") for each in squashed)
    )
    return (hidden, forget_bias) if is_lstm else None


def _through(wiring: Wiring, operand: Operand, *ops: str) -> Operand | None:
    """The result, if the operand goes through these ops and no others."""
    for op in ops:
        if not (step := wiring.only_user(operand, ADDS if op == "Add" else (op,))):
            return None
        operand = step.outputs[0]
    return operand


def find_fused_cells(wiring: Wiring) -> Iterator[Found]:
    for step in wiring.steps:
        place, attrs = _FUSED.get(step.op, len(step.inputs)), step.attrs
        if place >= len(step.inputs) or attrs.get("use_peephole"):
            continue
        kernel, bias = wiring.view(step.inputs[place]), wiring.view(step.inputs[-1])
        if kernel and bias:
            config = {"forget_bias": attrs.get("forget_bias", 1.0), "activation": "tanh"}
            found = Found("tf1_lstm", step, config=config)
            found.take("kernel", kernel, kernel.weight)
            found.take("bias", bias, bias.weight)
            if (limit := attrs.get("cell_clip", 3.0)) > 0:
                found.notes.append(f"the graph clips the cell's state to ±{limit:g}.")
            yield found


def keras_activations(wiring: Wiring, recurrent_kernel: str, kind: str) -> dict[str, str]:
    """Those of a Keras cell, from the first functions that the state's product goes through."""
    variable = Operand(recurrent_kernel, "variable", None, None)
    functions = ("Sigmoid", "Tanh", "Relu", *_CLIPS)
    steps = wiring.after(variable, 12, lambda step: step.op not in functions and not step.bodies)
    ops = {step.op for step in steps}
    config = {}
    if len(activations := ops & {"Tanh", "Relu"}) == 1:
        config["activation"] = activations.pop().lower()
    if kind != "rnn" and ("Sigmoid" in ops or not ops.isdisjoint(_CLIPS)):
        config["recurrent_activation"] = "sigmoid" if "Sigmoid" in ops else "hard_sigmoid"
    return config
