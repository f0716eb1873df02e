"""`stats(all_steps=True)`: going through a training run, with two checkpoints open at a time."""

import math
from collections.abc import Iterator
from functools import partial

from tfckpt.inspection.stats.blow_ups import blow_up_in, least_usual_norm
from tfckpt.inspection.stats.history import BlowUp, History, Onset, Series, Step
from tfckpt.inspection.stats.movement import Movement, movements
from tfckpt.inspection.stats.saves import saves_in
from tfckpt.inspection.stats.scanning import scan
from tfckpt.names.selection import Selection
from tfckpt.support.batching import stage
from tfckpt.support.progress import Progress
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.quantized import dequantized
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.discovery.locate import Found
from tfckpt_formats.errors import DataLossError, MissingFileError, MissingTensorError, some_of
from tfckpt_formats.storage import Location


def history_of(
    folder: Location,
    selection: Selection,
    progress: Progress,
    *,
    dequantize: bool = False,
) -> History:
    saves = saves_in(folder)
    run = _Run(len(saves), selection, dequantize)
    try:
        for position, (step, found) in enumerate(saves):
            run.add(step, found, stage(progress, position, len(saves)))
    finally:
        run.close()
    if all(step.error for step in run.steps):
        raise DataLossError(f"{folder}: none of its steps can be read. {run.steps[-1].error}")
    if (include := selection.include) and not run.series:
        raise MissingTensorError(f"{folder}: {some_of(include)} matches no numbers at any step.")
    return run.history(str(folder))


class _Run:
    def __init__(self, step_count: int, selection: Selection, dequantize: bool) -> None:
        self._step_count, self._selection, self._dequantize = step_count, selection, dequantize
        self.steps: list[Step] = []
        self.series: dict[str, Series] = {}
        self._least_usual: dict[str, float | None] = {}
        self._first_bad: dict[str, tuple[int, Movement]] = {}
        self._earlier, self._earlier_position = Checkpoint({}), 0

    def close(self) -> None:
        self._earlier.close()

    def add(self, step: int | None, found: Found, progress: Progress) -> None:
        path, spare = str(found.location), Checkpoint({})
        try:
            spare = found.open_sound()
            checkpoint = dequantized(spare) if self._dequantize else spare
            # An early step may lack what later ones have.
            tensors, optimizer = self._selection.chosen(checkpoint, required=False)
            checkpoint = checkpoint.holding(tensors)
            moved = self._measure(tensors, progress)
            self._record(checkpoint, optimizer, moved)
            spare, self._earlier = self._earlier, checkpoint
            self._earlier_position = len(self.steps)
            self.steps.append(Step(path, step, sum(m.nan + m.inf > 0 for m in moved.values())))
        except (DataLossError, MissingFileError) as error:
            self.steps.append(Step(path, step, 0, str(error)))
        finally:
            spare.close()

    def _measure(self, tensors: list[StoredTensor], progress: Progress) -> dict[str, Movement]:
        earlier = {
            now.name: then
            for now in tensors
            if now.name in self.series
            and (then := self._earlier.tensors.get(now.name)) is not None
            and (then.shape, then.dtype) == (now.shape, now.dtype)
        }
        try:
            return scan(tensors, partial(movements, earlier), 1, progress)
        except (DataLossError, MissingFileError):
            if not earlier:
                raise
            # A run that is still going deletes its old steps. That is no fault of this one.
            return scan(tensors, partial(movements, {}), 1, progress)

    def _record(
        self, checkpoint: Checkpoint, optimizer: set[str], moved: dict[str, Movement]
    ) -> None:
        position = len(self.steps)
        new = moved.keys() - self.series
        for name in new:
            blank: list[float | None] = [None] * self._step_count
            values = None if moved[name].value is None else blank.copy()
            self.series[name] = Series(name, blank, blank.copy(), values)
            self._least_usual[name] = least_usual_norm(checkpoint.tensors[name], optimizer)
        for name, movement in moved.items():
            series = self.series[name]
            series.norms[position] = movement.norm
            if series.values:
                series.values[position] = movement.value
            if movement.distance is not None:
                before = series.norms[self._earlier_position]
                series.changes[position] = _relative(movement.distance, before)
            if movement.nan or movement.inf:
                self._first_bad.setdefault(name, (position, movement))

    def history(self, path: str) -> History:
        blown = sorted(self._blow_ups())
        before_blow_up = {blow_up.name: blow_up.last_good for _, _, blow_up in blown}
        bad = sorted((position, name) for name, (position, _) in self._first_bad.items())
        onsets = [self._onset(name, before_blow_up.get(name)) for _, name in bad]
        troubled = [each[0] for each in blown] + [position for position, _ in bad]
        end = min(troubled, default=len(self.steps))
        good = [step.path for step in self.steps[:end] if not step.error]
        return History(
            path,
            not onsets,
            self.steps,
            onsets,
            [blow_up for _, _, blow_up in blown],
            good[-1] if good else None,
            dict(sorted(self.series.items())),
        )

    def _blow_ups(self) -> Iterator[tuple[int, str, BlowUp]]:
        for name, least_usual in self._least_usual.items():
            norms = self.series[name].norms
            if least_usual and (found := blow_up_in(norms, least_usual)):
                good, bad = (self.steps[position] for position in found)
                before, after = (norms[position] or 0.0 for position in found)
                yield found[1], name, BlowUp(name, bad.step, bad.path, before, after, good.path)

    def _onset(self, name: str, before_blow_up: str | None) -> Onset:
        position, movement = self._first_bad[name]
        step, norms = self.steps[position], self.series[name].norms
        finite = [self.steps[at].path for at in range(position) if norms[at] is not None]
        last_good = before_blow_up or (finite[-1] if finite else None)
        return Onset(name, step.step, step.path, movement.nan, movement.inf, last_good)


def _relative(distance: float, norm: float | None) -> float:
    if norm:
        return distance / norm
    return math.inf if distance > 0 else distance
