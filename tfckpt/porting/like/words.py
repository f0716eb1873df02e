"""What a layer's name says, in a form that is the same across frameworks and habits."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_SYNONYMS = {
    "attention": "attn att mha",
    "backward": "bw bwd reverse",
    "bias": "biases b",
    "conv": "convolution",
    "decoder": "dec",
    "embedding": "embed embeddings emb embeds",
    "encoder": "enc",
    "forward": "fw fwd",
    "key": "k wk keys",
    "layer": "layers",
    "norm": "normalization ln bn layernorm batchnorm",
    "output": "o wo out outputs",
    "position": "pos positional",
    "query": "q wq queries",
    "value": "v wv values",
}
_SPELLINGS = {spelling: word for word, others in _SYNONYMS.items() for spelling in others.split()}
# These tell a class or a container, which the shapes have told already.
_EMPTY = re.compile(
    "batch|bidirectional|cell|conv|d|dense|fc|functional|kernel|layer|linear|model|module|net|norm"
    "|proj|sequential|weights?|with"
)
_PARTS = ("forward", "backward", "query", "key", "value")


def words(name: str) -> tuple[str, ...]:
    return tuple(_SPELLINGS.get(word, word) for word in map(str.lower, _WORD.findall(name)))


def telling_words(name: str) -> frozenset[str]:
    return frozenset(word for word in words(name) if not _EMPTY.fullmatch(word))


def numbers(name: str) -> tuple[tuple[int, ...], ...]:
    """By the parts of a path, so that `dense/a` comes before `dense_1/a`."""
    parts = re.split(r"[./]", name)
    return tuple(tuple(map(int, re.findall(r"\d{1,18}", part))) for part in parts)


def spelling(name: str) -> tuple[object, ...]:
    """Equal for `layer_0/Dense` and `layers.0.dense`."""
    return words(name), tuple(number for part in numbers(name) for number in part)


def part_of(name: str) -> str:
    """The direction of a recurrent layer or the part of attention, if its name tells one."""
    return next((word for word in reversed(words(name)) if word in _PARTS), "")
