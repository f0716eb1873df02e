"""Where Keras 3 keeps each layer's variables, worked out from the classes in a SavedModel."""

import re
from collections import Counter

from tfckpt.porting import spelling
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras.variables import add_variables, note_order, own_variables

_RENAMED = {"Model": "Functional", "SyncBatchNormalization": "BatchNormalization"}


def group_name(class_name: str) -> str:
    """`Conv2DTranspose` is `conv2d_transpose`, and `PReLU` is `p_re_lu`."""
    letters = re.sub(r"\W", "", _RENAMED.get(class_name, class_name))
    words = re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", letters)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", words).lower()


def place_by_class(plan: Plan, model: Layer) -> None:
    _Placer(plan).place(model, "")


class _Placer:
    """Visits layers in Keras 3's order, since a shared one goes where it is met first."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._seen: set[Layer] = set()

    def place(self, layer: Layer, path: str) -> None:
        if layer in self._seen:
            return
        self._seen.add(layer)
        if layer.is_container:
            self._place_listed(layer.parts(), path)
            return
        add_variables(self._plan, path, own_variables(layer))
        note_order(self._plan, layer, path)
        self._place_listed(layer.members, f"{path}/layers")
        attributes = dict(layer.attributes)
        if layer.is_model and not layer.members:
            # Every model has the attribute `layers`, which takes its turn in the alphabet.
            attributes["layers"] = Layer(members=layer.sublayers(), is_container=True)
            self._plan.note(
                "a subclassed model. Its Keras 3 class needs the same attributes, set in the same "
                f"order; if it differs, give {spelling.named('like')}.",
                layer.name,
            )
        for edge in sorted(attributes, key=lambda edge: (edge.startswith("_"), edge)):
            self.place(attributes[edge], f"{path}/{edge}")

    def _place_listed(self, layers: list[Layer], path: str) -> None:
        counts: Counter[str] = Counter()
        for layer in layers:
            name = "container" if layer.is_container else group_name(layer.class_name)
            if name:
                self.place(
                    layer, f"{path}/{name}_{counts[name]}" if counts[name] else f"{path}/{name}"
                )
                counts[name] += 1
