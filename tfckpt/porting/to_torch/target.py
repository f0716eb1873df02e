"""From a model's layers to the modules of a state dict."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tfckpt.names.table_names import KEYS, VALUES
from tfckpt.porting import spelling
from tfckpt.porting.layers.flattening import flatten_notes
from tfckpt.porting.layers.kinds import CONVOLUTIONS
from tfckpt.porting.layers.listing import dotted
from tfckpt.porting.layers.settings import advice
from tfckpt.porting.layers.tree import Layer
from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_torch import convolutions, feedforward, recurrent
from tfckpt.porting.to_torch.modules import Module, NoEquivalentError
from tfckpt.porting.to_torch.recurrent import Cell, Position
from tfckpt_formats.core.stored_tensor import StoredTensor
from tfckpt_formats.errors import some_of

PORTS: dict[str, Callable[[Layer], Module | Cell]] = {
    "dense": feedforward.dense,
    "embedding": feedforward.embedding,
    "conv": convolutions.conv,
    "conv_transpose": convolutions.conv_transpose,
    "depthwise_conv": convolutions.depthwise_conv,
    "separable_conv": convolutions.separable_conv,
    "batch_norm": feedforward.batch_norm,
    "layer_norm": feedforward.layer_norm,
    "group_norm": feedforward.group_norm,
    "rms_norm": feedforward.rms_norm,
    "prelu": feedforward.prelu,
    "attention": feedforward.attention,
    "lstm": recurrent.lstm,
    "gru": recurrent.gru,
    "rnn": recurrent.rnn,
    "tf1_lstm": recurrent.tf1_lstm,
    "tf1_rnn": recurrent.tf1_rnn,
}
_MOST_ADVISED = 30
_COPIED = "of no known layer, so copied as it is, for a parameter of your own."


def plan_torch(plan: Plan, layers: list[Layer]) -> None:
    ported = [(layer, _ported(plan, layer)) for layer in layers if layer.kind != "parameter"]
    results = {layer: result for layer, result in ported if result}
    modules = dict(_modules(results))
    for name, module in modules.items():
        for part, weight in module.tensors.items():
            plan.add(f"{name}.{part}" if name else part, weight)
        plan.modules[name] = module.call
    for layer in layers:
        if layer.kind == "parameter":
            _copy(plan, layer)
    refused = [layer for layer, result in ported if not result]
    plan.require_complete(_way_out(refused))
    _note_modules(plan, modules)
    _note_doubts(plan, list(results))
    _note_channels(plan, list(results))


def _ported(plan: Plan, layer: Layer) -> Module | Cell | None:
    try:
        if not layer.kind:
            raise NoEquivalentError(layer.refusal or "its variables fit no layer that PyTorch has")
        result = PORTS[layer.kind](layer)
    except NoEquivalentError as refusal:
        subject = f"layer {dotted(layer.name)!r}" if layer.name else "the top level"
        plan.refuse(layer.stored.values(), f"{subject}: {refusal}")
        return None
    result.notes += layer.notes
    return result


def _modules(results: dict[Layer, Module | Cell]) -> Iterator[tuple[str, Module]]:
    """In the model's order. The cells of one RNN are joined, where the first of them is."""
    rnns: defaultdict[str, list[tuple[Position, Cell]]] = defaultdict(list)
    for layer, result in results.items():
        if isinstance(result, Cell):
            position = recurrent.position_of(layer.name)
            rnns[position.rnn].append((position, result))
    names = {dotted(layer.name) for layer, result in results.items() if isinstance(result, Module)}
    for layer, result in results.items():
        if isinstance(result, Module):
            yield dotted(layer.name), result
        elif cells := rnns.pop(recurrent.position_of(layer.name).rnn, None):
            for name, module in recurrent.joined(cells).items():
                yield dotted(name) + ".rnn" * (dotted(name) in names), module


def _copy(plan: Plan, layer: Layer) -> None:
    for path, weight in layer.stored.items():
        name, dtype = dotted(path), weight.tensor.dtype
        if not all(each.dtype.size for each in _with_other_column(plan, weight.keys[0])):
            plan.drop(weight.keys, "text or a table of it, which a state dict cannot hold")
            continue
        plan.add(name, weight)
        options = "" if dtype.name == "float32" else f", dtype=torch.{dtype.name}"
        holder = "Parameter" if dtype.is_floating else "Buffer"
        plan.modules[name] = f"nn.{holder}(torch.empty({weight.shape}{options}))"
        plan.note(_COPIED, name)


def _with_other_column(plan: Plan, key: str) -> list[StoredTensor]:
    """A lookup table is stored as its keys and its values."""
    table, tensors = key.removesuffix(KEYS).removesuffix(VALUES), plan.checkpoint.tensors
    return [tensors[each] for each in (key, table + KEYS, table + VALUES) if each in tensors]


def _way_out(refused: list[Layer]) -> str:
    copy = advice("kind", "parameter", *refused[:_MOST_ADVISED])
    return (
        f"Leave them out with {spelling.named('exclude')}, place them with "
        f"{spelling.named('rules')}, or copy them as they are with {copy}"
    )


def _note_modules(plan: Plan, modules: dict[str, Module]) -> None:
    """Names are all listed, since each of these modules needs something done."""
    subjects = defaultdict(list)
    for name, module in modules.items():
        for note in dict.fromkeys(module.notes):
            subjects[note].append(name)
    for note, names in subjects.items():
        is_code = "F.pad(x" in note or "y[..." in note
        plan.note(f"{some_of(names, len(names) if is_code else 8)}: {note}")


def _note_doubts(plan: Plan, layers: list[Layer]) -> None:
    doubted = defaultdict(list)
    for layer in layers:
        if layer.doubt:
            doubted[layer.kind, layer.doubt].append(layer)
    for (kind, doubt), alike in doubted.items():
        remedy = advice("kind", doubt.other_kind, alike[0])
        names = (dotted(layer.name) for layer in alike)
        plan.note(f"taken for {kind}, but {doubt.reason}. Change one as in {remedy}.", *names)


def _note_channels(plan: Plan, layers: list[Layer]) -> None:
    channels_last = [
        layer
        for layer in layers
        if layer.kind in CONVOLUTIONS and layer.config.get("data_format") != "channels_first"
    ]
    if channels_last:
        plan.note("PyTorch's convolutions take channels first: [batch, channels, ...].")
    for text, name in flatten_notes(layers):
        plan.note(text, name)
