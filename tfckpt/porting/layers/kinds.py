"""Telling a layer's kind: from its class if that is known, or else from its names and shapes."""

import re
from collections.abc import Collection
from typing import NamedTuple

from tfckpt.porting.layers.listing import ROLES, joined
from tfckpt.porting.layers.tree import Doubt, Layer
from tfckpt_formats.core.object_graph import VARIABLE_VALUE

_AFFINE = ("gamma", "beta")
_KERAS_CELL = ("kernel", "recurrent_kernel", "bias")
# The roles of each kind's weights. Their layouts are Keras's.
KINDS: dict[str, tuple[str, ...]] = {
    # [in, out], or [out, in] if its config has `transposed`. After a flatten, see flattening.py.
    "dense": ("kernel", "bias"),
    "embedding": ("embeddings",),  # [ids, width]
    "conv": ("kernel", "bias"),  # [*size, in / groups, out]
    "conv_transpose": ("kernel", "bias"),  # [*size, out, in]
    "depthwise_conv": ("depthwise_kernel", "bias"),  # [*size, in, multiplier]
    "separable_conv": ("depthwise_kernel", "pointwise_kernel", "bias"),
    "batch_norm": (*_AFFINE, "moving_mean", "moving_variance"),
    "layer_norm": _AFFINE,
    "group_norm": _AFFINE,
    "rms_norm": ("gamma",),
    "prelu": ("alpha",),
    # [in, heads, depth], and [heads, depth, out] for the output.
    "attention": tuple(
        f"{part}/{role}"
        for part in ("query", "key", "value", "output")
        for role in ("kernel", "bias")
    ),
    "lstm": _KERAS_CELL,  # [in, gates] and [units, gates], with the gates i, f, c, o.
    "gru": _KERAS_CELL,  # The gates z, r, h.
    "rnn": _KERAS_CELL,
    "tf1_lstm": ("kernel", "bias", "projection"),  # [in + state, gates], with the gates i, c, f, o.
    "tf1_rnn": ("kernel", "bias"),  # [in + units, units]
    "parameter": (),  # Variables of no known layer, to be copied from `Layer.stored`.
}
CELLS = ("lstm", "gru", "rnn", "tf1_lstm", "tf1_rnn")
NORMS = ("batch_norm", "layer_norm", "group_norm", "rms_norm")
CONVOLUTIONS = ("conv", "conv_transpose", "depthwise_conv", "separable_conv")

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
    r"RMSNormalization": "rms_norm",
    r"Normalization": "parameter",
}
_WITHOUT_EQUIVALENT = re.compile(r"einsum_?dense|locally_?connected|conv_?lstm", re.IGNORECASE)
_TF1_CELL = re.compile(r"(basic_?rnn_?|(?P<lstm>lstm)\w*)cell", re.IGNORECASE)
_IN_RNN = re.compile(r"(^|/)(\w*rnn(_\d+)?|fw|bw|cell_?\d+)/[^/]+$", re.IGNORECASE)
_TRANSPOSED = re.compile(r"transpose|deconv|conv\dd_?t(_|$)", re.IGNORECASE)
_DEPTHWISE_CONV = re.compile(r"depthwise_conv\dd")
_PLAIN_CONV = re.compile(r"conv(\dd)?(_\d+)?", re.IGNORECASE)


class _Verdict(NamedTuple):
    kind: str = ""
    doubt: Doubt | None = None
    refusal: str = ""


def identify(layer: Layer) -> None:
    """Give a layer its kind and roles, or a refusal. With neither, it is no single layer."""
    spellings = list(layer.weights)
    layer.stored = layer.stored or {
        _path(layer, role): weight for role, weight in layer.weights.items()
    }
    roles = {ROLES.get(role, role): weight for role, weight in layer.weights.items()}
    if len(roles) == len(spellings):
        layer.weights = roles
    kind, layer.doubt, layer.refusal = _verdict(layer, spellings)
    become(layer, kind)
    if kind and kind not in CELLS and not kind_by_class(layer) and not _is_complete(layer):
        layer.kind, layer.doubt = "", None


def become(layer: Layer, kind: str) -> None:
    """Set a layer's kind, and call its one kernel or table as that kind does."""
    layer.kind = kind
    kernels = [role for role, weight in layer.weights.items() if len(weight.shape) > 1]
    if len(kernels) == 1 and kind in ("dense", "embedding", *CONVOLUTIONS):
        layer.weights = {
            KINDS[kind][0] if role in kernels else role: weight
            for role, weight in layer.weights.items()
        }


def kind_by_class(layer: Layer) -> str:
    known = (kind for name, kind in _BY_CLASS.items() if re.fullmatch(name, layer.class_name))
    return next(known, "")


def _path(layer: Layer, role: str) -> str:
    if role == "embeddings" and layer.weights[role].keys == (layer.name,):
        return layer.name  # A variable such as `word_embeddings` is a layer of that name.
    if role.endswith(VARIABLE_VALUE):  # Another variable has its name, so it goes by its key.
        return role.removesuffix(VARIABLE_VALUE)
    return joined(layer.name, role)


def _is_complete(layer: Layer) -> bool:
    """Whether its kind has a place for each of its weights."""
    weights = layer.weights
    if not all(w.tensor.dtype.is_floating and w.shape for w in weights.values()):
        return False
    bias = weights.get("bias")
    if layer.kind == "dense" and bias and bias.shape != weights["kernel"].shape[1:]:
        return False
    return weights.keys() <= set(KINDS[layer.kind])


