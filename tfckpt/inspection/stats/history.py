"""What `stats(all_steps=True)` returns."""

from dataclasses import dataclass, field

from tfckpt.support.results import ByName


@dataclass(frozen=True)
class Step:
    """One checkpoint of the training folder that a `History` is of.

    Attributes:
        path: The checkpoint.
        step: The last number in its name, or None.
        bad_tensors: How many of its tensors have a NaN or an infinity.
        error: Why it could not be read, or None.

    Example:
        >>> tfckpt.stats("sample_checkpoints/v2", all_steps=True).steps[0]
        Step(path='...model.ckpt-100', step=100, bad_tensors=0, error=None)
    """

    path: str
    step: int | None
    bad_tensors: int
    error: str | None = None


@dataclass(frozen=True)
class Onset:
    """The first step at which a tensor has a NaN or an infinity.

    Attributes:
        name: The tensor's key.
        step: The last number in that checkpoint's name, or None.
        path: That checkpoint.
        nan, inf: How many of the tensor's elements are NaN, and infinite, there.
        last_good: The latest checkpoint before it in which the tensor is finite and has not blown
            up, or None.

    Example:
        >>> for step, value in [(1, 0.5), (2, np.nan)]:
        ...     path = tfckpt.save(f"run/model-{step}", {"w": np.float32(value)})
        >>> tfckpt.stats("run", all_steps=True)["w"]
        Onset(name='w', step=2, path='...model-2', nan=1, inf=0, last_good='...model-1')
    """

    name: str
    step: int | None
    path: str
    nan: int
    inf: int
    last_good: str | None


@dataclass(frozen=True)
class BlowUp:
    """The step at which a weight's norm left its usual range, on its way to a hundredfold or NaN.

    Attributes:
        name: The tensor's key.
        step: The last number in that checkpoint's name, or None.
        path: That checkpoint.
        norm_before, norm: The tensor's norm at `last_good`, and at this step.
        last_good: The latest checkpoint before it that has the tensor.

    Example:
        >>> for step, value in [(1, 2.0), (2, 2.5), (3, 1e6)]:
        ...     path = tfckpt.save(f"run/model-{step}", {"w": np.full((2, 2), value)})
        >>> tfckpt.stats("run", all_steps=True).blow_ups
        [BlowUp(name='w', step=3, path='...model-3', norm_before=5.0, norm=2000000.0,
                last_good='...model-2')]
    """

    name: str
    step: int | None
    path: str
    norm_before: float
    norm: float
    last_good: str


@dataclass(frozen=True, slots=True)
class Series:
    """One tensor over the steps of a `History`. Each list has an item for each of its `steps`.

    An item is None where the step lacks the tensor, or could not be read.

    Attributes:
        name: The tensor's key.
        norms: Its Euclidean norm. That is NaN or infinite if one of its values is.
        changes: Its distance from the step before, divided by its norm there. Steps that could not
            be read are passed over. None if that step has no such tensor, of this shape and dtype.
        values: The values themselves, if it is one real number such as a learning rate. Or None.

    Example:
        >>> tfckpt.stats("sample_checkpoints/v2", all_steps=True).series["global_step"]
        Series(name='global_step', norms=[100.0, 300.0], changes=[None, 2.0], values=[100, 300])
    """

    name: str
    norms: list[float | None]
    changes: list[float | None]
    values: list[float | None] | None


@dataclass(frozen=True, repr=False)
class History(ByName[Onset]):
    """What `stats(folder, all_steps=True)` found.

    `key in history` tells whether a tensor got a NaN or an infinity, `history[key]` gives its
    `Onset`, and iterating gives those keys.

    Attributes:
        path: The training folder.
        finite: Whether no step that could be read has a NaN or an infinity.
        steps: Every checkpoint of the folder, the oldest first.
        tensors: The tensors that got a NaN or an infinity, the earliest first.
        blow_ups: The weights that blew up, the earliest first.
        last_good: The latest checkpoint that could be read before any of those, or None.
        series: The `Series` of every tensor of numbers, by its key.

    Example:
        >>> history = tfckpt.stats("sample_checkpoints/v2", all_steps=True)
        >>> history.finite, [each.step for each in history.steps]
        (True, [100, 300])
    """

    path: str
    finite: bool
    steps: list[Step]
    tensors: list[Onset]
    blow_ups: list[BlowUp] = field(default_factory=list)
    last_good: str | None = None
    series: dict[str, Series] = field(default_factory=dict)

    _absent = "no tensor named {!r} went bad."

    def _rows_by_name(self) -> dict[str, Onset]:
        return {onset.name: onset for onset in self.tensors}
