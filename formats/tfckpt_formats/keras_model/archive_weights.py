"""Which of a `.keras` file's tensors belong to which layer.

    layers/dense_1/vars/0       the first variable of the second Dense in the model's `layers`
    layers/lstm/cell/vars/2     an attribute that is a layer has a folder of its name

Keras 2 had other names for some folders, and on Windows it joined them with backslashes.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tfckpt_formats.keras_model.description import KerasLayer
from tfckpt_formats.keras_model.standard_layers import roles_of

L = TypeVar("L", bound=KerasLayer)

_RENAMED = {"Model": "Functional", "SyncBatchNormalization": "BatchNormalization"}
_OLD_FOLDERS = re.compile(r"(?<![^/])_(layer_checkpoint_dependencies|\w+_dense)(?=/)")
_ATTENTION = re.compile(r"(query|key|value|output)_dense")
_VARIABLE = re.compile(r"(?:(.*)/)?vars/([^/]+)", re.DOTALL)
_TRAINING = re.compile(r"_?(optimizer|(compiled?_)?(metrics|loss)|loss_tracker)(/|$)")


def group_name(class_name: str) -> str:
    """`Conv2DTranspose` is `conv2d_transpose`, and `PReLU` is `p_re_lu`."""
    letters = re.sub(r"\W", "", _RENAMED.get(class_name, class_name))
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", letters)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", words).lower()


def group_names(class_names: Iterable[str]) -> Iterator[str]:
    """The folders of the layers in one list: `dense`, `dropout`, `dense_1`."""
    counts: Counter[str] = Counter()
    return (_next_name(class_name, counts) for class_name in class_names)


def _next_name(class_name: str, counts: Counter[str]) -> str:
    name = group_name(class_name)
    counts[name] += 1
    return f"{name}_{counts[name] - 1}" if counts[name] > 1 else name


def is_training_state(key: str) -> bool:
    return bool(_TRAINING.match(key.replace("\\", "/")))


def folders_of(model: L) -> Iterator[tuple[L, str]]:
    """A model and all in it, each with its folder. A folder ends in a slash, or is empty."""
    return _folders(model, "", set())


def _folders(layer: L, path: str, met: set[int]) -> Iterator[tuple[L, str]]:
    yield layer, path
    if layer.identity is not None:
        met.add(layer.identity)
    for attribute, part in layer.parts.items():
        yield from _folders(part, f"{path}{attribute}/", met)
    counts: Counter[str] = Counter()
    for inner in layer.layers:
        # Keras 3 counts a shared layer that it has stored already, and Keras 2 does not.
        if not inner.is_op and (inner.generation == 3 or inner.identity not in met):
            name = _next_name(inner.class_name, counts)
            yield from _folders(
                inner, f"{path}{'layers' if layer.wiring else 'cells'}/{name}/", met
            )


def share_out(model: KerasLayer, keys: Iterable[str]) -> None:
    """Give each layer its weights."""
    folders = {path: layer for layer, path in folders_of(model)}
    stored: defaultdict[KerasLayer, dict[str, str]] = defaultdict(dict)
    for key in sorted(keys, key=lambda key: (key.rpartition("/")[0], len(key), key)):
        found = _VARIABLE.fullmatch(current_spelling(key))
        if found and not is_training_state(key):
            path = f"{found[1]}/" if found[1] else ""
            owner = path
            while owner not in folders:
                owner = owner[: owner.rfind("/", 0, -1) + 1]
            stored[folders[owner]][path.removeprefix(owner) + found[2]] = key
    firsts: dict[int, KerasLayer] = {}
    for layer in model.walk():
        first = layer if layer.identity is None else firsts.setdefault(layer.identity, layer)
        if first is not layer:  # It is stored where it was met first.
            for inner, original in zip(layer.walk(), first.walk(), strict=False):
                stored[inner] = stored[original]
        layer.weights = _with_roles(layer, stored[layer])


def current_spelling(path: str) -> str:
    def current(found: re.Match[str]) -> str:
        if found[1].startswith("layer_"):
            return "layers"
        return found[1] if _ATTENTION.fullmatch(found[1]) else found[0]

    return _OLD_FOLDERS.sub(current, path.replace("\\", "/"))


def _with_roles(layer: KerasLayer, numbered: dict[str, str]) -> dict[str, str]:
    roles = roles_of(layer)
    if roles is None:
        return numbered
    counts: Counter[str] = Counter()
    weights = {}
    for role in roles:
        folder = role[: role.rfind("/") + 1]
        if (key := numbered.get(f"{folder}{counts[folder]}")) is None:
            raise layer.corrupt(f"lacks its {role}")
        weights[role] = key
        counts[folder] += 1
    if roles and len(numbered) > len(roles) and layer.generation == 3:
        return numbered  # Such as the scales of a quantized layer.
    return weights
