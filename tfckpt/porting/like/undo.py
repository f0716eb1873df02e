"""From a value for a view of the template's tensors, to values for those tensors themselves."""

from collections import defaultdict

import numpy as np

from tfckpt.porting.weights import Weight
from tfckpt_formats.errors import UnsupportedError, some_of


class Undoer:
    """Runs the steps that made a view backwards. `values` has each tensor that is complete."""

    def __init__(self) -> None:
        self.values: dict[str, Weight] = {}
        self._parts: defaultdict[int, dict[int, Weight]] = defaultdict(dict)  # By what was split.

    def fill(self, view: Weight, value: Weight) -> None:
        match view.step:
            case ("read", key, _):
                self.values[key] = value
            case ("transpose", axes, _):
                self.fill(view.inputs[0], value.transposed(*np.argsort(axes).tolist()))
            case ("reshape", _, _):
                self.fill(view.inputs[0], value.reshaped(*view.inputs[0].shape))
            case ("reorder", order, axis):
                back = np.argsort(order).tolist()
                self.fill(view.inputs[0], value.reordered(back, axis, view.changes[-1]))
            case ("add", amounts, axis):
                self.fill(view.inputs[0], value.added((0 - np.array(amounts)).tolist(), axis))
            case ("concatenate", _, axis):
                sizes = [each.shape[axis] for each in view.inputs]
                for each, part in zip(view.inputs, value.split(sizes, axis), strict=True):
                    self.fill(each, part)
            case ("part", (place, sizes), axis):
                parts = self._parts[id(view.inputs[0])]
                parts[place] = value
                if len(parts) == len(sizes):
                    whole = Weight.concatenated([parts[at] for at in sorted(parts)], axis)
                    self.fill(view.inputs[0], whole)
            case _:
                raise UnsupportedError(
                    f"the template's {some_of(view.keys)} is in a layout that cannot be filled. "
                    "Save the template with a newer Keras."
                )
