"""A tensor on its way to a new model. How it was made can be undone, or saved as rules."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from tfckpt.porting import layouts
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.core.read_plan import Array
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.dtypes import DType


class Step(NamedTuple):
    """Named as in a rules file. There are also "read", of a key, and "part", of a split."""

    name: str
    argument: Any  # For a split, the sizes of the parts or else their number.
    axis: int = 0


class Weight(NamedTuple):
    """A lazy tensor, with the keys that it is made of and what was done to them."""

    tensor: StoredTensor
    keys: tuple[str, ...]
    changes: tuple[str, ...] = ()  # In words.
    step: Step | None = None  # The last change, if a rule can say it.
    inputs: tuple["Weight", ...] = ()  # Of that step.

    @classmethod
    def filled(cls, dtype: DType, shape: Shape, value: float) -> Self:
        tensor = layouts.filled(dtype, shape, value)
        return cls(tensor, (), (f"filled with {value}",), Step("fill", value))

    @classmethod
    def concatenated(cls, weights: Sequence["Weight"], axis: int = 0) -> Self:
        tensor = layouts.concatenated([weight.tensor for weight in weights], axis)
        step = Step("concatenate", None, axis)
        return cls._joined(weights, tensor, f"concatenate on axis {axis}", step)

    @classmethod
    def summed(cls, weights: Sequence["Weight"]) -> Self:
        def add_the_others(values: Array) -> Array:
            return sum((weight.tensor.read() for weight in weights[1:]), values)

        tensor = layouts.derived(weights[0].tensor, weights[0].shape, add_the_others)
        return cls._joined(weights, tensor, "sum", Step("sum", None))

    @classmethod
    def _joined(
        cls, weights: Sequence["Weight"], tensor: StoredTensor, change: str, step: Step
    ) -> Self:
        keys = dict.fromkeys(key for weight in weights for key in weight.keys)
        changes = dict.fromkeys(each for weight in weights for each in weight.changes)
        return cls(tensor, tuple(keys), (*changes, change), step, tuple(weights))

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    def becoming(self, tensor: StoredTensor, change: str, step: Step | None = None) -> "Weight":
        return Weight(tensor, self.keys, (*self.changes, change), step, (self,))

    def transposed(self, *axes: int) -> "Weight":
        """With its axes in this order, or reversed."""
        axes = axes or tuple(reversed(range(len(self.shape))))
        if self.step == Step("transpose", np.argsort(axes).tolist()):
            return self.inputs[0]
        change = "transpose" if axes == (1, 0) else f"transpose {list(axes)}"
        tensor = layouts.transposed(self.tensor, axes)
        return self.becoming(tensor, change, Step("transpose", list(axes)))

    def reshaped(self, *shape: int) -> "Weight":
        if self.step and self.step.name == "reshape":
            return self.inputs[0].reshaped(*shape)
        if shape == self.shape:
            return self
        tensor = layouts.reshaped(self.tensor, shape)
        return self.becoming(tensor, "reshape", Step("reshape", list(shape)))

    def reordered(self, order: Sequence[int], axis: int = 0, change: str = "") -> "Weight":
        """With an axis cut into equal blocks, which are joined in this order."""
        blocks = layouts.split(self.tensor, [self.shape[axis] // len(order)] * len(order), axis)
        tensor = layouts.concatenated([blocks[number] for number in order], axis)
        change = change or f"reorder {list(order)} on axis {axis}"
        return self.becoming(tensor, change, Step("reorder", list(order), axis))

    def added(self, amounts: float | list[float], axis: int = 0, change: str = "") -> "Weight":
        """With one number added to all, or one to each equal block of an axis."""
        addend, words = np.asarray(amounts), f"add {amounts}"
        if addend.ndim:
            trailing = [1] * (len(self.shape) - axis - 1)
            addend = np.repeat(addend, self.shape[axis] // len(addend)).reshape(-1, *trailing)
            words += f" on axis {axis}"
        tensor = layouts.derived(self.tensor, self.shape, partial(np.add, addend))
        return self.becoming(tensor, change or words, Step("add", amounts, axis))

    def computed(self, shape: Shape, function: Callable[[Array], Array], change: str) -> "Weight":
        return self.becoming(layouts.derived(self.tensor, shape, function), change)

    def split(self, sizes: Sequence[int], axis: int = 0) -> list["Weight"]:
        return [
            self.becoming(
                part,
                f"part {place + 1} of {len(sizes)} on axis {axis}",
                Step("part", (place, tuple(sizes)), axis),
            )
            for place, part in enumerate(layouts.split(self.tensor, sizes, axis))
        ]
