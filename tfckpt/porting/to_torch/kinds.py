"""Telling a layer's kind: from its class if that is known, or else from its names and shapes."""

import re
from collections.abc import Collection
from typing import NamedTuple

from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.to_torch.modules import NoEquivalentError

_BY_CLASS = {
    r"Dense": "dense",
    r"Embedding": "embedding",
    r"Conv\dD": "conv",
    r"Conv\dDTranspose": "conv_transpose",
    r"DepthwiseConv\dD": "depthwise_conv",
    r"SeparableConv\dD": "separable_conv",
    r"(Sync)?BatchNormalization": "batch_norm",
    r"LayerNormalization": "layer_norm",
    r"(Group|Instance)Normalization": "group_norm",
    r"PReLU": "prelu",
    r"MultiHeadAttention": "attention",
    r"LSTM(Cell)?": "lstm",
    r"GRU(Cell)?": "gru",
    r"SimpleRNN(Cell)?": "rnn",
    r"BasicLSTMCell": "tf1_lstm",
}

TF1_GRU = "tf.nn.rnn_cell.GRUCell"
_WITHOUT_EQUIVALENT = re.compile(r"einsum_?dense|locally_?connected|conv_?lstm", re.IGNORECASE)
_TF1_CELL = re.compile(r"(basic_?rnn_?|(?P<lstm>lstm)\w*)cell", re.IGNORECASE)
_IN_RNN = re.compile(r"(^|/)(\w*rnn(_\d+)?|fw|bw|cell_?\d+)/[^/]+$", re.IGNORECASE)
_TRANSPOSED = re.compile(r"transpose|deconv|conv\dd_?t(_|$)", re.IGNORECASE)
_DEPTHWISE_CONV = re.compile(r"depthwise_conv\dd")
_PLAIN_CONV = re.compile(r"conv(\dd)?(_\d+)?", re.IGNORECASE)


class Verdict(NamedTuple):
    kind: str
    doubt: str = ""  # The other kinds that it could be.


def kind_of(layer: Layer, spellings: Collection[str]) -> Verdict:
    """`spellings` are the roles of its weights as they are stored."""
    if _WITHOUT_EQUIVALENT.match(layer.class_name or "".join(layer.scope[-1:])):
        raise NoEquivalentError(f"PyTorch has no layer like {layer.class_name or layer.scope[-1]}")
    if layer.class_name == TF1_GRU:
        raise NoEquivalentError(
            "TF1's GRUCell resets before it multiplies, and nn.GRU after, so no weights make "
            "them agree"
        )
    known = (kind for name, kind in _BY_CLASS.items() if re.fullmatch(name, layer.class_name))
    by_class = next(known, None)
    # A graph shows only an op: the same one serves in a separable convolution, or in a cell.
    is_cell = by_class == "dense" and _TF1_CELL.search(_hints(layer))
    if by_class and "pointwise_kernel" not in layer.weights and not is_cell:
        return Verdict(by_class)
    verdict = _by_weights(layer, spellings)
    if layer.class_name and not by_class:
        return Verdict(verdict.kind, f"its class, {layer.class_name}, may compute something else")
    return verdict


def _by_weights(layer: Layer, spellings: Collection[str]) -> Verdict:
    roles = layer.weights.keys()
    if "recurrent_kernel" in roles:
        return _keras_cell(layer)
    if "depthwise_kernel" in roles:
        return Verdict("separable_conv" if "pointwise_kernel" in roles else "depthwise_conv")
    if "moving_variance" in roles:
        return Verdict("batch_norm")
    if roles <= {"gamma", "beta"}:
        return _norm(layer)
    if "embeddings" in roles or _is_lone_table(layer):
        return Verdict("embedding")
    if roles == {"alpha"} and re.search("p_?re_?lu", _hints(layer), re.IGNORECASE):
        return Verdict("prelu")
    rank = len(layer.weights["kernel"].shape) if "kernel" in roles else 0
    if rank == 2:
        return _matrix(layer, spellings)
    if 3 <= rank <= 5:
        return _convolution(layer)
    raise NoEquivalentError("its variables fit no layer that PyTorch has")


def _hints(layer: Layer) -> str:
    """Its own name and its attribute's: unless the user chose them, they tell its class."""
    return " ".join([*layer.scope[-1:], layer.name.rpartition("/")[2]])


def _is_lone_table(layer: Layer) -> bool:
    """A matrix such as `embedding/table`: alone in a scope named so, and not named as a kernel."""
    ranks = [len(weight.shape) for weight in layer.weights.values()]
    return ranks == [2] and "kernel" not in layer.weights and "embed" in _hints(layer).lower()


def _keras_cell(layer: Layer) -> Verdict:
    shape = layer.weights["recurrent_kernel"].shape
    for kind, gates in (("lstm", 4), ("gru", 3), ("rnn", 1)):
        if len(shape) == 2 and shape[1] == gates * shape[0]:
            return Verdict(kind)
    raise NoEquivalentError("PyTorch has no recurrent layer of these shapes")


def _norm(layer: Layer) -> Verdict:
    if re.search("(group|instance)_?norm", _hints(layer), re.IGNORECASE):
        return Verdict("group_norm")
    if re.search("layer_?norm", _hints(layer), re.IGNORECASE):
        return Verdict("layer_norm")
    return Verdict("layer_norm", "it could be group_norm, which has the same tensors")


def _matrix(layer: Layer, spellings: Collection[str]) -> Verdict:
    rows, columns = layer.weights["kernel"].shape
    if cell := _TF1_CELL.search(_hints(layer)):
        return Verdict("tf1_lstm" if cell["lstm"] else "tf1_rnn")
    fits_lstm = columns % 4 == 0 and rows > columns // 4 and "bias" in layer.weights
    if fits_lstm and _IN_RNN.search(layer.name) and not re.search("dense", _hints(layer)):
        return Verdict("tf1_lstm", "it could be dense")
    is_bare = "kernel" not in spellings and "bias" not in layer.weights
    if is_bare and re.search("embed", _hints(layer), re.IGNORECASE):
        return Verdict("embedding", "it could be dense")
    if {"kernel", "weights"}.isdisjoint(spellings) and (is_bare or rows == columns):
        return Verdict("dense", "hand-written code may use it as [out, in], or as an embedding")
    return Verdict("dense", "it could be embedding" if is_bare else "")


def _convolution(layer: Layer) -> Verdict:
    """The size of the bias tells the kinds apart, unless the channel counts happen to agree."""
    *_, before_last, last = layer.weights["kernel"].shape
    outputs = {"conv": last, "conv_transpose": before_last}
    if layer.may_be_depthwise or _DEPTHWISE_CONV.match("".join(layer.scope[-1:])):
        depthwise = {"depthwise_conv": before_last * last}
        outputs = depthwise | outputs if last == 1 else outputs | depthwise
    bias = layer.weights.get("bias")
    fitting = [kind for kind, size in outputs.items() if not bias or bias.shape == (size,)]
    if not fitting:
        raise NoEquivalentError("its bias fits no convolution; it may be an EinsumDense")
    named = {
        "conv_transpose": _TRANSPOSED.search(_hints(layer)),
        "depthwise_conv": re.search("depthwise", _hints(layer), re.IGNORECASE),
        "conv": _PLAIN_CONV.fullmatch("".join(layer.scope[-1:])),
    }
    if by_name := [kind for kind, found in named.items() if found and kind in fitting]:
        return Verdict(by_name[0])
    return Verdict(fitting[0], f"it could be {' or '.join(fitting[1:])}" if fitting[1:] else "")
