"""`port`: open, set the training state aside, plan, and write."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any, Literal, TypeAlias, get_args

from tfckpt.names.globs import Globs, listed, selected
from tfckpt.porting.ledger import Plan, PortReport
from tfckpt.porting.rules.apply import apply_rules
from tfckpt.porting.rules.parse import find_rules, read_rules
from tfckpt.porting.training_state import drop_training_state
from tfckpt.porting.write import PortOutput
from tfckpt.reading.source import Source, checkpoint_of, is_path
from tfckpt.reading.training_folder import saved_model_of
from tfckpt.support.progress import Progress
from tfckpt_formats.discovery.locate import locate
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of

Target: TypeAlias = Literal["transformers", "torch", "keras3"]


def port(
    src: Source,
    dst: PathLike,
    *,
    to: Target | None = None,
    rules: PathLike | None = None,
    like: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    include: Globs = None,
    exclude: Globs = None,
    use_ema: bool = False,
    format: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    sync: bool = True,
    storage_options: StorageOptions = None,
    progress: Progress = None,
) -> PortReport:
    """Give a checkpoint the names and layouts of another framework's model.

        tfckpt.port("uncased_L-12_H-768_A-12", "bert", to="transformers")
        report = tfckpt.port("saved_model", "model.pt", to="torch")

    The options are the flags of `tfckpt port`, with `settings` for `--set`. Every tensor is ported
    or dropped with a reason, or else nothing is written. Read the report's `notes`: they say what
    was assumed, and what to set in the new model.
    """
    _check_request(to, rules, like=like, config=config, settings=settings)
    rules_file, template, config_file = (
        None if path is None else location_of(path, storage_options)
        for path in (rules, like, config)
    )
    own_rules = rules_file and read_rules(find_rules(rules_file))
    output = PortOutput(location_of(dst, storage_options), to, format, sync)
    with ExitStack() as stack:
        if is_path(src):
            found = locate(location_of(src, storage_options))
            checkpoint = stack.enter_context(closing(found.open_sound()))
            prefix: Location | None = found.location
        else:
            checkpoint = checkpoint_of(src)
            prefix = location_of(checkpoint.path, storage_options) if checkpoint.format else None
        plan = Plan(checkpoint)
        drop_training_state(plan, use_ema)
        _drop_unselected(plan, include, exclude)
        if own_rules:
            apply_rules(own_rules, plan)
        if to is None:
            plan.require_complete(f"Give each a rule in {rules_file}; drop = true leaves it out.")
        elif to == "transformers":
            _plan_transformers(plan, prefix, config_file, settings or {})
        else:
            _plan_layers(plan, prefix, to, template, settings or {})
        return output.write(plan, force=force, dry_run=dry_run, progress=progress)


def _check_request(to: str | None, rules: object, **options: object) -> None:
    targets = get_args(Target)
    if to not in targets and (to is not None or rules is None):
        start = "say what to port to" if to is None else f"cannot port to {to!r}"
        raise InvalidArgumentError(f"{start}: give --to {', '.join(targets)}, or --rules FILE.toml")
    uses = {
        "like": ("--like", ["keras3"]),
        "config": ("--config", ["transformers"]),
        "settings": ("--set", ["transformers", "torch"]),
    }
    for option, (flag, served) in uses.items():
        if options[option] and to not in served:
            raise InvalidArgumentError(f"{flag} goes only with --to {' or '.join(served)}")


def _drop_unselected(plan: Plan, include: Globs, exclude: Globs) -> None:
    if listed(include) or listed(exclude):
        kept = {tensor.name for tensor in selected(plan.checkpoint, include, exclude, strict=True)}
        plan.drop([key for key in plan.waiting if key not in kept], "left out on request")
    if not plan.waiting:
        raise InvalidArgumentError(f"{plan.checkpoint.path}: it has no weights left to port")


def _plan_transformers(
    plan: Plan, prefix: Location | None, file: Location | None, settings: Mapping[str, Any]
) -> None:
    from tfckpt.porting.to_transformers.folder import Config
    from tfckpt.porting.to_transformers.target import plan_transformers

    folders = [prefix.parent] if prefix else []
    if saved_model := prefix and saved_model_of(prefix):
        folders = [saved_model, saved_model.child("assets")]
    if file and file.kind() == "folder":
        folders, file = [file, *folders], None
    elif file and file.is_file():
        folders.append(file.parent)
    elif file:
        raise MissingFileError(f"{file}: there is no such config file or folder")
    plan_transformers(plan, Config(folders, file, settings))


def _plan_layers(
    plan: Plan, prefix: Location | None, to: str, like: Location | None, settings: Mapping[str, Any]
) -> None:
    from tfckpt.porting.layers.surroundings import layers_of, model_of

    if to == "torch":
        from tfckpt.porting.to_torch.target import plan_torch

        plan_torch(plan, layers_of(plan, prefix), settings)
    else:
        from tfckpt.porting.to_keras.target import plan_keras

        plan_keras(plan, model_of(plan, prefix), like)
