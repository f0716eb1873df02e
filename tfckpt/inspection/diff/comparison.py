"""What `diff` returns."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal

from tfckpt.support.results import Brief, ByName
from tfckpt_formats.core.boxes import Shape


@dataclass(frozen=True, slots=True)
class ShapeChange:
    """A tensor whose shape differs between the two sides of a `diff`.

    Attributes:
        name: The tensor's name.
        a, b: Its shape on each side.
        transposed: Axes such that B's tensor is `a.transpose(axes)`, or None.

    Example:
        >>> w = np.arange(6).reshape(2, 3)
        >>> tfckpt.diff({"w": w}, {"w": w.T}).shapes
        [ShapeChange(name='w', a=(2, 3), b=(3, 2), transposed=(1, 0))]
    """

    name: str
    a: Shape
    b: Shape
    transposed: Shape | None


@dataclass(frozen=True, slots=True)
class DTypeChange:
    """A tensor whose dtype differs between the two sides of a `diff`.

    Attributes:
        name: The tensor's name.
        a, b: The name of its dtype on each side.

    Example:
        >>> tfckpt.diff({"w": np.float32(1)}, {"w": np.float16(1)}).dtypes
        [DTypeChange(name='w', a='float32', b='float16')]
    """

    name: str
    a: str
    b: str


@dataclass(frozen=True, slots=True, repr=False)
class ValueChange(Brief):
    """A tensor with elements that differ by more than the tolerance of a `diff`.

    Attributes:
        name: The tensor's name.
        count: How many elements differ.
        size: How many elements it has.
        largest: The largest difference, or None for strings and variants. A NaN against a number
            is an infinite difference.
        index: Where that is. For strings, the first place that differs.
        a, b: The value there on each side; None for variants.
        transposed: Axes such that B's tensor is `a.transpose(axes)`, or None.
        norm_a, norm_b: The Euclidean norm of the finite values on each side. These and the figures
            below are of the whole tensor, whatever the tolerance, and None unless it has numbers.
        distance: The norm of B - A.
        relative_change: `distance / norm_a`. It is infinite if A is all zeros.
        cosine: The cosine of the angle between A and B. None if either is all zeros, or if the
            distance is infinite.

    Example:
        >>> w = tfckpt.diff({"w": np.array([3.0, 4.0])}, {"w": np.array([3.0, 4.5])})["w"].values
        >>> w.count, w.largest, w.index, w.a, w.b
        (1, 0.5, (1,), 4.0, 4.5)
        >>> w.relative_change, round(w.cosine, 4)
        (0.1, 0.9985)
    """

    name: str
    count: int
    size: int
    largest: float | None
    index: Shape
    a: Any
    b: Any
    transposed: Shape | None
    norm_a: float | None = None
    norm_b: float | None = None
    distance: float | None = None
    relative_change: float | None = None
    cosine: float | None = None


@dataclass(frozen=True)
class Rename:
    """A name of A that B lacks, and the name of B that probably stands for it.

    Attributes:
        a, b: The name on each side.
        evidence: "equal" contents, "transposed" contents, or a like "name" and the same shape.
        axes: If it is transposed, B's tensor is `a.transpose(axes)`. Otherwise None.

    Example:
        >>> tfckpt.diff({"kernel": np.arange(3)}, {"weight": np.arange(3)}).renames
        [Rename(a='kernel', b='weight', evidence='equal', axes=None)]
    """

    a: str
    b: str
    evidence: Literal["equal", "transposed", "name"]
    axes: Shape | None = None


@dataclass(frozen=True)
class Derived:
    """A tensor of a TFLite, TF.js or ONNX model, and what the converter made it from.

    Attributes:
        name: Its name in the converted model.
        side: "a" or "b": the side that the converted model is on.
        sources: The tensors of the other side that went into it, the main one first.
        steps: What was done to them, in words. They end in "values changed" if rounding does not
            account for the difference. There are none for a plain copy.
        largest: The largest difference from what the steps give without rounding.

    Example:
        >>> folder = "sample_checkpoints"
        >>> comparison = tfckpt.diff(f"{folder}/saved_model", f"{folder}/model.tflite")
        >>> comparison["tfl.pseudo_qconst3"].derived[0].steps
        ['transposed', 'quantized to int8']
    """

    name: str
    side: Literal["a", "b"]
    sources: list[str]
    steps: list[str]
    largest: float


@dataclass(frozen=True)
class TensorDifference:
    """All that `diff` found about one name. `comparison[name]` gives it.

    Attributes:
        name: The tensor's name.
        only_in: "a" or "b" if the other side lacks the name, or else None.
        rename: The name that it probably has on the side that lacks it, or None.
        shape, dtype, values: How each of these differs, or None. Values are compared only if the
            shapes are equal.
        derived: What a converter made it from, or made of it.

    Example:
        >>> found = tfckpt.diff({"old": np.arange(3)}, {"new": np.arange(3)})["old"]
        >>> found.only_in, found.rename.b
        ('a', 'new')
    """

    name: str
    only_in: Literal["a", "b"] | None = None
    rename: Rename | None = None
    shape: ShapeChange | None = None
    dtype: DTypeChange | None = None
    values: ValueChange | None = None
    derived: list[Derived] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Comparison(ByName[TensorDifference]):
    """What `diff` found. Test `.same`: the object itself is true if there are differences.

    `name in comparison` tells whether a tensor differs, `comparison[name]` gives its
    `TensorDifference`, and iterating gives the names that differ.

    Attributes:
        a, b: The paths of the two checkpoints.
        same: Whether nothing differs.
        common: How many names both have.
        missing: The names that only A has.
        extra: The names that only B has.
        shapes, dtypes, values: A row for each tensor that differs in that way.
        renames: Suggestions that pair some of `missing` with some of `extra`.
        derived: If a side is a TFLite, TF.js or ONNX model, where its tensors came from.
        unchanged: The names that both have with no difference, such as those of frozen layers.
            TensorFlow's own strings, such as the object graph, are left out.

    Example:
        >>> run = "sample_checkpoints/v2/model.ckpt"
        >>> comparison = tfckpt.diff(f"{run}-100", f"{run}-300")
        >>> comparison.same
        False
        >>> comparison["global_step"].values.largest
        200.0
    """

    a: str
    b: str
    same: bool
    common: int
    missing: list[str]
    extra: list[str]
    shapes: list[ShapeChange]
    dtypes: list[DTypeChange]
    values: list[ValueChange]
    renames: list[Rename]
    derived: list[Derived] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)

    _absent = "no difference was found in a tensor named {!r}."

    def __bool__(self) -> bool:
        return not self.same

    def _rows_by_name(self) -> dict[str, TensorDifference]:
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for name in self.missing:
            found[name]["only_in"] = "a"
        for name in self.extra:
            found[name]["only_in"] = "b"
        for rename in self.renames:
            found[rename.a]["rename"] = found[rename.b]["rename"] = rename
        for shape in self.shapes:
            found[shape.name]["shape"] = shape
        for dtype in self.dtypes:
            found[dtype.name]["dtype"] = dtype
        for values in self.values:
            found[values.name]["values"] = values
        for derived in self.derived:
            for name in dict.fromkeys((derived.name, *derived.sources)):
                found[name].setdefault("derived", []).append(derived)
        return {name: TensorDifference(name, **found[name]) for name in sorted(found)}


def unexplained(names: list[str], derived: list[Derived], side: str) -> list[str]:
    """Those of one side's names that a converter neither made nor used."""
    known = {
        name for each in derived for name in ([each.name] if each.side == side else each.sources)
    }
    return [name for name in names if name not in known]