def _verdict(layer: Layer, spellings: Collection[str]) -> _Verdict:
    kernel = layer.weights.get("kernel")
    if _WITHOUT_EQUIVALENT.match(name := layer.class_name or "".join(layer.scope[-1:])):
        if name.lower().startswith("einsum") and kernel and len(kernel.shape) == 2:
            return _Verdict("dense", Doubt("an EinsumDense may have another equation", "parameter"))
        return _Verdict(refusal=f"PyTorch has no layer like {name}")
    if by_class := kind_by_class(layer):
        return _Verdict(by_class)
    verdict = _by_weights(layer, spellings)
    if layer.class_name and verdict.kind:
        reason = f"its class, {layer.class_name}, may compute something else"
        return verdict._replace(doubt=Doubt(reason, "parameter"))
    return verdict


def _could_be(*kinds: str) -> Doubt | None:
    return Doubt(f"it could be {' or '.join(kinds)}", kinds[0]) if kinds else None


def _by_weights(layer: Layer, spellings: Collection[str]) -> _Verdict:
    roles = layer.weights.keys()
    if "recurrent_kernel" in roles:
        return _keras_cell(layer)
    if "depthwise_kernel" in roles:
        return _Verdict("separable_conv" if "pointwise_kernel" in roles else "depthwise_conv")
    if "moving_variance" in roles:
        return _Verdict("batch_norm")
    if roles <= {"gamma", "beta"}:
        return _norm(layer)
    if "embeddings" in roles or _is_lone_table(layer):
        return _Verdict("embedding")
    if roles == {"alpha"} and re.search("p_?re_?lu", _hints(layer), re.IGNORECASE):
        return _Verdict("prelu")
    rank = len(layer.weights["kernel"].shape) if "kernel" in roles else 0
    if rank == 2:
        return _matrix(layer, spellings)
    if 3 <= rank <= 5:
        return _convolution(layer, spellings)
    return _Verdict()


def _hints(layer: Layer) -> str:
    """Its own name and its attribute's: unless the user chose them, they tell its class."""
    return " ".join([*layer.scope[-1:], layer.name.rpartition("/")[2]])


def _is_lone_table(layer: Layer) -> bool:
    """A matrix such as `embedding/table`: alone in a scope named so, and not named as a kernel."""
    ranks = [len(weight.shape) for weight in layer.weights.values()]
    return ranks == [2] and "kernel" not in layer.weights and "embed" in _hints(layer).lower()


def _keras_cell(layer: Layer) -> _Verdict:
    shape = layer.weights["recurrent_kernel"].shape
    for kind, gates in (("lstm", 4), ("gru", 3), ("rnn", 1)):
        if len(shape) == 2 and shape[1] == gates * shape[0]:
            return _Verdict(kind)
    return _Verdict(refusal="PyTorch has no recurrent layer of these shapes")


def _norm(layer: Layer) -> _Verdict:
    if re.search("(group|instance)_?norm", _hints(layer), re.IGNORECASE):
        return _Verdict("group_norm")
    if re.search("layer_?norm", _hints(layer), re.IGNORECASE):
        return _Verdict("layer_norm")
    return _Verdict("layer_norm", _could_be("group_norm"))


def _matrix(layer: Layer, spellings: Collection[str]) -> _Verdict:
    rows, columns = layer.weights["kernel"].shape
    if cell := _TF1_CELL.search(_hints(layer)):
        return _Verdict("tf1_lstm" if cell["lstm"] else "tf1_rnn")
    fits_lstm = columns % 4 == 0 and rows > columns // 4 and "bias" in layer.weights
    is_dense = re.search("dense|fully_connected|gates|candidate", _hints(layer))
    if fits_lstm and _IN_RNN.search(layer.name) and not is_dense:
        return _Verdict("tf1_lstm", _could_be("dense"))
    is_bare = "kernel" not in spellings and "bias" not in layer.weights
    if is_bare and re.search("embed", _hints(layer), re.IGNORECASE):
        return _Verdict("embedding", _could_be("dense"))
    if {"kernel", "weights"}.isdisjoint(spellings) and (is_bare or rows == columns):
        reason = "hand-written code may use it as [out, in], or as an embedding"
        return _Verdict("dense", Doubt(reason, "embedding" if is_bare else "parameter"))
    return _Verdict("dense", _could_be("embedding") if is_bare else None)


def _convolution(layer: Layer, spellings: Collection[str]) -> _Verdict:
    """The size of the bias tells the kinds apart, unless the channel counts happen to agree."""
    *_, before_last, last = layer.weights["kernel"].shape
    outputs = {"conv": last, "conv_transpose": before_last}
    if layer.may_be_depthwise or _DEPTHWISE_CONV.match("".join(layer.scope[-1:])):
        depthwise = {"depthwise_conv": before_last * last}
        outputs = depthwise | outputs if last == 1 else outputs | depthwise
    bias = layer.weights.get("bias")
    fitting = [kind for kind, size in outputs.items() if not bias or bias.shape == (size,)]
    if not fitting:
        refusal = "its bias fits no convolution; it may be an EinsumDense"
        return _Verdict(refusal=refusal if "kernel" in spellings else "")
    named = {
        "conv_transpose": _TRANSPOSED.search(_hints(layer)),
        "depthwise_conv": re.search("depthwise", _hints(layer), re.IGNORECASE),
        "conv": _PLAIN_CONV.fullmatch("".join(layer.scope[-1:])),
    }
    if by_name := [kind for kind, found in named.items() if found and kind in fitting]:
        return _Verdict(by_name[0])
    return _Verdict(fitting[0], _could_be(*fitting[1:]))
