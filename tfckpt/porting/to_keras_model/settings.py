"""A layer's settings, without those that Keras 3 dropped and with the names that it changed."""

import re
from typing import Any

from tfckpt_formats.keras_model.description import Function, KerasLayer

# None of these bears on the output, or `layers.py` deals with it.
_DROPPED = {
    r".*": "batch_input_shape input_dtype input_length input_shape dynamic enable_caching_device",
    r"(?!Embedding).*": "input_dim",
    r".*(GRU|LSTM|RNN).*": "implementation time_major num_constants has_gate_matrices",
    r"Bidirectional": "num_constants",
    r"(Depthwise|Separable)Conv.*": "kernel_initializer kernel_regularizer kernel_constraint",
    r"(Depthwise|Separable)Conv.*|Conv\dDTranspose": "groups output_shape",
    r"Embedding": "sparse",
    r".*BatchNormalization": (
        "fused mode renorm renorm_clipping renorm_momentum virtual_batch_size adjustment"
    ),
    r"MultiHeadAttention": "query_shape key_shape value_shape softmax_robust_masking",
    r"(Additive)?Attention": "causal",
    r"AdditiveAttention": "score_mode",
    r"Softmax": "robust_masking",
    r"SpatialDropout\dD": "noise_shape trainable",
    r"Discretization": "trainable",
    r"Dot": "adds_axis",
    r"Random\w+": "force_generator rng_type",
    r"\w+Lookup|TextVectorization": "dtype vocabulary_size has_input_vocabulary",
}
_RENAMED = {
    "LeakyReLU": {"alpha": "negative_slope"},
    "CategoryEncoding": {"max_tokens": "num_tokens"},
    "Discretization": {"bins": "bin_boundaries"},
    "IntegerLookup": {
        "max_values": "max_tokens",
        "mask_value": "mask_token",
        "oov_value": "oov_token",
    },
}
# Early versions of Keras 3 lack these, so they are left out unless they are set.
_OPTIONAL = ("output_padding", "synchronized", "ragged", "optional")
_INTEGER_LAYERS = ("InputLayer", "Hashing", "HashedCrossing", "Discretization", "CategoryEncoding")

_ACTIVATIONS = (
    r"[gs]?elu|exponential|(hard_|log_)?sigmoid|(leaky_)?relu|linear|(log_)?softmax|mish|relu6"
    r"|silu|softplus|softsign|tanh"
)
_NEW_ACTIVATIONS = (
    r"celu|glu|(hard|soft|tanh)_shrink|hard_(silu|swish|tanh)|sparse_(plus|sigmoid)|sparsemax"
    r"|squareplus|threshold"
)
_SPELLINGS = {"swish": "silu", "softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}
_TEXT_STEPS = {
    "standardize": ("lower_and_strip_punctuation", "lower", "strip_punctuation"),
    "split": ("whitespace", "character"),
}
_OLD_INITIALIZERS = ("IdentityInitializer", "OrthogonalInitializer")  # Until Keras 3.6.
# By how a setting's name ends. They matter only in training.
_HELPERS = {
    "initializer": (
        r"(Glorot|He|Lecun|Random)_?(Normal|Uniform)|Truncated_?Normal|Variance_?Scaling"
        r"|Constant|Identity|Ones|Orthogonal|Zeros"
    ),
    "regularizer": r"L1|L2|L1_?L2|Orthogonal_?Regularizer",
    "constraint": r"(Min_?)?Max_?Norm|Non_?Neg|Unit_?Norm",
}


def new_settings(layer: KerasLayer, notes: list[str]) -> dict[str, Any]:
    settings = dict(layer.settings)
    if layer.generation < 3:
        settings = _for_class(layer)
        _settle_dtype(layer, settings)
        _settle_helpers(settings, notes)
    for key, value in settings.items():
        if isinstance(value, dict) and value.get("class_name") in _OLD_INITIALIZERS:
            settings[key] = value | {"class_name": value["class_name"].removesuffix("Initializer")}
    if not layer.custom_name:
        _name_functions(layer, settings)
    return settings


def _for_class(layer: KerasLayer) -> dict[str, Any]:
    if layer.custom_name:
        return {key: value for key, value in layer.settings.items() if key != "batch_input_shape"}
    name = layer.class_name
    dropped = {
        key for at, keys in _DROPPED.items() if re.fullmatch(at, name) for key in keys.split()
    }
    dropped |= {key for key in _OPTIONAL if layer.settings.get(key) in (None, False)}
    renamed = _RENAMED.get(name, {})
    return {renamed.get(key, key): v for key, v in layer.settings.items() if key not in dropped}


def _settle_dtype(layer: KerasLayer, settings: dict[str, Any]) -> None:
    """Before 2.3, a first layer's dtype was that of its input: `int32`, for an Embedding."""
    match dtype := settings.pop("dtype", None):
        case {"config": {"name": str(policy)}}:
            dtype = policy
    is_float = isinstance(dtype, str) and "float" in dtype
    if is_float or (isinstance(dtype, str) and layer.class_name in _INTEGER_LAYERS):
        settings["dtype"] = dtype


def _settle_helpers(settings: dict[str, Any], notes: list[str]) -> None:
    for key, stored in list(settings.items()):
        kind = key.rpartition("_")[2]
        if kind not in _HELPERS:
            continue
        match stored:
            case {"class_name": "Constant", "config": {"value": list() | dict()}} | None:
                del settings[key]  # The weights hold whatever it started them with.
            case {"class_name": str(name), "config": dict(config)} if re.fullmatch(
                _HELPERS[kind], name
            ):
                own = {
                    k: v
                    for k, v in config.items()
                    if k not in ("dtype", "__passive_serialization__")
                }
                settings[key] = {"module": f"keras.{kind}s", "class_name": name, "config": own}
            case str(name) if re.fullmatch(_HELPERS[kind], name, re.IGNORECASE):
                pass
            case _:
                del settings[key]
                notes.append(f"Keras 3 lacks its {key}, which was left out. Only training uses it.")


def _name_functions(layer: KerasLayer, settings: dict[str, Any]) -> None:
    """A name that Keras does not know is that of a function of the user's."""
    known = f"{_ACTIVATIONS}|{_NEW_ACTIVATIONS}" if layer.generation == 3 else _ACTIVATIONS
    for key in ("activation", "recurrent_activation"):
        value = settings.get(key)
        if isinstance(value, Function) and value.module.startswith("tensorflow."):
            value = value.name
        if isinstance(value, str):
            name = _SPELLINGS.get(value, value)
            settings[key] = name if re.fullmatch(known, name) else _function(name)
    for key, names in _TEXT_STEPS.items() if layer.class_name == "TextVectorization" else ():
        if isinstance(value := settings.get(key), str) and value not in names:
            settings[key] = _function(value)


def _function(name: str) -> Function:
    return Function("" if name == "<lambda>" else name)
