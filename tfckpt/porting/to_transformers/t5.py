"""Google's original T5, 1.0 and 1.1, as Mesh TensorFlow saves it. mT5 is 1.1 with more words."""

import re
from collections.abc import Mapping
from typing import Any

from tfckpt.porting import spelling
from tfckpt.porting.ledger import Plan
from tfckpt.porting.text_files import read_text
from tfckpt.porting.to_transformers import folder, vocabularies
from tfckpt.porting.to_transformers.config import Config
from tfckpt_formats.core.boxes import Shape
from tfckpt_formats.errors import UnsupportedError
from tfckpt_formats.storage import Location

_ARCHITECTURE = "T5ForConditionalGeneration"
_CARRIED = {
    "layer_norm_epsilon": float,
    "dropout_rate": float,
    "relative_attention_max_distance": int,
}
_TOKEN_IDS = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
# Mesh TensorFlow's activations, and transformers' names for them. Its gelu is the tanh form.
_FEED_FORWARDS = {
    "relu": "relu",
    "gelu": "gelu_new",
    "swish": "silu",
    "gelu,linear": "gated-gelu",
    "relu,linear": "gated-relu",
    "swish,linear": "gated-silu",
}
# Options that change what the model computes but not its variables, and what transformers does.
_FIXED_OPTIONS = {
    "fold_scaling_into_initializer": "True",
    "scale_variable_like_classifier_weights": "False",
    "sinusoid_positional_embedding": "False",
    "unit_scaling_convention.value": "False",
}
_BINDING = re.compile(r"^([\w./]+) *= *(?:\\\n)?(.*)", re.MULTILINE)


def port(plan: Plan, config: Config, names: Mapping[str, str]) -> None:
    gin = config.beside("operative_config.gin")
    if config.file and config.file.name.endswith(".gin"):
        gin, config.file = config.file, None
    config.load(("config.json",), {})
    folder.apply_shipped("t5", plan, names)
    gated = "encoder.block.0.layer.1.DenseReluDense.wi_0.weight" in plan.ported
    tied = "lm_head.weight" not in plan.ported
    sizes = _measure(plan)
    config.require_known(["feed_forward_proj", *_CARRIED, *sizes])
    folder.require_exactly(plan, _shapes(sizes, gated, tied), _ARCHITECTURE)
    config.require_agrees(sizes)
    if gin:
        config.stored |= _read_gin(gin)
    values = {"model_type": "t5", **sizes, "tie_word_embeddings": tied, **_TOKEN_IDS}
    values |= {"feed_forward_proj": _feed_forward(plan, config, gated), **config.given(_CARRIED)}
    vocabularies.add_t5_pieces(plan, config, sizes["vocab_size"])
    if plan.ported["shared.weight"].tensor.dtype.name == "bfloat16":
        plan.note('The weights stay bfloat16. To compute in float32, load with dtype="float32".')
    folder.add_config(plan, _ARCHITECTURE, "AutoModelForSeq2SeqLM", values)


def _measure(plan: Plan) -> dict[str, int]:
    attention = "encoder.block.0.layer.0.SelfAttention"
    words, width = folder.matrix_shape(plan, "shared.weight")
    buckets, heads = folder.matrix_shape(plan, f"{attention}.relative_attention_bias.weight")
    return {
        "vocab_size": words,
        "d_model": width,
        "d_kv": folder.rows(plan, f"{attention}.q") // max(heads, 1),
        "d_ff": folder.matrix_shape(plan, "encoder.block.0.layer.1.DenseReluDense.wo.weight")[1],
        "num_layers": folder.block_count(plan, "encoder.block."),
        "num_decoder_layers": max(folder.block_count(plan, "decoder.block."), 1),
        "num_heads": heads,
        "relative_attention_num_buckets": buckets,
    }


def _shapes(sizes: Mapping[str, int], gated: bool, tied: bool) -> dict[str, Shape]:
    width, inner, heads = sizes["d_model"], sizes["d_ff"], sizes["num_heads"]
    mixed, table = heads * sizes["d_kv"], (sizes["vocab_size"], width)
    attention = {**dict.fromkeys("qkv", (mixed, width)), "o": (width, mixed)}
    dense = dict.fromkeys(["wi_0", "wi_1"] if gated else ["wi"], (inner, width))
    own, cross = ("SelfAttention", attention), ("EncDecAttention", attention)
    forward = ("DenseReluDense", {**dense, "wo": (width, inner)})
    modules: dict[str, Shape] = {"shared": table} if tied else {"shared": table, "lm_head": table}
    for stack, depth, layers in (
        ("encoder", sizes["num_layers"], (own, forward)),
        ("decoder", sizes["num_decoder_layers"], (own, cross, forward)),
    ):
        modules[f"{stack}.final_layer_norm"] = (width,)
        bias = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"
        modules[bias] = (sizes["relative_attention_num_buckets"], heads)
        for block in range(depth):
            for number, (kind, parts) in enumerate(layers):
                start = f"{stack}.block.{block}.layer.{number}"
                modules[f"{start}.layer_norm"] = (width,)
                modules |= {f"{start}.{kind}.{part}": shape for part, shape in parts.items()}
    return {f"{module}.weight": shape for module, shape in modules.items()}


def _feed_forward(plan: Plan, config: Config, gated: bool) -> str:
    key = "feed_forward_proj"
    fitting = [name for name in _FEED_FORWARDS.values() if name.startswith("gated-") == gated]
    given: str | None = config.get(key, str)
    if given is None:
        wish = spelling.setting(key, '"NAME"')
        plan.note(
            f"No operative_config.gin tells the activation, so it is taken to be {fitting[0]}, as "
            f"in T5 {'1.1' if gated else '1.0'}. If it is not, add {wish}."
        )
    elif given not in fitting:
        raise config.mistake(key, f"for these tensors it must be one of {', '.join(fitting)}.")
    return given or fitting[0]


def _read_gin(file: Location) -> dict[str, Any]:
    """What the training run's options mean for transformers. Gin's files are read as plain text."""
    bindings = {key: value.strip() for key, value in _BINDING.findall(read_text(file))}
    found: dict[str, Any] = {}
    for key, written in bindings.items():
        value = bindings.get(written[1:], written) if written.startswith("%") else written
        meant = _meaning(key, value)
        if meant is None or any(found.setdefault(name, it) != it for name, it in meant.items()):
            raise UnsupportedError(
                f"{file}: transformers' T5 cannot compute a model with {key} = {written}."
            )
    return found


def _meaning(key: str, value: str) -> dict[str, Any] | None:
    """An option as transformers' settings, or None if it has nothing like it."""
    if any(key.endswith(option) and value != usual for option, usual in _FIXED_OPTIONS.items()):
        return None
    if key.endswith("DenseReluDense.activation"):
        name = _FEED_FORWARDS.get(",".join(re.findall(r"\w+", value)))
        return {"feed_forward_proj": name} if name else None
    if re.fullmatch(r"\d+(\.\d*)?(e-\d+)?", value):
        if key.endswith(("sublayer_rms_norm.epsilon", "LayerStack.norm_epsilon")):
            return {"layer_norm_epsilon": float(value)}
        if key == "dropout_rate":
            return {"dropout_rate": float(value)}
    return {}
