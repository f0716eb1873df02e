"""`stats(all_steps=True)`: when each tensor of a training run stopped being finite."""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from tfckpt.inspection.stats.scanning import Group, scan
from tfckpt.names.globs import matching
from tfckpt.support.batching import stage
from tfckpt.support.progress import Progress
from tfckpt.support.results import ByName
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.locate import Found, checkpoints_in, latest_in, locate
from tfckpt_formats.errors import DataLossError, MissingFileError, MissingTensorError, some_of
from tfckpt_formats.storage import Location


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
        last_good: The latest checkpoint before it in which the tensor is finite, or None.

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


@dataclass(frozen=True, repr=False)
class History(ByName[Onset]):
    """What `stats(folder, all_steps=True)` found.

    `key in history` tells whether a tensor went bad, `history[key]` gives its `Onset`, and
    iterating gives the keys that went bad.

    Attributes:
        path: The training folder.
        finite: Whether no step that could be read has a NaN or an infinity.
        steps: Every checkpoint of the folder, the oldest first.
        tensors: The tensors that went bad, the earliest first.

    Example:
        >>> history = tfckpt.stats("sample_checkpoints/v2", all_steps=True)
        >>> history.finite, [each.step for each in history.steps]
        (True, [100, 300])
    """

    path: str
    finite: bool
    steps: list[Step]
    tensors: list[Onset]

    _absent = "no tensor named {!r} went bad."

    def _rows_by_name(self) -> dict[str, Onset]:
        return {onset.name: onset for onset in self.tensors}


def history_of(
    folder: Location, include: list[str], exclude: list[str], progress: Progress
) -> History:
    saves = _saves_in(folder)
    steps, onsets = [], dict[str, Onset]()
    last_good: dict[str, str] = {}
    for position, (step, found) in enumerate(saves):
        path = str(found.location)
        try:
            with closing(found.open_sound()) as checkpoint:
                counts = _non_finite(
                    checkpoint, include, exclude, stage(progress, position, len(saves))
                )
        except (DataLossError, MissingFileError) as error:
            steps.append(Step(path, step, 0, str(error)))
            continue
        for name, (nan, inf) in sorted(counts.items()):
            if not (nan or inf):
                last_good[name] = path
            elif name not in onsets:
                onsets[name] = Onset(name, step, path, nan, inf, last_good.get(name))
        steps.append(Step(path, step, sum(map(any, counts.values()))))
    if all(step.error for step in steps):
        raise DataLossError(f"{folder}: none of its steps can be read. {steps[-1].error}")
    if include and not (last_good or onsets):
        raise MissingTensorError(f"{folder}: {some_of(include)} matches no numbers at any step.")
    return History(str(folder), not onsets, steps, list(onsets.values()))


def _saves_in(path: Location) -> list[tuple[int | None, Found]]:
    """Every save, whether the state file lists it or not: side by side, or each in a folder."""
    folder = path if path.kind() == "folder" else locate(path).location.parent
    saves = [(found.stem, found) for found in checkpoints_in(folder)]
    if not saves:
        inner = (folder.child(name) for name in folder.names() if re.search(r"\d", name))
        saves = [(f.name, found) for f in inner if f.kind() == "folder" and (found := latest_in(f))]
    numbered = [(_step(name), found) for name, found in saves or [("", locate(folder))]]
    return sorted(numbered, key=lambda save: (save[0] is None, save[0] or 0))


def _step(name: str) -> int | None:
    """The last whole number: not the 5 of `.h5`, nor the loss in `weights.07-0.25.hdf5`."""
    numbers = re.findall(r"\d+", re.sub(r"\.h(df)?5$|(?<=[-_=])\d+\.\d+", "", name))
    return int(numbers[-1]) if numbers else None


def _non_finite(
    checkpoint: Checkpoint, include: list[str], exclude: list[str], progress: Progress
) -> dict[str, tuple[int, int]]:
    def matched(globs: list[str]) -> set[str]:  # An early step may lack what later ones have.
        return {name for glob in globs for name in matching(checkpoint, glob, required=False)}

    names = (matched(include) if include else checkpoint.tensors.keys()) - matched(exclude)
    tensors = [tensor for name, tensor in checkpoint.tensors.items() if name in names]
    return scan(tensors, _counts, 1, progress)


def _counts(group: Group) -> Iterable[tuple[int, int]]:
    extremes = group.extremes()
    return zip(extremes.nan.tolist(), extremes.inf.tolist(), strict=True)
