"""What a node's name says about it."""

from __future__ import annotations

import re

from tfckpt_formats.graphs.structure import Node

_OUTPUTS = re.compile(
    r"out(put)?s?|pred\w*|logits?|prob(s|a|as|abilit\w+)?|scores?|y|yhat|hypothesis|results?|final"
    r"|inference|softmax|actions?|policy|pi|q|values?|decoded|recon\w*|generated|embeddings"
    r"|detections?|class(es)?|box(es)?"
)
_MEASURES = re.compile(r"loss(es)?|cost|accuracy|error|metrics?|summar\w+|correct|psnr")
_SECOND_NETWORKS = re.compile(r"targ(et)?|old|oldpi")  # A reinforcement learner's lagging copy.
# What TensorFlow calls a node, where that is not the name of its op.
_USUAL = re.compile(
    r"truediv|div|concat|stack|unstack|tensordot|convolution|clipbyvalue|depthwise|x|tensor|input"
    r"|to(float|double|int)|stridedslice|convdtranspose|matmul|mean|variance"
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def own_words(node: Node) -> list[str]:
    return words_of(node.name.rpartition("/")[2])


def has_own_name(node: Node) -> bool:
    """Whether its author named it."""
    own, op = "".join(own_words(node)), "".join(words_of(node.op))
    return not _USUAL.fullmatch(own) and (len(own) < 3 or not op.startswith(own))


def says_output(node: Node) -> bool:
    return has_own_name(node) and any(map(_OUTPUTS.fullmatch, own_words(node)))


def says_measure(node: Node) -> bool:
    return any(map(_MEASURES.fullmatch, words_of(node.name)))


def says_second_network(node: Node) -> bool:
    return any(map(_SECOND_NETWORKS.fullmatch, words_of(node.name)))
