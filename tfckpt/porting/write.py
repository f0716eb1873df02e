"""Writing a port: its weights and, for transformers, the small files beside them."""

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.port_report import PortReport
from tfckpt.support.progress import Progress
from tfckpt.writing.restorability import require_saved_model_loads
from tfckpt.writing.save import Destination
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.extras import notes_on
from tfckpt_formats.discovery.own_source import require_source_survives
from tfckpt_formats.errors import AlreadyExistsError, InvalidArgumentError, option
from tfckpt_formats.registry import format_to_write
from tfckpt_formats.storage import Location


class PortOutput:
    """Where a port goes. Making one checks the request, and touches nothing."""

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

    def write(self, plan: Plan, *, force: bool, dry_run: bool, progress: Progress) -> PortReport:
        weights = self._weights
        result = weights.completed(plan.result())
        # What described the old model would mislead in the new one.
        lost = [] if plan.extras else notes_on(plan.checkpoint, kept=())
        for note in lost + weights.notes(result):
            plan.note(note)
        if not result.tensors and not plan.extras:
            raise InvalidArgumentError(f"{result.path}: every tensor was dropped")
        require_source_survives(weights.target, weights.format, plan.checkpoint)
        weights.require_holds(result)
        require_saved_model_loads(weights, result)
        beside = [self._target.child(name) for name in plan.files]
        if not force:
            weights.require_free()
            if taken := next((file for file in beside if file.is_file()), None):
                raise AlreadyExistsError(
                    f"{taken}: it exists. Replace it with {option('--force', 'force=True')}."
                )
        if beside and (stale := self._target.child("tokenizer.json")).is_file():
            plan.note(f"transformers prefers {stale} to a vocabulary. Delete it if it is old.")
        if not dry_run:
            self._publish(result, plan.files, force, progress)
        files = [str(file) for file in (weights.target, *beside)]
        return plan.report(str(self._target), files, written=not dry_run)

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
