"""`port`: open, set the training state aside, plan, and write."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from tfckpt.edits.cast import Casts
from tfckpt.names.globs import Globs, selected
from tfckpt.porting import spelling
from tfckpt.porting.id_order import put_ids_in_order
from tfckpt.porting.ledger import LEFT_OUT, Plan
from tfckpt.porting.port_report import PortReport
from tfckpt.porting.rules.apply import apply_rules
from tfckpt.porting.rules.parse import find_rules, read_rules
from tfckpt.porting.to_transformers.config import Config
from tfckpt.porting.to_transformers.target import plan_transformers
from tfckpt.porting.training_state import drop_training_state
from tfckpt.porting.write import Filled, PortOutput
from tfckpt.reading.source import Source, checkpoint_of, is_path
from tfckpt.reading.training_folder import saved_model_of
from tfckpt.support.arguments import by_name, require_kind, texts
from tfckpt.support.progress import Progress
from tfckpt.tables.strategies import Strategies
from tfckpt_formats.core.checkpoint import Checkpoint
from tfckpt_formats.core.quantized import Scales, dequantized
from tfckpt_formats.discovery.locate import locate
from tfckpt_formats.errors import InvalidArgumentError, MissingFileError, option, some_of
from tfckpt_formats.storage import Location, PathLike, StorageOptions, location_of

Target: TypeAlias = Literal["transformers", "torch", "keras3"]

_PATH = (str, bytes, os.PathLike)
_PATH_OR_NONE = (*_PATH, type(None))


def port(
    src: Source,
    dst: PathLike | None,
    *,
    to: Target | None = None,
    rules: PathLike | None = None,
    like: Source | None = None,
    keep: Globs = None,
    save_rules: PathLike | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    include: Globs = None,
    exclude: Globs = None,
    use_ema: bool = False,
    dequantize: bool = False,
    cast: Casts | None = None,
    strategies: Strategies | None = None,
    format: str | None = None,
    force: bool = False,
    dry_run: bool = False,
    sync: bool = True,
    storage_options: StorageOptions = None,
    progress: Progress = None,
) -> PortReport | Any:
    """Give a checkpoint the names and layouts of another framework's model.

    Every tensor is ported or dropped with a reason, or else nothing is written. Optimizer state is
    dropped. Read the report's `notes`: they say what was assumed, and what to set in the new model.

    Args:
        src: A path or URL, a reader, or a mapping of names to arrays.
        dst: A folder for transformers, a `.keras` or `.weights.h5` file for Keras 3, or else any
            file that `convert` can write. A `.keras` gets the whole model, from a Keras `.h5`,
            `.keras` or SavedModel. With None, nothing is written and the weights are returned.
        to: "transformers", "torch" or "keras3". With None, `like` or `rules` say what to do.
        rules: A TOML file of your own rules, which go first. See docs/reference/porting-rules.md.
        like: A template to fill: a checkpoint that the new model saved, in any format, or a
            mapping such as `module.state_dict()`. The result has its names, dtypes and partitions.
        keep: A glob, or several, of the template's tensors that stay as they are.
        save_rules: Where to write, as a rules file, how each tensor was made.
        config: For transformers, `bert_config.json`, `hparams.json` or their folder, if they do
            not lie beside `src`.
        settings: What a checkpoint cannot tell, such as `{"num_attention_heads": 12}` for
            transformers, `{"head.kind": "dense"}` for torch, or `{"input_shape": [28, 28]}` for a
            `.keras`.
        include: A glob, or several. Only the tensors that one matches are ported.
        exclude: A glob, or several, of tensors to drop.
        use_ema: Port moving averages in their weights' place.
        dequantize: Give quantized tensors the values that they stand for.
        cast: A dtype for all floats of the result, or dtypes by glob of the new names.
        strategies: By glob, "mod" or "div", where no graph tells how a table's ids are spread.
        format: For torch and rules, the format to write, if the suffix of `dst` does not say it.
        force: Replace what is at `dst`.
        dry_run: Return the report, and write nothing.
        sync: Wait until the files are on the disk.
        storage_options: Settings for the file system of a URL, as fsspec takes them.
        progress: Called with the bytes done and the bytes in all.

    Returns:
        A `PortReport`: where each tensor went, the modules to load them into, and the notes.
        If `dst` is None, a `PortedWeights` instead: a dict for `load_state_dict`, with the report.

    Raises:
        UnsupportedError: Some tensors have no place in the new model. The message lists them.
        InvalidArgumentError: An argument, the rules or the config is wrong.
        NotFoundError: A file is not there, or a glob matches no tensor.
        AlreadyExistsError: `dst` exists, and `force` is not set.
        DataLossError: The checkpoint is damaged.

    Example:
        >>> report = tfckpt.port("sample_checkpoints/saved_model", "model.safetensors", to="torch")
        >>> report.modules["hidden"]
        'nn.Linear(16, 32)'
        >>> tfckpt.load("model.safetensors")["hidden.weight"].shape
        (32, 16)
    """
    settings = by_name("settings", settings, '{"num_attention_heads": 12}')
    wanted = texts("include", include, '"encoder/*"')
    unwanted = texts("exclude", exclude, '"head/*"')
    require_kind("dst", dst, _PATH_OR_NONE, '"model.pt"')
    require_kind("rules", rules, _PATH_OR_NONE, '"my_model.toml"')
    require_kind("like", like, (*_PATH_OR_NONE, Mapping), '"template.pt"')
    require_kind("save_rules", save_rules, _PATH_OR_NONE, '"pairs.toml"')
    require_kind("config", config, _PATH_OR_NONE, '"bert_config.json"')
    require_kind("format", format, str | None, '"safetensors"')
    kept = texts("keep", keep, '"head.*"')
    _check_request(to, rules, like, config=config, settings=settings, keep=kept)
    target, rules_file, config_file, new_rules = (
        None if path is None else location_of(path, storage_options)
        for path in (dst, rules, config, save_rules)
    )
    own_rules = rules_file and read_rules(find_rules(rules_file))
    output = PortOutput(target, to, format, sync, new_rules, cast)
    is_new_model = to == "keras3" and like is None and target and target.name.endswith(".keras")
    with ExitStack() as stack:
        checkpoint, prefix = _opened(src, storage_options, stack)
        plan = Plan(dequantized(checkpoint) if dequantize else checkpoint)
        drop_training_state(plan, use_ema, keep_statistics=to == "torch" or like is not None)
        _drop_unselected(plan, wanted, unwanted)
        if not plan.waiting and not is_new_model:
            raise InvalidArgumentError(f"{checkpoint.path}: it has no weights left to port")
        if to or like is not None:
            _require_real_values(plan)
        put_ids_in_order(plan, strategies)
        plan.start()
        if own_rules:
            apply_rules(own_rules, plan)
        filled = None
        if like is not None:
            template = _opened_template(like, to, storage_options, stack)
            filled = _filled(plan, prefix, like, template, kept, settings)
        elif to is None:
            plan.require_complete(f"Give each a rule in {rules_file}; drop = true leaves it out.")
        elif to == "transformers":
            _plan_transformers(plan, prefix, config_file, settings)
        else:
            _plan_layers(plan, prefix, to, settings, target if is_new_model else None)
        return output.write(plan, filled, force=force, dry_run=dry_run, progress=progress)


def _check_request(to: str | None, rules: object, like: object, **options: object) -> None:
    targets = get_args(Target)
    if to not in targets and (to is not None or (rules is None and like is None)):
        start = "say what to port to" if to is None else f"cannot port to {to!r}"
        choices = option(f"--to {', '.join(targets)}", f"to= one of {some_of(targets)}")
        raise InvalidArgumentError(
            f"{start}: give {choices}, {spelling.given('like', 'TEMPLATE')} or "
            f"{spelling.given('rules', 'FILE.toml')}"
        )
    transformers, template = spelling.given("to", "transformers"), spelling.named("like")
    if like is not None and to == "transformers":
        raise InvalidArgumentError(f"give {transformers} or {template}, but not both")
    needs = {
        "config": (to == "transformers", transformers),
        "keep": (like is not None, template),
        "settings": (to or like is not None, f"{spelling.named('to')} or {template}"),
    }
    for name, (is_met, needed) in needs.items():
        if options[name] and not is_met:
            raise InvalidArgumentError(f"{spelling.named(name)} goes only with {needed}")


def _opened(
    source: Source, storage_options: StorageOptions, stack: ExitStack
) -> tuple[Checkpoint, Location | None]:
    """With its place, beside which a graph or a config may lie."""
    if is_path(source):
        found = locate(location_of(source, storage_options))
        return stack.enter_context(closing(found.open_sound())), found.location
    checkpoint = checkpoint_of(source)
    return checkpoint, location_of(checkpoint.path, storage_options) if checkpoint.format else None


def _opened_template(
    like: Source, to: str | None, storage_options: StorageOptions, stack: ExitStack
) -> tuple[Checkpoint, Location | None]:
    try:
        checkpoint, place = _opened(like, storage_options, stack)
    except MissingFileError as error:
        raise MissingFileError(
            f"there is no such template. Save the new model's weights as one. {error}"
        ) from None
    if to == "keras3" and not any("vars/" in key for key in checkpoint.tensors):
        raise InvalidArgumentError(
            f"{checkpoint.path}: this is no sound .weights.h5. Make one in Keras 3: build the "
            'model, then model.save_weights("template.weights.h5").'
        )
    return checkpoint, place


def _filled(
    plan: Plan,
    prefix: Location | None,
    given: Source,
    opened: tuple[Checkpoint, Location | None],
    keep: list[str],
    settings: Mapping[str, Any],
) -> Filled:
    # Imported late for start-up time: layers need protobuf, and Keras's files need h5py.
    from tfckpt.porting.like.fill import fill_template
    from tfckpt.porting.like.template import Template
    from tfckpt.porting.like.units import is_torch

    template = Template.of(given, *opened, keep)
    fill_template(plan, prefix, template, settings)
    is_of_arrays = isinstance(given, dict) and any(type(v) is np.ndarray for v in given.values())
    return Filled(template.filled(plan.result()), is_torch(opened[0]) and not is_of_arrays)


def _drop_unselected(plan: Plan, include: list[str], exclude: list[str]) -> None:
    if include or exclude:
        kept = {tensor.name for tensor in selected(plan.checkpoint, include, exclude, strict=True)}
        plan.drop([key for key in plan.waiting if key not in kept], LEFT_OUT)


def _require_real_values(plan: Plan) -> None:
    scales = plan.checkpoint.extra(Scales)
    if quantized := [key for key in scales.names if key in plan.waiting] if scales else None:
        raise InvalidArgumentError(
            f"{plan.checkpoint.path}: the stored numbers of {some_of(quantized, 3)} are quantized, "
            f"and would be wrong as weights. Give {option('--dequantize', 'dequantize=True')}."
        )


def _plan_transformers(
    plan: Plan, prefix: Location | None, file: Location | None, settings: Mapping[str, Any]
) -> None:
    def heads_in_graph() -> set[int]:
        from tfckpt.porting.layers.surroundings import attention_heads  # Late: it needs protobuf.

        return attention_heads(plan.as_started(), prefix)

    folders = [prefix.parent] if prefix else []
    if saved_model := prefix and saved_model_of(prefix):
        folders = [saved_model, saved_model.child("assets")]
    if file and file.kind() == "folder":
        folders, file = [file, *folders], None
    elif file and file.is_file():
        folders.append(file.parent)
    elif file:
        raise MissingFileError(f"{file}: there is no such config file or folder")
    plan_transformers(plan, Config(folders, file, settings, heads_in_graph))


def _plan_layers(
    plan: Plan,
    prefix: Location | None,
    to: str,
    settings: Mapping[str, Any],
    whole_model: Location | None,
) -> None:
    # Imported late for start-up time: layers need protobuf, and Keras's files need h5py.
    from tfckpt.porting.layers.surroundings import layers_of, model_of

    if to == "torch":
        from tfckpt.porting.to_torch.target import plan_torch

        plan_torch(plan, layers_of(plan, prefix, settings))
        return
    from tfckpt.porting.to_keras.target import plan_keras
    from tfckpt.porting.to_keras_model.target import plan_described_weights, plan_whole_model

    if whole_model:
        plan_whole_model(plan, prefix, whole_model, settings)
    elif settings:
        raise spelling.bad_setting("a port to a .weights.h5 has no settings.")
    elif not plan_described_weights(plan, prefix):
        plan_keras(plan, model_of(plan, prefix))
