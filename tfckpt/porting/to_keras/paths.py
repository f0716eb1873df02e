"""Where Keras 3 keeps each layer's variables, worked out from the classes in a SavedModel."""

from tfckpt.porting import spelling
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras.variables import add_variables, note_order, own_variables
from tfckpt_formats.keras_model.archive_weights import group_names


def place_by_class(plan: Plan, model: Layer, path: str = "") -> None:
    _Placer(plan).place(model, path)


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
        known = [layer for layer in layers if layer.is_container or layer.class_name]
        classes = ("Container" if layer.is_container else layer.class_name for layer in known)
        for layer, name in zip(known, group_names(classes), strict=True):
            self.place(layer, f"{path}/{name}")
