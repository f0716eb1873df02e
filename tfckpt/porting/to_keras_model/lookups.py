"""Layers that `adapt` to data. What they learned goes into their settings."""

import numpy as np

from tfckpt.porting.ledger import Plan
from tfckpt.porting.to_keras_model.new_layers import NewLayer, made_up
from tfckpt.porting.weights import Weight

_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}
_MOST_PADDING = 1 << 24


def settle_state(plan: Plan, layer: NewLayer) -> None:
    state, layer.values, settings = layer.values, {}, layer.settings
    mode = layer.setting("output_mode", str, "int")
    settings["output_mode"] = mode = _MODES.get(mode, mode)
    if layer.class_name == "Discretization":
        if settings.get("bin_boundaries") is None and len(state) == 1:
            settings["bin_boundaries"] = _boundaries(layer, *state.values())
        if settings.get("bin_boundaries") is not None:
            settings["num_bins"] = None
    else:
        layer.notes.append("Keras 3 needs TensorFlow installed for this layer, on any back end.")
        if settings.get("vocabulary") is None:
            layer.notes.append("the file has no vocabulary for it. Call adapt or set_vocabulary.")
        if settings.get("max_tokens") is None or mode == "int":
            settings["pad_to_max_tokens"] = False
    if mode == "tf_idf" and isinstance(settings.get("vocabulary"), list):
        stored = (weight for role, weight in state.items() if role.endswith("idf_weights"))
        _settle_idf(layer, next(stored, None))
    spare = [weight for weight in state.values() if weight not in layer.values.values()]
    reason = "tables that the config now holds, and the tallies of adapt"
    plan.drop([key for weight in spare for key in weight.keys], reason)


def _boundaries(layer: NewLayer, summary: Weight) -> list[float] | None:
    """The quantiles of a summary, whose rows are values in order and how often each was seen."""
    bins = layer.setting("num_bins", int, 0)
    if len(summary.shape) != 2 or summary.shape[0] != 2 or bins < 1:
        raise layer.corrupt("has a summary that does not fit its bins")
    values, counts = summary.tensor.read()
    if len(values) >= bins:
        shares, seen = 1 / bins + np.arange(0, 1, 1 / bins), counts.cumsum()
        values = np.interp(shares, seen / seen[-1], values).astype(np.float32)
    return values[:-1].tolist() or None


def _settle_idf(layer: NewLayer, stored: Weight | None) -> None:
    """Keras 3 wants a weight for each token in the config, and one for each output in the file."""
    vocabulary = layer.settings["vocabulary"]
    has_unknown = vocabulary[:1] == [layer.settings.get("oov_token", "[UNK]")]
    first = 0 if has_unknown else layer.setting("num_oov_indices", int, 1)
    if stored:
        weights = stored.tensor.read().ravel()[first:][: len(vocabulary)]
        layer.settings["idf_weights"] = weights.tolist()
    else:
        stored = _padded(layer, first)
    layer.values["idf_weights"] = stored
    if layer.class_name == "TextVectorization":
        layer.values["_lookup_layer/idf_weights"] = stored


def _padded(layer: NewLayer, first: int) -> Weight:
    """Unknown tokens weigh the average, and the padding to `max_tokens` nothing."""
    given = layer.setting("idf_weights", list, [])
    size = layer.setting("max_tokens", int) if layer.settings["pad_to_max_tokens"] else None
    size = size or first + len(given)
    are_numbers = given and all(type(weight) in (int, float) for weight in given)
    if not are_numbers or not 0 <= first <= size - len(given) <= _MOST_PADDING:
        raise layer.corrupt("has idf_weights that do not fit its vocabulary")
    weights = np.zeros(size)
    weights[:first], weights[first : first + len(given)] = np.mean(given), given
    return made_up(weights.shape, lambda: weights, "from the config")
