"""From a model's layers to the modules of a state dict."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tfckpt.names.globs import matcher
from tfckpt.porting import spelling
from tfckpt.porting.layers.listing import ROLES
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_torch import convolutions, feedforward, recurrent
from tfckpt.porting.to_torch.composites import with_parts_joined
from tfckpt.porting.to_torch.kinds import kind_of
from tfckpt.porting.to_torch.modules import Module, NoEquivalentError
from tfckpt.porting.to_torch.recurrent import Cell, Position
from tfckpt_formats.errors import option, some_of, suggest

_PORTS: dict[str, Callable[[Layer], Module | Cell]] = {
    "dense": feedforward.dense,
    "embedding": feedforward.embedding,
    "conv": convolutions.conv,
    "conv_transpose": convolutions.conv_transpose,
    "depthwise_conv": convolutions.depthwise_conv,
    "separable_conv": convolutions.separable_conv,
    "batch_norm": feedforward.batch_norm,
    "layer_norm": feedforward.layer_norm,
    "group_norm": feedforward.group_norm,
    "prelu": feedforward.prelu,
    "attention": feedforward.attention,
    "lstm": recurrent.lstm,
    "gru": recurrent.gru,
    "rnn": recurrent.rnn,
    "tf1_lstm": recurrent.tf1_lstm,
    "tf1_rnn": recurrent.tf1_rnn,
    "parameter": feedforward.parameters,
}
_SETTINGS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "kind": (lambda value: str(value) in _PORTS, f"one of {', '.join(_PORTS)}"),
    "flattened_channels": (lambda value: type(value) is int and value > 0, "a count"),
    "forget_bias": (lambda value: type(value) in (int, float), "a number"),
    "reset_after": (lambda value: type(value) is bool, "true or false"),
    "transposed": (lambda value: type(value) is bool, "true or false"),
}


def plan_torch(plan: Plan, layers: list[Layer], settings: Mapping[str, Any]) -> None:
    layers = with_parts_joined(layers)
    for layer in layers:  # A custom layer's config may use the same keys in its own sense.
        layer.config = {key: value for key, value in layer.config.items() if key != "kind"}
    _apply_settings(layers, settings)
    rnns: defaultdict[str, list[tuple[Position, Cell]]] = defaultdict(list)
    made: dict[str, list[Module]] = {}  # In the model's order, with room kept for the RNNs.
    for layer in layers:
        result = _ported(plan, layer)
        if isinstance(result, Cell):
            position = recurrent.position_of(layer.name)
            rnns[position.rnn].append((position, result))
            made.setdefault(position.rnn, [])
        elif result:
            made.setdefault(layer.name, []).append(result)
    for path, modules in made.items():
        joined = recurrent.joined(rnns[path]) if path in rnns else {}
        for name, module in (*((path, module) for module in modules), *joined.items()):
            _add(plan, _dotted(name), module)
    plan.require_complete(_way_out())
    _note_channels(plan)


def _way_out() -> str:
    kind = option("--set 'LAYER.kind=KIND'", 'settings={"LAYER.kind": KIND}')
    return (
        f"Leave them out with {spelling.named('exclude')}, place them with "
        f"{spelling.named('rules')}, or say what a layer is with {kind} "
        "(the kind `parameter` copies its tensors as they are)."
    )


def _dotted(path: str) -> str:
    return path.replace("/", ".")


def _apply_settings(layers: list[Layer], settings: Mapping[str, Any]) -> None:
    """`LAYER.KEY` is for the layers that a glob matches, and a plain `KEY` for all."""
    for spelled, value in settings.items():
        glob, _, key = spelled.rpartition(".")
        if key not in _SETTINGS:
            hint = suggest(key, _SETTINGS) or f" The settings are {', '.join(_SETTINGS)}."
            raise spelling.bad_setting(f"a layer has no setting {key!r}.{hint}")
        accepts, expected = _SETTINGS[key]
        if not accepts(value):
            raise spelling.bad_setting(f"{spelled} is {value!r}; it must be {expected}.")
        pattern = _dotted(glob) or "*"
        tests = matcher(pattern), matcher(f"{pattern}.*cell*")
        chosen = [each for each in layers if any(test(_dotted(each.name)) for test in tests)]
        if not chosen:
            names = [_dotted(layer.name) for layer in layers]
            hint = suggest(pattern, names) or f" The layers are {some_of(names)}."
            raise spelling.bad_setting(f"{glob!r} matches no layer.{hint}")
        for layer in chosen:
            layer.config = layer.config | {key: value}


def _ported(plan: Plan, layer: Layer) -> Module | Cell | None:
    roles = {ROLES.get(role, role): weight for role, weight in layer.weights.items()}
    chosen, spellings = layer.config.get("kind"), list(layer.weights)
    if len(roles) == len(spellings) and chosen != "parameter":
        layer = replace(layer, weights=roles)
    try:
        kind, doubt = (chosen, "") if chosen else kind_of(layer, spellings)
        result = _PORTS[kind](layer)
    except NoEquivalentError as refusal:
        subject = f"layer {_dotted(layer.name)!r}" if layer.name else "the top level, as one layer"
        plan.refuse(layer.weights.values(), f"{subject}: {refusal}")
        return None
    if doubt:
        remedy = spelling.setting("LAYER.kind", "KIND")
        result.notes.insert(0, f"taken for {kind}, but {doubt}. {remedy} settles it.")
    return result


def _add(plan: Plan, name: str, module: Module) -> None:
    for part, weight in module.tensors.items():
        plan.add(f"{name}.{part}" if name else part, weight)
    plan.modules[name] = module.call
    for note in module.notes:
        plan.note(note, name)


def _note_channels(plan: Plan) -> None:
    calls = plan.modules.values()
    if any("nn.Conv" in made for made in calls):
        plan.note("PyTorch's convolutions take channels first: [batch, channels, ...].")
        if any(made.startswith("nn.Linear") for made in calls):
            plan.note(
                "A dense layer after Flatten expects channels last. Move them there before you "
                "flatten, or reorder its weights with "
                f"{spelling.setting('LAYER.flattened_channels', 'N')}."
            )
