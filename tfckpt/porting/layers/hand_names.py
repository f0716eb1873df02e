"""Layers among variables that were named by hand, such as `W_conv1` and `b_conv1`, or not at all.

This is for a checkpoint without a graph, so names and shapes are all that there is to go by.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from math import prod

from tfckpt.names.optimizer_state import EMA_SUFFIX
from tfckpt.porting.layers.kinds import identify
from tfckpt.porting.layers.naming import name_layers, parameter_layers
from tfckpt.porting.layers.tree import Doubt, Layer
from tfckpt.porting.weights import Weight
from tfckpt.support.text import natural_order

Pairs = Iterator[tuple[str, str]]  # The paths of a kernel and of its bias.

# A word or a letter of a name, wherever it stands: `fc1_weights`, `weights/fc1` or `wc1`.
_KERNEL = re.compile(r"(?i:weights?|kernels?|filters?|matrix)|(?<![A-Za-z])w(?![a-z]{5})|W")
_BIAS = re.compile(r"(?i:bias(es|s)?)|(?<![A-Za-z])b(?![a-z]{5}|eta|n(?![a-z]))|B(?![a-z]{2}|N)")
_NORM_ROLES = {
    "gamma": re.compile(r"gamma|scale|gain|^g$", re.IGNORECASE),
    "beta": re.compile(r"beta|offset|shift|^b(ias)?$", re.IGNORECASE),
    "moving_mean": re.compile(r"(moving|pop|running)?_?mean", re.IGNORECASE),
    "moving_variance": re.compile(r"(moving|pop|running)?_?var(iance|(?!iable))", re.IGNORECASE),
}
_VARIANCE = re.compile(rf"(Squeeze_1|var\w*){EMA_SUFFIX}$")
_UNNAMED = re.compile(r"(.*/)?Variable(_\d+)?")
_PAIRED = Doubt("only names and shapes put its variables together", "parameter")


def with_hand_names_paired(layers: list[Layer]) -> list[Layer]:
    """Those that have a kind or a refusal, and what the variables of the others make."""
    settled = [layer for layer in layers if layer.kind or layer.refusal]
    loose = _variables(layer for layer in layers if not (layer.kind or layer.refusal))
    # A kernel such as `weights/W` may have its bias in another scope.
    bare = _variables(each for each in settled if each.doubt and list(each.weights) == ["kernel"])
    pairing = _Pairing(loose | bare)
    made = [*pairing.norms(), *pairing.with_biases()]
    taken = _variables(made)
    settled = [layer for layer in settled if taken.keys().isdisjoint(layer.stored)]
    made += pairing.lone_layers(loose, is_all=not (settled or made))
    if not (settled or made):  # Then it is no model of layers, and copying is not porting.
        return layers
    for layer in (*settled, *made):
        pairing.add_averaged_statistics(layer)
    name_layers(made, (layer.name for layer in settled))
    taken = _variables([*settled, *made])
    rest = parameter_layers({path: loose[path] for path in loose if path not in taken})
    places = {path: place for place, path in enumerate(_variables(layers))}
    return sorted([*settled, *made, *rest], key=lambda each: places[next(iter(each.stored))])


def _variables(layers: Iterable[Layer]) -> dict[str, Weight]:
    return {path: weight for layer in layers for path, weight in layer.stored.items()}


class _Pairing:
    """Each layer that it gives takes its variables out of those that are left."""

    def __init__(self, variables: dict[str, Weight]) -> None:
        self._left = {
            path: variables[path]
            for path in sorted(variables, key=natural_order)
            if variables[path].tensor.dtype.is_floating and 1 <= len(variables[path].shape) <= 5
        }
        shapes = {path: weight.shape for path, weight in self._left.items()}
        wide = {path for path, shape in shapes.items() if sum(size > 1 for size in shape) > 1}
        widths = {shapes[path][-1] for path in wide}
        self._kernels = wide | {
            path
            for path, shape in shapes.items()
            if len(shape) == 2 and not _says_bias(path)
            # A row is a bias if some kernel has that many outputs.
            if _KERNEL.search(_leaf(path)) or shape[1] == 1 or shape[1] not in widths
        }

    def norms(self) -> Iterator[Layer]:
        groups: defaultdict[object, dict[str, str]] = defaultdict(dict)
        for path, weight in self._left.items():
            role = next((r for r, word in _NORM_ROLES.items() if word.search(_leaf(path))), None)
            if role and len(weight.shape) == 1:
                stem = _letters(_NORM_ROLES[role].sub("", _leaf(path), 1))
                group = groups[_scope(path), stem, weight.shape]
                if role not in group or _says_bias(group[role]):  # That one is a kernel's, then.
                    group[role] = path
        with_kernels = set(map(_scope, self._kernels))
        for paths in groups.values():
            statistics, beta = sum(role.startswith("moving") for role in paths), paths.get("beta")
            if beta and _says_bias(beta) and _scope(beta) in with_kernels:
                continue  # As in weight normalization, with `V`, `g` and `b`.
            if statistics != 1 and len(paths) >= (3 if statistics else 2):
                yield self._layer({role: paths[role] for role in _NORM_ROLES if role in paths})

    def add_averaged_statistics(self, norm: Layer) -> None:
        """Hand-written batch normalization keeps them with an `ExponentialMovingAverage`."""
        if norm.kind != "layer_norm":
            return
        first, weight = next(iter(norm.stored.items()))
        own = [
            path
            for path, average in self._left.items()
            if path.endswith(EMA_SUFFIX) and path.startswith(f"{_scope(first)}/")
            if average.shape == weight.shape
        ]
        roles = {"moving_variance" if _VARIANCE.search(p) else "moving_mean": p for p in own}
        if len(own) == len(roles) == 2:
            norm.weights |= {role: self._left[path] for role, path in roles.items()}
            norm.stored |= {path: self._left.pop(path) for path in own}
            norm.kind, norm.doubt = "batch_norm", None

    def with_biases(self) -> Iterator[Layer]:
        """The surest evidence goes first."""
        for pairs in (self._by_stem, self._by_number, self._by_order, self._by_size):
            for kernel, bias in list(pairs()):
                if kernel in self._left and bias in self._left and self._fits(kernel, bias):
                    yield self._layer({"kernel": kernel, "bias": bias})

    def _by_stem(self) -> Pairs:
        """`W_conv1` and `b_conv1`."""

        def stem(path: str) -> str:
            return _letters((_KERNEL if path in self._kernels else _BIAS).sub("", path))

        return self._one_to_one(_grouped(self._named(), stem))

    def _by_number(self) -> Pairs:
        """`h1` and `b1`, in one scope or in two."""
        numbered = [p for p in self._named() if _digits(p) and not _UNNAMED.fullmatch(p)]
        yield from self._one_to_one(_grouped(numbered, lambda path: (_scope(path), _digits(path))))
        yield from self._one_to_one(_grouped(numbered, _digits))

    def _by_order(self) -> Pairs:
        """`Variable_2` and `Variable_3`. Code makes each kernel and its bias, or kernels first."""
        named = set(self._named())
        scopes = _grouped((p for p in self._left if p in named or _UNNAMED.fullmatch(p)), _scope)
        yield from self._one_to_one(scopes, most=len(self._left))
        for paths in scopes:
            for (first, second), third in zip(pairwise(paths), [*paths[2:], None], strict=False):
                # A run of vectors may as well be a norm after a layer without a bias.
                is_run = third and self._left[third].shape == self._left[second].shape
                if _UNNAMED.fullmatch(second) and not is_run:
                    yield first, second

    def _by_size(self) -> Pairs:
        return self._one_to_one(
            _grouped(self._named(), lambda path: (_scope(path), self._left[path].shape[-1]))
        )

    def _named(self) -> list[str]:
        return [path for path in self._left if path in self._kernels or _says_bias(path)]

    def _one_to_one(self, groups: list[list[str]], most: int = 1) -> Pairs:
        """Of each group whose kernels and biases all fit, in their order."""
        for paths in groups:
            kernels = [path for path in paths if path in self._kernels]
            biases = [path for path in paths if path not in self._kernels]
            if len(kernels) == len(biases) <= most and all(map(self._fits, kernels, biases)):
                yield from zip(kernels, biases, strict=True)

    def _fits(self, kernel: str, bias: str) -> bool:
        is_pair = kernel in self._kernels and bias not in self._kernels
        return is_pair and prod(self._left[bias].shape) in self._left[kernel].shape[-2:]

    def lone_layers(self, among: Iterable[str], is_all: bool) -> Iterator[Layer]:
        """A matrix may be anything. It is a kernel by its name, or if they all make one chain."""
        shapes = {path: self._left[path].shape for path in among if path in self._left}
        links = list(pairwise(shapes.values()))
        is_chain = is_all and bool(links) and all(a[1:] == b[:1] and b[1:] for a, b in links)
        for path, shape in shapes.items():
            if path in self._kernels and (is_chain or _KERNEL.search(_leaf(path)) or shape[3:]):
                yield self._layer({"kernel": path})
            elif len(shape) == 1 and re.search("p_?re_?lu", path, re.IGNORECASE):
                yield self._layer({"alpha": path}, "prelu")

    def _layer(self, paths: dict[str, str], kind: str = "") -> Layer:
        """`paths` are by role."""
        stored = {path: self._left.pop(path) for path in paths.values()}
        weights = {role: stored[path] for role, path in paths.items()}
        layer = Layer(weights=weights, stored=stored, scope=[next(iter(stored))], kind=kind)
        if bias := weights.get("bias"):
            kernel, size = weights["kernel"], prod(bias.shape)
            is_column = bias.shape == (size, 1) and size == kernel.shape[0] > 1
            if len(kernel.shape) == 2 and (is_column or size != kernel.shape[1]):
                layer.kind, layer.config = "dense", {"transposed": True}
            if bias.shape != (size,):
                weights["bias"] = bias.reshaped(size)
        if not layer.kind:
            identify(layer)
        layer.doubt = layer.doubt or _PAIRED
        return layer


def _says_bias(path: str) -> bool:
    return bool(_BIAS.search(_leaf(path))) or "bias" in path.lower()


def _grouped(paths: Iterable[str], key: Callable[[str], object]) -> list[list[str]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return list(groups.values())


def _scope(path: str) -> str:
    return path.rpartition("/")[0]


def _leaf(path: str) -> str:
    return path.rpartition("/")[2]


def _digits(path: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\d+", path))


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
