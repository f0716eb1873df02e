"""`stats --all-steps`: when each tensor of a training run stopped being finite."""

import re
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from tfckpt.inspection.stats.scanning import Group, scan
from tfckpt.names.globs import Globs, listed, matching
from tfckpt.support.batching import stage
from tfckpt.support.progress import Progress
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.discovery.locate import Found, checkpoints_in, latest_in, locate
from tfckpt_formats.errors import DataLossError, MissingFileError, MissingTensorError, some_of
from tfckpt_formats.storage import Location


@dataclass(frozen=True)
class Step:
    path: str
    step: int | None  # The last number in its name.
    bad_tensors: int
    error: str | None = None  # Why it could not be read.


@dataclass(frozen=True)
class Onset:
    """The first step at which a tensor has a NaN or an infinity."""

    name: str
    step: int | None
    path: str
    nan: int
    inf: int
    last_good: str | None  # The latest checkpoint before it in which the tensor is finite.


@dataclass(frozen=True)
class History:
    path: str
    finite: bool  # Whether no step that could be read has a NaN or an infinity.
    steps: list[Step]  # Oldest first.
    tensors: list[Onset]  # Only those that went bad, the earliest first.


def history_of(folder: Location, glob: Globs, progress: Progress) -> History:
    saves = _saves_in(folder)
    steps, onsets = [], dict[str, Onset]()
    last_good: dict[str, str] = {}
    for position, (step, found) in enumerate(saves):
        path = str(found.location)
        try:
            with closing(found.open_sound()) as checkpoint:
                counts = _non_finite(
                    checkpoint, listed(glob), stage(progress, position, len(saves))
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
    if glob and not (last_good or onsets):
        raise MissingTensorError(
            f"{folder}: {some_of(listed(glob))} matches no numbers at any step."
        )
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
    checkpoint: Checkpoint, globs: list[str], progress: Progress
) -> dict[str, tuple[int, int]]:
    names: Iterable[str] = checkpoint.tensors
    if globs:  # An early step may lack what later ones have.
        names = {name for glob in globs for name in matching(checkpoint, glob, required=False)}
    return scan([checkpoint.tensors[name] for name in names], _counts, 1, progress)


def _counts(group: Group) -> Iterable[tuple[int, int]]:
    extremes = group.extremes()
    return zip(extremes.nan.tolist(), extremes.inf.tolist(), strict=True)
