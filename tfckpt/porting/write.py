"""Writing a port: its weights and, for transformers, the small files beside them."""

from typing import NamedTuple

from tfckpt.edits.cast import Casts, cast
from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.port_report import PortedWeights, PortReport
from tfckpt.porting.rules.write import rules_text
from tfckpt.reading.load import load
from tfckpt.reading.source import checkpoint_of
from tfckpt.support.progress import Progress
from tfckpt.writing.restorability import require_saved_model_loads
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import notes_on
from tfckpt_formats.discovery.own_source import require_source_survives
from tfckpt_formats.errors import AlreadyExistsError, InvalidArgumentError, import_extra, option
from tfckpt_formats.registry import format_to_write
from tfckpt_formats.storage import Location


class Filled(NamedTuple):
    """A template with its new values."""

    checkpoint: Checkpoint
    is_for_torch: bool


class PortOutput:
    """Where a port goes, if not into memory. Making one checks the request, and touches nothing."""

    def __init__(
        self,
        target: Location | None,
        to: str | None,
        format: str | None,
        sync: bool,
        rules: Location | None,
        casts: Casts | None,
    ) -> None:
        self._to, self._rules, self._sync, self._casts = to, rules, sync, casts
        self._files = None if target is None else _Files(target, to, format, sync)

    def write(
        self, plan: Plan, filled: Filled | None, *, force: bool, dry_run: bool, progress: Progress
    ) -> PortReport | PortedWeights:
        """The rules are saved in a dry run too, to be read and mended before the real one."""
        text = self._rules and rules_text(plan.ported, plan.unused())
        if self._rules and not force:
            _require_free([self._rules])
        result = filled.checkpoint if filled else plan.result()
        if self._casts:
            result = checkpoint_of(cast(result, self._casts))
        if not result.tensors and not plan.extras:
            raise InvalidArgumentError(f"{result.path}: every tensor was dropped")
        # What described the old model would mislead in the new one.
        for note in [] if plan.extras else notes_on(plan.checkpoint, kept=()):
            plan.note(note)
        done: PortReport | PortedWeights
        if self._files:
            done = self._files.write(plan, result, force, dry_run, progress)
        else:
            is_for_torch = filled.is_for_torch if filled else self._to in ("torch", "transformers")
            done = _in_memory(result, is_for_torch)
            done.report = plan.report(result, "", [], written=False)
        if self._rules and text:
            with self._rules.staging(sync=self._sync) as staging:
                file = staging.create(self._rules.name)
                file.stream.write(text.encode(errors="surrogateescape"))
                staging.publish(file, self._rules.name)
        return done


def _in_memory(result: Checkpoint, is_for_torch: bool) -> PortedWeights:
    if not is_for_torch:
        return PortedWeights(load(result))
    from tfckpt_formats.interchange.torch.write import as_torch  # Late, for start-up time.

    torch = import_extra("torch", "torch", "A state dict")
    return PortedWeights({name: as_torch(torch, each) for name, each in result.tensors.items()})


def _require_free(files: list[Location]) -> None:
    if taken := next((file for file in files if file.is_file()), None):
        raise AlreadyExistsError(
            f"{taken}: it exists. Replace it with {option('--force', 'force=True')}."
        )


class _Files:
    def __init__(self, target: Location, to: str | None, format: str | None, sync: bool) -> None:
        self._target, self._sync = target, sync
        if format and to in ("transformers", "keras3"):
            raise InvalidArgumentError(
                f"{spelling.given('to', to)} has a format of its own, "
                f"so leave {spelling.named('format')} out"
            )
        if to == "transformers":
            if target.is_file() or target.name.endswith(".safetensors"):
                raise InvalidArgumentError(f"{target}: transformers loads a folder. Name one.")
            target = target.child("model.safetensors")
        elif to == "keras3" and not target.name.endswith((".keras", ".weights.h5")):
            raise InvalidArgumentError(
                f"{target}: Keras 3 needs a name that ends in .weights.h5 for the weights, or in "
                ".keras for the whole model"
            )
        elif to == "torch" and not format and format_to_write(target, None).is_bundle:
            format = "torch"
        self._weights = Destination(target, format, sync=sync)

    def write(
        self, plan: Plan, result: Checkpoint, force: bool, dry_run: bool, progress: Progress
    ) -> PortReport:
        weights = self._weights
        result = weights.completed(result)
        for note in weights.notes(result):
            plan.note(note)
        require_source_survives(weights.target, weights.format, plan.checkpoint)
        weights.require_holds(result)
        require_saved_model_loads(weights, result)
        beside = [self._target.child(name) for name in plan.files]
        if not force:
            weights.require_free()
            _require_free(beside)
        if beside and (stale := self._target.child("tokenizer.json")).is_file():
            plan.note(f"transformers prefers {stale} to a vocabulary. Delete it if it is old.")
        if not dry_run:
            self._publish(result, plan.files, force, progress)
        files = [str(file) for file in (weights.target, *beside)]
        return plan.report(result, str(self._target), files, written=not dry_run)

    def _publish(
        self, weights: Checkpoint, files: dict[str, bytes], force: bool, progress: Progress
    ) -> None:
        """Nothing shows until all is written. The config, which makes it a model, comes last."""
        if not files:
            self._weights.write(weights, overwrite=force, progress=progress)
            return
        with self._target.child("config.json").staging(sync=self._sync) as staging:
            staging.require_replaceable(files)
            staged = {name: staging.create(name) for name in files}
            for name, file in staged.items():
                file.stream.write(files[name])
                file.finish()
            self._weights.write(weights, overwrite=force, progress=progress)
            for name in sorted(staged, key=lambda name: name == "config.json"):
                staging.publish(staged[name], name)
